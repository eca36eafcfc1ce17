"""The records that make up a key in the store. Stored data is forever: see `FORMAT`.

The head row holds what every draft needs. Everything that can grow is an entry in one of two
trees: `ids`, which outlives erasure, and `payloads`, which erasure drops whole.
`entries` says which record lies under which name.

The head's dicts and the records in them are replaced, never changed in place, so a shallow copy
of the head is enough to take back what a failed rule did.
"""

from typing import Literal

from msgspec import Raw, Struct, field

from convoy.core.keys import Key
from convoy.core.storage.messages import ActionKind, Chain, Reply, Transaction
from convoy.core.storage.nodes import Root

HELD = "held"
"""The subqueue of transactions that wait their turn."""
REJECTED = "rejected"
"""The subqueue of rejected transactions that are neither corrected nor dismissed."""
LATE = "it came late: "
"""How the reason of a transaction starts that was below the last applied. A rewind goes by it."""


class Record(Struct, frozen=True, omit_defaults=True):
    pass


HoldKind = Literal[
    "retrying",  # its rule failed or said "not yet", and is tried again by itself
    "poison",  # it cannot apply as it is, and waits for a correction or an operator
    "gap",  # a sequence number before it has not come
    "recovered",  # it came back from a dead-letter queue, and waits for an operator's word
    "damaged",  # one of the key's rows is gone
]


class Hold(Record, frozen=True):
    """Why the key's waiting transactions cannot go on."""

    kind: HoldKind
    blocker: str
    """A token that operators' requests quote. The next blocker has another."""
    position: str
    """Where the first waiting transaction stands in line."""
    transaction: str | None
    """The blocking transaction's id; None for a gap."""
    reason: str
    since: float
    attempts: int = 0
    """Failures so far."""
    snoozes: int = 0
    """Times that its rule said "not yet"."""
    retry_at: float | None = None
    malformed: bool = False
    flagged: bool = False
    """Whether its to-do is open."""
    timed: bool = False
    """Whether its rule said how long to wait, so that only an operator's retry may come sooner."""


class Watch(Record, frozen=True):
    """When the monitor rules of an unfinished entity run next."""

    poll_at: float | None = None
    polls: int = 0
    deadline: float | None = None
    failures: int = 0
    batch: bool = False
    """Whether time alone cannot settle it, so that each monitor batch must look."""
    reruns: int = 0
    """How many runs in a row have asked for the next at once, with nothing gained."""
    behind: float = 0
    """How far in the past the last run set its deadline."""
    snoozes: int = 0
    """Times that its rules said "not yet", since they last got through."""
    timed: bool = False
    """Whether they said how long to wait, so that the end of a hold does not run them sooner."""
    todo_at: float | None = None
    """When they will have failed or waited long enough for a to-do. None once it is open."""
    entry: int | None = None
    """The history entry that says why they last did not get through."""

    @property
    def due(self) -> float | None:
        if self.poll_at is None or self.deadline is None:
            return self.deadline if self.poll_at is None else self.poll_at
        return min(self.poll_at, self.deadline)


class Alarm(Record, frozen=True):
    """When the earliest of the key's timers is due. Its token is spent when its wake-up comes."""

    token: int
    due: float
    deliver_at: float | None = None
    """When the broker should deliver the wake-up; None for at once."""
    sent: bool = False


class Subqueue(Record, frozen=True):
    count: int
    floor: str = ""
    """Positions below this one belong to a batch that was already received."""


class Unsent(Record, frozen=True):
    """The outgoing messages for one queue that are not yet known to be sent."""

    count: int
    retry_at: float | None = None
    failures: int = 0
    failing_since: float | None = None


class Damage(Record, frozen=True):
    """Set from when a page is missed until all that was set aside meanwhile is taken in."""

    page: tuple[str, int] | None = None
    """Its row and version. None once it is back."""
    hold: Hold | None = None
    """What held the key before."""
    waiting: int = 0
    """How many transactions were set aside."""
    erased: bool = False
    """The key has been erased since, so only sends are taken in, to be bounced."""


class Delayed(Record, frozen=True):
    """A key's delayed sends."""

    count: int
    due: float
    """Of the earliest."""


class Laps(Record, frozen=True):
    """How many of one chain's sends a key has had, since it last stopped one and at which hop."""

    count: int = 0
    stopped_at: int = 0


