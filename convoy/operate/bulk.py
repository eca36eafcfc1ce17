"""An action on all that matches, a page at a time.

Each request's id is made from the run's name and what it is about, and a key judges an id once.
So a run that is repeated, from any point, never skips a second blocker or applies an op twice.
"""

import asyncio
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from convoy.core import jsontext
from convoy.core.errors import Malformed, Misconfigured
from convoy.core.execution.context import check_subqueue_name
from convoy.core.jsontext import show
from convoy.core.keys import digest
from convoy.core.outgoing.index import Reason
from convoy.core.spelling import fold
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Action, Transaction
from convoy.core.storage.records import HELD, REJECTED, Head
from convoy.operate import census, choosing, offers
from convoy.operate.actions import Actions, Refused, Ticket, fit_to_send
from convoy.operate.census import UNREADABLE
from convoy.operate.choosing import BulkKind, Choices, Chosen
from convoy.operate.lookup import (
    checked,
    heads,
    hold_type,
    refuse_blanks,
    stored_head,
    workflow_named,
)
from convoy.operate.overview import Filter, index_of
from convoy.operate.paging import Place, check_limit, page_of, repeatable, walk
from convoy.operate.results import KeyName, Page
from convoy.operate.results.actions import BulkPage, Receipt, Target
from convoy.operate.unreadables import Unreadables, as_they_came
from convoy.runtime.admin import Admin
from convoy.runtime.unreadables import Kept

_PAGE_SIZE = 100
_SENT_TOGETHER = 100  # few enough to get through a throttled namespace
_WAIT_SECONDS = 10
_TAKES: dict[BulkKind, tuple[str, ...]] = {
    "retry": ("customer", "error", "group", "type"),
    "skip": ("customer", "error", "group", "type"),
    "replace": ("customer", "error", "group", "type", "fields"),
    "correct": ("customer", "error", "group", "fields"),
    "dismiss": ("customer", "error", "group"),
    "move": ("customer", "error", "group", "type", "source", "destination"),
    "apply": ("customer", "error", "group", "type", "role", "fields"),
    "close": ("customer", "error", "group", "type", "role"),
}


