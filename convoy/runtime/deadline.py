"""Keeping an invocation inside the app's `functionTimeout`.

To outlive that limit is to have the worker restarted, under every session and under the app's own
functions too. So an invocation has two times of its own. At the first it stops waiting for an
outage to end, which leaves room for one last pause, draft and commit. At the second, just short of
the host's, it is cancelled wherever it is. That is as safe as a crash, and harms nobody else.
"""

import asyncio
from contextvars import ContextVar
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary

from convoy.core.errors import Unavailable

_MARGIN_SECONDS = 10  # the host starts its clock before Python is called
_LAST_TRY_SECONDS = (
    80  # a pause of 30, a draft of 20 and a commit of 30; a rule's time comes on top
)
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


class Deadline:
    """One invocation's times, on the loop's clock. They are in force within a `with`."""

    __slots__ = ("_task", "_token", "_watch", "end_at", "give_up_at", "missed")

    def __init__(self, allowance: Allowance) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task, "the host runs each invocation in a task"
        now = loop.time()
        self.give_up_at, self.end_at = now + allowance.patience, now + allowance.total
        self.missed = False
        self._task = task
        self._watch = _watches.get(loop) or _watches.setdefault(loop, _Watch())

    def __enter__(self) -> None:
        self._token = _current.set(self)
        self._watch.add(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _current.reset(self._token)
        self._watch.running.pop(self, None)
        if self.missed and not self._task.uncancel() and kind is asyncio.CancelledError:
            raise Unavailable("It was stopped just short of functionTimeout.") from error

    def miss(self) -> None:
        self.missed = True
        self._task.cancel()


class _Watch:
    """One timer for all of a loop's invocations. One each would slow small ones by a tenth."""

    def __init__(self) -> None:
        self.running: dict[Deadline, None] = {}  # not a set, whose order no seed could replay
        self._look_at = inf

    def add(self, deadline: Deadline) -> None:
        self.running[deadline] = None
        if deadline.end_at < self._look_at:
            self._look_at = deadline.end_at
            asyncio.get_running_loop().call_at(self._look_at, self._look, self._look_at)

    def _look(self, now: float) -> None:
        running, self.running, self._look_at = self.running, {}, inf
        for deadline in sorted(running, key=lambda it: it.end_at):
            if deadline.end_at <= now:
                deadline.miss()
            else:
                self.add(deadline)


_watches: WeakKeyDictionary[asyncio.AbstractEventLoop, _Watch] = WeakKeyDictionary()
_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def end_of_patience() -> float:
    return deadline.give_up_at if (deadline := _current.get()) else inf


def seconds_left() -> float:
    deadline = _current.get()
    return deadline.end_at - asyncio.get_running_loop().time() if deadline else inf
