"""An action on all that matches, a page at a time.

Each request's id is made from the run's name and what it is about, and a key judges an id once.
So a run that is repeated, from any point, never skips a second blocker or applies an op twice.

What matches can grow between a look and a yes. So a preview gives a token for each thing that it
chose, and a call with those tokens acts on no others, nor on one that has changed since.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from convoy.core import jsontext
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Malformed, Misconfigured
from convoy.core.execution.context import check_subqueue_name
from convoy.core.jsontext import show
from convoy.core.keys import Key, digest
from convoy.core.outgoing.index import Reason
from convoy.core.spelling import fold
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD, REJECTED
from convoy.operate import offers
from convoy.operate.actions import Actions, Refused, Ticket, fit_to_send
from convoy.operate.lookup import checked, heads, hold_kind, refuse_blanks, stored, workflow_named
from convoy.operate.overview import Filter, index_of
from convoy.operate.paging import MAX_PAGE_SIZE, Place, page_of, repeatable, walk
from convoy.operate.results import BulkPage, KeyName, Page, Target
from convoy.runtime.admin import Admin

BulkKind = Literal["retry", "skip", "replace", "correct", "dismiss", "move", "apply", "close"]
_PAGE_SIZE = 100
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


class _Chosen(NamedTuple):
    key: Key
    about: str
    target: str = ""
    once: str = ""
    """What a run acts on once within the key. Empty for the key itself."""
    own: dict[str, Any] | Transaction | None = None
    """What the given fields are laid over."""

    @property
    def token(self) -> str:
        return Place(self.target, self.key.id, self.key.customer).cursor


_Choices = AsyncIterator[tuple[str, _Chosen | None]]


class Bulk:
    def __init__(self, admin: Admin, by: str) -> None:
        self._admin = admin
        self._by = by

    async def act(
        self,
        action: BulkKind,
        workflow: str,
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
        A parameter that does not fit the action is refused.

        For `replace` and `correct`, `fields` is laid over each transaction's own. For `apply` it
        is the operator op. One that is about an entity, and names none, goes to each to-do's own.

        `preview` sends nothing, and `only` takes its tokens. With `wait`, each item has its
        `receipt`. Give an interrupted action its `run` again.
        """
        definition, run = workflow_named(self._admin, workflow), _run_name(run)
        name, wanted = definition.name, Filter(customer, type, role, error, group)
        fields = jsontext.parse(fields) if isinstance(fields, str) else fields
        _check_fit(action, **vars(wanted), fields=fields, source=source, destination=destination)
        refuse_blanks(source=source, destination=destination)
        subqueue = REJECTED if action in ("correct", "dismiss") else source or HELD
        of_todos = action in ("close", "apply")
        if action == "move":
            _check_move(subqueue, destination)
        if not of_todos and hold_kind(type) and subqueue != HELD:
            raise Malformed(f"type chooses among blockers, and {show(subqueue)} has none")
        if action in offers.RUN_RULES and not preview:
            await self._check_running(name, action)

        def within(state: KeyState, after: str) -> _Choices:
            if action == "apply" and _needs_entity(definition, fields):
                return _entities(state, after, wanted, definition, fields)
            if of_todos:
                return _todos(state, after, wanted, action)
            if subqueue == HELD:
                return _blocker(state, after, wanted, action)
            return _parked(state, after, wanted, subqueue, action)

        index: Reason = "todo" if of_todos else index_of(subqueue)

        @repeatable
        async def choose() -> Page[_Chosen]:
            if only is not None:
                return await self._pinned(name, only, within)
            return await page_of(
                walk(self._admin, [name], index, within, Place.read(cursor)), limit
            )

        page = await choose()
        edits = [self._edited(action, chosen, fields) for chosen in page.items]
        targets = []
        for chosen, edit in zip(page.items, edits, strict=True):
            key, target, actions = chosen.key, chosen.target, self._actions(run, action, chosen)
            if preview:
                ticket = None
            elif action == "move":
                ticket = await actions.move(key, subqueue, target, destination)
            elif action == "replace":
                ticket = await actions.replace(key, edit, target)
            elif action == "correct":
                ticket = await actions.correct(key, target, edit)
            elif action == "apply":
                ticket = await actions.apply(key, edit)
            else:
                ticket = await getattr(actions, action)(key, target)
            targets.append(_target(chosen, ticket))
        if wait and not preview:
            targets = await self._with_receipts(targets)
        return BulkPage(action, run, targets, page.cursor)

    async def _pinned(
        self, workflow: str, tokens: list[str], within: Callable[[KeyState, str], _Choices]
    ) -> Page[_Chosen]:
        """What these tokens stand for, as far as it is still there and still matches."""
        found, pinned = [], {*tokens}
        for key in _keys_in(workflow, tokens):
            if state := await self._admin.load(key):
                state.pages.lenient = True  # as in a list
                found += [it async for _, it in within(state, "") if it and it.token in pinned]
        return Page(found, None)

    async def _with_receipts(self, targets: list[Target]) -> list[Target]:
        actions = Actions(self._admin, self._by)
        tickets = (Ticket(it.key.key, it.id or "") for it in targets)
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
            keys = [key for key in _keys_in(workflow, only) if key.customer == customer]
            page = Page([(await stored(self._admin, key)).head for key in keys], None)
        run, targets = _run_name(run), []
        for head in page.items:
            chosen = _Chosen(head.key, f"{head.transactions:,} transactions")
            ticket = None if preview else await self._actions(run, "erase", chosen).erase(head.key)
            targets.append(_target(chosen, ticket))
        return BulkPage("erase", run, targets, page.cursor)

    async def _check_running(self, workflow: str, action: BulkKind) -> None:
        # Every key would refuse, and then count its request as judged for the rest of the run.
        if await self._admin.is_paused(workflow):
            raise Refused(f"{action} runs rules, and {workflow} is paused; resume it first")

    def _actions(self, run: str, action: str, chosen: _Chosen) -> Actions:
        id = digest(jsontext.write([run, action, chosen.once]))
        return Actions(self._admin, self._by, lambda: id)

    def _edited(self, action: BulkKind, chosen: _Chosen, fields: Any) -> Any:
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


