"""A source: whatever turns one kind of producer's messages into transactions."""

from typing import NamedTuple, Protocol

from convoy.core import jsontext
from convoy.core.jsontext import show
from convoy.core.keys import Key, digest
from convoy.core.storage.messages import Transaction


class Delivery(NamedTuple):
    """A message as it came off its queue."""

    body: bytes
    id: str
    ledger: str
    """Its session."""
    number: int
    """The broker's, which stays the same when the message is delivered again."""
    at: float
    reply_to: str | None = None
    correlation_id: str | None = None

    @property
    def origin(self) -> str:
        """What the ids start with that are derived from it."""
        # Session IDs ignore case, and the broker may hand one back in another.
        return digest(jsontext.write([self.ledger.lower(), self.id]) + self.body, 12)


class Unreadable(NamedTuple):
    """What cannot travel on to a key, to be kept as it is."""

    id: str
    body: bytes
    reason: str
    key: Key | None = None
    """Set for a transaction that is only too large. Its key gets a stand-in that holds it."""
    transactions: tuple[Transaction, ...] = ()
    """As much as could be read of what is in it."""

    def place(self, delivery: Delivery) -> tuple[int, int]:
        return self.transactions[0].place if self.transactions else (delivery.number, 0)


class Unpacked(NamedTuple):
    transactions: dict[Key, list[Transaction]]
    unreadable: list[Unreadable]


class Source(Protocol):
    queue: str

    def unpack(self, delivery: Delivery) -> Unpacked:
        """Never raises, and gives the same ids whenever it is given the same message."""


def unreadable_message(delivery: Delivery, reason: str) -> Unreadable:
    reason += f"; it starts {show(delivery.body[:60])}"
    return Unreadable(delivery.origin, delivery.body, reason)
