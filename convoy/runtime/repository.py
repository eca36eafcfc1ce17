"""Keys in the store: loading them, committing them, and keeping the index in step."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, starmap

import msgspec

from convoy.core.errors import Conflict, Unavailable
from convoy.core.jsontext import encode
from convoy.core.keys import Key, partition_prefix
from convoy.core.outgoing import salvage, summary
from convoy.core.outgoing.index import index_partition
from convoy.core.storage import erasure
from convoy.core.storage.entries import end_of
from convoy.core.storage.key_state import KeyState, decode_head
from convoy.core.storage.messages import FORMAT, stamped_reader
from convoy.core.storage.pages import HEAD
from convoy.ports import MAX_COMMIT_ROWS, Row, Scan, Store, Write
from convoy.runtime.patience import patiently

ASIDE = "w"
"""What the names of the rows start with in which a damaged key keeps its requests."""

_NONCE_BYTES = 6


class Loaded(msgspec.Struct):
    """A key's state, and the condition on which it can be committed."""

    state: KeyState
    partition: str
    etag: str | None
    """None while the key is not stored."""
    stored: bytes = b""
    """The head as it was last read or committed."""
    is_current: bool = False
    """Whether this invocation did that. If not, it is from the cache, or is a guess."""


class _Announcement(msgspec.Struct):
    format: int
    key: Key


_read_announcement = stamped_reader(_Announcement)


async def every_row(fetch: Callable[..., Awaitable[Scan]]) -> AsyncIterator[Row]:
    """All the pages of a scan. An empty page is not the end."""
    cursor = None
    while True:
        page = await fetch(cursor=cursor)
        for row in page.rows:
            yield row
        if (cursor := page.cursor) is None:
            return


def announced_key(row: Row) -> Key:
    """The key that an index row is about."""
    return _read_announcement(row.data).key


