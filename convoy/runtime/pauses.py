"""Whether a workflow is paused: one row that operators write and consumers read."""

import asyncio
from contextlib import suppress
from math import inf

from convoy.core.errors import Interrupted
from convoy.core.jsontext import encode
from convoy.core.storage.messages import FORMAT
from convoy.ports import Backend, Write

_TRUST_SECONDS = 3
PAUSE_DELAY_SECONDS = _TRUST_SECONDS + 2
"""How long a running instance may take to notice a pause."""

_PARTITION = "!paused"


class PauseSwitch:
    def __init__(self, backend: Backend, workflow: str) -> None:
        self._backend = backend
        self._workflow = workflow
        self._running_at: tuple[float, float] | None = None
        """When it was last seen to be running, by the clock and by the event loop."""
        self._asking: asyncio.Task[bool] | None = None

    async def read(self) -> bool:
        return await self._backend.store.read(_PARTITION, self._workflow) is not None

    async def is_on(self) -> bool:
        """Only "running" is cached, so that a resume takes effect at once."""
        left = _TRUST_SECONDS - self._age()
        if left < _TRUST_SECONDS / 2 and (self._asking is None or self._asking.done()):
            self._asking = asyncio.create_task(self._ask())  # ahead of need, and once for all
        if left > 0:
            return False
        assert self._asking
        # A read that failed, or that began before a resume, must be made afresh.
        return not await asyncio.shield(self._asking) and await self.read()

    def _now(self) -> tuple[float, float]:
        return self._backend.clock(), asyncio.get_running_loop().time()

    def _age(self) -> float:
        """The clock can be set back, and the loop's time stands still while the machine sleeps."""
        if self._running_at is None:
            return inf
        (clock, loop), (clock_then, loop_then) = self._now(), self._running_at
        return max(clock - clock_then, loop - loop_then)

    async def _ask(self) -> bool:
        """Whether it is known to be running."""
        asked = self._now()
        with suppress(Interrupted):
            running = not await self.read()
            self._running_at = asked if running else None
            return running
        return False

    async def set(self, paused: bool) -> None:
        row = encode({"format": FORMAT, "since": self._backend.clock()}) if paused else None
        await self._backend.store.commit(_PARTITION, [Write(self._workflow, row)])
        self._running_at = None
