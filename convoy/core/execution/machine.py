"""Runs entities through their lifecycles, for the span of one transaction or one monitor pass."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from datetime import UTC, datetime
from inspect import CORO_CREATED, getcoroutinestate, isawaitable, iscoroutine
from threading import get_ident
from typing import Any, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from convoy.core.define import round_trip
from convoy.core.define.lifecycle import STOP, Entity, Lifecycle, Rule, State
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Hopeless, Misconfigured, TooLarge
from convoy.core.storage import entries
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Reply, Transaction
from convoy.core.storage.records import Moved, Snapshot, Todo, Watch

MAX_LIVE_ENTITIES = 1000
MAX_MOVES = 100
MAX_RULE_BYTES = 400_000

Entities = dict[str, tuple[Entity, Snapshot | None]]
"""By name, each entity and how it is stored."""

_C = TypeVar("_C", bound=Coroutine[Any, Any, Any])


class Machine:
    """The entities that one transaction's rules have in hand, and the moves that they make.

    Rules change entities in place, and nothing reaches the key's state until `save`. So taking
    back a failed rule's work on them is only a matter of dropping the machine.
    """

    def __init__(
        self,
        state: KeyState,
        workflow: Workflow,
        time: float,
        transaction: Transaction | None,
        cache: Entities,
    ) -> None:
        """`cache` passes saved entities to the step's next machine, to spare it the parsing."""
        self.time = time
        self.loaded: Entities = {}
        self.saved: list[str] = []
        self._cache = cache
        self._state: KeyState | None = state
        self._workflow = workflow
        self.transaction = transaction
        reply = transaction.reply if transaction else None
        self.sender = reply if reply and reply.response_queue else None
        """The transaction's sender, if it asked for responses."""
        self.parked_in: str | None = None
        self._written = state.payloads.written
        self._moves: list[Entity] = []
        self._calls: list[Coroutine[Any, Any, Any]] = []
        self._time_limit: asyncio.Timeout | None = None
        self._thread = get_ident()

    async def __aenter__(self) -> None:
        """Rules run inside this. They share one time limit, set when the first of them can wait."""

    async def __aexit__(self, *failure: Any) -> None:
        self._state = None
        if self._time_limit:
            await self._time_limit.__aexit__(*failure)
        if self._calls:
            self._require_awaited(failure[1])

    def expect(self, call: _C) -> _C:
        """Note a call to the context, which the rule must await."""
        if get_ident() != self._thread:  # on a loop of its own, it would break the engine's clients
            call.close()
            raise Hopeless("a thread cannot await the context; call it from an `async def`")
        self._calls.append(call)
        return call

    def _require_awaited(self, raised: BaseException | None) -> None:
        """Not even a refusal stands: the rule may have gone by the call that it never made."""
        calls = filter(iscoroutine, self._calls)
        forgotten = [call for call in calls if getcoroutinestate(call) == CORO_CREATED]
        for call in forgotten:
            call.close()
        if forgotten and not isinstance(raised, asyncio.CancelledError):
            name = forgotten[0].__name__.replace("request", "http.request")
            raise Misconfigured(f"a rule called context.{name} without `await`")

    @property
    def state(self) -> KeyState:
        # When one branch of a `gather` raises, the others run on.
        if self._state is None:
            raise Misconfigured("a task outlived the rule that started it, and may change nothing")
        return self._state

    @property
    def timed_out(self) -> bool:
        return self._time_limit is not None and self._time_limit.expired()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time, UTC)

    def lifecycle(self, kind: type[Entity]) -> Lifecycle:
        if found := self._workflow.by_entity.get(kind):
            return found
        raise Misconfigured(f"{self._workflow.name} has no lifecycle for {kind.__name__}")

    def name(self, entity: Entity) -> str:
        return entries.entity(self.lifecycle(type(entity)).kind, entity.id)

    def state_of(self, entity: Entity) -> State:
        return self.lifecycle(type(entity)).states[entity.state]

    async def load(self, lifecycle: Lifecycle, id: str) -> Entity | None:
        name = entries.entity(lifecycle.kind, id)
        found = self.loaded.get(name) or self._cache.pop(name, None)
        if found is None:
            snapshot = await self.state.snapshot(name)
            # Another branch of a `gather` may have got it meanwhile, and all must share one copy.
            found = self.loaded.get(name)
            if found is None and snapshot is not None:
                found = self._workflow.restore(lifecycle, snapshot), snapshot
        if found is None:
            return None
        self.loaded[name] = found
        return found[0]

    def add(self, entity: Entity, id: str) -> None:
        """Give a new entity its first state. `enter` then runs that state's rules."""
        if len(self.state.head.live) >= MAX_LIVE_ENTITIES:
            raise TooLarge(f"a key may have at most {MAX_LIVE_ENTITIES} unfinished entities")
        initial = self.lifecycle(type(entity)).initial
        vars(entity).update(id=id, state=initial, previous=None, entered=self.now)
        self.loaded[self.name(entity)] = entity, None
        self.set_watch(entity, Watch())

    def requester(self, entity: Entity) -> Reply | None:
        """Who last asked for a response about the entity: on starting it, or on moving it."""
        snapshot = self.loaded[self.name(entity)][1]
        is_main = type(entity) is self._workflow.main.entity
        if snapshot is None or (is_main and self.sender and self.has_moved(entity)):
            return self.sender
        return snapshot.requester

    def save(self) -> None:
        kept: Entities = {}
        for name, (entity, before) in self.loaded.items():
            data = round_trip.write(entity)
            requester = before.requester if before else None
            if self.sender:
                requester = self.requester(entity)
            snapshot = Snapshot(self._workflow.version, Raw(data), requester)
            # Checked even if the text is the same, as it is after a change to an excluded field.
            changed = snapshot != before
            kept[name] = round_trip.read_back(entity, data, changed=changed), snapshot
            if changed:
                self.saved.append(name)
                self.state.payloads.put(name, snapshot)
        if self.state.payloads.written - self._written > MAX_RULE_BYTES:
            raise TooLarge(f"one transaction's rules may store at most {MAX_RULE_BYTES:,} bytes")
        self._cache.update(kept)

    def watch(self, entity: Entity) -> Watch | None:
        return self.state.head.live.get(self.name(entity))

    def set_watch(self, entity: Entity, watch: Watch | None) -> None:
        self.state.set_watch(self.name(entity), watch)

    async def todos(self, entity: Entity) -> list[tuple[str, Todo]]:
        return [item async for item in self.state.todos(Cause.rule(self.name(entity)))]

    async def _stop_waiting(self, entity: Entity) -> None:
        if not self.state.head.todos:
            return
        await self.state.close_todo(Cause.monitor(self.name(entity)))
        for cause, todo in await self.todos(entity):
            await self.state.open_todo(cause, replace(todo, closable=True))

    async def call(self, rule: Callable[..., Any], *arguments: Any) -> str | None:
        result = rule(*arguments)
        if result is not None and not isinstance(result, str) and isawaitable(result):
            result = await self.in_time(result)
        if result is None or isinstance(result, str):
            return result
        raise TypeError(f"a rule returns a state's name or None, not {type(result).__name__}")

    async def in_time(self, work: Awaitable[Any]) -> Any:
        if self._time_limit is None:
            limit = self._workflow.rule_time_limit.total_seconds()
            self._time_limit = await asyncio.timeout(limit).__aenter__()
        try:
            result = await work
        except Exception:
            if not self._time_limit.expired():
                raise
        if self._time_limit.expired():  # the rule swallowed its cancellation, or reworded it
            raise TimeoutError
        return result

    def stays(self, entity: Entity, target: str) -> bool:
        """To name the present state is to stay, unless that state is declared to lead to itself."""
        return target == entity.state and target not in self.lifecycle(type(entity)).targets[target]

    async def move(self, entity: Entity, target: str, context: object) -> None:
        if self.stays(entity, target):
            return
        lifecycle = self.lifecycle(type(entity))
        if target not in lifecycle.targets[entity.state]:
            why = "is not in that state's `to`" if target in lifecycle.states else "is no state"
            raise Hopeless(
                f"{lifecycle.kind} cannot go from {entity.state!r} to {target!r}, which {why}"
            )
        for rule in self.state_of(entity).exit:
            await self.call(rule, entity, context)
        await self._stop_waiting(entity)
        vars(entity).update(previous=entity.state, state=target, entered=self.now)
        await self.enter(entity, context)

    async def enter(self, entity: Entity, context: object) -> None:
        self._moves.append(entity)
        if len(self._moves) > MAX_MOVES:
            raise Misconfigured(
                f"rules made over {MAX_MOVES} moves at once; do they go in circles?"
            )
        state, kind = self.state_of(entity), self.lifecycle(type(entity)).kind
        self.state.record(Moved(self.time, kind, entity.id, entity.previous, entity.state))
        deferred = state.deferred or state.polling is not None
        watch = Watch(poll_at=self.time if deferred else None, batch=state.needs_batch)
        self.set_watch(entity, None if state.final else watch)
        stayed = not state.enter or await self._run(state.enter, entity, context)
        if stayed and state.monitor and not deferred:
            await self._run(state.monitor, entity, context)

    async def monitor(self, entity: Entity, context: object) -> None:
        state, watch = self.state_of(entity), self.watch(entity)
        if watch is None:
            return
        # The rules set their deadlines afresh. A new version may have made the state final.
        fresh = replace(watch, deadline=None, batch=state.needs_batch)
        self.set_watch(entity, None if state.final else fresh)
        if state.final:
            await self._stop_waiting(entity)
        await self._run(state.monitor, entity, context)

    async def _run(self, rules: Sequence[Rule], entity: Entity, context: object) -> bool:
        """Returns whether the entity stayed where it was."""
        since = len(self._moves)
        for rule in rules:
            target = await self.call(rule, entity, context)
            if len(self._moves) > since and self.has_moved(entity, since):  # by any rule
                return False
            if target is not None and (target == STOP or self.stays(entity, target)):
                break
            if target is not None:
                await self.move(entity, target, context)
                return False
        return True

    def has_moved(self, entity: Entity, since: int = 0) -> bool:
        return any(moved is entity for moved in self._moves[since:])
