"""The Bus port on SQLite. Any process may send, peek and take; `receiver.py` has the locks.

A subscription is a queue called `topic/subscriptions/name`, and a topic exists if it has one.
Queues can be declared as partitioned or as forwarding, and say so, but behave as if they were not.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from math import inf
from typing import Final

from convoy.core.errors import TooLarge, Unavailable
from convoy.local.database import Database
from convoy.local.receiver import DEFERRED, SCHEDULED, LocalReceiver
from convoy.local.shelves import Encoded, Stored, encode, encoded
from convoy.ports import (
    DEAD,
    MAX_MESSAGE_BYTES,
    MAX_PROPERTY_BYTES,
    SUBSCRIPTIONS,
    Clock,
    Depth,
    Message,
    MessageState,
    Peeked,
    QueueOptions,
    check_properties,
)

_MAX_ID_LENGTH: Final = 128
_TAKE_LIMIT: Final = 1000
_RECEIVE_SECONDS: Final = 3  # how long a dead letter that was seen is waited for


class LocalBus(LocalReceiver):
    def __init__(
        self,
        database: Database,
        clock: Clock,
        queues: Mapping[str, QueueOptions],
        *,
        quotas: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(database, clock, queues)
        self.quotas = dict(quotas or {})
        """The most messages that a queue holds, scheduled and dead ones included."""

    # The Bus port

    async def send(self, queue: str, messages: Sequence[Message]) -> None:
        options = self.queues.get(queue)
        has_sessions = options is not None and options.sessions and SUBSCRIPTIONS not in queue
        if not (paths := [queue] if has_sessions else self.reached_by(queue)):
            raise Unavailable(f"There is no queue or topic called {queue!r}.")
        entries = [_checked(message, queue, has_sessions) for message in messages]
        for path in paths:
            self._enqueue(path, messages, entries)
        await self._database.durable()

    def reached_by(self, name: str) -> list[str]:
        """The queue of that name, and the subscriptions of the topic of that name."""
        return [path for path in self.queues if path.partition(SUBSCRIPTIONS)[0] == name]

    def _enqueue(self, queue: str, messages: Sequence[Message], entries: Sequence[Encoded]) -> None:
        options, now = self.queues[queue], self._now()
        self._database.begin()
        if queue in self.quotas and sum(self._depth(queue)) + len(messages) > self.quotas[queue]:
            raise Unavailable(f"The queue {queue} is full.")
        active = []
        for message, entry in zip(messages, entries, strict=True):
            if options.detects_duplicates and self._shelves.is_repeat(queue, message.id, now):
                continue
            if message.session is None and options.sessions:  # its topic could not refuse it
                stored = Stored(message, 0, now, 0, self._shelves.spend_number(queue))
                self._bury(stored, queue, "Session id is null.", "It needs a session id.")
            elif message.due is None or message.due <= now:
                active.append(entry)
            else:
                if not options.sessions:  # where `peek` shows it, it has a number meanwhile
                    self._shelves.append(queue, active, now)
                    active.clear()
                    entry = encoded(message, self._shelves.spend_number(queue))
                self._shelves.append(queue + SCHEDULED, [entry], now, message.due)
                self._ring_by(message.due)
        if active:
            self._shelves.append(queue, active, now)

    async def depth(self, queue: str) -> Depth:
        self._options(queue)
        self._catch_up()
        return self._depth(queue)

    async def options(self, queue: str) -> QueueOptions | None:
        return self.queues.get(queue)

    async def peek(self, path: str, start: int = 0, limit: int = 100) -> list[Peeked]:
        """Unlike Azure's, this also shows the active messages of sessions, and `SCHEDULED`."""
        options = self._options(_queue_of(path))
        return [_peeked(it, options, state) for state, it in await self.browse(path, start, limit)]

    async def browse(self, path: str, start: int, limit: int) -> list[tuple[MessageState, Stored]]:
        """What `peek` shows, as it is stored."""
        queue = _queue_of(path)
        options = self._options(queue)
        self._catch_up()

        def shown(
            shelf: str, state: MessageState, start: int = 0, limit: int = -1
        ) -> list[tuple[MessageState, Stored]]:
            return [(state, stored) for stored in self._shelves.read(shelf, start, limit)]

        if path != queue:  # only a queue's own shelf is in the order of its sequence numbers
            found = shown(path, "active" if path.endswith(DEAD) else "scheduled")
        else:
            found = shown(queue, "active", start, limit) + shown(queue + DEFERRED, "deferred")
            if not options.sessions and SUBSCRIPTIONS not in queue:
                found += shown(queue + SCHEDULED, "scheduled")
        await self._database.durable()
        found.sort(key=lambda it: it[1].sequence_number)
        return [it for it in found if it[1].sequence_number >= start][:limit]

    async def take_dead_letters(
        self, queue: str, recover: Callable[[Peeked], Awaitable[None]]
    ) -> None:
        options, path = self._options(queue), queue + DEAD
        while self._depth(queue).dead and (lock := await self.accept(path, wait=_RECEIVE_SECONDS)):
            try:
                if delivery := await self.receive(lock):
                    await recover(_peeked(delivery.stored, options, "active"))
                    await self.complete(delivery)
            finally:
                await self.close(lock)

    # Taking without locks. A path is a queue, perhaps followed by DEAD or SCHEDULED.

    async def take(self, path: str, limit: int = _TAKE_LIMIT) -> list[Message]:
        """Remove and return the first messages, as the reader of a reply queue would."""
        self._options(_queue_of(path))
        self._catch_up()
        self._database.begin()
        found = self._shelves.read(path, 0, limit)
        for stored in found:
            self._shelves.remove(stored.row)
        await self._database.durable()
        return [stored.message for stored in found]

    async def purge(self, path: str) -> int:
        """Remove every message, and return how many there were."""
        count = 0
        while taken := await self.take(path, 100):
            count += len(taken)
        return count

    def _depth(self, queue: str) -> Depth:
        sizes = self._shelves.sizes()
        scheduled = 0 if SUBSCRIPTIONS in queue else sizes[queue + SCHEDULED]  # still the topic's
        return Depth(sizes[queue] + sizes[queue + DEFERRED], scheduled, sizes[queue + DEAD])


def _queue_of(path: str) -> str:
    return path.removesuffix(DEAD).removesuffix(SCHEDULED)


def _peeked(stored: Stored, options: QueueOptions, state: MessageState) -> Peeked:
    message, expires = stored.message, stored.expires(options)
    message = message._replace(time_to_live=None, form="data")
    number, until = stored.sequence_number, expires if expires < inf else None
    return Peeked(message, number, stored.enqueued, state, until, stored.message.form == "data")


def _checked(message: Message, queue: str, has_sessions: bool) -> Encoded:
    """Encode a message, unless Service Bus would refuse it."""
    if has_sessions and message.session is None:
        raise Unavailable(f"The queue {queue} has sessions, so a message needs a session id.")
    session, _, payload = entry = encoded(message)
    if len(session) > _MAX_ID_LENGTH or len(message.id) > _MAX_ID_LENGTH:
        raise TooLarge(f"A session id or message id holds at most {_MAX_ID_LENGTH} characters.")
    if len(payload) > MAX_MESSAGE_BYTES:
        raise TooLarge(f"A message holds at most {MAX_MESSAGE_BYTES} bytes, properties included.")
    if message.properties and len(payload) - len(message.body) > MAX_PROPERTY_BYTES:
        check_properties([len(encode(item)) for item in message.properties.items()])
    return entry
