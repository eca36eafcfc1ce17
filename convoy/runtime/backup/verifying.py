"""Reading every key, and mending the index. It changes no key, so it is safe while the app runs.

The scan meets the index before the keys, and remembers a hash of each row. What it then finds amiss
may only have changed in between, so each such row is looked at again before it is mended.
"""

from contextlib import aclosing, suppress
from functools import partial

from convoy.core.errors import NewerFormat
from convoy.core.jsontext import UNREADABLE
from convoy.core.keys import Key
from convoy.core.outgoing.index import IndexRow, index_partition, is_stale
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import Head
from convoy.ports import Row, Store, Write
from convoy.runtime import sidings
from convoy.runtime.backup import marker, table
from convoy.runtime.backup.capture import TOO_BUSY, Capture, capture_table
from convoy.runtime.backup.key_copy import head_in
from convoy.runtime.backup.reports import Flaw, Progress, Verified
from convoy.runtime.repository import Repository, announced_key

_BATCH = 500


async def verify(store: Store, progress: Progress) -> Verified:
    await marker.require_finished(store)
    found = Verified()
    index = _Index(store, found)
    async with aclosing(capture_table(store)) as everything:
        async for it in everything:
            if isinstance(it, Capture):
                found.keys += 1
                if flaw := await _flaw_in(it):
                    found.damaged.append(Flaw(it.partition, flaw))
                if it.head:
                    await index.check(it.head)
                progress("Reading keys", found.keys, None)
            elif table.kind_of(it.partition) == "index":
                await index.note(it)
    await index.finish()
    return found


async def _flaw_in(copy: Capture) -> str | None:
    if not copy.is_captured:
        return TOO_BUSY
    if copy.flaw or copy.head is None:
        return copy.flaw
    for number in range(*copy.head.siding or (0, 0)):
        if not copy.has(name := sidings.row_name(number)):
            return f"its row {name} is missing from the table"
    try:
        return await _miscount(copy.state())
    except UNREADABLE:
        return "one of its entries is not as it was written"


async def _miscount(state: KeyState) -> str | None:
    """It reads each entry of the history, the subqueues and the to-dos as its type."""
    async for _ in state.history():
        pass
    for name, subqueue in state.head.subqueues.items():
        if (count := sum([1 async for _ in state.queued(name)])) != subqueue.count:
            return f"its head counts {subqueue.count:,} in {name}, where there are {count:,}"
    if (count := sum([1 async for _ in state.todos()])) != state.head.todos:
        return f"its head counts {state.head.todos:,} to-dos, where there are {count:,}"
    return None


class _Index:
    def __init__(self, store: Store, found: Verified) -> None:
        self._store = store
        self._found = found
        self._partitions: set[str] = set()
        self._unclaimed: set[int] = set()
        self._repairs: list[table.Call] = []

    async def note(self, row: Row) -> None:
        with suppress(NewerFormat):
            if _is_sound(row):
                self._partitions.add(row.partition)
                self._unclaimed.add(hash((row.partition, row.name)))
            else:
                await self._withdraw(row)

    async def check(self, head: Head) -> None:
        for reason, name in head.index.items():
            try:
                self._unclaimed.remove(hash((index_partition(head.key.workflow, reason), name)))
            except KeyError:
                await self._later(partial(self._list, head.key, reason, name))
        if head.siding:  # a head does not name the row for that, so there is no telling
            announce, name = Repository(self._store).announce, sidings.due_row(head)
            await self._later(partial(table.insist, announce, head.key, "due", name))

    async def finish(self) -> None:
        for partition in self._partitions if self._unclaimed else ():
            async for row in table.rows_of(self._store.scan, partition):
                if hash((partition, row.name)) in self._unclaimed:
                    await self._later(partial(self._weed, row))
        await self._repair()

    async def _later(self, repair: table.Call) -> None:
        self._repairs.append(repair)
        if len(self._repairs) == _BATCH:
            await self._repair()

    async def _repair(self) -> None:
        repairs, self._repairs = self._repairs, []
        await table.side_by_side(repairs)

    async def _list(self, key: Key, reason: str, name: str) -> None:
        if await table.read(self._store, index_partition(key.workflow, reason), name):
            return
        row = await table.read(self._store, key.partition, HEAD)
        if (head := head_in(row)) and head.index.get(reason) == name:
            await table.insist(Repository(self._store).announce, key, reason, name)
            self._found.listed += 1

    async def _weed(self, row: Row) -> None:
        listed, reason = IndexRow.parse(row.name), row.partition[1:].partition(":")[0]
        stored = await table.read(self._store, listed.partition, HEAD)
        if head := head_in(stored):
            if is_stale(head, reason, row.name):
                await self._withdraw(row)
        elif stored is None and listed.version > 1:  # a first commit may be on its way
            damaged = self._found.damaged
            if all(flaw.partition != listed.partition for flaw in damaged):
                damaged.append(Flaw(listed.partition, "the index listed it, and it is gone"))
            await self._withdraw(row)

    async def _withdraw(self, row: Row) -> None:
        await table.insist(self._store.commit, row.partition, [Write(row.name, None)])
        self._found.withdrawn += 1


def _is_sound(row: Row) -> bool:
    try:
        return announced_key(row).partition == IndexRow.parse(row.name).partition
    except (*UNREADABLE, ValueError):
        return False