class Former(Record, frozen=True):
    """A tree that an erasure has dropped, and from which it is copying what must stay."""

    root: Root
    start: str = ""
    active: float = 0
    """For the ids, a time by which all of them had been settled."""


class Salvage(Former, frozen=True):
    """That of the payloads."""

    role: str = ""
    """Who is to hear of it, if a page is gone."""


class Rank(Record, frozen=True):
    """A transaction's value of `order_by`."""

    code: str
    """Text that sorts as the value does."""
    kind: str
    """What it can be compared with."""
    text: str
    transaction: str


class Wait(Record, frozen=True):
    """The first window to close, while the line waits for nothing else."""

    since: float
    until: float
    look_at: float
    counter: int | None = None
    """The key's at the first look. A wake-up with a higher token is the second."""
    forwarded: float = 0
    """At the first look, the time up to which the sources had been forwarded."""
    delay: float = 0
    """Since the last look, if that found a forwarder behind."""


class Rewind(Record, frozen=True):
    """An operator's undoing of a wild value, until it is finished."""

    wild: Rank
    after: int | None
    """The history entry after which late transactions are yet to be brought back, if any are."""


class Window(Record, frozen=True):
    """Where a key stands that is ordered by a field."""

    field: str
    base: str
    """What its positions start with. Empty once a transaction has joined without `order_by`."""
    kind: str = ""
    """Of the values so far."""
    last: Rank | None = None
    """The highest that has applied."""
    closed: float = 0
    """The windows that began by this time have closed."""
    ripe: str = ""
    """The position of a transaction in line whose window has closed."""
    wait: Wait | None = None
    rewind: Rewind | None = None


class Head(Struct, omit_defaults=True):
    """A key's first row. Each field has one module that writes it, which a test holds them to."""

    format: int
    key: Key
    workflow_version: int
    first_format: int = 1
    """The format that the key began in."""
    version: int = 0
    """Counts commits."""
    counter: int = 0
    """Numbers history entries, positions, outgoing messages and tokens."""
    transactions: int = 0
    next_sequence: int = 1
    highest_sequence: int = 0
    ended: bool = False
    latest_applied: tuple[int, int] | None = None
    """The furthest place that has had its turn, in which source's queue, and when it came there."""
    latest_source: str = ""
    latest_at: float = 0
    latest_refused: tuple[str, tuple[int, int], float] | None = None
    """The source, place and time of the furthest that was rejected or skipped."""
    last_active: float | None = None
    """When a rule last ran or a transaction was settled. Retention counts from here."""
    outdated_since: float | None = None
    """Since when work has waited for a newer version of the workflow."""
    hold: Hold | None = None
    suspects: int = 0
    """How many of the next transactions have each attempt counted before it runs."""
    next_expiry: float | None = None
    live: dict[str, Watch] = {}
    subqueues: dict[str, Subqueue] = {}
    outbox: dict[str, Unsent] = {}
    delayed: Delayed | None = None
    monitor_sends: int = 0
    chain: Chain | None = None
    """That of the send which has made monitor rules due."""
    todos: int = 0
    events: int = 0
    alarm: Alarm | None = None
    index: dict[str, str] = {}
    """The key's row in the index of what waits, by reason."""
    erased: float | None = None
    purge_below: int | None = None
    """Set from an erasure until the payload pages below this number are deleted."""
    purge_ids_below: int = 0
    former_ids: Former | None = None
    former_payloads: Salvage | None = None
    forgot_derived_ids: bool = False
    """Whether an erasure dropped ids that were hashes of content."""
    lost_ids_until: float = 0
    """If an erasure found a page of ids gone, a time by which all of those had been settled."""
    damage: Damage | None = None
    siding: tuple[int, int] | None = None
    """The first number and the stop of the requests that were set aside from its lane."""
    turn: int = 0
    """The last `context.number` that was given out, and the transaction that had it."""
    turn_of: str = ""
    nonce: str = ""
    """Set with each write around an effect, so that no instance takes a rival's for its own."""
    has_journals: bool = False
    """False saves looking for one."""
    history_since: float | None = None
    """For a handler under retention, a time no later than its oldest history entry."""
    window: Window | None = None
    state: str | None = None
    """That of the main entity, for listings."""
    ids: Root = field(default_factory=Root)
    payloads: Root = field(default_factory=Root)


