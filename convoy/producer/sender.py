"""How the calls of tasks that share a `Producer` become ledger messages."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final, NamedTuple
from uuid import uuid4

from convoy.ports import MAX_MESSAGE_BYTES, Bus, Message
from convoy.runtime.gatherer import Call, Gatherer

TRANSACTIONS_PER_MESSAGE: Final = 500
BODY_BYTES: Final = MAX_MESSAGE_BYTES - 4096  # ids, framing and trace context count too
_MESSAGES_PER_SEND: Final = 16

_Whole = Iterator[tuple[str, bytes]]
"""Messages, as their ids and their JSON arrays."""


class _Shared(NamedTuple):
    transactions: int
    array: bytes


class LedgerSender:
    def __init__(self, bus: Bus, queue: str, session: str) -> None:
        self._bus = bus
        self._queue = queue
        self._session = session
        self._gatherer = Gatherer(self._send_front)

    async def send_shared(self, transactions: int, array: bytes) -> None:
        """For transactions that fit one message, whose id does not matter."""
        await self._gatherer.send(_Shared(transactions, array))

    async def send_whole(self, messages: _Whole) -> None:
        """For messages that must stay as they are."""
        await self._gatherer.send(messages)

    async def _send_front(self, calls: Sequence[Call[_Shared | _Whole]]) -> int:
        first = calls[0]
        if not isinstance(first.load, _Shared):
            while not first.outcome.done() and (some := [*islice(first.load, _MESSAGES_PER_SEND)]):
                await self._send(some)
            return 1
        messages = [*islice(_sharing(calls), _MESSAGES_PER_SEND)]
        # Each has a new id, so the ids that are derived from it are new too.
        await self._send([(uuid4().hex, b"[%b]" % b",".join(parts)) for parts in messages])
        return sum(map(len, messages))

    async def _send(self, bodies: Sequence[tuple[str, bytes]]) -> None:
        await self._bus.send(self._queue, [Message(body, id, self._session) for id, body in bodies])


def _sharing(calls: Sequence[Call[_Shared | _Whole]]) -> Iterator[list[bytes]]:
    """Messages that have a part for each call, up to the first that cannot share."""
    parts: list[bytes] = []
    total = size = 0
    for call in calls:
        if not isinstance(call.load, _Shared):
            break
        count, array = call.load
        if parts and (total + count > TRANSACTIONS_PER_MESSAGE or size + len(array) > BODY_BYTES):
            yield parts
            parts, total, size = [], 0, 0
        parts.append(array[1:-1])
        total, size = total + count, size + len(array)
    yield parts
