"""What waits, across all keys. It all comes from the index, so finished keys cost nothing."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from convoy.core.errors import Malformed
from convoy.core.outgoing.index import Reason
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, REJECTED, Hold, Todo
from convoy.operate import asides, census, offers
from convoy.operate.causes import of_holds, of_todos
from convoy.operate.census import UNREADABLE
from convoy.operate.groups import group_of
from convoy.operate.lookup import hold_type, refuse_blanks, workflow_names
from convoy.operate.paging import (
    MAX_PAGE_SIZE,
    PAGE_SIZE,
    Looks,
    Place,
    check_limit,
    page_of,
    repeatable,
    walk,
)
from convoy.operate.results import Count, KeyName, Page
from convoy.operate.results.keys import HeldFor, HoldView, SendView, TodoView
from convoy.operate.results.lists import Causes, CauseView, HeldKey, SubqueueView
from convoy.operate.results.status import Status, Work
from convoy.operate.sends import waiting_sends
from convoy.operate.status import take_status
from convoy.operate.summaries import summarise
from convoy.operate.work import Span, work_done
from convoy.runtime.admin import Admin
from convoy.runtime.sidings import Aside
from convoy.runtime.unopened import Unopened

COUNT_SECONDS = 4
LONGEST_COUNT_SECONDS = 120

_UNREADABLES = "~"  # as a list's source, it sorts after every workflow


@dataclass(frozen=True)
class Filter:
    """Each part that is given must match. `error` is looked for in the reason, in any case."""

    customer: str | None = None
    type: str | None = None
    role: str | None = None
    error: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        refuse_blanks(**vars(self))

    def owns(self, state: KeyState) -> bool:
        return self.customer in (None, state.head.key.customer)

    def says(self, reason: str | None) -> bool:
        has_text = not self.error or self.error.casefold() in (reason or "").casefold()
        return has_text and (not self.group or self.group == group_of(reason))

    def takes_hold(self, hold: Hold | HoldView | None) -> bool:
        kind, reason = (hold.kind, hold.reason) if hold else (None, None)
        return self.type in (None, kind) and self.says(reason)

    def takes_todo(self, todo: Todo | TodoView) -> bool:
        kind_fits = self.type in (None, todo.type) and self.role in (None, todo.role)
        return kind_fits and self.says(todo.text)

    def admits_unreadables(self, workflow: str | None) -> bool:
        """They belong to no workflow and no customer."""
        return not workflow and self.customer is None and self.type in (None, UNREADABLE)


class Overview:
    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    async def status(self, seconds: float = COUNT_SECONDS) -> Status:
        """Queue depths, what waits and what is not well. Counting stops after about `seconds`."""
        _check_seconds(seconds)
        return await take_status(self._admin, seconds)

    @repeatable
    async def work(self, span: Span = "hour") -> Work:
        """Each workflow's and each source's transactions by outcome, and their lag, over time."""
        return await work_done(self._admin, span)

    @repeatable
    async def causes(
        self,
        of: Literal["held", "todos"],
        workflow: str | None = None,
        *,
        customer: str | None = None,
        type: str | None = None,
        role: str | None = None,
        error: str | None = None,
        group: str | None = None,
        seconds: float = COUNT_SECONDS,
        limit: int = PAGE_SIZE,
    ) -> Causes:
        """The held keys or the to-dos that match, counted by cause.

        Reasons have one cause if they differ only in quoted text and in words that have digits.
        Counting stops after about `seconds`. Unless it is `complete`, ask again to go on.
        """
        check_limit(limit)
        _check_seconds(seconds)
        wanted, admin = Filter(customer, type, role, error, group), self._admin
        if of == "held":
            hold_type(type)
            if role:
                raise Malformed("only to-dos have a role")
        causes: list[CauseView] = []
        complete = True
        names = workflow_names(admin, workflow)
        for name in [] if type == UNREADABLE else names:
            keys, is_all = await census.keys(admin, name, seconds)
            keys = [it for it in keys if customer in (None, it.key.customer)]
            if of == "held":
                held = (it.held for it in keys if it.held)
                found = of_holds(name, (it for it in held if wanted.takes_hold(it.hold)))
            else:
                todos = (todo for it in keys for todo in it.todos)
                found = of_todos(name, filter(wanted.takes_todo, todos))
            if await admin.is_paused(name):
                found = [
                    replace(it, actions=offers.while_paused(it.actions), ops=[]) for it in found
                ]
            causes += found
            complete &= is_all
        if of == "todos" and wanted.admits_unreadables(workflow):
            kept, is_all = await census.unreadables(admin, seconds)
            todos = (census.todo_of_unreadable(admin, it) for it in kept)
            causes += of_todos(None, filter(wanted.takes_todo, todos))
            complete &= is_all
        causes.sort(key=lambda it: (-it.count, it.since, it.group))
        return Causes(causes[:limit], sum(it.count for it in causes), len(causes), complete)

    @repeatable
    async def held(
        self,
        workflow: str | None = None,
        *,
        customer: str | None = None,
        type: HeldFor | None = None,
        error: str | None = None,
        group: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> Page[HeldKey]:
        """The keys that have transactions waiting their turn, each workflow's oldest first."""
        wanted, start = Filter(customer, type, None, error, group), Place.read(cursor)
        names = workflow_names(self._admin, workflow)
        set_aside = await asides.listed(self._admin, names)

        async def within(state: KeyState, after: str) -> AsyncIterator[tuple[str, HeldKey]]:
            chosen = wanted.owns(state) and wanted.takes_hold(state.head.hold)
            if chosen and not after and state.is_held and state.head.key not in set_aside:
                held = await census.held_key(self._admin, state)
                yield HELD, replace(held, summary=await summarise(self._admin, state))

        def is_chosen(it: Aside | Unopened) -> bool:
            is_owned = customer in (None, it.key.customer)
            return is_owned and wanted.takes_hold(asides.as_held(it).hold)

        def unopened(it: Unopened) -> HeldKey | None:
            return asides.as_held(it) if is_chosen(it) and it.key not in set_aside else None

        async def aside(it: Aside) -> HeldKey | None:
            if not is_chosen(it):
                return None
            return asides.as_held(it, await asides.in_line(self._admin, it.key))

        async def looks() -> Looks[HeldKey]:
            async for look in walk(self._admin, names, "parked", within, start, unopened):
                yield look
            async for look in asides.walk(set_aside.values(), aside, start):
                yield look

        return await page_of(looks(), limit)

    @repeatable
    async def todos(
        self,
        workflow: str | None = None,
        *,
        customer: str | None = None,
        type: str | None = None,
        role: str | None = None,
        error: str | None = None,
        group: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> Page[TodoView]:
        """The open to-dos. Unreadable messages come last, and belong to no workflow or customer."""
        wanted, start = Filter(customer, type, role, error, group), Place.read(cursor)
        chosen = workflow_names(self._admin, workflow)
        names = [] if type == UNREADABLE else chosen
        paused = [name for name in names if await self._admin.is_paused(name)]

        async def view(state: KeyState, cause: str, todo: Todo) -> TodoView:
            it = await census.todo_view(self._admin, state, cause, todo)
            return offers.todo_while_paused(it) if state.head.key.workflow in paused else it

        async def within(state: KeyState, after: str) -> AsyncIterator[tuple[str, TodoView | None]]:
            if wanted.owns(state):
                async for cause, todo in state.todos(after=after):
                    yield cause, await view(state, cause, todo) if wanted.takes_todo(todo) else None

        def headless(it: Aside | Unopened) -> TodoView | None:
            todo = asides.as_todo(self._admin, it)
            return todo if customer in (None, it.key.customer) and wanted.takes_todo(todo) else None

        async def aside(it: Aside) -> TodoView | None:
            return headless(it)

        async def looks() -> Looks[TodoView]:
            async for look in walk(self._admin, names, "todo", within, start, headless):
                yield look
            set_aside = await asides.listed(self._admin, names)
            async for look in asides.walk(set_aside.values(), aside, start):
                yield look
            if not wanted.admits_unreadables(workflow):
                return
            after = start.item if start.source == _UNREADABLES else ""
            async for kept in self._admin.unreadables.open(after):
                todo = census.todo_of_unreadable(self._admin, kept)
                yield Place(kept.id, source=_UNREADABLES), todo if wanted.takes_todo(todo) else None

        return await page_of(looks(), limit)

    @repeatable
    async def subqueues(
        self,
        workflow: str | None = None,
        *,
        name: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> Page[SubqueueView]:
        """Each key's subqueues that hold something. `rejected` is listed only when it is named."""
        refuse_blanks(name=name)

        async def within(state: KeyState, after: str) -> AsyncIterator[tuple[str, SubqueueView]]:
            for found in sorted(state.head.subqueues):
                if found > after and (found == name if name else found != REJECTED):
                    yield found, SubqueueView(KeyName.of(state.head.key), found, state.count(found))

        names, start = workflow_names(self._admin, workflow), Place.read(cursor)
        return await page_of(walk(self._admin, names, index_of(name), within, start), limit)

    @repeatable
    async def sends(
        self, workflow: str | None = None, *, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[SendView]:
        """The sends between keys that are delayed, or that their receiver's queue has not taken."""
        names, start = workflow_names(self._admin, workflow), Place.read(cursor)
        return await page_of(walk(self._admin, names, "due", waiting_sends, start), limit)

    async def count_sends(self, workflow: str | None = None, *, cursor: str | None = None) -> Count:
        """How many sends wait, a stretch at a time."""
        page = await self.sends(workflow, cursor=cursor, limit=MAX_PAGE_SIZE)
        return Count(len(page.items), page.cursor)


def index_of(subqueue: str | None) -> Reason:
    """The index that lists the keys with such a subqueue. Each rejection has a to-do."""
    return "todo" if subqueue == REJECTED else "parked"


def _check_seconds(seconds: float) -> None:
    if not 0 <= seconds <= LONGEST_COUNT_SECONDS:
        raise Malformed(f"seconds is {seconds}; a count takes from 0 to {LONGEST_COUNT_SECONDS}")
