"""Running the message of a lane, which is a session that many keys share.

The host opens sessions slowly, so sharing a few is far faster. The danger is that one key's trouble
becomes all its neighbours'. Most trouble cannot: a key that fails is held in the store, and its
message goes on. Each key has its own commit, and one that is given its request twice sees a repeat.
That leaves three kinds.

    Slow       Keys run side by side, or in turns under `concurrency`. Those whose turn comes late
               run no rule. Their packs join their lines, and wake-ups do the rest from the tail.
    Crashing   A message that keeps coming back makes suspects of all its keys (`crashes.py`). An
               attempt is charged only to a suspect that runs alone, so a crash is its own.
    Stuck      A key that this instance cannot take further has its requests kept in a siding
               (`sidings.py`), in order.
"""

import asyncio
import gc
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import starmap
from typing import Final

from convoy.core.errors import Damaged, Interrupted
from convoy.core.execution import draft as limits
from convoy.core.keys import Key
from convoy.core.ordering.crashes import SUSPECT_DELIVERIES
from convoy.core.storage.messages import AnyRequest, Bundle, Pack, Sweep, Wake
from convoy.ports import Backend
from convoy.runtime.consumer import Consumer, MustRunAlone, Seat, Stuck, Trip
from convoy.runtime.patience import patiently
from convoy.runtime.routing import Router
from convoy.runtime.side_by_side import all_of
from convoy.runtime.sidings import RECHECK_SECONDS, Sidings
from convoy.runtime.telemetry import log
from convoy.runtime.wake_ups import grouped

_YOUNG_OBJECTS: Final = 10_000


class Dispatcher:
    """Gives the messages of one workflow's queue to its consumer, on one instance."""

    def __init__(self, workflow: str, consumer: Consumer, router: Router, backend: Backend) -> None:
        self.consumer = consumer
        self.router = router
        self.clock = backend.clock
        self.sidings = Sidings(backend)
        self._keeper = router.routes[workflow]
        wanted = self._keeper.wanted
        # Until the route has its lanes, the limit at least holds for each instance.
        self.limit = asyncio.Semaphore(wanted.lanes) if wanted.in_turns else nullcontext()

    async def take(self, bundle: Bundle, deliveries: int, trace: str | None) -> None:
        if not (route := self._keeper.at_hand()):
            self.consumer.pause.prefetch()
            route = await patiently(self._keeper.current)
        if self.router.is_out_of_turn(bundle, route):
            await patiently(partial(self.router.pass_on, bundle, trace))
        elif route.layout.lanes:
            await _Run(self, bundle.requests, deliveries, trace).run(route.layout.in_turns)
        else:
            for request in bundle.requests:
                async with self.limit:
                    await self.consumer.handle(request, deliveries, trace)


class _Run:
    """One delivery of one lane message."""

    def __init__(
        self, owner: Dispatcher, requests: list[AnyRequest], deliveries: int, trace: str | None
    ) -> None:
        self._owner = owner
        self._deliveries = deliveries
        self._trace = trace
        self._by_key: dict[Key, list[AnyRequest]] = defaultdict(list)
        for request in requests:
            self._by_key[request.key].append(request)
        late_at = asyncio.get_running_loop().time() + limits.DRAFT_SECONDS
        self._trip = Trip(late_at, wake_ups={} if len(self._by_key) > 1 else None)

    async def run(self, in_turns: bool) -> None:
        waiting: Sequence[Sequence[AnyRequest]] = [*self._by_key.values()]
        if len(waiting) > 1 and not in_turns:
            _collect_garbage_less_often()
            runs = (self._of_one_key(requests, alone=False) for requests in waiting)
            waiting = [left for left in await all_of(runs) if left]
        for requests in waiting:
            await self._of_one_key(requests, alone=True)
        if wake_ups := self._trip.wake_ups:
            await all_of(starmap(self._wake, grouped(wake_ups.values(), self._owner.clock())))

    async def _wake(self, due: float | None, wakes: list[Wake]) -> None:
        await patiently(partial(self._owner.router.send, wakes, due=due, trace=self._trace))
        for wake in wakes:
            self._owner.consumer.note_sent(wake)

    async def _of_one_key(
        self, requests: Sequence[AnyRequest], *, alone: bool
    ) -> Sequence[AnyRequest]:
        """Returns what is left, as it must run alone."""
        for done, request in enumerate(requests):
            try:
                async with self._owner.limit:
                    await self._handle(request, alone)
            except MustRunAlone:
                return requests[done:]
            except Interrupted:
                raise
            except Exception as error:
                await self._set_aside(request, error)
        return ()

    async def _handle(self, request: AnyRequest, alone: bool) -> None:
        must_leave = self._trip.is_late or self._deliveries >= SUSPECT_DELIVERIES
        if type(request) is not Pack and len(self._by_key) > 1 and must_leave:
            # It cannot wait in its key's line, so it gets a message of its own.
            await patiently(partial(self._owner.router.send, [request], trace=self._trace))
        else:
            follows = request is not self._by_key[request.key][0]
            seat = Seat(self._trip, alone, follows)
            await self._owner.consumer.handle(request, self._deliveries, self._trace, seat)

    async def _set_aside(self, request: AnyRequest, error: Exception) -> None:
        key, router, sidings = request.key, self._owner.router, self._owner.sidings
        is_foreseen = isinstance(error, Stuck | Damaged)
        say = log.warning if is_foreseen else log.exception
        say("%s is set aside from its lane", key, extra={"action": "set_aside"})
        # Any other error's text could quote a payload.
        reason = str(error) if is_foreseen else f"it met a {type(error).__name__}; see the log"
        # The recheck does all that these would have done.
        only_wakes = isinstance(request, Wake) or (isinstance(request, Sweep) and request.row)
        is_kept = not only_wakes and await patiently(partial(sidings.keep, request))
        added = 0
        if isinstance(request, Pack) and (is_kept or not request.recovered):  # or it has come back
            added = len(request.transactions)
        if recheck := await patiently(partial(sidings.list, key, reason, added)):
            await patiently(partial(router.put_off, [recheck], RECHECK_SECONDS))
        if not (only_wakes or is_kept):
            await patiently(partial(router.put_off, [request], RECHECK_SECONDS))


def _collect_garbage_less_often() -> None:
    """Thousands of keys are in flight, and they leave no cycles. At Python's default threshold,
    walking them again and again takes a third of the engine's time.
    """
    if 0 < gc.get_threshold()[0] < _YOUNG_OBJECTS:
        gc.set_threshold(_YOUNG_OBJECTS)
