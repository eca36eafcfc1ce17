"""The Http port on aiohttp."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urlsplit

from convoy.core import jsontext
from convoy.core.errors import Unreachable
from convoy.core.http import HttpReply

if TYPE_CHECKING:
    import aiohttp

MAX_REPLY_BYTES: Final = 1024 * 1024


class WebClient:
    """Calls outside services over pooled connections. Use it from one event loop."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: str,
        *,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 10,
    ) -> HttpReply:
        import aiohttp  # slow to import, and many runs never call out

        if self._session is None:
            self._session = aiohttp.ClientSession(
                # No cap on the pool, or calls to a stalled service would starve all others.
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
            )
        payload = None
        if json is not None:
            payload = aiohttp.BytesPayload(
                jsontext.strict.encode(json), content_type="application/json"
            )
        try:
            async with (
                asyncio.timeout(timeout),
                self._session.request(
                    method, url, data=payload, headers=headers, allow_redirects=False
                ) as response,
            ):
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        break
                else:
                    return HttpReply(response.status, bytes(body), response.headers)
            reason = f"its reply is over {MAX_REPLY_BYTES:,} bytes"
        except TimeoutError:
            reason = f"no answer within {timeout:g} s"
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            reason = "that is not a valid http or https URL"
        except (aiohttp.ClientError, OSError) as error:
            reason = f"the connection failed ({type(error).__name__})"  # its text quotes the URL
        except ValueError:
            reason = "its method, URL or a header holds a character that HTTP forbids"
        raise Unreachable(f"{method} to {origin(url)} failed: {reason}.")

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


@lru_cache(maxsize=256)
def origin(url: str) -> str:
    """Scheme, host and port. Any other part of a URL may be a secret, even its path."""
    try:
        parts = urlsplit(url)
        port = f":{parts.port}" if parts.port else ""
    except ValueError:
        return "the given address"
    return f"{parts.scheme}://{parts.hostname}{port}" if parts.hostname else "the given address"
