"""A source: whatever turns one kind of producer's messages into transactions."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from convoy.core import jsontext
from convoy.core.jsontext import show
from convoy.core.keys import Key, digest
from convoy.core.storage.messages import Transaction

LAST_NUMBER = 2**48 - 1
"""The highest that a queue gives a message. The bits above it number a partition, if it has any."""
_SHOWN_CHARACTERS = 60


class Delivery(Struct, frozen=True):
    """A message as it came off its queue."""

    body: bytes
    id: str
    session: str | None
    number: int
    """The broker's, which stays the same when the message is delivered again; else 0."""
    at: float
    reply_to: str | None = None
    correlation_id: str | None = None
    properties: Mapping[str, Any] = MappingProxyType({})
    in_turn: bool = False
    """It is recovered, but all that is older has been sent on, and its sender still means it."""

    @property
    def origin(self) -> str:
        """What the ids start with that are derived from it."""
        # Session IDs ignore case, and the broker may hand one back in another.
        return digest(jsontext.write([(self.session or "").lower(), self.id]) + self.body, 12)

    def origin_in(self, source: str) -> str:
        """It differs between sources that read one topic. The number stands in for a missing id."""
        return digest(jsontext.write([source, self.origin, 0 if self.id else self.number]), 12)


class Unreadable(NamedTuple):
    """What cannot travel on to a key, to be kept as it is."""

    id: str
    body: bytes
    reason: str
    key: Key | None = None
    """Set for a transaction that is only too large. Its key gets a stand-in that holds it."""
    transactions: tuple[Transaction, ...] = ()
    """As much as could be read of what is in it."""
    source: str | None = None
    """The declared source that could not read it, and may be asked again."""

    def place(self, delivery: Delivery) -> tuple[int, int]:
        return self.transactions[0].place if self.transactions else (delivery.number, 0)


class Unpacked(NamedTuple):
    transactions: dict[Key, list[Transaction]]
    unreadable: list[Unreadable]


class Source(Protocol):
    name: str

    def unpack(self, delivery: Delivery) -> Unpacked:
        """Never raises, and gives the same ids whenever it is given the same message."""


def unreadable_message(delivery: Delivery, reason: str) -> Unreadable:
    reason += f"; it starts {_start_of(delivery.body)}" if delivery.body else "; it is empty"
    return Unreadable(delivery.origin, delivery.body, reason)


def _start_of(body: bytes) -> str:
    r"""As quoted text, in which a byte that is not UTF-8 reads as `\xff`."""
    text = body[: 4 * _SHOWN_CHARACTERS].decode(errors="surrogateescape")[:_SHOWN_CHARACTERS]
    return re.sub(r"(\\\\)|\\udc", lambda found: found[1] or r"\x", show(text))
