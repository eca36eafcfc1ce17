"""What operations return. `to_json` writes any of it, and the OpenAPI document describes it."""

from datetime import UTC, datetime
from math import ceil
from typing import Any, Generic, Literal, Self, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import force_setattr

from convoy.core import jsontext
from convoy.core.define.order import Order
from convoy.core.keys import Key
from convoy.core.outgoing.replies import iso
from convoy.core.storage.entries import ENTITIES, Cause
from convoy.core.storage.messages import ActionKind, Origin, Transaction
from convoy.core.storage.records import Hold, HoldKind, Queued, Todo, Window
from convoy.operate.groups import group_of
from convoy.runtime.listing import KeySummary
from convoy.runtime.unreadables import Status as UnreadableStatus

_T = TypeVar("_T")
to_json = jsontext.encode_for_clients


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def _to_the_second(time: float) -> str:
    return iso(ceil(time))


class Result(Struct, frozen=True, rename="camel"):
    pass


class Page(Result, Generic[_T], frozen=True):
    """Pass `cursor` back for more. A page may be short, or empty, and still not be the last."""

    items: list[_T]
    cursor: str | None


class KeyName(Result, frozen=True):
    workflow: str
    id: str
    customer: str | None

    @classmethod
    def of(cls, key: Key) -> Self:
        return cls(key.workflow, key.id, key.customer or None)

    @property
    def key(self) -> Key:
        return Key(self.workflow, self.id, self.customer or "")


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