class Bulk:
    def __init__(self, admin: Admin, by: str) -> None:
        self._admin = admin
        self._by = by

    async def act(
        self,
        action: BulkKind,
        workflow: str | None = None,
        *,
        customer: str | None = None,
        type: str | None = None,
        role: str | None = None,
        error: str | None = None,
        group: str | None = None,
        fields: Any = None,
        source: str | None = None,
        destination: str | None = None,
        wait: bool = False,
        preview: bool = False,
        only: list[str] | None = None,
        run: str | None = None,
        cursor: str | None = None,
        limit: int = _PAGE_SIZE,
    ) -> BulkPage:
        """Send an action to all that match `customer`, `type`, `role`, `group` and `error`.

        `retry`, `skip` and `replace` choose held keys, and `type` is the hold's. `correct`
        and `dismiss` choose rejected transactions. `move` chooses what is in `source`, by
        default the blockers. `close` chooses to-dos, and `apply` the keys that have such a to-do.
        With no `workflow`, and `unreadable` as its `type`, `dismiss` chooses unreadable messages,
        and `retry` those of sources: all in one page, as they must go in the order they came.
        A parameter that does not fit the action is refused.

        For `replace` and `correct`, `fields` is laid over each transaction's own. For `apply` it
        is the operator op. One that is about an entity, and names none, goes to each to-do's own.

        `preview` sends nothing, and `only` takes its tokens. With `wait`, each item has its
        `receipt`. Give an interrupted action its `run` again.
        """
        wanted, run = Filter(customer, type, role, error, group), _run_name(run)
        fields = jsontext.parse(fields) if isinstance(fields, str) else fields
        given = dict(vars(wanted), fields=fields, source=source, destination=destination)
        if workflow is None:
            _check_keyless(action, given)
            found = await self._unreadables(action, wanted, only, cursor, limit)
            targets = [await self._settled(action, it, preview=preview) for it in found.items]
            return BulkPage(action, run, targets, found.cursor)
        definition = workflow_named(self._admin, workflow)
        name = definition.name
        _check_fit(action, given)
        refuse_blanks(source=source, destination=destination)
        subqueue = REJECTED if action in ("correct", "dismiss") else source or HELD
        of_todos = action in ("close", "apply")
        if action == "move":
            _check_move(subqueue, destination)
        if not of_todos and hold_type(type) and subqueue != HELD:
            raise Malformed(f"type chooses among blockers, and {show(subqueue)} has none")
        if action in offers.RUN_RULES and not preview:
            await self._check_running(name, action)

        def within(state: KeyState, after: str) -> Choices:
            if action == "apply" and choosing.needs_entity(definition, fields):
                return choosing.entities(state, after, wanted, definition, fields)
            if of_todos:
                return choosing.todos(state, after, wanted, action)
            if subqueue == HELD:
                return choosing.blocker(state, after, wanted, action)
            return choosing.parked(state, after, wanted, subqueue, action)

        index: Reason = "todo" if of_todos else index_of(subqueue)

        @repeatable
        async def choose() -> Page[Chosen]:
            if only is not None:
                in_order = action == "close" or subqueue != HELD
                return await self._pinned(name, only, within, in_order=in_order)
            return await page_of(
                walk(self._admin, [name], index, within, Place.read(cursor)), limit
            )

        page = await choose()
        edits = [self._edited(action, chosen, fields) for chosen in page.items]
        if preview:
            return BulkPage(action, run, [_target(it, None) for it in page.items], page.cursor)
        tickets, unsent = [], list[Action]()
        for chosen, edit in zip(page.items, edits, strict=True):
            key, target = chosen.key, chosen.target
            actions = self._actions(run, action, chosen, unsent)
            if action == "move":
                ticket = await actions.move(key, subqueue, target, destination)
            elif action == "replace":
                ticket = await actions.replace(key, edit, target)
            elif action == "correct":
                ticket = await actions.correct(key, target, edit)
            elif action == "apply":
                ticket = await actions.apply(key, edit)
            else:
                ticket = await getattr(actions, action)(key, target)
            tickets.append(ticket)
        await self._send(unsent)
        targets = [*map(_target, page.items, tickets)]
        if wait:
            targets = await self._with_receipts(targets, tickets)
        return BulkPage(action, run, targets, page.cursor)

    async def _pinned(
        self,
        workflow: str,
        tokens: list[str],
        within: Callable[[KeyState, str], Choices],
        *,
        in_order: bool,
    ) -> Page[Chosen]:
        """What these tokens stand for, as far as it is still there and still matches.

        If a key's choices come `in_order` of their targets, only the stretch that has them is read.
        """
        found, pinned = [], {*tokens}
        for key, targets in choosing.keys_in(workflow, tokens).items():
            before, last = (min(targets)[:-1], max(targets)) if in_order else ("", None)
            if state := await self._admin.load(key):
                state.pages.lenient = True  # as in a list
                async for place, chosen in within(state, before):
                    if last is not None and place > last:
                        break
                    if chosen and chosen.token in pinned:
                        found.append(chosen)
        return Page(found, None)

    @repeatable
    async def _unreadables(
        self,
        action: BulkKind,
        wanted: Filter,
        only: list[str] | None,
        cursor: str | None,
        limit: int,
    ) -> Page[Kept]:
        admin = self._admin

        def matches(kept: Kept) -> bool:
            todo = census.todo_of_unreadable(admin, kept)
            return kept.status == "open" and action in todo.actions and wanted.takes_todo(todo)

        if only is None and action == "retry":
            check_limit(limit)
            found = [it async for it in admin.unreadables.open()]
            return Page(as_they_came(filter(matches, found)), None)
        if only is None:
            each = admin.unreadables.open(Place.read(cursor).item)
            looks = ((Place(it.id), it if matches(it) else None) async for it in each)
            return await page_of(looks, limit)
        ids, pinned = dict.fromkeys(it.item for it in choosing.places_in(only)), {*only}
        found = as_they_came(filter(None, [await admin.unreadables.get(id) for id in ids]))
        return Page(
            [it for it in found if matches(it) and choosing.token_of_unreadable(it) in pinned], None
        )

    async def _settled(self, action: BulkKind, kept: Kept, *, preview: bool) -> Target:
        """It has no key to ask, so it is done at once."""
        target = Target(
            None, f"{kept.reason} ({kept.id})", None, choosing.token_of_unreadable(kept)
        )
        if preview:
            return target
        try:
            what = await self._settle(action, kept.id)
            receipt = Receipt(None, kept.id, "done", f"unreadable message {kept.id} is {what}")
        except Refused as refusal:
            receipt = Receipt(None, kept.id, "refused", str(refusal))
        return replace(target, id=kept.id, receipt=receipt)

    async def _settle(self, action: BulkKind, id: str) -> str:
        unreadables = Unreadables(self._admin, self._by)
        if action == "dismiss":
            await unreadables.dismiss(id)
            return "dismissed"
        retried = await unreadables.retry(id)
        for it in retried.unreadable:
            raise Refused(f"message {id} is still unreadable: {it.reason}")
        if not retried.read:
            raise Refused(f"unreadable message {id} was settled meanwhile")
        return "read and sent on"

    async def _with_receipts(self, targets: list[Target], tickets: list[Ticket]) -> list[Target]:
        actions = Actions(self._admin, self._by)
        receipts = await asyncio.gather(*(actions.receipt(it, _WAIT_SECONDS) for it in tickets))
        return [replace(it, receipt=receipt) for it, receipt in zip(targets, receipts, strict=True)]

    async def erase_customer(
        self,
        workflow: str,
        customer: str,
        *,
        preview: bool = False,
        only: list[str] | None = None,
        run: str | None = None,
        cursor: str | None = None,
        limit: int = _PAGE_SIZE,
    ) -> BulkPage:
        """Erase every key of one customer in a workflow, for good. `preview` sends nothing."""
        if not workflow_named(self._admin, workflow).per_customer:
            raise Refused(f"the keys of {workflow} have no customer; erase them one by one")
        checked("customer", customer)
        if only is None:
            page = await heads(self._admin, workflow, customer, cursor, limit)
        else:
            keys = [key for key in choosing.keys_in(workflow, only) if key.customer == customer]
            page = Page([await stored_head(self._admin, key) for key in keys], None)
        run, targets, unsent = _run_name(run), [], list[Action]()
        for head in page.items:
            about = f"{head.transactions:,} transactions" if isinstance(head, Head) else str(head)
            target = _target(chosen := Chosen(head.key, about), None)
            if preview:
                targets.append(target)
            elif isinstance(head, Head):
                ticket = await self._actions(run, "erase", chosen, unsent).erase(head.key)
                targets.append(_target(chosen, ticket))
            else:  # to give up on a ruined head is a decision of its own
                detail = (
                    f"it cannot be opened: {head.reason}"
                    + ", or erase it by its ID" * head.is_ruined
                )
                targets.append(replace(target, receipt=Receipt(target.key, "", "refused", detail)))
        await self._send(unsent)
        return BulkPage("erase", run, targets, page.cursor)

    async def _check_running(self, workflow: str, action: BulkKind) -> None:
        # Every key would refuse, and then count its request as judged for the rest of the run.
        if await self._admin.is_paused(workflow):
            raise Refused(f"{action} runs rules, and {workflow} is paused; resume it first")

    def _actions(self, run: str, action: str, chosen: Chosen, unsent: list[Action]) -> Actions:
        id = digest(jsontext.write([run, action, chosen.once]))
        return Actions(self._admin, self._by, lambda: id, unsent)

    async def _send(self, requests: list[Action]) -> None:
        for at in range(0, len(requests), _SENT_TOGETHER):
            await self._admin.request(requests[at : at + _SENT_TOGETHER])

    def _edited(self, action: BulkKind, chosen: Chosen, fields: Any) -> Any:
        """The transaction to send, checked now so that a flaw stops the page before it starts."""
        if fields is None:
            return None
        own = chosen.own or {}
        if isinstance(own, Transaction):
            own = dict(jsontext.parse(bytes(own.fields)))
        given = {*map(fold, fields)}
        edited = {name: value for name, value in own.items() if fold(name) not in given} | fields
        try:
            fit_to_send(self._admin, chosen.key, action, edited, "check")
        except Malformed as error:
            raise Malformed(f"for {chosen.key}, {error}") from None
        return edited


