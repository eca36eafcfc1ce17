"""All that a rule can see and ask for."""

import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from datetime import datetime, timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from msgspec import Raw
from msgspec.structs import replace

from convoy.core.define.fields import require_text, seconds
from convoy.core.define.lifecycle import Entity
from convoy.core.define.op import Op
from convoy.core.errors import Malformed, Misconfigured
from convoy.core.execution import sending
from convoy.core.execution.calls import Calls
from convoy.core.execution.effects import Effects
from convoy.core.execution.environment import Environment
from convoy.core.execution.machine import ENDED, Machine
from convoy.core.jsontext import encode_given
from convoy.core.keys import Key
from convoy.core.outgoing import events
from convoy.core.outgoing.replies import Replies
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD, REJECTED, Todo

_P = ParamSpec("_P")
_T = TypeVar("_T")
_E = TypeVar("_E", bound=Entity)
_O = TypeVar("_O", bound=Op)
_SUBQUEUE_NAME = re.compile(r"[\w.-]{1,64}")
_LONGEST_ID = 200
_LONGEST_NAME = 500
MAX_SUBQUEUES = 1000


def check_subqueue_name(name: str) -> None:
    if name in (HELD, REJECTED):
        raise Misconfigured(f"the subqueue {name!r} is the engine's own")
    if not _SUBQUEUE_NAME.fullmatch(name):
        raise Misconfigured("a subqueue's name is up to 64 letters, digits, '.', '-' and '_'")


def check_subqueue(state: KeyState, name: str) -> None:
    check_subqueue_name(name)
    if name not in state.head.subqueues and len(state.head.subqueues) >= MAX_SUBQUEUES:
        raise Misconfigured(f"a key may have at most {MAX_SUBQUEUES} subqueues")


