"""How rules reach outside services. A port, so that tests can answer in virtual time."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

from convoy.core import jsontext


class HttpReply(NamedTuple):
    status: int
    body: bytes

    def raise_for_status(self) -> Self:
        """Fail the rule, so that it is retried, unless the answer is a success."""
        if not 200 <= self.status < 300:
            raise ConnectionError(f"the service answered {self.status}")
        return self

    def json(self) -> Any:
        """The body, with fractions as exact decimals."""
        return jsontext.parse_unambiguous(self.body)


class Http(Protocol):
    async def request(
        self,
        method: str,
        url: str,
        *,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 10,
    ) -> HttpReply:
        """Make one request, following no redirect. Raises `Unreachable` if nothing comes back."""