def _target(chosen: _Chosen, ticket: Ticket | None) -> Target:
    return Target(KeyName.of(chosen.key), chosen.about, ticket.id if ticket else None, chosen.token)


def _keys_in(workflow: str, tokens: list[str]) -> list[Key]:
    if len(tokens) > MAX_PAGE_SIZE:
        raise Malformed(f"only takes up to {MAX_PAGE_SIZE:,} tokens in a call")
    try:
        places = [*map(Place.read, tokens)]
        keys = (
            Key(workflow, checked("key", it.row), it.after and checked("customer", it.after))
            for it in places
        )
        return [*dict.fromkeys(keys)]
    except Malformed:
        raise Malformed("only takes the tokens that a preview gave") from None


def _needs_entity(workflow: Workflow, fields: dict[str, Any]) -> bool:
    given = {fold(name): value for name, value in fields.items()}
    op = workflow.find_op(str(given.get("op"))) if workflow.lifecycles else None
    kinds = op.fields.model_fields.keys() & workflow.by_kind if op else set()
    return bool(kinds) and given.keys().isdisjoint(map(fold, kinds))


def _check_fit(action: BulkKind, **given: Any) -> None:
    """To ignore a parameter would be to act on something other than what the caller meant."""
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


async def _blocker(state: KeyState, after: str, wanted: Filter, action: BulkKind) -> _Choices:
    hold = state.head.hold
    if after or hold is None or not (wanted.owns(state) and wanted.takes_hold(hold)):
        return
    if hold.kind != "gap" or action == "skip":
        front = await state.queued_at(HELD, hold.position)
        blocking = front.transaction if front else None
        yield HELD, _Chosen(state.head.key, hold.reason, hold.blocker, own=blocking)


async def _parked(
    state: KeyState, after: str, wanted: Filter, subqueue: str, action: BulkKind
) -> _Choices:
    if wanted.owns(state):
        async for position, parked in state.queued(subqueue, after):
            it = parked.transaction
            about = f"{it.id!r}: {parked.reason}" if parked.reason else repr(it.id)
            # Rejected ones can share an id. A moved one can come back at another position.
            once = position if subqueue == REJECTED else it.id
            chosen = _Chosen(state.head.key, about, position, once, it)
            # To dismiss a bounce writes off what it brings back, so that is done one at a time.
            is_spared = action == "dismiss" and it.origin is not None and it.origin.is_bounce
            yield position, chosen if wanted.says(parked.reason) and not is_spared else None


async def _todos(state: KeyState, after: str, wanted: Filter, action: BulkKind) -> _Choices:
    if not wanted.owns(state) or (action == "apply" and after == "applied"):
        return
    async for cause, todo in state.todos(after=after):
        if action == "apply" and wanted.takes_todo(todo):
            yield "applied", _Chosen(state.head.key, todo.text)
            return
        closes = wanted.takes_todo(todo) and todo.closable
        yield cause, _Chosen(state.head.key, todo.text, cause, cause) if closes else None


async def _entities(
    state: KeyState, after: str, wanted: Filter, workflow: Workflow, fields: dict[str, Any]
) -> _Choices:
    """The to-dos whose entities are offered the op."""
    op = next(fold(str(value)) for name, value in fields.items() if fold(name) == "op")
    if wanted.owns(state):
        async for cause, todo in state.todos(after=after):
            chosen, entity = None, Cause.entity_of(cause) if wanted.takes_todo(todo) else None
            for offer in await offers.for_entity(state, workflow, entity):
                if fold(offer.op) == op:
                    as_seen = digest(jsontext.write([cause, offer.fields]), 8)
                    chosen = _Chosen(state.head.key, todo.text, as_seen, entity or "", offer.fields)
            yield cause, chosen
