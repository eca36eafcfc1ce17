"""The patrol of the dead-letter queues, as the embedded host keeps it.

On Azure it fires every few minutes. Here it sleeps while there is no dead letter, so that a test
can skip a year quickly. It also fires early when somebody is waiting for the host to be idle.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from convoy.core.errors import Interrupted
from convoy.local.bus import LocalBus
from convoy.local.function import Function
from convoy.local.listener import logger
from convoy.local.loader import App
from convoy.local.sessions import Waiters


class PatrolTimer:
    def __init__(
        self, app: App, function: Function, broker: LocalBus, fire: Callable[[], Awaitable[object]]
    ) -> None:
        self._broker = broker
        self._fire = fire
        self._next_run = partial(function.next_run, app.settings)
        self._foreign = [feed.path for feed in app.convoy.feeds.values()]
        self._queues = [*app.convoy.queues, *self._foreign]
        self._covered = -1 if function.trigger.get("runOnStartup") else 0
        """How many foreign messages had died when the last patrol began."""
        self._is_running = False
        self._hurry = Waiters()
        self._finished = Waiters()

    @property
    def is_behind(self) -> bool:
        return self._is_running and self._covered < self._deaths()

    async def catch_up(self) -> None:
        self._hurry.wake()
        await self._finished.wait(1)

    async def run(self) -> None:
        self._is_running = True
        try:
            await self._keep_schedule()
        finally:
            self._is_running = False
            self._finished.wake()

    async def _keep_schedule(self) -> None:
        if self._covered < 0:
            await self._patrol()
        while True:
            while not (self.is_behind or await self._has_dead_letters()):
                await self._broker.burials.wait()
            now = self._broker.clock()
            await self._hurry.wait(self._next_run(now) - now)
            if self.is_behind or await self._has_dead_letters():
                await self._patrol()

    async def _patrol(self) -> None:
        deaths = self._deaths()
        try:
            await self._fire()
            self._covered = deaths
        except Interrupted as error:
            logger.warning("Dead letters could not be recovered: %s", error)
            await asyncio.sleep(1)
        except Exception:
            logger.exception("The patrol of dead letters failed.")
            self._covered = deaths  # to try again at once would not help
        self._finished.wake()

    def _deaths(self) -> int:
        return sum(self._broker.deaths[path] for path in self._foreign)

    async def _has_dead_letters(self) -> bool:
        return any([(await self._broker.depth(queue)).dead for queue in self._queues])