HeldFor = Literal[HoldKind, "aside"]
"""A key that is set aside from its lane has no hold of its own, and is listed as if it had."""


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
    """Unless `complete`, these are only its first rows."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    complete: bool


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


class HeldKey(Result, frozen=True):
    """With no `hold`, nothing blocks it: it is paused, in its `window`, or its line is moving."""

    key: KeyName
    hold: HoldView | None
    waiting: int
    since: datetime
    window: WindowView | None = None
    actions: list[ActionKind] = []
    summary: Summary | None = None


class ListedKey(Result, frozen=True):
    """`state` is null until its main entity has been started, and `hold` unless it is held."""

    key: KeyName
    state: str | None
    hold: HoldKind | None
    last_active: datetime | None
    transactions: int
    waiting: int
    todos: int
    summary: Summary | None = None
    matched: str | None = None
    """In a search, what was found in it, unless that is its name."""

    @classmethod
    def of(cls, it: KeySummary) -> Self:
        name = KeyName(it.workflow, it.id, it.customer)
        return cls(name, it.state, it.hold, it.last_active, it.transactions, it.waiting, it.todos)


class Count(Result, frozen=True):
    """Of one stretch of a list. Pass `cursor` back for the next, and add them up."""

    count: int
    cursor: str | None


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


class CauseView(Result, frozen=True):
    """The holds or to-dos whose reasons fit one `pattern`. Lists and `bulk` choose it by `group`.

    `actions` and `ops` are those that can work on at least one of them.
    """

    workflow: str | None
    type: str | None
    role: str | None
    group: str
    pattern: str
    example: str
    count: int
    since: datetime
    actions: list[ActionKind]
    ops: list[str]


class Causes(Result, frozen=True):
    """The largest groups first. `total` and `groups` count those beyond the `limit` too."""

    items: list[CauseView]
    total: int
    groups: int
    complete: bool


class SubqueueView(Result, frozen=True):
    key: KeyName
    name: str
    count: int


class QueueStatus(Result, frozen=True):
    """`backlog` is `active` plus `parked`. The broker's figures are null if it did not say.

    With a `source`, the queue or subscription is somebody else's, which that source reads.
    """

    name: str
    active: int | None
    scheduled: int | None
    dead_letters: int | None
    parked: int
    backlog: int | None
    error: str | None
    source: str | None = None


class LanesView(Result, frozen=True):
    """How many sessions a workflow's keys share, or 0 for one each.

    `inTurns` is `concurrency`. While they change, new transactions wait at their sources.
    """

    count: int
    in_turns: bool
    changing_since: datetime | None = None
    changing_to: int | None = None


class WorkflowStatus(Result, frozen=True):
    """Unless `complete`, time ran out, and the figures are floors. Ask again to go on."""

    name: str
    paused: bool
    held_keys: int
    parked: int
    todos: int
    oldest: HeldKey | None
    complete: bool
    paused_by: str | None = None
    subqueues: dict[str, int] = {}
    """How many keys have each."""
    lanes: LanesView | None = None


class Concern(Result, frozen=True):
    level: Literal["bad", "warn"]
    text: str


class Status(Result, frozen=True):
    """`todos` includes `unreadables`. Unless `complete`, the counts are floors."""

    at: datetime
    queues: list[QueueStatus]
    workflows: list[WorkflowStatus]
    todos: int
    todo_types: dict[str, int]
    todo_roles: dict[str, int]
    unreadables: int
    complete: bool
    concerns: list[Concern] = []
    """All that is not well, the worst first."""
    unreadable_sources: dict[str, int] = {}


class Series(Result, frozen=True):
    """`counts`, by outcome, and `worstLagsMs` have a figure for each period. `lagMs` is a mean."""

    name: str
    kind: str
    last_active: datetime | None
    lag_ms: int | None
    worst_lags_ms: list[int]
    counts: dict[str, list[int]]


class Work(Result, frozen=True):
    """The counts of other instances can be up to a minute behind."""

    start: datetime
    period_seconds: int
    periods: int
    workflows: list[Series]
    sources: list[Series]


class SourceView(Result, frozen=True):
    """Without a `path`, only files and its webhook feed it."""

    name: str
    path: str | None
    sessions: bool
    is_ledger: bool
    handler: bool


class StateView(Result, frozen=True):
    name: str
    to: list[str]
    final: bool
    polls: bool


class LifecycleView(Result, frozen=True):
    """It starts in the first state."""

    kind: str
    states: list[StateView]


class OperatorOp(Result, frozen=True):
    """`schema` is the JSON Schema of its fields, and `when` the states that allow it."""

    name: str
    description: str
    when: list[str]
    schema: dict[str, Any]


class WorkflowView(Result, frozen=True):
    """A handler has no `lifecycles`."""

    name: str
    id_field: str
    per_customer: bool
    version: int
    lifecycles: list[LifecycleView]
    operator_ops: list[OperatorOp]
    attempts: int
    on_reject: str
    role: str
    order_by: str | None
    window_seconds: float | None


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


Sequel = Literal["applied", "rejected", "held", "waiting"]


class Receipt(Result, frozen=True):
    """What came of an action. A `pending` one is on its key's queue, and will still be judged.

    After a `retry` or a `replace`, `outcome` says how the transaction fared at its new turn.
    An unreadable message has no `key`.
    """

    key: KeyName | None
    id: str
    status: Literal["done", "refused", "pending"]
    detail: str
    outcome: Sequel | None = None


class Target(Result, frozen=True):
    """What a bulk action chose. `id` is that of the request sent for it, or null in a preview.

    Give a preview's `token`s as `only`, to act on what was seen and nothing else. An unreadable
    message has no `key`, and is dismissed at once, under its own `id`.
    """

    key: KeyName | None
    about: str
    id: str | None
    token: str | None = None
    receipt: Receipt | None = None


class BulkPage(Result, frozen=True):
    """Pass `run` and `cursor` back for more. Under one `run`, nothing is acted on twice."""

    action: ActionKind
    run: str
    items: list[Target]
    cursor: str | None


class UnreadableView(Result, frozen=True):
    id: str
    status: UnreadableStatus
    reason: str
    queue: str
    ledger: str
    message_id: str
    received_at: datetime
    size: int
    by: str | None
    source: str | None
    excerpt: str


class UnreadableCounts(Result, frozen=True):
    open: int = 0
    corrected: int = 0
    dismissed: int = 0
    erased: int = 0


class Became(Result, frozen=True):
    """A transaction that was sent in an unreadable message's place, and where it stands now."""

    key: KeyName
    id: str
    outcome: str
    reason: str | None = None


class UnreadableDetail(UnreadableView, frozen=True):
    """`body` is every byte as it was kept. In `text`, those that are not UTF-8 are escaped."""

    text: str
    body: bytes
    properties: dict[str, Any]
    became: list[Became]


class Retried(Result, frozen=True):
    """How many messages were read, and those that still cannot be, with the present reasons."""

    read: int
    unreadable: list[UnreadableView]


class Switch(Result, frozen=True):
    """`within_seconds` is how long a running instance may take to notice."""

    workflow: str
    paused: bool
    within_seconds: float


class Hop(Result, frozen=True):
    place: str
    event: str
    at: datetime


class Trace(Result, frozen=True):
    """A test message's route. There are no `hops` until it has `arrived`."""

    key: KeyName
    arrived: bool
    hops: list[Hop]


class Problem(Result, frozen=True):
    """An error, as the HTTP API reports it. `detail` names the cause."""

    status: int
    title: str
    detail: str


class Caller(Result, frozen=True):
    """`name` is null unless App Service authentication has signed somebody in."""

    name: str | None
