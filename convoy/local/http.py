"""The Http port for the embedded runtime: the app's own address is answered in process."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Any, Final

from convoy.core import jsontext
from convoy.core.errors import Unreachable
from convoy.core.http import Http, HttpReply
from convoy.local.host import Host

OWN_ADDRESS: Final = "http://localhost:7071/"
"""Where the Core Tools would serve the app, and so where local settings point the stand-ins."""


class LocalHttp:
    """Set `host` once there is one. With no `outside`, every other address is unreachable."""

    def __init__(self, outside: Http | None = None) -> None:
        self.host: Host | None = None
        self.calls: Counter[str] = Counter()
        """Requests handed to the app's own functions, by route template."""
        self._outside = outside

    async def request(
        self,
        method: str,
        url: str,
        *,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 10,
    ) -> HttpReply:
        if not url.startswith(OWN_ADDRESS):
            if self._outside is None:
                raise Unreachable(f"{method} failed: only {OWN_ADDRESS} can be reached from here.")
            return await self._outside.request(
                method, url, json=json, headers=headers, timeout=timeout
            )
        if self.host is None:
            raise Unreachable(f"{method} to {OWN_ADDRESS} failed: no host is running.")
        if found := self.host.route(method, url):
            self.calls[found[0].template] += 1
        body = b""
        if json is not None:
            body = jsontext.strict.encode(json)
            headers = {"Content-Type": "application/json", **(headers or {})}
        try:
            async with asyncio.timeout(timeout):
                response = await self.host.call(method, url, headers, body)
        except TimeoutError:
            raise Unreachable(
                f"{method} to {OWN_ADDRESS} failed: no answer within {timeout:g} s."
            ) from None
        return HttpReply(response.status_code, response.get_body(), response.headers)
