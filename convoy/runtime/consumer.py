"""A workflow's consumer: load the key, decide, commit, send.

Any invocation may have lost its lock without knowing. So each one commits, on the condition that
the key is as it was loaded: that checks the cache, and fences whoever held the session before.
And each one sends whatever the key still has unsent, which is how a crash after a commit heals.
"""

import asyncio
from collections import Counter
from functools import partial
from math import inf
from typing import NamedTuple, get_args

from msgspec import Struct

from convoy.core.decide import Input, begin, decide
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Conflict, Damaged, NewerFormat
from convoy.core.execution.environment import Environment
from convoy.core.intake.ledger import LedgerReader, kept_prefix
from convoy.core.keys import Key
from convoy.core.ordering.crashes import SUSPECT_DELIVERIES
from convoy.core.outgoing import alarm, index
from convoy.core.outgoing.outbox import Flushed
from convoy.core.settings import Settings
from convoy.core.storage.messages import FORMAT, AnyRequest, Pack, Sweep, Wake
from convoy.core.storage.records import Head
from convoy.ports import Backend
from convoy.runtime import telemetry
from convoy.runtime.backlogs import Backlogs
from convoy.runtime.checkpoints import KeyCheckpoints
from convoy.runtime.courier import Courier
from convoy.runtime.logbook import Logbook
from convoy.runtime.memory import Memory, Share, weight_of_key
from convoy.runtime.patience import patiently
from convoy.runtime.pauses import PauseSwitch
from convoy.runtime.quarantine import Quarantine
from convoy.runtime.repository import Loaded, Repository
from convoy.runtime.routing import Router
from convoy.runtime.sidings import Sidings
from convoy.runtime.threads import Threads
from convoy.runtime.unreadables import Unreadables
from convoy.runtime.wake_ups import WakeUp


class Trip(Struct):
    """What the requests of one message share."""

    late_at: float = inf
    """By the loop's time, when it has had its share of its lane."""
    wake_ups: dict[Key, WakeUp] | None = None
    """Where they are left to be sent together, if they are."""
    contested: bool = False
    """A commit has conflicted, so the invocation may have lost its lock."""
    may_guess: bool = True
    """Not once it has put a key off: a rival at that key would then pass for a wrong guess."""

    @property
    def is_late(self) -> bool:
        return self.late_at < inf and asyncio.get_running_loop().time() >= self.late_at


class Seat(NamedTuple):
    """A request's circumstances in a lane."""

    trip: Trip
    alone: bool
    """No other key of the lane is running."""
    follows: bool
    """Its message has already committed the key, so what is cached is no mere guess."""


class _Visit(Struct):
    """One request's time with its key."""

    trip: Trip
    seat: Seat | None
    trace: str | None
    suspect: bool
    may_guess: bool
    paused: bool = False


class MustRunAlone(Exception):
    """The key is suspected of crashes, and a neighbour's crash must not be charged to it."""


class Stuck(Exception):
    """The key waits for a newer instance, which its lane must not."""


