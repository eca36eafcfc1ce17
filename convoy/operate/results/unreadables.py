"""What operations tell of messages that name no key."""

from datetime import datetime
from typing import Any

from convoy.operate.results import KeyName, Result
from convoy.runtime.unreadables import Status as UnreadableStatus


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
    """`body` is every byte as it was kept. In `text`, those that are not UTF-8 are escaped.

    `became` has the first of the `transactions` that were sent in its place.
    """

    text: str
    body: bytes
    properties: dict[str, Any]
    became: list[Became]
    transactions: int


class Retried(Result, frozen=True):
    """How many messages were read, and those that still cannot be, with the present reasons."""

    read: int
    unreadable: list[UnreadableView]
