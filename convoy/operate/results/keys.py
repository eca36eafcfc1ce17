"""What operations tell of one key."""

from datetime import datetime
from math import ceil
from typing import Any, Literal, Self

from msgspec import Raw
from msgspec.structs import force_setattr

from convoy.core.define.order import Order
from convoy.core.keys import Key
from convoy.core.outgoing.replies import iso
from convoy.core.storage.entries import ENTITIES, Cause
from convoy.core.storage.messages import ActionKind, Origin, Transaction
from convoy.core.storage.records import Hold, HoldKind, Queued, Todo, Window
from convoy.operate.groups import group_of
from convoy.operate.results import KeyName, Page, Result, moment
from convoy.operate.results.catalogue import OperatorOp


def _to_the_second(time: float) -> str:
    return iso(ceil(time))


class SenderView(Result, frozen=True):
    """The key that a send or a bounce came from, and the transaction there that caused it."""

    key: KeyName
    transaction_id: str | None
    refusal: str | None
    """Set in a bounce: why its send was refused."""
    has_bounce: bool

    @classmethod
    def of(cls, it: Origin) -> Self:
        return cls(KeyName.of(it.key), it.cause, it.refusal, it.if_rejected is not None)


class TransactionView(Result, frozen=True):
    """`fields` is all that the producer wrote. Its numbers are exact, so read them as decimals."""

    id: str
    op: str
    sequence: int | None
    received_at: datetime
    fields: Raw
    sender: SenderView | None = None

    @classmethod
    def of(cls, it: Transaction) -> Self:
        sender = SenderView.of(it.origin) if it.origin else None
        return cls(it.id, it.op, it.sequence, moment(it.at), it.fields, sender)


class ParkedView(Result, frozen=True):
    """A transaction in a subqueue. Actions name it by `position`."""

    position: str
    transaction: TransactionView
    reason: str | None

    @classmethod
    def of(cls, position: str, parked: Queued, order: Order | None = None) -> Self:
        reason = parked.reason or parked.recovered
        if order and parked.since is not None and not reason:
            until = _to_the_second(parked.since + order.seconds)
            reason = f"its window for a lower {order.field} ends at {until}"
        return cls(position, TransactionView.of(parked.transaction), reason)


HeldFor = Literal[HoldKind, "aside", "newer_version"]
"""A key that is set aside, or is a later release's, shows no hold of its own and gets these."""


class HoldView(Result, frozen=True):
    """Why a key stands still. Actions quote `blocker`, so that a late one hits nothing else.

    `kind` is the name that release 0.1.0 had for `type`.
    """

    type: HeldFor
    blocker: str
    transaction_id: str | None
    reason: str
    since: datetime
    attempts: int
    retry_at: datetime | None
    group: str
    kind: HeldFor | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "kind", self.type)

    @classmethod
    def of(cls, it: Hold) -> Self:
        retry_at = None if it.retry_at is None else moment(it.retry_at)
        about = it.kind, it.blocker, it.transaction, it.reason, moment(it.since), it.attempts
        return cls(*about, retry_at, group_of(it.reason))


class WindowView(Result, frozen=True):
    """A key that is ordered by `field`. `reason` is set while it waits for a window, and no more.

    `last` is the highest value that has applied, and `lastTransactionId` is what to rewind.
    """

    field: str
    last: str | None
    last_transaction_id: str | None
    until: datetime | None
    reason: str | None

    @classmethod
    def of(cls, it: Window | None) -> Self | None:
        if it is None or not it.base:
            return None
        last, id = (it.last.text, it.last.transaction) if it.last else (None, None)
        if it.wait is None:
            return cls(it.field, last, id, None, None)
        reason = f"it waits for any lower {it.field} until {_to_the_second(it.wait.until)}"
        if it.wait.look_at > it.wait.until:
            reason = (
                f"it waits for any lower {it.field} that a backlog has delayed,"
                f" and looks again at {_to_the_second(it.wait.look_at)}"
            )
        return cls(it.field, last, id, moment(it.wait.until), reason)


