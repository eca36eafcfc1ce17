"""All that waits, to be counted: the keys in the index, and the open unreadable messages."""

import asyncio
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from convoy.core.keys import Key
from convoy.core.outgoing.index import IndexRow, Reason
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, Todo
from convoy.operate import asides, offers
from convoy.operate.groups import group_of
from convoy.operate.results import KeyName, moment
from convoy.operate.results.keys import HoldView, TodoView, WindowView
from convoy.operate.results.lists import HeldKey
from convoy.ports import Row
from convoy.runtime.admin import Admin
from convoy.runtime.sidings import Aside
from convoy.runtime.unopened import Unopened
from convoy.runtime.unreadables import Kept

UNREADABLE = "unreadable"
"""The type of an unreadable message's to-do."""

WAITING: tuple[Reason, ...] = ("due", "parked", "todo")
"""The indexes of the keys that wait for anything."""

_REASONS: tuple[Reason, ...] = ("parked", "todo")
_DUE_TO_OPEN = 32


class Waiting(NamedTuple):
    """As much of a key as a count needs."""

    key: Key
    version: int | None = None
    held: HeldKey | None = None
    backlog: int = 0
    subqueues: tuple[str, ...] = ()
    todos: tuple[TodoView, ...] = ()
    unopened: Unopened | None = None


async def keys(admin: Admin, workflow: str, seconds: float) -> tuple[list[Waiting], bool]:
    """Those that could be read in the time, and whether that is all."""
    rows: dict[str, dict[Reason, Row]] = defaultdict(dict)
    listed: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for reason in _REASONS:
        async for row in admin.index(workflow, reason):
            partition = IndexRow.parse(row.name).partition
            rows[partition].setdefault(reason, row)
            listed[partition] += (row.name,)

    async def read(partition: str, known: Waiting | None) -> Waiting | None:
        state = await admin.load_listed(next(iter(rows[partition].values())))
        if isinstance(state, Unopened):  # it counts in each list that its rows put it in
            held = asides.as_held(state) if "parked" in rows[partition] else None
            todos = [asides.as_todo(admin, state)] if "todo" in rows[partition] else []
            return Waiting(state.key, held=held, todos=tuple(todos), unopened=state)
        if state is None or not (state.backlog or state.is_held or state.head.todos):
            return None  # its row is left over, or its commit is yet to come
        if known and known.version == state.head.version:
            return known
        state.pages.lenient = True  # one damaged key must not end a count
        head, held = state.head, await held_key(admin, state) if state.is_held else None
        todos = [await todo_view(admin, state, cause, it) async for cause, it in state.todos()]
        return Waiting(head.key, head.version, held, state.backlog, (*head.subqueues,), (*todos,))

    found, is_all = await admin.roll(workflow).call(listed, read, seconds)
    waiting = {it.key: it for it in found}
    for it in await _unopened_and_due(admin, workflow):
        waiting.setdefault(it.key, Waiting(it.key, unopened=it))
    for key, aside in (await asides.listed(admin, [workflow])).items():
        waiting[key] = _set_aside(admin, waiting.get(key) or Waiting(key), aside)
    return [*waiting.values()], is_all


async def _unopened_and_due(admin: Admin, workflow: str) -> list[Unopened]:
    """Among the keys that are due first. The row of one that cannot be opened stays, so it comes
    to be among them by the time that it is missed.
    """
    rows = await admin.first_in_index(workflow, "due", _DUE_TO_OPEN)
    found = await asyncio.gather(*map(admin.load_listed, rows))
    return [it for it in found if isinstance(it, Unopened)]


def _set_aside(admin: Admin, it: Waiting, aside: Aside) -> Waiting:
    return it._replace(
        held=asides.as_held(aside, it.held.waiting if it.held else 0),
        backlog=it.backlog + aside.transactions,
        todos=(*it.todos, asides.as_todo(admin, aside)),
    )


async def unreadables(admin: Admin, seconds: float) -> tuple[list[Kept], bool]:
    async def read(id: str, _: Kept | None) -> Kept | None:
        kept = await admin.unreadables.get(id)
        return kept if kept and kept.status == "open" else None

    listed = {id: True async for id in admin.unreadables.listed()}
    return await admin.roll("!unreadable").call(listed, read, seconds)


async def held_key(admin: Admin, state: KeyState) -> HeldKey:
    head = state.head
    return HeldKey(
        KeyName.of(head.key),
        HoldView.of(head.hold) if head.hold else None,
        state.waiting,
        await waiting_since(state),
        WindowView.of(head.window),
        await offers.for_hold(state, admin.workflows[head.key.workflow]),
    )


async def waiting_since(state: KeyState) -> datetime:
    """A correction that fails is a new hold, but the key has waited all along."""
    head = state.head
    times = [parked.transaction.at for _, parked in await state.peek(HELD)]
    return moment(
        min([*times, head.hold.since] if head.hold else times, default=head.last_active or 0)
    )


async def todo_view(admin: Admin, state: KeyState, cause: str, it: Todo) -> TodoView:
    workflow = admin.workflows[state.head.key.workflow]
    return replace(
        TodoView.of(state.head.key, cause, it),
        actions=await offers.for_todo(state, workflow, cause, it),
        offers=await offers.for_entity(state, workflow, Cause.entity_of(cause)),
    )


def todo_of_unreadable(admin: Admin, kept: Kept) -> TodoView:
    text, at = f"A message could not be read: {kept.reason}", moment(kept.at)
    role = next(iter(admin.workflows.values())).role
    about = None, kept.id, UNREADABLE, role, text, at
    view = TodoView(*about, None, False, group_of(text))
    return replace(view, actions=["retry", "dismiss"] if kept.source else ["dismiss"])