def _must_be_awaited(
    method: Callable[Concatenate["Context", _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["Context", _P], Coroutine[Any, Any, _T]]:
    """Without its `await`, a call would do nothing, and the rule would seem to have worked."""

    @wraps(method)
    def call(context: "Context", /, *args: _P.args, **kwargs: _P.kwargs) -> Coroutine[Any, Any, _T]:
        return context._machine.expect(method.__name__, method(context, *args, **kwargs))

    return call


class Context:
    """What a rule asks for here happens with the commit. If the rule raises, none of it does.

    Effects are the exception: `step`, and `http` requests that are not reads, happen at once.
    """

    _sends = 0

    def __init__(self, machine: Machine, environment: Environment, held: bool) -> None:
        self.held = held
        """Whether other transactions of this key are waiting. One of them may be a cancellation."""
        self._machine = machine
        self._environment = environment

    @property
    def key(self) -> Key:
        return self._machine.state.head.key

    @property
    def now(self) -> datetime:
        """When the transaction's turn, or this run of the monitor rules, began."""
        return self._machine.now

    @property
    def transaction_id(self) -> str:
        return self._current().id

    @property
    def overtaken(self) -> bool:
        """Whether an operator lets the present transaction in after later ones have applied."""
        return self._current().overtaken

    @property
    def http(self) -> Calls:
        """In a transaction, a request other than GET and HEAD is an effect."""
        return Calls(self._environment.http, self._machine, self._machine.open_effects())

    @property
    def settings(self) -> Mapping[str, str]:
        """The app settings that are not blank."""
        return self._environment.settings.app

    def setting(self, name: str) -> str:
        """An app setting that the rule cannot do without."""
        if name not in self.settings:
            raise Misconfigured(f"the app setting {name} is missing")
        return self.settings[name]

    # Effects

    @property
    def idempotency_key(self) -> str:
        """Text that stands for this key's transaction, through every attempt and correction."""
        return self._own_effects().idempotency_key

    @property
    def number(self) -> int:
        """Rises with each transaction of the key, so that a receiver can refuse a late call."""
        return self._own_effects().number

    @overload
    def step(
        self, name: str, function: Callable[[str], Awaitable[_T]]
    ) -> Coroutine[Any, Any, _T]: ...
    @overload
    def step(self, name: str, function: Callable[[str], _T]) -> Coroutine[Any, Any, _T]: ...
    def step(self, name: str, function: Callable[[str], Any]) -> Coroutine[Any, Any, Any]:
        """Call `function(idempotency_key)` and keep its JSON result, which later attempts get."""
        return self._machine.expect("step", self._own_effects().step(name, function))

    def _own_effects(self) -> Effects:
        self._current()
        effects = self._machine.open_effects()
        assert effects is not None
        return effects

    # Entities

    def get(self, kind: type[_E], id: str | None = None) -> Coroutine[Any, Any, _E | None]:
        """One of this key's entities, finished or not. Without `id`, the main one."""
        machine = self._machine
        loading = machine.load(machine.lifecycles[kind], id or machine.state.head.key.id)
        return machine.expect("get", loading)

    @_must_be_awaited
    async def unfinished(self, kind: type[_E]) -> list[_E]:
        """Oldest first."""
        lifecycle = self._machine.lifecycles[kind]
        prefix = lifecycle.prefix
        ids = [
            name[len(prefix) :] for name in self._machine.state.head.live if name.startswith(prefix)
        ]
        return [it for id in ids if (it := await self._machine.load(lifecycle, id))]

    @_must_be_awaited
    async def start(self, entity: _E, id: str) -> _E:
        """Begin another entity's lifecycle under this key."""
        fits = isinstance(id, str) and 0 < len(id) <= _LONGEST_ID
        if not fits or await self.get(type(entity), id):
            raise ValueError(f"an entity needs a new id: text of up to {_LONGEST_ID} characters")
        self._machine.add(entity, id)
        await self._machine.enter(entity, self)
        return entity

    @_must_be_awaited
    async def move(self, entity: Entity, state: str) -> None:
        """Take an entity to another state. For its own entity, a rule just returns the name."""
        await self._machine.move(entity, state, self)

    @_must_be_awaited
    async def monitor(self, entity: Entity) -> None:
        """Run an entity's monitor rules now, within this commit."""
        await self._machine.monitor(entity, self)

    def defer(self, entity: Entity) -> None:
        """Run an entity's monitor rules as soon as possible after this commit."""
        if watch := self._machine.watch(entity):
            self._machine.set_watch(entity, replace(watch, poll_at=self._machine.time))

    def wake_at(self, entity: Entity, when: datetime) -> None:
        """Run an entity's monitor rules by then. Each run of them forgets the deadline."""
        if when.tzinfo is None:
            raise ValueError("a deadline needs a time zone")
        watch, due = self._machine.watch(entity), seconds(when)
        if watch and (watch.deadline is None or due < watch.deadline):
            self._machine.set_watch(entity, replace(watch, deadline=due))

    # Memory

    def remember(self, name: str, value: Any) -> None:
        """Keep a JSON value with the key. Unlike a growing field, it costs other rules nothing."""
        if len(name) > _LONGEST_NAME:
            raise ValueError(f"a name to remember by has up to {_LONGEST_NAME} characters")
        self._machine.state.remember(name, value)

    @_must_be_awaited
    async def recall(self, name: str) -> Any:
        """What was remembered, or None. Decimals and times come back as text."""
        return await self._machine.state.recall(name)

    # Subqueues

    def park(self, subqueue: str) -> None:
        """Put the present transaction in a subqueue, for `receive`. The key goes on."""
        self._current()
        check_subqueue(self._machine.state, subqueue)
        self._machine.parked_in = subqueue

    @_must_be_awaited
    async def receive(self, subqueue: str, kind: type[_O]) -> list[_O]:
        """Take all that is in a subqueue, in the order that it was parked."""
        check_subqueue(self._machine.state, subqueue)
        ops = []
        async for _, queued in self._machine.state.queued(subqueue):
            try:
                ops.append(self._environment.workflow.fields_of(queued.transaction, kind))
            except Malformed as error:
                raise Malformed(f"{queued.transaction.id!r} in {subqueue}: {error}") from None
        if not self._machine.state.count(subqueue):  # another branch of a `gather` has taken them
            return []
        self._machine.state.empty(subqueue)
        return ops

    @_must_be_awaited
    async def first_rejected(self, *ops: str) -> str | None:
        """The id of the first transaction of these ops whose fate is still an operator's to settle.

        It was rejected, or an operator moved it aside. One of an unknown op may be any of them.
        """
        aside = sorted(self._machine.state.head.subqueues.keys() - {HELD, REJECTED})
        for subqueue in (REJECTED, *aside):
            async for _, queued in self._machine.state.queued(subqueue):
                definition = self._environment.workflow.find_op(queued.transaction.op)
                if queued.reason is not None and (definition is None or definition.name in ops):
                    return queued.transaction.id
        return None

    # To-dos

    @_must_be_awaited
    async def todo(self, entity: Entity, type: str, text: str, role: str | None = None) -> None:
        """Raise a to-do. An entity has at most one open of each type."""
        require_text(type=type, text=text, role="" if role is None else role)
        environment, machine = self._environment, self._machine
        text, state = environment.settings.fit_to_keep(text), machine.state_of(entity)
        role, closable = role or environment.workflow.role, state.final or state.resting
        todo = Todo(type, role, text, machine.time, closable=closable)
        await self._machine.state.open_todo(Cause.rule(machine.name(entity), type), todo)

    @_must_be_awaited
    async def complete_todos(self, entity: Entity, *, exempt: tuple[str, ...] = ()) -> None:
        for cause, todo in await self._machine.todos(entity):
            if todo.type not in exempt:
                await self._machine.state.close_todo(cause)

    # Messages

    def has_requester(self, entity: Entity) -> bool:
        """Whether `respond(body, entity)` would answer anyone."""
        return self._machine.requester(entity) is not None

    @_must_be_awaited
    async def respond(self, body: Any, entity: Entity | None = None) -> None:
        """Answer the present transaction's sender, or an entity's requester, if they asked."""
        self._machine.respond_to_submit(body, entity)
        reply = self._machine.requester(entity) if entity else self._machine.sender
        if reply:
            replies = Replies(
                self._machine.state, self._environment.settings, self._environment.workflow.role
            )
            data = Raw(encode_given(body))
            await replies.send(reply.response_queue, reply, data, self._machine.time)

    def publish(self, destination: str, type: str, data: Any, *, version: int = 1) -> None:
        """Send a CloudEvent to a queue or topic. A key's events are numbered and go in order."""
        self._environment.settings.check_destination(destination, "A rule")
        events.publish(self._machine.state, destination, type, data, version, self._machine.time)

    def send(
        self,
        transaction: Mapping[str, Any],
        after: timedelta | None = None,
        if_rejected: Mapping[str, Any] | None = None,
    ) -> None:
        """Send a transaction, written as for the ledger, to any key. It takes effect once.

        `if_rejected` is an `op` and its fields, which come to this key if the send is rejected,
        skipped, or erased while it waits. A flaw in either raises `Malformed` here.
        """
        if effects := self._machine.effects:
            effects.refuse_within_step("context.send")
        self._sends += 1
        ledger = self._environment.ledger
        sending.send(self._machine, ledger, self._sends, transaction, after, if_rejected)

    def _current(self) -> Transaction:
        if self._machine.transaction is None:
            raise Misconfigured("there is no present transaction while monitor rules run")
        return self._machine.transaction


def end(context: Context) -> None:
    """For a machine that goes on to another transaction, which this context must not reach."""
    context._machine = ENDED