class Table(Result, frozen=True):
    """Its first rows. `total` is null if there are more, and they have yet to be counted."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    total: int | None


class Summary(Result, frozen=True):
    """What the workflow's `summary` says of a key, or else its `error`. Lists have no `tables`."""

    facts: dict[str, str]
    tables: list[Table]
    error: str | None = None


class Offer(Result, frozen=True):
    """An operator op that can work now, with the `fields` that its entity, if any, fills in."""

    op: str
    fields: dict[str, Any]
    kind: str | None = None
    id: str | None = None


class SendView(Result, frozen=True):
    """A send that its `key` still has. Without `due`, it has yet to leave."""

    key: KeyName
    to: KeyName
    transaction: TransactionView
    due: datetime | None


class TodoView(Result, frozen=True):
    """For an unreadable message there is no `key`, and `cause` is the message's id."""

    key: KeyName | None
    cause: str
    type: str
    role: str
    text: str
    opened: datetime
    transaction_id: str | None
    closable: bool
    group: str
    entity: str | None = None
    """As `kind/id`."""
    actions: list[ActionKind] = []
    offers: list[Offer] = []

    @classmethod
    def of(cls, key: Key, cause: str, it: Todo) -> Self:
        entity = Cause.entity_of(cause)
        about = KeyName.of(key), cause, it.type, it.role, it.text, moment(it.opened)
        name = entity and entity.removeprefix(ENTITIES)
        return cls(*about, it.transaction, it.closable, group_of(it.text), name)


class EntityView(Result, frozen=True):
    """`fields` is the entity as it is stored."""

    kind: str
    id: str
    state: str
    entered: datetime
    finished: bool
    next_check: datetime | None
    fields: Raw
    offers: list[Offer] = []


class StepView(Result, frozen=True):
    """One that is not `done` was started, and may have taken effect."""

    name: str
    done: bool
    at: datetime
    result: Raw


class KeyDetail(Result, frozen=True):
    """`entities` has the main one first, then the unfinished and those that moved lately.

    `actions` can work on its hold, and `offers` on the key as a whole. `steps` are those of the
    first transaction in line, which has waited `since` then.
    """

    key: KeyName
    state: str | None
    paused: bool
    erased: datetime | None
    transactions: int
    entities: list[EntityView]
    hold: HoldView | None
    blocking: TransactionView | None
    waiting: Page[ParkedView]
    rejected: Page[ParkedView]
    todos: Page[TodoView]
    subqueues: dict[str, int]
    unsent: dict[str, int]
    operator_ops: list[OperatorOp]
    window: WindowView | None = None
    summary: Summary | None = None
    since: datetime | None = None
    actions: list[ActionKind] = []
    offers: list[Offer] = []
    steps: list[StepView] = []
    open_todos: int = 0
    sends: Page[SendView] | None = None
    lane: int | None = None
    waiting_sends: int = 0


class Event(Result, frozen=True):
    """An entry of a key's history, which reads as `subject`, `outcome` and `detail`.

    `outcome` is a transaction's outcome, a hold's type, the state entered, a poll's `polled`,
    `failed` or `waiting`, an action's `done` or `refused`, or a step's `started` or `done`.
    A send is `scheduled` or `sent`, or `bounced` if it is a bounce, and `to` is its receiver.
    `entity` is the kind of the entity that `subject` names. Folded polls give their number as
    `repeats`, and the time at the other end of their run as `until`.
    """

    number: int
    at: datetime
    type: Literal["transaction", "hold", "transition", "poll", "action", "step", "send"]
    subject: str
    outcome: str
    detail: str | None = None
    transaction: TransactionView | None = None
    entity: str | None = None
    previous: str | None = None
    attempts: int | None = None
    by: str | None = None
    to: KeyName | None = None
    repeats: int = 1
    until: datetime | None = None
