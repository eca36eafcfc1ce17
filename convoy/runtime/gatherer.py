"""Many callers, one wire: their sends go in the order of the calls, and share messages.

A session is read one message at a time, so many small messages are slow. But nobody waits for
company: a call goes at once, and those that are made while it is on the wire go together next.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import Generic, TypeVar

from convoy.core.errors import Unavailable

_T = TypeVar("_T")
_STOPPED = "The sender was stopped."


@dataclass(slots=True)
class Call(Generic[_T]):
    load: _T
    outcome: "asyncio.Future[None]"
    """Cancelled once its caller has stopped waiting."""


class Gatherer(Generic[_T]):
    """`send_front` is given the calls that wait, and returns how many of the first it has sent."""

    def __init__(self, send_front: Callable[[Sequence[Call[_T]]], Awaitable[int]]) -> None:
        self._send_front = send_front
        self._waiting: list[Call[_T]] = []
        self._driver: asyncio.Task[None] | None = None

    async def send(self, load: _T) -> None:
        """Cancelling withdraws what is not yet on the wire, and disturbs no other call."""
        call = Call(load, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        if self._driver is None or self._driver.done():
            # The task outlives this caller, so it must not inherit the caller's trace.
            self._driver = asyncio.create_task(self._drive(), context=Context())
        await call.outcome

    async def stop(self, seconds: float) -> None:
        """Fail every call, and wait that long for the one on the wire to let go."""
        self._fail_all(Unavailable(_STOPPED))
        if self._driver:
            self._driver.cancel()
            await asyncio.wait([self._driver], timeout=seconds)

    async def _drive(self) -> None:
        failure: Exception = Unavailable(_STOPPED)
        try:
            while calls := self._still_waiting():
                for call in calls[: await self._send_front(calls)]:
                    if not call.outcome.done():
                        call.outcome.set_result(None)
        except Exception as error:
            failure = error
        finally:
            # Those that wait fail too, or they would overtake what has to be sent again.
            self._fail_all(failure)

    def _fail_all(self, failure: Exception) -> None:
        for call in self._still_waiting():
            call.outcome.set_exception(failure)

    def _still_waiting(self) -> list[Call[_T]]:
        self._waiting = [call for call in self._waiting if not call.outcome.done()]
        return self._waiting.copy()
