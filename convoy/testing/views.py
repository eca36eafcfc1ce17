"""What a `Harness` shows of a key. Tests rely on these, so that stored records can change."""

from datetime import datetime
from typing import Self

from convoy.core.keys import Key
from convoy.core.storage import records
from convoy.core.storage.messages import ActionKind
from convoy.operate.results import Result, moment
from convoy.operate.results.keys import HoldView, TodoView, TransactionView


class Hold(HoldView, frozen=True):
    """Why a key stands still."""

    @property
    def transaction(self) -> str | None:
        """The blocking transaction's id; None for a gap."""
        return self.transaction_id


class Todo(TodoView, frozen=True):
    """An open to-do. `actions.close` takes its `cause`."""

    @property
    def transaction(self) -> str | None:
        """The id of the transaction that it is about, if any."""
        return self.transaction_id


class Judged(Result, frozen=True):
    """A transaction's final outcome."""

    at: datetime
    outcome: records.Outcome
    transaction: TransactionView
    reason: str | None


class Blocked(Result, frozen=True):
    """A hold began, or changed."""

    at: datetime
    type: records.HoldKind
    transaction: str | None
    reason: str
    attempts: int

    @property
    def kind(self) -> records.HoldKind:
        """The name that release 0.1.0 had for `type`."""
        return self.type


class Moved(Result, frozen=True):
    """An entity entered a state. Its first has no `source`."""

    at: datetime
    kind: str
    id: str
    source: str | None
    target: str


class Polled(Result, frozen=True):
    """An entity's monitor rules were polled, or failed."""

    at: datetime
    kind: str
    id: str
    error: str | None
    waiting: bool
    """Whether that was a "not yet", and so no failure."""


class Acted(Result, frozen=True):
    """An operator's action was carried out, or refused."""

    at: datetime
    id: str
    kind: ActionKind
    by: str
    done: bool
    detail: str

    @classmethod
    def of(cls, it: records.Acted) -> Self:
        return cls(moment(it.at), it.id, it.kind, it.by, it.done, it.detail)


class Stepped(Result, frozen=True):
    """One of a transaction's steps returned or, unless `done`, was started."""

    at: datetime
    transaction: str
    name: str
    done: bool


class Sent(Result, frozen=True):
    """A send or a bounce left for another key or, with a `due`, was set to leave then."""

    at: datetime
    to: Key
    transaction: TransactionView
    due: datetime | None


Entry = Judged | Blocked | Moved | Polled | Acted | Stepped | Sent


def entry_view(it: records.Entry) -> Entry:
    at = moment(it.at)
    match it:
        case records.Judged():
            return Judged(at, it.outcome, TransactionView.of(it.transaction), it.reason)
        case records.Blocked():
            return Blocked(at, it.kind, it.transaction, it.reason, it.attempts)
        case records.Moved():
            return Moved(at, it.kind, it.id, it.source, it.target)
        case records.Polled():
            return Polled(at, it.kind, it.id, it.error, it.waiting)
        case records.Acted():
            return Acted.of(it)
        case records.Stepped():
            return Stepped(at, it.transaction, it.name, it.done)
        case records.Sent():
            due = None if it.due is None else moment(it.due)
            return Sent(at, it.to, TransactionView.of(it.transaction), due)
