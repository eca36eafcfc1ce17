"""Where a key's requests wait while it cannot go on, so that its lane can.

In a session of its own, such a key keeps its message until an instance comes that can take it. In a
lane, each request becomes a row beside the key's head, and the head's `siding` says which rows
there are. Whoever loads the key takes those in first, so their order is kept.

The head may be in a later format. So this changes that one field, and leaves all others as they
were written. Every format must therefore keep `siding` and `version`, in a head that is an object.
The row keeps its properties too, or a filtered listing would pass it over.

For the same reason the key cannot hold its own to-do. A row in the index `aside` stands for that.
No head refers to it, so the first sweep that gets through removes it.
"""

from functools import partial
from typing import Final

from msgspec import Raw, Struct

from convoy.core import jsontext
from convoy.core.errors import Conflict, Damaged
from convoy.core.keys import Key
from convoy.core.outgoing import summary
from convoy.core.outgoing.index import IndexRow, index_partition
from convoy.core.storage.entries import padded
from convoy.core.storage.messages import FORMAT, AnyRequest, Sweep, decode_request
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import Head
from convoy.ports import Backend, Properties, Query, Write
from convoy.runtime.repository import Repository, every_row
from convoy.runtime.unopened import is_ruined

RECHECK_SECONDS: Final = 60

ROWS: Final = "x"
_read_fields = jsontext.reader(dict[str, Raw])
_read_span = jsontext.reader(tuple[int, int])
_read_number = jsontext.reader(int)


class Aside(Struct):
    """The index row of a key that is set aside."""

    format: int
    key: Key
    since: float
    reason: str = ""
    transactions: int = 0
    recheck_at: float = 0


read_aside = jsontext.reader(Aside)


def _listed_as(key: Key) -> str:
    return IndexRow(0, key.partition, 0).name


def row_name(number: int) -> str:
    return ROWS + padded(number)


def due_row(head: Head) -> str:
    """An index row that brings the next monitor batch, and stands until the key's next commit."""
    return IndexRow(0, head.key.partition, head.version + 1).name


class _AnyHead:
    def __init__(self, data: bytes, etag: str, properties: Properties | None) -> None:
        self._fields, self._etag, self._properties = _read_fields(data), etag, properties
        self.first, self.stop = _read_span(self._fields.pop("siding", b"[0,0]"))
        self.version = _read_number(self._fields.get("version", b"0"))

    def with_siding(self, first: int, stop: int) -> Write:
        siding = {"siding": (first, stop)} if first < stop else {}
        return Write(
            HEAD, jsontext.encode({**self._fields, **siding}), self._etag, self._properties
        )


class Sidings:
    def __init__(self, backend: Backend) -> None:
        self._store = backend.store
        self._clock = backend.clock

    async def keep(self, request: AnyRequest) -> bool:
        """False if the key has no head that could say so."""
        key = request.key
        if (head := await self._head(key)) is None:
            return False
        row = Write(row_name(head.stop), jsontext.encode(request))
        await self._store.commit(key.partition, [head.with_siding(head.first, head.stop + 1), row])
        return True

    async def list(self, key: Key, reason: str, transactions: int) -> Sweep | None:
        """Tell operators and the monitor batch. Returns a recheck, unless one is on its way."""
        index, name, now = index_partition(key.workflow, "aside"), _listed_as(key), self._clock()
        row = await self._store.read(index, name)
        aside = read_aside(row.data) if row else Aside(FORMAT, key, now)
        aside.reason = reason
        aside.transactions += transactions
        if is_due := now >= aside.recheck_at - RECHECK_SECONDS / 10:  # one may come a little early
            aside.recheck_at = now + RECHECK_SECONDS
        await self._store.commit(index, [Write(name, jsontext.encode(aside))])
        return Sweep("aside", name, format=FORMAT, key=key) if is_due else None

    async def read(self, key: Key, number: int) -> AnyRequest:
        if row := await self._store.read(key.partition, row_name(number)):
            return decode_request(row.data)
        if (head := await self._head(key)) and head.first <= number < head.stop:
            raise Damaged(row_name(number), head.version)
        raise Conflict("what was set aside has been taken in meanwhile")

    async def remove(self, key: Key, number: int, request: AnyRequest) -> None:
        """Once the key has taken it in."""
        head = await self._head(key)
        # The numbers start again when a siding is empty, so a rival may have reused this one.
        if head and head.first == number < head.stop and await self.read(key, number) == request:
            writes = [head.with_siding(number + 1, head.stop), Write(row_name(number), None)]
            await self._store.commit(key.partition, writes)
            if number + 1 == head.stop:
                await Repository(self._store).withdraw(key.workflow, "aside", _listed_as(key))

    async def _head(self, key: Key) -> _AnyHead | None:
        row = await self._store.read(key.partition, HEAD)
        if row is None or is_ruined(row):  # a copy will take its place, and know of no siding
            return None
        try:
            return _AnyHead(row.data, row.etag, await self._properties(key))
        except jsontext.DecodeError:
            return None

    async def _properties(self, key: Key) -> Properties | None:
        """Of the partitions that start as the key's does, its own is the first."""
        query = Query(summary.PROPERTIES, {})
        scan = partial(self._store.scan_partitions, key.partition, HEAD, query, limit=1)
        async for row in every_row(scan):
            return row.properties
        return None
