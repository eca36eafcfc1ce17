"""The broker returns a failed message for ever, so a test that waited on one would never end."""

import asyncio
from collections import Counter
from collections.abc import Awaitable

from convoy.local.function import Function
from convoy.local.sessions import Delivery
from convoy.testing.faults import Faults

_MOST_FAILURES = 20  # twice the deliveries that Service Bus allows by default


class Watchdog:
    """Counts each message's failures since the last fault, as those that a fault causes do end."""

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._strikes = faults.strikes
        self._failures: Counter[tuple[str, int]] = Counter()
        self._verdict: asyncio.Future[None] | None = None

    def note(self, function: Function, delivery: Delivery, error: Exception) -> None:
        if self._strikes != self._faults.strikes:
            self._strikes = self._faults.strikes
            self._failures.clear()
        message = function.name, delivery.sequence_number
        self._failures[message] += 1
        if self._failures[message] >= _MOST_FAILURES and self._verdict and not self._verdict.done():
            verdict = AssertionError(f"{function.name} keeps failing on one message: {error!r}")
            verdict.__cause__ = error
            self._verdict.set_exception(verdict)

    async def guard(self, work: Awaitable[None]) -> None:
        """Wait for `work`, unless a function keeps failing first."""
        self._verdict = asyncio.get_running_loop().create_future()
        either = (asyncio.ensure_future(work), self._verdict)
        done, pending = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        for future in pending:
            future.cancel()
        for future in done:
            future.result()
