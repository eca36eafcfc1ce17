"""All that a rule can see and ask for."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from convoy.core.errors import Malformed, Misconfigured
from convoy.core.fields import require_text, seconds
from convoy.core.http import Http
from convoy.core.keys import Key
from convoy.core.lifecycle import Entity
from convoy.core.machine import Machine, entity_name
from convoy.core.messages import Transaction, encode
from convoy.core.op import Op
from convoy.core.replies import Replies, iso
from convoy.core.settings import Settings
from convoy.core.state import KeyState
from convoy.core.stored import HELD, REJECTED, Todo
from convoy.core.workflow import Workflow, exact_json

_E = TypeVar("_E", bound=Entity)
_O = TypeVar("_O", bound=Op)
_SUBQUEUE_NAME = re.compile(r"[\w.-]{1,64}")
_LONGEST_ID = 200
_LONGEST_NAME = 500
MAX_SUBQUEUES = 1000


class Surroundings(NamedTuple):
    """What is the same for every key of a workflow."""

    workflow: Workflow
    settings: Settings
    http: Http
    clock: Callable[[], float]


def check_subqueue_name(name: str) -> None:
    if name in (HELD, REJECTED):
        raise Misconfigured(f"the subqueue {name!r} is the engine's own")
    if not _SUBQUEUE_NAME.fullmatch(name):
        raise Misconfigured("a subqueue's name is up to 64 letters, digits, '.', '-' and '_'")


def check_subqueue(state: KeyState, name: str) -> None:
    check_subqueue_name(name)
    if name not in state.head.subqueues and len(state.head.subqueues) >= MAX_SUBQUEUES:
        raise Misconfigured(f"a key may have at most {MAX_SUBQUEUES} subqueues")


class Context:
    """What a rule asks for here happens with the commit. If the rule raises, none of it does."""

    def __init__(self, machine: Machine, world: Surroundings, held: bool) -> None:
        self.held = held
        """Whether other transactions of this key are waiting. One of them may be a cancellation."""
        self._machine = machine
        self._world = world

    @property
    def _state(self) -> KeyState:
        return self._machine.state

    @property
    def key(self) -> Key:
        return self._state.head.key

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
    def http(self) -> Http:
        """For reads. A deferred monitor rule may also make a call that is safe to repeat."""
        return self._world.http

    @property
    def settings(self) -> Mapping[str, str]:
        """The app settings that are not blank."""
        return self._world.settings.app

    def setting(self, name: str) -> str:
        """An app setting that the rule cannot do without."""
        if name not in self.settings:
            raise Misconfigured(f"the app setting {name} is missing")
        return self.settings[name]

    # Entities

    async def get(self, kind: type[_E], id: str | None = None) -> _E | None:
        """One of this key's entities, finished or not. Without `id`, the main one."""
        found = await self._machine.load(self._machine.lifecycle(kind), id or self.key.id)
        return found if isinstance(found, kind) else None

    async def unfinished(self, kind: type[_E]) -> list[_E]:
        """Oldest first."""
        prefix = entity_name(self._machine.lifecycle(kind).kind, "")
        ids = [name[len(prefix) :] for name in self._state.head.live if name.startswith(prefix)]
        return [entity for id in ids if (entity := await self.get(kind, id))]

    async def start(self, entity: _E, id: str) -> _E:
        """Begin another entity's lifecycle under this key."""
        fits = isinstance(id, str) and 0 < len(id) <= _LONGEST_ID
        if not fits or await self.get(type(entity), id):
            raise ValueError(f"an entity needs a new id: text of up to {_LONGEST_ID} characters")
        self._machine.add(entity, id)
        await self._machine.enter(entity, self)
        return entity

    async def move(self, entity: Entity, state: str) -> None:
        """Take an entity to another state. For its own entity, a rule just returns the name."""
        await self._machine.move(entity, state, self)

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
        self._state.payloads.put(f"m/{name}", value)

    async def recall(self, name: str) -> Any:
        """What was remembered, or None. Decimals and times come back as text."""
        raw = await self._state.payloads.get(f"m/{name}")
        return exact_json(raw) if raw else None

    # Subqueues

    def park(self, subqueue: str) -> None:
        """Put the present transaction in a subqueue, for `receive`. The key goes on."""
        self._current()
        check_subqueue(self._state, subqueue)
        self._machine.parked_in = subqueue

    async def receive(self, subqueue: str, kind: type[_O]) -> list[_O]:
        """Take all that is in a subqueue, in the order that it was parked."""
        check_subqueue(self._state, subqueue)
        ops = []
        async for _, parked in self._state.parked(subqueue):
            try:
                ops.append(self._world.workflow.fields_of(parked.transaction, kind))
            except Malformed as error:
                raise Malformed(f"{parked.transaction.id!r} in {subqueue}: {error}") from None
        if not self._state.count(subqueue):  # another branch of a `gather` has taken them
            return []
        self._state.empty(subqueue)
        return ops

    async def first_rejected(self, *ops: str) -> str | None:
        """The id of the first transaction of these ops whose fate is still an operator's to settle.

        It was rejected, or an operator moved it aside. One of an unknown op may be any of them.
        """
        aside = sorted(self._state.head.subqueues.keys() - {HELD, REJECTED})
        for subqueue in (REJECTED, *aside):
            async for _, parked in self._state.parked(subqueue):
                handler = self._world.workflow.handler(parked.transaction.op)
                if parked.reason is not None and (handler is None or handler.name in ops):
                    return parked.transaction.id
        return None

    # To-dos

    async def todo(self, entity: Entity, type: str, text: str, role: str | None = None) -> None:
        """Raise a to-do. An entity has at most one open of each type."""
        require_text(type=type, text=text, role="" if role is None else role)
        world, machine = self._world, self._machine
        text, state = world.settings.fit_to_keep(text), machine.state_of(entity)
        role, closable = role or world.workflow.role, state.final or state.resting
        todo = Todo(type, role, text, machine.time, closable=closable)
        await self._state.open_todo(machine.todo_prefix(entity) + type, todo)

    async def complete_todos(self, entity: Entity, *, exempt: tuple[str, ...] = ()) -> None:
        for cause, todo in await self._machine.todos(entity):
            if todo.type not in exempt:
                await self._state.close_todo(cause)

    # Messages

    async def respond(self, body: Any, entity: Entity | None = None) -> None:
        """Answer the present transaction's sender, or an entity's requester, if they asked."""
        reply = self._machine.requester(entity) if entity else self._machine.sender
        if reply:
            replies = Replies(self._state, self._world.settings, self._world.workflow.role)
            await replies.send(reply.response_queue, reply, body, self._machine.time)

    def publish(self, destination: str, type: str, data: Any, *, version: int = 1) -> None:
        """Send a CloudEvent to a queue or topic. A key's events are numbered and go in order."""
        self._world.settings.check_destination(destination, "A rule")
        key, head = self.key, self._state.head
        head.events += 1
        id = self._state.new_message_id(self._machine.time)
        event = {
            "specversion": "1.0",
            "id": id,
            "source": f"/convoy/{key.workflow}",
            "type": type,
            "subject": key.id,
            "time": iso(self._machine.time),
            "datacontenttype": "application/json",
            "eventnumber": head.events,
            "schemaversion": version,
            **({"customerid": key.customer} if key.customer else {}),
            "data": data,
        }
        self._state.post(
            destination.lower(),
            id,
            encode(event),
            session=key.session,
            content_type="application/cloudevents+json",
        )

    def _current(self) -> Transaction:
        if self._machine.transaction is None:
            raise Misconfigured("there is no present transaction while monitor rules run")
        return self._machine.transaction
