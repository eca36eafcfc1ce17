"""Keeping an invocation inside the app's `functionTimeout`.

To outlive that limit is to have the worker restarted, under every session and under the app's own
functions too. So an invocation has two times of its own. At the first it stops waiting for an
outage to end, which leaves room for one last pause, step and commit. At the second, just short of
the host's, it is cancelled wherever it is. That is as safe as a crash, and harms nobody else.
"""

import asyncio
from contextvars import ContextVar
from math import inf
from typing import NamedTuple

from convoy.core.errors import Unavailable

_MARGIN_SECONDS = 10  # the host starts its clock before Python is called
_LAST_TRY_SECONDS = 80  # a pause of 30, a step of 20 and a commit of 30; a rule's time comes on top
_LEAST_PATIENCE_SECONDS = 30
OVERHEAD_SECONDS = _MARGIN_SECONDS + _LAST_TRY_SECONDS + _LEAST_PATIENCE_SECONDS
"""By how much `functionTimeout` must exceed the longest rule time limit."""


class Allowance(NamedTuple):
    """How many seconds an invocation may wait out trouble for, and how many it has in all."""

    patience: float
    total: float

    @classmethod
    def within(cls, function_timeout: float, rule_seconds: float) -> "Allowance":
        total = function_timeout - _MARGIN_SECONDS
        return cls(total - _LAST_TRY_SECONDS - rule_seconds, total)

    def start(self) -> "Deadline":
        return Deadline(self, asyncio.get_running_loop().time())


class Deadline:
    """One invocation's times, on the loop's clock. `async with` puts them in force."""

    def __init__(self, allowance: Allowance, now: float) -> None:
        self.give_up_at = now + allowance.patience
        self.end_at = now + allowance.total

    async def __aenter__(self) -> None:
        self._token = current_deadline.set(self)
        self._timeout = asyncio.timeout_at(self.end_at if self.end_at < inf else None)
        await self._timeout.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        current_deadline.reset(self._token)
        try:
            await self._timeout.__aexit__(kind, error, None)
        except TimeoutError:
            raise Unavailable(
                "The invocation was stopped just short of functionTimeout."
            ) from error


_NEVER = Deadline(Allowance(inf, inf), 0)
current_deadline: ContextVar[Deadline] = ContextVar("current_deadline", default=_NEVER)


def seconds_left() -> float:
    return current_deadline.get().end_at - asyncio.get_running_loop().time()
