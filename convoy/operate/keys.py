"""One key: where it stands, what waits in it, and its history."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

from msgspec import Raw

from convoy.core.define.order import Order
from convoy.core.errors import Conflict
from convoy.core.execution import journal
from convoy.core.execution.view import DAMAGED, KeyView, names_in_export, standing
from convoy.core.jsontext import show
from convoy.core.keys import Key
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, REJECTED, Moved
from convoy.operate import census, history, offers
from convoy.operate.catalogue import operator_ops
from convoy.operate.entities import entity_names, entity_view
from convoy.operate.lookup import NotFound, heads, refuse_blanks, stored, workflow_named
from convoy.operate.paging import (
    COUNTED_AT_ONCE,
    MAX_PAGE_SIZE,
    PAGE_SIZE,
    Looks,
    Place,
    check_limit,
    count_of,
    page_of,
    repeatable,
)
from convoy.operate.results import Count, KeyName, Page, moment
from convoy.operate.results.keys import (
    EntityView,
    Event,
    HoldView,
    KeyDetail,
    ParkedView,
    SendView,
    StepView,
    TodoView,
    TransactionView,
    WindowView,
)
from convoy.operate.results.lists import ListedKey
from convoy.operate.search import search
from convoy.operate.sends import number_waiting, waiting_sends
from convoy.operate.summaries import count_rows, summarise, with_summaries
from convoy.runtime.admin import Admin
from convoy.runtime.listing import Wanted
from convoy.runtime.unopened import Unopened

_FIRST_FEW = 20


class Keys:
    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    @repeatable
    async def find(
        self,
        workflow: str,
        *,
        state: str | None = None,
        customer: str | None = None,
        id: str | None = None,
        prefix: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        summaries: bool = False,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> Page[ListedKey]:
        """A workflow's keys, by customer and ID.

        `id` and `prefix` find a key under any customer. `search` is part of a key's ID or of its
        customer's, in any case. `since` and `before` bound the last activity, by default in UTC.
        `summaries` adds what the workflow says of each key, at the cost of reading it.
        """
        check_limit(limit)
        named = workflow_named(self._admin, workflow)
        wanted = Wanted(named, state, customer, id, prefix, search, since, before)
        found, more = await self._admin.listing.page(wanted, cursor, limit)
        keys = [*map(ListedKey.of, found)]
        return Page(await with_summaries(self._admin, keys) if summaries else keys, more)

    @repeatable
    async def count(
        self,
        workflow: str,
        *,
        state: str | None = None,
        customer: str | None = None,
        id: str | None = None,
        prefix: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        cursor: str | None = None,
    ) -> Count:
        """How many keys a listing with these filters has, a stretch at a time."""
        named = workflow_named(self._admin, workflow)
        wanted = Wanted(named, state, customer, id, prefix, search, since, before)
        found, more = await self._admin.listing.page(wanted, cursor, COUNTED_AT_ONCE)
        return Count(len(found), more)

    @repeatable
    async def search(
        self, text: str, *, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[ListedKey]:
        """The keys of any workflow that have this text, in any case, in their ID, their customer's,
        their hold or a to-do, and then those that have a transaction with this very id.
        """
        check_limit(limit)
        page = await search(self._admin, text, cursor, limit)
        return Page(await with_summaries(self._admin, page.items), page.cursor)

    @repeatable
    async def count_search(self, text: str, *, cursor: str | None = None) -> Count:
        """How many keys a search finds, a stretch at a time."""
        page = await search(self._admin, text, cursor, MAX_PAGE_SIZE)
        return Count(len(page.items), page.cursor)

    @repeatable
    async def show(self, key: Key) -> KeyDetail:
        """A key's state, what blocks it, and the first few of all that waits in it."""
        state, workflow = await stored(self._admin, key), self._admin.workflows[key.workflow]
        head, hold, main = state.head, state.head.hold, workflow.main_entity(key.id)
        moves = [entry for _, entry in await state.history_before(None) if isinstance(entry, Moved)]
        names = dict.fromkeys([*main, *head.live, *(entries.entity(m.kind, m.id) for m in moves)])
        entities = {name: await self._entity(state, name) for name in [*names][:_FIRST_FEW]}
        front = await state.queued_at(HELD, hold.position) if hold and hold.kind != "gap" else None
        main_entity = entities[main[0]] if main else None
        route, _ = await self._admin.route(key.workflow)
        return KeyDetail(
            KeyName.of(key),
            standing(state, workflow, main_entity.state if main_entity else None),
            await self._admin.is_paused(key.workflow),
            moment(head.erased) if head.erased else None,
            head.transactions,
            [entity for entity in entities.values() if entity],
            HoldView.of(hold) if hold else None,
            TransactionView.of(front.transaction) if front else None,
            await _subqueue(state, HELD, "", _FIRST_FEW, workflow.order),
            await _subqueue(state, REJECTED, "", _FIRST_FEW),
            await self._todos(state, "", _FIRST_FEW),
            {name: subqueue.count for name, subqueue in head.subqueues.items()},
            {queue: route.count for queue, route in head.outbox.items()},
            operator_ops(workflow),
            WindowView.of(head.window) if workflow.order else None,
            await summarise(self._admin, state, tables=True),
            await census.waiting_since(state) if state.is_held else None,
            await offers.for_hold(state, workflow),
            await offers.for_key(state, workflow),
            await _steps(state),
            head.todos,
            await _sends(state, "", _FIRST_FEW),
            route.layout.lane_of(key) if route and route.layout.lanes else None,
            number_waiting(state),
        )

    @repeatable
    async def count_table(self, key: Key, title: str) -> Count:
        """How many rows a table of a key's summary has. It takes one call."""
        return Count(await count_rows(self._admin, await stored(self._admin, key), title), None)

    @repeatable
    async def history(
        self,
        key: Key,
        *,
        order: Literal["newest", "oldest"] = "newest",
        fold: bool = False,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> Page[Event]:
        """A key's transactions, holds, transitions, polls and actions, the newest or oldest first.

        `fold` gives each run of routine polls as one event.
        """
        state = await stored(self._admin, key)
        events = history.events(state, cursor, oldest_first=order == "oldest", fold=fold)
        return await page_of(((history.place(it), it) async for it in events), limit, _weight)

    @repeatable
    async def count_history(
        self, key: Key, *, fold: bool = False, cursor: str | None = None
    ) -> Count:
        """How many events a key's history has, a stretch at a time."""
        events = history.events(
            await stored(self._admin, key), cursor, oldest_first=True, fold=fold
        )
        return await count_of(history.place(it) async for it in events)

    @repeatable
    async def subqueue(
        self, key: Key, name: str, *, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[ParkedView]:
        """The transactions in one of a key's subqueues: `held`, `rejected` or the app's own."""
        refuse_blanks(name=name)
        state = await stored(self._admin, key)
        order = self._admin.workflows[key.workflow].order
        return await _subqueue(state, name, Place.read(cursor).item, limit, order)

    @repeatable
    async def todos(
        self, key: Key, *, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[TodoView]:
        """A key's open to-dos."""
        return await self._todos(await stored(self._admin, key), Place.read(cursor).item, limit)

    @repeatable
    async def sends(
        self, key: Key, *, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[SendView]:
        """A key's sends that are delayed, or have yet to leave."""
        return await _sends(await stored(self._admin, key), Place.read(cursor).item, limit)

    @repeatable
    async def entities(
        self,
        key: Key,
        *,
        kind: str | None = None,
        unfinished: bool = False,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> Page[EntityView]:
        """A key's entities by kind and id: all, or those of one `kind`, or the `unfinished`."""
        refuse_blanks(kind=kind)
        state = await stored(self._admin, key)
        names = entity_names(state, Place.read(cursor).item, kind, unfinished=unfinished)
        looks = ((Place(name), await self._entity(state, name)) async for name in names)
        return await page_of(looks, limit, lambda entity: len(entity.fields))

    @repeatable
    async def count_entities(
        self,
        key: Key,
        *,
        kind: str | None = None,
        unfinished: bool = False,
        cursor: str | None = None,
    ) -> Count:
        """How many entities a key's list with these filters has, a stretch at a time."""
        refuse_blanks(kind=kind)
        state = await stored(self._admin, key)
        names = entity_names(state, Place.read(cursor).item, kind, unfinished=unfinished)
        return await count_of(Place(name) async for name in names)

    @repeatable
    async def entity(self, key: Key, entity: str) -> EntityView:
        """One of a key's entities, named as `kind/id`."""
        found = await self._entity(await stored(self._admin, key), entries.ENTITIES + entity)
        if found is None:
            raise NotFound(f"{key} has no entity {show(entity)}")
        return found

    async def export(
        self, workflow: str, customer: str | None = None
    ) -> AsyncIterator[dict[str, Any]]:
        """Each key's line, as its workflow defines it. This reads as much as is stored."""
        refuse_blanks(customer=customer)
        definition = workflow_named(self._admin, workflow)
        async for state in self._admin.all(workflow, customer):
            if state.head.transactions:
                line = None
                with suppress(Conflict):  # it has changed since the scan
                    line = await KeyView(state, definition).export()
                yield line or await self._line(state.head.key)

    async def export_page(
        self,
        workflow: str,
        customer: str | None = None,
        *,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> Page[dict[str, Any]]:
        """A page of a workflow's export: one line for each key, as the workflow defines it."""
        page = await heads(self._admin, workflow, customer, cursor, limit)
        lines = [
            names_in_export(it.key, self._admin.workflows[workflow]) | {"state": DAMAGED}
            if isinstance(it, Unopened)
            else await self._line(it.key)
            for it in page.items
            if isinstance(it, Unopened) or it.transactions
        ]
        return Page(lines, page.cursor)

    @repeatable
    async def _line(self, key: Key) -> dict[str, Any]:
        state = await stored(self._admin, key)
        return await KeyView(state, self._admin.workflows[key.workflow]).export()

    async def _entity(self, state: KeyState, name: str) -> EntityView | None:
        return await entity_view(state, self._admin.workflows[state.head.key.workflow], name)

    async def _todos(self, state: KeyState, after: str, limit: int) -> Page[TodoView]:
        looks = (
            (Place(cause), await census.todo_view(self._admin, state, cause, todo))
            async for cause, todo in state.todos(after=after)
        )
        page = await page_of(looks, limit)
        if await self._admin.is_paused(state.head.key.workflow):
            return Page([*map(offers.todo_while_paused, page.items)], page.cursor)
        return page


async def _subqueue(
    state: KeyState, name: str, after: str, limit: int, order: Order | None = None
) -> Page[ParkedView]:
    async def looks() -> Looks[ParkedView]:
        async for position, parked in state.queued(name, after):
            yield Place(position), None if parked.spent else ParkedView.of(position, parked, order)

    return await page_of(looks(), limit, _weight)


async def _sends(state: KeyState, after: str, limit: int) -> Page[SendView]:
    return await page_of(((Place(at), it) async for at, it in waiting_sends(state, after)), limit)


async def _steps(state: KeyState) -> list[StepView]:
    front = await state.peek(HELD) if state.head.has_journals else []
    found = await journal.read(state, front[0][1].transaction.id) if front else None
    return [
        StepView(name, run.done, moment(run.at), run.result or Raw(b"null"))
        for name, run in (found.steps.items() if found else ())
    ]


def _weight(item: Event | ParkedView) -> int:
    return len(item.transaction.fields) if item.transaction else 0