class Consumer:
    """One workflow's session-triggered function, on one instance."""

    def __init__(
        self,
        workflow: Workflow,
        backend: Backend,
        settings: Settings,
        router: Router,
        outside: Backend,
        memory: Memory,
        ledger: LedgerReader,
        logbook: Logbook,
    ) -> None:
        self.pause = PauseSwitch(backend, workflow.name)
        self.tally: Counter[str] = Counter()
        """The outcomes that this instance has committed, its `polls` and its `monitor_failed`."""
        self._backend = backend
        self._workflow = workflow
        self._router = router
        self._logbook = logbook
        self._environment = Environment(
            workflow,
            settings,
            backend.http,
            backend.clock,
            backend.perform,
            Threads().run,
            set(),
            Backlogs(backend).forwarded,
            ledger,
            lambda: router.installation.id,
        )
        self._repository = Repository(backend.store)
        self._memory, self._cache = memory, memory.cache
        self._courier = Courier(outside, router, ledger.workflows, settings.pack_size)
        self._quarantine = Quarantine(self._repository, self._environment)
        self._sidings = Sidings(backend)
        self._span_names = {
            kind: f"{workflow.name} {kind.__name__.lower()}" for kind in get_args(AnyRequest)
        }

    async def handle(
        self,
        request: AnyRequest,
        deliveries: int,
        traceparent: str | None,
        seat: Seat | None = None,
    ) -> None:
        trip = seat.trip if seat else Trip()
        with telemetry.span(self._span_names[type(request)], traceparent, request.key) as trace:
            may_guess = deliveries == 1 and trip.may_guess
            visit = _Visit(trip, seat, trace, deliveries >= SUSPECT_DELIVERIES, may_guess)
            await patiently(partial(self._attempt, visit, request))

    def note_sent(self, wake: Wake) -> None:
        """For a wake-up that was left with its trip."""
        if loaded := self._cache.take(wake.key):
            head = loaded.state.head
            if head.alarm and head.alarm.token == wake.token:
                alarm.mark_sent(head)
            self._cache.put(loaded)

    async def _attempt(self, visit: _Visit, request: AnyRequest) -> None:
        may_guess, visit.may_guess = visit.may_guess, False
        visit.paused = await self.pause.is_on()
        share = Share(self._memory.keys, has_session=visit.seat is None or visit.seat.alone)
        try:
            loaded = await self._load(request, may_guess, share)
            while siding := loaded.state.head.siding:
                kept = await self._sidings.read(request.key, siding[0])
                await self._take(visit, loaded, kept)
                await self._sidings.remove(request.key, siding[0], kept)
                loaded = await self._load(request, False, share)
            await self._take(visit, loaded, request)
        except NewerFormat as error:
            if visit.seat:
                raise Stuck(str(error)) from error
            raise
        finally:
            share.close()

    async def _take(self, visit: _Visit, loaded: Loaded, request: AnyRequest) -> None:
        seat, head = visit.seat, loaded.state.head
        if head.suspects and seat and not seat.alone:
            visit.trip.may_guess = False
            raise MustRunAlone
        try:
            if head.damage:
                await self._quarantine.mend(loaded, request, partial(self._run, visit))
            await self._run(visit, loaded, request)
            self._cache.put(loaded)
        except Damaged as error:
            await self._quarantine.hold(request, error, partial(self._run, visit))
        except Conflict:
            # A wrong guess is no sign of a rival.
            visit.trip.contested |= loaded.is_current or (seat is not None and seat.follows)
            raise

    async def _load(self, request: AnyRequest, may_guess: bool, share: Share) -> Loaded:
        loaded = await self._read(request, may_guess)
        if not share.grows_to(weight := weight_of_key(loaded, request, self._workflow)):
            del loaded
            await share.wait_for(weight)
            loaded = await self._read(request, False)
        if loaded.state.has_pages:
            share.lend_for_pages(loaded)
        return loaded

    async def _read(self, request: AnyRequest, may_guess: bool) -> Loaded:
        cached = self._cache.take(request.key)
        # Only packs skip the read. What may call the outside needs the truth.
        first = request.transactions[0] if may_guess and isinstance(request, Pack) else None
        if first and not self._environment.expects_effect(first):
            if cached:
                return cached
            if self._workflow.starts_key(first):
                return self._repository.blank(request.key, self._workflow.version)
        stored = await self._repository.load(request.key, cached)
        loaded = stored or self._repository.blank(request.key, self._workflow.version)
        loaded.is_current = True
        return loaded

    async def _run(self, visit: _Visit, loaded: Loaded, request: AnyRequest) -> None:
        trip, trace = visit.trip, visit.trace
        checkpoints = KeyCheckpoints(self._repository, loaded, contested=trip.contested)
        head, clock = loaded.state.head, self._backend.clock
        started = -inf if trip.is_late and _can_wait(request) else clock()
        commit = partial(self._commit, visit, loaded, checkpoints, started)
        if head.delayed and alarm.is_unsent_timer(head, clock()):
            await self._send_wake_up(head, trace)  # first, so that the commit stores that it was
        input: Input | None = request
        while input is not None:
            if (input := await commit(input)) is not None:
                visit.paused = visit.paused or await self.pause.is_on()
        has_more = head.outbox or head.purge_below is not None
        if has_more and (flushed := await self._flush(loaded, trace)):
            await commit(flushed)
        if head.erased:
            await self._repository.scrub(loaded)
        if head.alarm and not head.alarm.sent:
            if trip.wake_ups is None:
                await self._send_wake_up(head, trace)
            else:
                trip.wake_ups[head.key] = WakeUp.of(head, clock())
        match request:
            case Sweep(reason, str(row)) if index.is_stale(head, reason, row):
                await self._repository.withdraw(self._workflow.name, reason, row)

    async def _send_wake_up(self, head: Head, trace: str | None) -> None:
        assert head.alarm
        wake = Wake(head.alarm.token, format=FORMAT, key=head.key)
        await self._router.send([wake], due=head.alarm.deliver_at, trace=trace)
        alarm.mark_sent(head)

    async def _commit(
        self, visit: _Visit, loaded: Loaded, points: KeyCheckpoints, started: float, input: Input
    ) -> Input | None:
        """One draft. Returns what is to be decided next."""
        await self._repository.make_room(loaded)
        state, head = loaded.state, loaded.state.head
        draft = begin(
            state, self._environment, points, started, paused=visit.paused, suspect=visit.suspect
        )
        index_before = head.index
        follow_up = await decide(draft, input)
        await self._repository.commit(loaded, index_before, insist=draft.had_effect)
        if draft.outcomes:
            now = self._backend.clock()
            telemetry.report(head.key, draft.outcomes, now, self.tally, self._logbook)
        self.tally["polls"] += draft.polls
        self.tally["monitor_failed"] += draft.monitor_failures
        return follow_up

    async def _flush(self, loaded: Loaded, trace: str | None) -> Flushed | None:
        head = loaded.state.head
        purging = head.purge_below is not None
        if purging:
            await self._repository.make_room(loaded)
            await self._repository.purge(loaded)
            await Unreadables(self._backend.store).erase_all(kept_prefix(head.key), "its key")
            if self._backend.forget_sent:
                await self._backend.forget_sent(head.key)
        sent, failed = await self._courier.flush(loaded.state, trace)
        return Flushed(sent, failed, purging) if sent or failed or purging else None


def _can_wait(request: AnyRequest) -> bool:
    """Whether it loses nothing if it runs no rule now, as the key's alarm then does the rest."""
    return isinstance(request, Pack) or (isinstance(request, Sweep) and request.row is not None)
