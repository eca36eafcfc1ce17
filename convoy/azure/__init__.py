"""Convoy on Azure: its functions, the check of their host, and the ports on Microsoft's SDKs.

Importing this package is cheap: the SDKs load when a connection is asked for.
"""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, cast

from convoy.ports import Backend

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential

__all__ = ["DEFAULT_CONNECTION", "close", "connect", "connected"]

DEFAULT_CONNECTION = "ServiceBusConnection"


def connect(
    settings: Mapping[str, str],
    credential: "AsyncTokenCredential | None" = None,
    *,
    connection: str = DEFAULT_CONNECTION,
) -> Backend:
    """The services that `settings` name. Nothing touches the network until the first call.

    `credential` replaces the identity that the settings describe, and stays yours to close.
    Raises `Misconfigured` for a missing or malformed setting.
    """
    from convoy.azure.bus import AzureBus
    from convoy.azure.store import AzureStore
    from convoy.runtime.http import WebClient

    bus = AzureBus(settings, credential, connection=connection)
    store = AzureStore(settings, credential)
    return Backend(bus, store, WebClient(), time.time, settings)


async def close(backend: Backend) -> None:
    """Release all that `connect` has opened."""
    async with AsyncExitStack() as closing:
        for port in (backend.bus, backend.store, backend.http):
            closing.push_async_callback(cast(Any, port).close)


@asynccontextmanager
async def connected(
    settings: Mapping[str, str], credential: "AsyncTokenCredential | None" = None
) -> AsyncIterator[Backend]:
    """`connect`, then `close`."""
    backend = connect(settings, credential)
    try:
        yield backend
    finally:
        await close(backend)
