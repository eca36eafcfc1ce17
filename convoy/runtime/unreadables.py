"""What could not be given to any key, kept whole until an operator says otherwise.

A record in one partition says what it is, its body lies in rows of a partition of its own, and a
row in a third lists it while it is open. The record outlives an erased body, so that a replay
does not bring the body back.
"""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from convoy.core import jsontext
from convoy.core.errors import Conflict
from convoy.core.http import Headers
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.intake.source import Delivery, Unreadable
from convoy.core.jsontext import encode
from convoy.core.keys import Key
from convoy.core.storage.entries import end_of, padded
from convoy.core.storage.messages import FORMAT, stamped_reader
from convoy.ports import MAX_ROW_BYTES, Store, Write
from convoy.runtime.repository import every_row

RECORDS = "!unreadable"
OPEN = "!unreadable-open"
CORRECTION = "correction-"
"""A correction's message id is this, and the id of what it corrects."""
_ID = re.compile(r"[0-9a-f.-]{1,64}")
_CHECKED = 100
_MOST_LINKS = 20
_MOST_EQUALS = 10_000  # so that the record fits its row
Status = Literal["open", "corrected", "dismissed", "erased"]


class Kept(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    id: str
    status: Status
    reason: str
    queue: str
    session: str
    message: str
    """The id of the message that it came in."""
    at: float
    size: int
    by: str | None = None
    place: tuple[int, int] | None = None
    """Where it stood on its source's queue. Format 1 did not note that."""
    source: str | None = None
    """The declared source that could not read it. All else that it was given is kept too."""
    has_session: bool = True
    properties: dict[str, Any] = {}
    is_post: bool = False
    """Its properties are headers, whose names match in any case."""
    became: tuple[tuple[Key, str], ...] = ()
    """The keys and ids of the first transactions that were sent in its place."""
    claimed: bool = False
    """An operator has begun to send it on, so its file's rerun must not."""
    equals: tuple[int, ...] = ()
    """The numbers of later messages with its MessageId and body, which may be resends or news."""
    transactions: int = 0
    """How many were sent in its place."""

    def as_delivered(self, body: bytes) -> Delivery:
        return Delivery(
            body,
            self.message,
            self.session if self.has_session else None,
            self.place[0] if self.place else 0,
            self.at,
            properties=Headers(self.properties) if self.is_post else self.properties,
        )


_read_kept = stamped_reader(Kept)


class Unreadables:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def keep(self, item: Unreadable, queue: str, delivery: Delivery) -> None:
        """Safe to repeat. One that only stands behind a key's hold is not listed as open."""
        kept = await self.get(item.id)
        if kept is None:
            for part, start in enumerate(range(0, len(item.body), MAX_ROW_BYTES)):
                chunk = Write(padded(part), item.body[start : start + MAX_ROW_BYTES])
                await self._store.commit(_body(item.id), [chunk])
            if item.key is None:
                await self._store.commit(OPEN, [Write(item.id, b"")])
            kept = _record_of(item, queue, delivery)
            await self._store.commit(RECORDS, [Write(item.id, encode(kept), None)])
        elif kept.source and kept.place and not kept.is_post:
            await self._note_equal(kept, delivery.number)
        if kept.status == "erased":  # an earlier attempt may have raced the erasure
            await self._delete_body(item.id)

    async def _note_equal(self, kept: Kept, number: int) -> None:
        is_known = kept.place and number in (kept.place[0], *kept.equals)
        if kept.status == "open" and not is_known and len(kept.equals) < _MOST_EQUALS:
            equals = (*kept.equals, number)
            if not await self._change(kept.id, lambda it: it == kept, equals=equals):
                raise Conflict(f"The unreadable message {kept.id} has changed.")

    async def get(self, id: str) -> Kept | None:
        row = await self._store.read(RECORDS, id) if _ID.fullmatch(id) else None
        return row and _read_kept(row.data)

    async def body(self, id: str) -> bytes:
        parts = every_row(partial(self._store.scan, _body(id)))
        return b"".join([row.data async for row in parts])

    async def open(self, after: str = "") -> AsyncIterator[Kept]:
        async for row in every_row(partial(self._store.scan, OPEN, after)):
            if row.name != after and (kept := await self.get(row.name)) and kept.status == "open":
                yield kept

    async def listed(self) -> AsyncIterator[str]:
        """The ids of those that are open, and of any that a crash has left listed."""
        async for row in every_row(partial(self._store.scan, OPEN)):
            yield row.name

    async def start_of(self, id: str) -> bytes:
        row = await self._store.read(_body(id), padded(0))
        return row.data if row else b""

    async def all(self, after: str = "") -> AsyncIterator[Kept]:
        async for row in every_row(partial(self._store.scan, RECORDS, after and after + " ")):
            yield _read_kept(row.data)

    async def count_open(self) -> int:
        """A crash can leave a closed one listed. That matters when it is all that is left."""
        listed = sum([1 async for _ in self.listed()])
        return listed if listed > _CHECKED else sum([1 async for _ in self.open()])

    async def claim(self, id: str) -> bool:
        """False if it is no longer open."""
        return await self._change(id, lambda it: it.status == "open", claimed=True)

    async def close_unclaimed(self, id: str, by: str) -> bool:
        """Mark it corrected, unless an operator has got there first."""

        def is_free(it: Kept) -> bool:
            return not it.claimed and (it.status == "open" or it.by == by)

        if closed := await self._change(id, is_free, status="corrected", by=by):
            await self._store.commit(OPEN, [Write(id, None)])
        return closed

    async def _change(self, id: str, condition: Callable[[Kept], bool], **changes: Any) -> bool:
        row = await self._store.read(RECORDS, id)
        if row is None or not condition(kept := _read_kept(row.data)):
            return False
        await self._store.commit(RECORDS, [Write(id, encode(replace(kept, **changes)), row.etag)])
        return True

    async def close(
        self, id: str, status: Status, by: str, became: Sequence[tuple[Key, str]] = ()
    ) -> None:
        """Mark it corrected or dismissed, which keeps its body, or erase it."""
        row = await self._store.read(RECORDS, id)
        if row is None:
            return
        kept = _read_kept(row.data)
        if status == "erased":
            kept = replace(kept, status=status, by=by, reason="", session="", message="")
            kept = replace(kept, properties={}, became=(), transactions=0)
        elif kept.status == "open":
            first = tuple(became[:_MOST_LINKS])
            kept = replace(kept, status=status, by=by, became=first, transactions=len(became))
        await self._store.commit(RECORDS, [Write(id, encode(kept), row.etag)])
        if kept.status == "erased":
            await self._delete_body(id)
        await self._store.commit(OPEN, [Write(id, None)])

    async def erase_all(self, prefix: str, by: str) -> None:
        async for row in every_row(partial(self._store.scan, RECORDS, prefix, end_of(prefix))):
            await self.close(row.name, "erased", by)

    async def _delete_body(self, id: str) -> None:
        async for row in every_row(partial(self._store.scan, _body(id), limit=4)):
            await self._store.commit(row.partition, [Write(row.name, None)])


def _record_of(item: Unreadable, queue: str, delivery: Delivery) -> Kept:
    came = queue, delivery.session or "", delivery.id, delivery.at
    kept = Kept(FORMAT, item.id, "open", item.reason, *came, len(item.body))
    if queue == LEDGER_QUEUE or (item.source and delivery.number):
        kept = replace(kept, place=item.place(delivery))
    if not item.source:
        return kept
    properties = jsontext.decode(jsontext.encode_for_clients(dict(delivery.properties)))
    has_session = delivery.session is not None
    kept = replace(kept, is_post=isinstance(delivery.properties, Headers))
    return replace(kept, source=item.source, has_session=has_session, properties=properties)


def _body(id: str) -> str:
    return f"{RECORDS}:{id}"
