"""The time limit that all the rules of one attempt share."""

import asyncio
from collections.abc import Awaitable, Generator
from types import coroutine
from typing import Any


class TimeLimit:
    """Only a rule that waits can be stopped, and most `async` ones never do: what they await is in
    memory. So each is started by hand, and the timer is set only once one of them has to wait.
    """

    __slots__ = ("_ends_at", "_timer", "is_running", "waited")

    def __init__(self, seconds: float) -> None:
        self.is_running = False
        """A rule that this one sets off is under its timer, and needs only a `check`."""
        self.waited = False
        self._ends_at = asyncio.get_running_loop().time() + seconds
        self._timer: asyncio.Timeout | None = None

    @property
    def expired(self) -> bool:
        return self._timer is not None and self._timer.expired()

    def check(self) -> None:
        """A rule may have swallowed its cancellation, or reworded it."""
        if self._timer and self._timer.expired():
            raise TimeoutError

    async def run(self, work: Awaitable[Any]) -> Any:
        steps, self.is_running = work.__await__(), True
        try:
            try:
                waiting_for = next(steps)
            except StopIteration as end:
                return end.value
            self.waited = True
            async with asyncio.timeout_at(self._ends_at) as self._timer:
                result = await _rest_of(steps, waiting_for)
        except Exception:
            self.check()
            raise
        finally:
            self.is_running = False
        self.check()
        return result


@coroutine
def _rest_of(steps: Generator[Any, None, Any], waiting_for: Any) -> Generator[Any, None, Any]:
    """What `await` would go on to do, had it been the one to start them."""
    try:
        while True:
            try:
                yield waiting_for
            except BaseException as error:
                waiting_for = steps.throw(error)
            else:
                waiting_for = next(steps)
    except StopIteration as end:
        return end.value