def _target(chosen: Chosen, ticket: Ticket | None) -> Target:
    return Target(KeyName.of(chosen.key), chosen.about, ticket.id if ticket else None, chosen.token)


def _is_keyless(action: BulkKind, given: dict[str, Any]) -> bool:
    return action in ("retry", "dismiss") and given["type"] == UNREADABLE


def _check_keyless(action: BulkKind, given: dict[str, Any]) -> None:
    if not _is_keyless(action, given):
        raise Malformed(
            f"give a workflow; only retry and dismiss of the type {UNREADABLE} take none"
        )
    for name, value in given.items():
        if value is not None and name not in ("type", "error", "group"):
            raise Malformed(f"unreadable messages are chosen by error and group, and not by {name}")


def _check_fit(action: BulkKind, given: dict[str, Any]) -> None:
    """To ignore a parameter would be to act on something other than what the caller meant."""
    if _is_keyless(action, given):
        raise Malformed("unreadable messages belong to no workflow; leave it out")
    takes = _TAKES[action]
    for name, value in given.items():
        if value is not None and name not in takes:
            raise Malformed(f"{action} takes no {name}; it takes {', '.join(takes)}")
    if "fields" in takes and not (isinstance(fields := given["fields"], dict) and fields):
        raise Malformed(f"{action} needs fields, as a JSON object, and got {show(fields)}")


def _check_move(source: str, destination: str | None) -> None:
    if source == REJECTED:
        raise Malformed("rejected transactions are corrected or dismissed, not moved")
    if destination is not None:
        try:
            check_subqueue_name(destination)
        except Misconfigured as error:
            raise Malformed(f"the destination cannot be {show(destination)}: {error}") from None
    elif source == HELD:
        raise Malformed("a move of blockers needs a destination: the name of a subqueue")


def _run_name(run: str | None) -> str:
    return uuid4().hex[:12] if run is None else checked("run", run)
