"""Putting a backup's rows into the store.

A key's head goes last, and only if there is none, so that a key is either whole or absent, and
none is overwritten. Nor is the installation's row, as a running app would keep the id that it had.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Final

from convoy.core.errors import Conflict, Malformed
from convoy.core.storage.pages import HEAD
from convoy.ports import MAX_COMMIT_BYTES, MAX_COMMIT_ROWS, Row, Store, Write
from convoy.runtime.backup import marker, table
from convoy.runtime.backup.archive import Archive
from convoy.runtime.backup.marker import Marker

_BATCH: Final = 500
_BATCH_BYTES: Final = 16 * 1024 * 1024


async def write_rows(store: Store, archive: Archive, mark: Marker, same_namespace: bool) -> None:
    calls: list[table.Call] = []
    size = 0
    for done, (partition, rows) in enumerate(archive.partitions("Writing"), 1):
        is_void = table.kind_of(partition) == "foreign" and not same_namespace
        if is_void or done <= mark.partitions:
            continue
        first = next(commits := _commits(rows))
        if second := next(commits, None):
            await _write_large(store, partition, first, chain([second], commits))
            size = _BATCH_BYTES
        else:
            calls.append(partial(_write, store, partition, first))
            size += sum(len(it.data or b"") for it in first)
        if len(calls) == _BATCH or size >= _BATCH_BYTES:
            await table.side_by_side(calls)
            calls, size, mark.partitions = [], 0, done
            await marker.write(store, mark)
    await table.side_by_side(calls)


def _commits(rows: Iterator[Row]) -> Iterator[list[Write]]:
    writes: list[Write] = []
    size = 0
    for row in rows:
        if len(writes) == MAX_COMMIT_ROWS or size + len(row.data) > MAX_COMMIT_BYTES:
            yield writes
            writes, size = [], 0
        write = Write(row.name, row.data, properties=row.properties)
        writes.append(write._replace(etag=None) if _is_guarded(row.partition, row.name) else write)
        size += len(row.data)
    yield writes


def _is_guarded(partition: str, name: str) -> bool:
    return name == HEAD or table.kind_of(partition) == "installation"


async def _write_large(
    store: Store, partition: str, first: list[Write], others: Iterator[list[Write]]
) -> None:
    if not await _is_there(store, partition, first[0]):
        for writes in chain(others, [first]):
            await _write(store, partition, writes)


async def _write(store: Store, partition: str, writes: list[Write]) -> None:
    async def commit() -> None:
        try:
            await store.commit(partition, writes)
        except Conflict:
            if not await _is_there(store, partition, writes[0]):
                raise

    await table.insist(commit)


async def _is_there(store: Store, partition: str, first: Write) -> bool:
    """Whether an earlier try has written this row."""
    is_guarded = _is_guarded(partition, first.name)
    row = await table.read(store, partition, first.name) if is_guarded else None
    if row and row.data != first.data:
        raise Malformed(
            f"the app has written {partition!r} during the restore; stop the app and its"
            " producers, and restore into an empty store"
        )
    return row is not None
