"""What a bulk action chooses within one key, and the tokens that pin a choice.

What matches can grow between a look and a yes. So a preview gives a token for each thing that it
chose, and a call with those tokens acts on no others, nor on one that has changed since.
"""

from collections.abc import AsyncIterator
from typing import Any, Literal, NamedTuple

from convoy.core import jsontext
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Malformed
from convoy.core.keys import Key, digest
from convoy.core.spelling import fold
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD, REJECTED
from convoy.operate import offers
from convoy.operate.lookup import checked
from convoy.operate.overview import Filter
from convoy.operate.paging import MAX_PAGE_SIZE, Place
from convoy.runtime.unreadables import Kept

BulkKind = Literal["retry", "skip", "replace", "correct", "dismiss", "move", "apply", "close"]
_NOT_TOKENS = "only takes the tokens that a preview gave"


class Chosen(NamedTuple):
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


Choices = AsyncIterator[tuple[str, Chosen | None]]


def token_of_unreadable(kept: Kept) -> str:
    """It has changed once another message with its MessageId and body has come."""
    return Place(kept.id, str(len(kept.equals))).cursor


def places_in(tokens: list[str]) -> list[Place]:
    if len(tokens) > MAX_PAGE_SIZE:
        raise Malformed(f"only takes up to {MAX_PAGE_SIZE:,} tokens in a call")
    try:
        return [*map(Place.read, tokens)]
    except Malformed:
        raise Malformed(_NOT_TOKENS) from None


def keys_in(workflow: str, tokens: list[str]) -> dict[Key, list[str]]:
    """Each with the targets that the tokens name within it."""
    places, targets = places_in(tokens), dict[Key, list[str]]()
    try:
        for it in places:
            key = Key(workflow, checked("key", it.row), it.after and checked("customer", it.after))
            targets.setdefault(key, []).append(it.item)
    except Malformed:
        raise Malformed(_NOT_TOKENS) from None
    return targets


def needs_entity(workflow: Workflow, fields: dict[str, Any]) -> bool:
    given = {fold(name): value for name, value in fields.items()}
    op = workflow.find_op(str(given.get("op"))) if workflow.lifecycles else None
    kinds = op.fields.model_fields.keys() & workflow.by_kind if op else set()
    return bool(kinds) and given.keys().isdisjoint(map(fold, kinds))


async def blocker(state: KeyState, after: str, wanted: Filter, action: BulkKind) -> Choices:
    hold = state.head.hold
    if after or hold is None or not (wanted.owns(state) and wanted.takes_hold(hold)):
        return
    if hold.kind != "gap" or action == "skip":
        front = await state.queued_at(HELD, hold.position)
        blocking = front.transaction if front else None
        yield HELD, Chosen(state.head.key, hold.reason, hold.blocker, own=blocking)


async def parked(
    state: KeyState, after: str, wanted: Filter, subqueue: str, action: BulkKind
) -> Choices:
    if wanted.owns(state):
        async for position, parked in state.queued(subqueue, after):
            it = parked.transaction
            about = f"{it.id!r}: {parked.reason}" if parked.reason else repr(it.id)
            # Rejected ones can share an id. A moved one can come back at another position.
            once = position if subqueue == REJECTED else it.id
            chosen = Chosen(state.head.key, about, position, once, it)
            # To dismiss a bounce writes off what it brings back, so that is done one at a time.
            is_spared = action == "dismiss" and it.origin is not None and it.origin.is_bounce
            yield position, chosen if wanted.says(parked.reason) and not is_spared else None


async def todos(state: KeyState, after: str, wanted: Filter, action: BulkKind) -> Choices:
    if not wanted.owns(state) or (action == "apply" and after == "applied"):
        return
    async for cause, todo in state.todos(after=after):
        if action == "apply" and wanted.takes_todo(todo):
            yield "applied", Chosen(state.head.key, todo.text)
            return
        closes = wanted.takes_todo(todo) and todo.closable
        yield cause, Chosen(state.head.key, todo.text, cause, cause) if closes else None


async def entities(
    state: KeyState, after: str, wanted: Filter, workflow: Workflow, fields: dict[str, Any]
) -> Choices:
    """The to-dos whose entities are offered the op."""
    op = next(fold(str(value)) for name, value in fields.items() if fold(name) == "op")
    if wanted.owns(state):
        async for cause, todo in state.todos(after=after):
            chosen, entity = None, Cause.entity_of(cause) if wanted.takes_todo(todo) else None
            for offer in await offers.for_entity(state, workflow, entity):
                if fold(offer.op) == op:
                    as_seen = digest(jsontext.write([cause, offer.fields]), 8)
                    chosen = Chosen(state.head.key, todo.text, as_seen, entity or "", offer.fields)
            yield cause, chosen