class Repository:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._nonces = map(f"{secrets.token_hex(_NONCE_BYTES)}{{:x}}".format, count())

    def blank(self, key: Key, workflow_version: int) -> Loaded:
        partition = key.partition
        state = KeyState.new(key, workflow_version, partial(self._read_page, partition))
        return Loaded(state, partition, None)

    async def load(self, key: Key, known: Loaded | None = None) -> Loaded | None:
        """The key as stored now. `known` is reused if it is still that."""
        row = await self._store.read(key.partition, HEAD)
        if row is None:
            return None
        return known if known and known.etag == row.etag else self.open(row)

    async def all(self, workflow: str, customer: str | None = None) -> AsyncIterator[Loaded]:
        """Every key of a workflow or a customer. This reads as much as there is."""
        prefix = partition_prefix(workflow, customer)
        async for row in every_row(partial(self._store.scan_partitions, prefix, HEAD, limit=200)):
            yield self.open(row)

    def open(self, row: Row) -> Loaded:
        state = KeyState(decode_head(row.data), partial(self._read_page, row.partition))
        return Loaded(state, row.partition, row.etag, row.data)

    async def _read_page(self, partition: str, name: str) -> bytes | None:
        row = await self._store.read(partition, name)
        return row.data if row else None

    async def commit(
        self, loaded: Loaded, index_before: Mapping[str, str], *more: Write, insist: bool = False
    ) -> None:
        """Store the key if nobody else has since it was loaded. Raises `Conflict` otherwise.

        After an effect, deciding again would repeat it. So with `insist`, trouble is waited out
        here, and the same rows are written again.
        """
        head = loaded.state.head
        for reason, row in head.index.items():
            if index_before.get(reason) != row:
                announce = partial(self.announce, head.key, reason, row)
                await (patiently(announce) if insist else announce())
        if insist:
            head.nonce = next(self._nonces)
        await self._write(loaded, loaded.state, await loaded.state.rows(lean=insist), more, insist)
        loaded.state.pages.head_version = head.version
        for reason, row in index_before.items():
            if head.index.get(reason) != row:
                await self.withdraw(head.key.workflow, reason, row)

    async def amend(self, loaded: Loaded, change: Callable[[KeyState], None]) -> None:
        """Store the head as it was last committed, with one change that writes no page."""
        head, read = loaded.state.head, loaded.state.pages.read_row
        if loaded.stored:
            stored = KeyState(decode_head(loaded.stored), read)
        else:
            stored = KeyState.new(head.key, head.workflow_version, read)
        stored.begin_commit(same_pages=True)
        change(stored)
        stored.head.nonce = next(self._nonces)
        await self._write(loaded, stored, {HEAD: encode(stored.head)}, (), insist=True)

    async def _write(
        self,
        loaded: Loaded,
        state: KeyState,
        rows: dict[str, bytes | None],
        more: Sequence[Write],
        insist: bool,
    ) -> None:
        head, partition = rows.pop(HEAD) or b"", loaded.partition
        properties = (
            None if summary.is_unknown(state.head) else summary.properties(state, partition)
        )
        writes = [Write(HEAD, head, loaded.etag, properties), *starmap(Write, rows.items()), *more]
        if not insist:
            etag = await self._store.commit(partition, writes)
        elif not (etag := await patiently(partial(self._write_or_recognise, partition, writes))):
            raise Conflict("the key has changed since it was read")
        loaded.etag, loaded.stored, loaded.is_current = etag, head, True

    async def _write_or_recognise(self, partition: str, writes: list[Write]) -> str:
        """The head's new ETag, or nothing if the key is a rival's."""
        try:
            return await self._store.commit(partition, writes)
        except Conflict:  # perhaps with an earlier try, whose response was lost
            row = await self._store.read(partition, HEAD)
            return row.etag if row and row.data == writes[0].data else ""

    async def make_room(self, loaded: Loaded) -> None:
        """Commits that only move entries, to leave the next draft's commit room for its own."""
        state, head = loaded.state, loaded.state.head
        if head.format == 1 and head.erased:
            await erasure.finish_erasure_of_format_1(state)
        while (crowded := state.ids.is_crowded or state.payloads.is_crowded) or (
            head.former_ids or head.former_payloads
        ):
            if not crowded:
                await (erasure.carry_ids_over if head.former_ids else salvage.go_on)(state)
            state.begin_commit()
            await self.commit(loaded, head.index)

    async def scrub(self, loaded: Loaded) -> None:
        """Commit until no page holds what is deleted, such as an erased key's last sends."""
        state = loaded.state
        while await state.payloads.hasten_deletions():
            state.begin_commit()
            await self.commit(loaded, state.head.index)

    def set_aside(self, loaded: Loaded) -> AsyncIterator[Row]:
        """The requests that came while the key was damaged, in order."""
        return every_row(partial(self._store.scan, loaded.partition, ASIDE, end_of(ASIDE), limit=8))

    async def announce(self, key: Key, reason: str, row: str) -> None:
        """Write an index row."""
        announcement = Write(row, encode(_Announcement(FORMAT, key)))
        await self._store.commit(index_partition(key.workflow, reason), [announcement])

    async def withdraw(self, workflow: str, reason: str, row: str) -> None:
        """Delete an index row that `is_stale`. If that fails, the monitor batch will."""
        with suppress(Unavailable):
            await self._store.commit(index_partition(workflow, reason), [Write(row, None)])

    async def purge(self, loaded: Loaded) -> None:
        """Delete the rows that an erasure cut loose."""
        state, head = loaded.state, loaded.state.head
        ranges = [
            (tree.row(0), tree.row(below))
            for tree, below in (
                (state.payloads, head.purge_below),
                (state.ids, head.purge_ids_below),
            )
            if below
        ]
        if ranges and not head.damage:
            ranges.append((ASIDE, end_of(ASIDE)))
        for first, stop in ranges:
            scan = partial(self._store.scan, loaded.partition, first, stop, limit=MAX_COMMIT_ROWS)
            names = [row.name async for row in every_row(scan)]
            for at in range(0, len(names), MAX_COMMIT_ROWS):
                deletes = [Write(name, None) for name in names[at : at + MAX_COMMIT_ROWS]]
                await self._store.commit(loaded.partition, deletes)
