"""How rules reach outside services. A port, so that tests can answer in virtual time."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Protocol, Self

from convoy.core import jsontext
from convoy.core.errors import NotYet

_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")


class Headers(Mapping[str, str]):
    """A name matches in any case. The values of a repeated one are joined by commas."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._values: dict[str, str] = {}
        for name, value in given.items():
            before = self._values.get(name.lower())
            self._values[name.lower()] = str(value) if before is None else f"{before}, {value}"

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


@dataclass(frozen=True)
class HttpReply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """Left out of the reply's text, which a rule may quote in an error: they can hold secrets."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "headers", Headers(self.headers))

    def raise_for_status(self) -> Self:
        """Unless the answer is a success, have the rule run again.

        A 429 or 503 that says when is a `NotYet`. Any other is a failure.
        """
        if 200 <= self.status < 300:
            return self
        reason = f"the service answered {self.status}"
        if self.status in (429, 503) and (after := _retry_after(self.headers)) is not None:
            raise Busy(reason, after=after)
        raise ConnectionError(reason)

    def json(self) -> Any:
        """The body, with fractions as exact decimals."""
        return jsontext.parse_unambiguous(self.body)


class Busy(NotYet, ConnectionError):
    """A service said when to call again. Whoever catches its other refusals catches this too."""

    def seconds_from(self, now: float) -> float:
        """A day at most. More is likely a slip, such as a timestamp, and asking again is cheap."""
        return min(super().seconds_from(now) or 0, 24 * 60 * 60)


def _retry_after(headers: Mapping[str, str]) -> float | datetime | None:
    """None if the header is missing or cannot be read."""
    text = headers.get("Retry-After", "").strip()
    if _SECONDS.fullmatch(text):
        return float(text)
    until, sent = _date(text), _date(headers.get("Date", ""))
    # The service means its own clock, which may not agree with ours.
    return (until - sent).total_seconds() if until and sent else until


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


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
