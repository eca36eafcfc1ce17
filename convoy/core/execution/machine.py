"""Runs entities through their lifecycles, for the span of one transaction or one monitor pass."""

import asyncio
from collections.abc import Awaitable, Coroutine, Sequence
from datetime import UTC, datetime
from inspect import CORO_CREATED, getcoroutinestate, isawaitable
from operator import attrgetter
from threading import get_ident
from types import CoroutineType
from typing import Any, Never, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from convoy.core import ids, jsontext
from convoy.core.define.lifecycle import STOP, Entity, Lifecycle, Rule, State
from convoy.core.errors import Hopeless, Misconfigured, TooLarge
from convoy.core.execution.draft import Draft
from convoy.core.execution.effects import Effects, within_rule
from convoy.core.execution.entities import Kept
from convoy.core.execution.time_limit import TimeLimit
from convoy.core.storage import entries
from convoy.core.storage.entries import Cause
from convoy.core.storage.messages import Reply, Transaction
from convoy.core.storage.records import Moved, Todo, Watch

MAX_LIVE_ENTITIES = 1000
MAX_MOVES = 100
MAX_RULE_BYTES = 400_000
MAX_RESPONSE_BYTES = 50_000

_frame = attrgetter("cr_frame")  # None once a coroutine has finished
_C = TypeVar("_C", bound=Coroutine[Any, Any, Any])


class _Ended:
    """In place of what a rule had in hand. When one branch of a `gather` raises, others run on."""

    def __getattr__(self, name: str) -> Never:
        raise Misconfigured("a task outlived the rule that started it, and may change nothing")


ENDED: Any = _Ended()