class Seen(Struct, frozen=True, array_like=True, gc=False):
    """What a key knows of an id."""

    where: str
    """The payload entry that holds the transaction or action now."""
    fingerprint: str = ""
    """Of the content that the id stands for. Empty for a transaction that was erased."""


class Snapshot(Record, frozen=True, gc=False):
    """An entity as it is stored."""

    version: int
    """The workflow version that wrote it."""
    data: Raw
    requester: Reply | None = None


class Queued(Record, frozen=True, gc=False):
    """A transaction in a subqueue: in line, rejected, moved aside, or parked by its rule."""

    transaction: Transaction
    reason: str | None = None
    """Why it was rejected or set aside or, if it still waits, why it will be."""
    recovered: str | None = None
    """Set while a transaction from a dead-letter queue awaits an operator's word."""
    spent: bool = False
    """It is settled, and stays only to use up its sequence number."""
    entry: int | None = None
    """The history entry that set it aside."""
    since: float | None = None
    """When its window began, if it waits in line by rank."""


class Todo(Record, frozen=True):
    type: str
    role: str
    text: str
    opened: float
    transaction: str | None = None
    closable: bool = False
    """Whether an operator may close it. Not while it is the only sign that something waits."""


class StepRun(Record, frozen=True):
    at: float
    done: bool = False
    result: Raw = Raw()
    told: bool = False
    """Whether the history has it."""


class Journal(Record, frozen=True):
    """A transaction whose effects have begun, and its steps by name."""

    steps: dict[str, StepRun] = {}
    requests: dict[str, str] = {}
    """By idempotency key, a hash of each request made outside steps, or who took the key over."""


class Outgoing(Record, frozen=True):
    id: str
    body: Raw
    session: str | None = None
    correlation_id: str | None = None
    content_type: str = "application/json"


class _Entry(Record, frozen=True, tag_field="type", tag=str.lower, gc=False):
    at: float


Outcome = Literal[
    # These are final, and are written to the history with the transaction.
    "applied",  # its rule accepted it
    "parked",  # its rule accepted it, and put it in a subqueue
    "rejected",  # its rule or the engine said no; unless that is final, it is kept for an operator
    "skipped",  # an operator took it out of the line, or it was late and its workflow skips those
    "replaced",  # a correction took its place in line
    "tested",  # it was a test message
    # These are only counted.
    "duplicate",  # it repeats an earlier one
    "dropped",  # its id was known before an erasure
    "waiting",  # it joined the line
    "retrying",  # it holds its key, and will be tried again
    "poison",  # it holds its key until someone steps in
]

TOOK_EFFECT = ("applied", "parked")
"""The outcomes of a transaction that its rule accepted."""


class Judged(_Entry, frozen=True):
    """A transaction's final outcome."""

    outcome: Outcome
    transaction: Transaction
    reason: str | None = None
    supersedes: int | None = None
    """The earlier entry that rejected or set aside what this one settles."""
    final: bool = False
    """It was refused for good, and is not kept for an operator."""


class Applied(_Entry, frozen=True):
    """Stands for a `Judged` of each, where they applied one after another: see `history.py`."""

    transactions: list[Transaction]


class Blocked(_Entry, frozen=True):
    """A hold began, or changed."""

    kind: HoldKind
    transaction: str | None
    reason: str
    attempts: int = 0


class Moved(_Entry, frozen=True):
    """An entity entered a state."""

    kind: str
    id: str
    source: str | None
    target: str


class Polled(_Entry, frozen=True):
    """An entity's monitor rules were polled, or failed."""

    kind: str
    id: str
    error: str | None = None
    waiting: bool = False
    """Whether that was a "not yet", and so no failure."""


class Acted(_Entry, frozen=True):
    """An operator's action was carried out, or refused."""

    id: str
    kind: ActionKind
    by: str
    done: bool
    detail: str
    tries: str | None = None
    """The transaction that it gave another turn. The next entry about that says how it went."""


class Stepped(_Entry, frozen=True):
    """One of a transaction's steps returned or, unless `done`, was started."""

    transaction: str
    name: str
    done: bool


class Sent(_Entry, frozen=True):
    """A send or a bounce went to the outbox or, with a `due`, was set to go there then."""

    to: Key
    transaction: Transaction
    due: float | None = None


Entry = Judged | Blocked | Moved | Polled | Acted | Stepped | Sent
