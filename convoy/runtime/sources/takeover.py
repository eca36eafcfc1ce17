"""Where Convoy took a queue over from its former reader.

The host starts receiving as the app starts, without waiting for the first patrol. So a message of
the backlog can die before the old dead letters are noted, and be mistaken for one of them. A dead
letter does not say when it died, so this is inferred from its sequence number and its reason.

Take the lowest number that the app has been given. Numbers have no gaps, so just below it lies an
unbroken *run* of dead letters, often empty, and below that a message that the former reader
completed. Convoy's backlog began no earlier than that run. From there on, a dead letter counts as
Convoy's if it could have died between the app's start and the first patrol:

    Expired, or an AMQP value   Always, as it dies at once, before Python is called.
    Out of deliveries           Only if the first patrol came late, as this takes an outage. Never
                                in the run, as the app would have been given it.

Mistaking an old one for Convoy's costs a hold and a to-do. The opposite would lose a message.

That lowest number is kept in the table. An instance that cannot reach the table may end before it
can, and by then the message may have died. So it sends the number to one of Convoy's own queues,
where it waits as a *memo* until any instance can store it.
"""

from contextlib import suppress
from math import inf
from typing import Final

from msgspec import Struct

from convoy.core.errors import Conflict, Interrupted
from convoy.core.intake.feeds import stored_name
from convoy.core.intake.source import Delivery
from convoy.core.jsontext import encode
from convoy.core.storage.messages import FORMAT, stamped_reader
from convoy.ports import EXHAUSTED, EXPIRED, Backend, Bus, Message, Peeked, Store, Write

_PARTITION: Final = "!takeovers"
_MEMO: Final = "!takeover:"
_RETRY_SECONDS: Final = 30
_LATE_SECONDS: Final = 60


class First(Struct, frozen=True):
    """The lowest number that the app has been given, and when it was first given any."""

    format: int
    number: int
    at: float

    def may_be_convoys(self, letter: Peeked, first_patrol: float) -> bool:
        """Apply the table above to a dead letter in the run, or after it."""
        if letter.reason == EXHAUSTED and letter.is_data:
            return letter.sequence_number >= self.number and first_patrol > self.at + _LATE_SECONDS
        return letter.reason in (EXPIRED, EXHAUSTED)

    def merged(self, other: "First | None") -> "First":
        other = other or self
        return First(FORMAT, min(self.number, other.number), min(self.at, other.at))


_read_first = stamped_reader(First)


class Memos:
    """Sends those of one instance about the queue `path`, to Convoy's own `queue`."""

    def __init__(self, path: str, queue: str) -> None:
        self._row, self._queue = stored_name(path), queue
        self._sent: float = inf

    async def send(self, bus: Bus, first: First) -> None:
        """If the bus is down too, the next delivery tries again."""
        if first.number < self._sent:
            memo = Message(encode(first), f"{_MEMO}{self._row}:{first.number}", _PARTITION)
            with suppress(Interrupted):
                await bus.send(self._queue, [memo])
                self._sent = min(self._sent, first.number)


def is_memo(message: Delivery | Message) -> bool:
    return message.id.startswith(_MEMO)


async def store_memo(store: Store, memo: Delivery) -> None:
    await _merge(store, memo.id.split(":")[1], _read_first(memo.body))


class Takeover:
    """One instance's part. It reads a row for its first message, and then only for a lower one."""

    def __init__(self, backend: Backend, path: str, memo_queue: str) -> None:
        self._bus, self._store, self._clock = backend.bus, backend.store, backend.clock
        self._row = stored_name(path)
        self._memos = Memos(path, memo_queue)
        self._given: First | None = None
        self._stored: float = inf
        self._retry_at = -inf

    async def note(self, number: int) -> None:
        """Record that the app was given this message. If the store is down, try again later."""
        if self._given is None or number < self._given.number:
            self._given = First(FORMAT, number, self._clock()).merged(self._given)
        if self._given.number < self._stored and self._clock() >= self._retry_at:
            self._retry_at = self._clock() + _RETRY_SECONDS
            try:
                await self.first()
                self._retry_at = -inf
            except Interrupted:
                await self._memos.send(self._bus, self._given)

    async def first(self) -> First | None:
        """The lowest of all instances. It stores this instance's, if that is lower."""
        first = await _merge(self._store, self._row, self._given)
        self._stored = first.number if first else inf
        return first


async def _merge(store: Store, name: str, given: First | None) -> First | None:
    while True:
        row = await store.read(_PARTITION, name)
        stored = _read_first(row.data) if row else None
        if given is None or (first := given.merged(stored)) == stored:
            return stored
        with suppress(Conflict):
            await store.commit(_PARTITION, [Write(name, encode(first), row and row.etag)])
            return first
