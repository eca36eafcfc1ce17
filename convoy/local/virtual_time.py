"""An event loop whose time jumps whenever nothing is runnable, so that months pass at once.

Use `run(main())`, or `asyncio.Runner(loop_factory=VirtualLoop)`, and give the engine `clock`.
"""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from typing import Any, Final, TypeVar

EPOCH: Final = 1_767_225_600.0
"""Where virtual time starts: 1 January 2026, UTC."""

_TURNS_BETWEEN_POLLS: Final = 64
_THREAD_SECONDS: Final = 10  # past this, it may be waiting for the loop
_threads = ThreadPoolExecutor()

T = TypeVar("T")


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0
    _turns = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:  # no timer to jump to: only a signal, thread or socket can help
            return super().select(None)
        self._turns += 1
        events = super().select(0) if timeout or self._turns % _TURNS_BETWEEN_POLLS == 0 else []
        if not events:
            self.now += timeout
        return events


class VirtualLoop(asyncio.SelectorEventLoop):
    """Time does not wait for sockets, so code that runs here should use none."""

    def __init__(self) -> None:
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)
        # A timer fires once it is within this of now. The usual nanosecond vanishes when added to
        # a float of 200 days, and the loop would spin. A microsecond lasts for centuries.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self._jumping.now

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, function: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        """Stand still while the thread runs, so that it takes no time and a run is repeatable."""
        running = (executor or _threads).submit(function, *args)
        wait([running], _THREAD_SECONDS)
        return asyncio.wrap_future(running, loop=self)

    def clock(self) -> float:
        """A `Clock` that also works while the loop is stopped."""
        return EPOCH + self._jumping.now


def clock() -> float:
    """The `Clock` of the running `VirtualLoop`."""
    return EPOCH + asyncio.get_running_loop().time()


def run(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, in virtual time."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)