class Machine:
    """The entities that one transaction's rules have in hand, and the moves that they make.

    Rules change their copies in place, and nothing reaches the key until `save`.
    """

    # Most transactions set none of these.
    sender: Reply | None = None
    """The transaction's sender, if it asked for responses."""
    parked_in: str | None = None
    refused = False
    """The transaction was rejected by the engine, and not by a rule."""
    time_limit: TimeLimit | None = None
    effects: Effects | None = None
    _now: datetime | None = None
    _moves: tuple[Entity, ...] = ()
    _calls: dict[Any, str] | None = None

    def __init__(self, draft: Draft, transaction: Transaction | None = None) -> None:
        self.time = draft.clock()
        self.transaction = transaction
        self._draft, self._may_act = draft, draft.is_clean
        self.loaded: dict[str, tuple[Entity, Kept | None]] = {}
        self.saved: list[str] = []
        self.state = draft.state
        self.lifecycles = draft.workflow.by_entity
        self._entities = draft.entities
        self._workflow = draft.workflow
        self._written = draft.state.payloads.written
        self._thread = get_ident()
        if transaction and transaction.reply and transaction.reply.response_queue:
            self.sender = transaction.reply

    def __enter__(self) -> None:
        """Rules run inside this."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.state = ENDED
        if self._calls:
            _require_awaited(self._calls, error)

    def expect(self, name: str, call: _C) -> _C:
        """Note a call to the context, which the rule must await."""
        if get_ident() != self._thread:  # on a loop of its own, it would break the engine's clients
            call.close()
            raise Hopeless("a thread cannot await the context; call it from an `async def`")
        if self._calls is None:
            self._calls = {}
        self._calls[call] = name
        return call

    def open_effects(self) -> Effects | None:
        """None while monitor rules run."""
        if self.effects is None and self.transaction:
            self.effects = Effects(self._draft, self.transaction, may_act=self._may_act)
            if self.state is ENDED:
                self.effects.close()
        return self.effects

    @property
    def now(self) -> datetime:
        if self._now is None:
            self._now = datetime.fromtimestamp(self.time, UTC)
        return self._now

    def name(self, entity: Entity) -> str:
        return self.lifecycles[type(entity)].prefix + entity.id

    def state_of(self, entity: Entity) -> State:
        return self.lifecycles[type(entity)].states[entity.state]

    async def load(self, lifecycle: Lifecycle, id: str) -> Any:
        """The entity, or None."""
        name = lifecycle.prefix + id
        if name not in self.loaded:
            found = self._entities.lend(name, flatten := self.transaction is not None)
            if not found and (snapshot := await self.state.snapshot(name)):
                found = self._entities.open(name, lifecycle, snapshot, flatten)
            # Another branch of a `gather` may have got it meanwhile, and all must share one copy.
            if found:
                self.loaded.setdefault(name, found)
            elif name not in self.loaded:
                if self.state.head.live:
                    self._require_known_kinds()
                return None
        return self.loaded[name][0]

    def _require_known_kinds(self) -> None:
        """An entity that seems not to exist may be stored under its class's former name."""
        for name in self.state.head.live:
            if not name.startswith(self._workflow.prefixes):
                kind, _ = entries.kind_and_id(name)
                raise Misconfigured(
                    f"the key has an unfinished {kind}, for which there is no lifecycle; if its"
                    f' class was renamed, give the lifecycle kind="{kind}"'
                )

    def add(self, entity: Entity, id: str) -> None:
        """Give a new entity its first state. `enter` then runs that state's rules."""
        if len(self.state.head.live) >= MAX_LIVE_ENTITIES:
            raise TooLarge(f"a key may have at most {MAX_LIVE_ENTITIES} unfinished entities")
        lifecycle = self.lifecycles[type(entity)]
        entity.__dict__.update(id=id, state=lifecycle.initial, previous=None, entered=self.now)
        self.loaded[name := lifecycle.prefix + id] = entity, None
        self.state.set_watch(name, Watch())

    def requester(self, entity: Entity) -> Reply | None:
        """Who last asked for a response about the entity: on starting it, or on moving it."""
        kept = self.loaded[self.name(entity)][1]
        is_main = type(entity) is self._workflow.main.entity
        if kept is None or (is_main and self.sender and self.has_moved(entity)):
            return self.sender
        return kept.snapshot.requester

    def respond_to_submit(self, body: object, about: Entity | None) -> None:
        """If the transaction is a submit, and would be the requester of what the body is about."""
        if self.transaction is None or not self.transaction.submitted:
            return
        if about is not None and self.loaded[self.name(about)][1] is not None:
            is_main = type(about) is self._workflow.main.entity
            if not (is_main and self.has_moved(about)):
                return
        if len(data := jsontext.encode_given(body)) > MAX_RESPONSE_BYTES:
            raise TooLarge(f"a submit's response may have at most {MAX_RESPONSE_BYTES:,} bytes")
        self.state.payloads.put(entries.response(ids.normal(self.transaction.id)), Raw(data))

    def save(self) -> None:
        payloads = self.state.payloads
        for name, (entity, kept) in self.loaded.items():
            requester = kept.snapshot.requester if kept else None
            if self.sender:
                requester = self.requester(entity)
            if self._entities.save(payloads, name, entity, kept, requester):
                self.saved.append(name)
        if payloads.written - self._written > MAX_RULE_BYTES:
            raise TooLarge(f"one transaction's rules may store at most {MAX_RULE_BYTES:,} bytes")

    def keep_if_plain(self) -> bool:
        """Keep what a rule did, if it only set flat fields and remembered things, with no wait."""
        state, limit = self.state, self.time_limit
        if self.effects or self.parked_in or (limit and limit.waited):
            return False
        if len(self.loaded) > 1 or state.pages.failure or not state.is_head_as_marked:
            return False
        if self._calls:
            _require_awaited(self._calls, None)
        [(name, (entity, kept))] = self.loaded.items()
        if kept is None or state.payloads.written - self._written > MAX_RULE_BYTES:
            return False
        if self._entities.save_flat(state.payloads, name, entity, kept) is None:
            return False
        self.loaded.clear()
        state.keep_for_history()
        self._written = state.payloads.written
        return True

    def turn_to(self, transaction: Transaction) -> None:
        """Go on to the next transaction of a streak."""
        self._draft.runs += 1
        self.time, self.transaction, self._may_act = self._draft.clock(), transaction, False
        self.time_limit = self._now = self._calls = None

    def take_back(self) -> None:
        for name, (_, kept) in self.loaded.items():
            self._entities.take_back(name, kept)

    def watch(self, entity: Entity) -> Watch | None:
        return self.state.head.live.get(self.name(entity))

    def set_watch(self, entity: Entity, watch: Watch | None) -> None:
        self.state.set_watch(self.name(entity), watch)

    async def todos(self, entity: Entity) -> list[tuple[str, Todo]]:
        return [item async for item in self.state.todos(Cause.rule(self.name(entity)))]

    async def _stop_waiting(self, entity: Entity) -> None:
        await self.state.close_todo(Cause.monitor(self.name(entity)))
        for cause, todo in await self.todos(entity):
            await self.state.open_todo(cause, replace(todo, closable=True))

    async def target_in(self, returned: Any) -> str | None:
        """Where a rule leads, once it has run to its end."""
        if type(returned) is CoroutineType or isawaitable(returned):
            if (limit := self.time_limit) and limit.is_running:
                returned = await returned
                if limit.waited:
                    limit.check()
            else:
                returned = await self.as_rules(returned)
        if returned is None or isinstance(returned, str):
            return returned
        raise TypeError(f"a rule returns a state's name or None, not {type(returned).__name__}")

    async def as_rules(self, work: Awaitable[Any]) -> Any:
        within_rule.set(True)
        try:
            return await self.in_time(work)
        finally:
            within_rule.set(False)

    def in_time(self, work: Awaitable[Any]) -> Awaitable[Any]:
        if self.time_limit is None:
            self.time_limit = TimeLimit(self._workflow.rule_time_limit.total_seconds())
        return self.time_limit.run(work)

    def stays(self, entity: Entity, target: str) -> bool:
        """To name the present state is to stay, unless that state is declared to lead to itself."""
        return (
            target == entity.state and target not in self.lifecycles[type(entity)].targets[target]
        )

    async def move(self, entity: Entity, target: str, context: Any) -> None:
        lifecycle, source = self.lifecycles[type(entity)], entity.state
        if target not in lifecycle.targets[source]:
            if self.stays(entity, target):
                return
            why = "is not in that state's `to`" if target in lifecycle.states else "is no state"
            raise Hopeless(f"{lifecycle.kind} cannot go from {source!r} to {target!r}, which {why}")
        for rule in lifecycle.states[source].exit:
            await self.target_in(rule(entity, context))
        if self.state.head.todos:
            await self._stop_waiting(entity)
        entity.__dict__.update(previous=entity.state, state=target, entered=self.now)
        await self.enter(entity, context)

    async def enter(self, entity: Entity, context: Any) -> None:
        self._moves += (entity,)
        if len(self._moves) > MAX_MOVES:
            raise Misconfigured(
                f"rules made over {MAX_MOVES} moves at once; do they go in circles?"
            )
        lifecycle = self.lifecycles[type(entity)]
        state, kind, id = lifecycle.states[entity.state], lifecycle.kind, entity.id
        self.state.record(Moved(self.time, kind, id, entity.previous, entity.state))
        deferred = state.deferred or state.polling is not None
        poll_at = self.time if deferred else None
        watch = None if state.final else Watch(poll_at, batch=state.needs_batch)
        self.state.set_watch(lifecycle.prefix + id, watch)
        stayed = not state.enter or await self._run(state.enter, entity, context)
        if stayed and state.monitor and not deferred:
            await self._run(state.monitor, entity, context)

    async def monitor(self, entity: Entity, context: Any) -> None:
        state, watch = self.state_of(entity), self.watch(entity)
        if watch is None:
            return
        # The rules set their deadlines afresh. A new version may have made the state final.
        fresh = replace(watch, deadline=None, batch=state.needs_batch)
        self.set_watch(entity, None if state.final else fresh)
        if state.final:
            await self._stop_waiting(entity)
        await self._run(state.monitor, entity, context)

    async def _run(self, rules: Sequence[Rule], entity: Entity, context: Any) -> bool:
        """Returns whether the entity stayed where it was."""
        moves = self._moves
        for rule in rules:
            if (target := rule(entity, context)) is not None and type(target) is not str:
                target = await self.target_in(target)
            if self._moves is not moves and self.has_moved(entity, len(moves)):  # by any rule
                return False
            if target is not None:
                if target == STOP or self.stays(entity, target):
                    break
                await self.move(entity, target, context)
                return False
        return True

    def has_moved(self, entity: Entity, since: int = 0) -> bool:
        return id(entity) in map(id, self._moves[since:])


def _require_awaited(calls: dict[Any, str], raised: BaseException | None) -> None:
    """Not even a refusal stands: the rule may have gone by the call that it never made."""
    forgotten = [it for it in filter(_frame, calls) if getcoroutinestate(it) == CORO_CREATED]
    for call in forgotten:
        call.close()
    if forgotten and not isinstance(raised, asyncio.CancelledError):
        raise Misconfigured(f"a rule called context.{calls[forgotten[0]]} without `await`")
