"""What comes of an action on a key, on many, or on a workflow."""

from datetime import datetime
from typing import Literal

from convoy.core.storage.messages import ActionKind
from convoy.operate.results import KeyName, Page, Result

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
    message has no `key`, and is acted on at once, under its own `id`.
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


class Swept(Page[KeyName], frozen=True):
    """The `items` were woken. `unopened` names each key that cannot be opened, and says why."""

    unopened: list[str]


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
