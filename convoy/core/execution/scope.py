"""Where effects are asked for: in an attempt itself, or within one run of one of its steps."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any


class Scope:
    """Its effects take turns, and none outlasts it. A step that is run again has a fresh one."""

    def __init__(self, owner: object, idempotency_key: str) -> None:
        self.owner = owner
        self.idempotency_key = idempotency_key
        self.requests: Counter[str] = Counter()
        """How many it has made, by method and URL."""
        self.unsuccessful: dict[tuple[str, ...], str] = {}
        """The idempotency keys of requests that may be tried again."""
        self.is_ending = False
        self._lock = asyncio.Lock()
        self._holder: asyncio.Task[Any] | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._lock:
            self._holder = asyncio.current_task()
            try:
                yield
            finally:
                self._holder = None

    async def end(self, seconds: float) -> None:
        """When one branch of a `gather` raises, another's effect may be in flight."""
        self.is_ending = True
        try:
            if self._holder:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds), self._lock:
                        pass
        finally:
            if self._holder:
                self._holder.cancel()
