"""Writing a backup, from one scan of the table and a few keys again. It changes no key."""

from array import array
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Final

from convoy.core.errors import Malformed
from convoy.core.storage.messages import FORMAT
from convoy.ports import Row, Store
from convoy.runtime import installation
from convoy.runtime.backup import archive, marker, table
from convoy.runtime.backup.capture import TOO_BUSY, Capture, capture_table, capturing
from convoy.runtime.backup.cut import Cut
from convoy.runtime.backup.reports import Flaw, Progress, Saved
from convoy.runtime.engine import Engine
from convoy.runtime.unreadables import OPEN, RECORDS

ROUNDS: Final = 20

_OUTRUN: Final = "it sent faster than it could be copied"


async def back_up(engine: Engine, path: Path, namespace: str, progress: Progress) -> Saved:
    store, began = engine.backend.store, engine.backend.clock()
    await marker.require_finished(store)
    header = archive.Header(
        "backup", archive.VERSION, FORMAT, began, namespace, [*engine.workflows]
    )
    with archive.writing(path, header) as writer:
        others = _OtherRows(writer, saved := Saved())
        keys = _Keys(writer, saved, store, Cut(store, header.workflows, began))
        async with aclosing(capture_table(store)) as everything:
            async for it in everything:
                if isinstance(it, Capture):
                    await keys.add(it)
                else:
                    others.add_row(it)
                progress("Copying keys", saved.keys, None)
        await keys.catch_up(progress)
        async for row in table.rows_of(store.scan, RECORDS):
            others.add_record(row)
        if not (saved.keys or saved.unreadables or saved.paused or saved.missed):
            raise Malformed("the store is empty; check --data, or --azure and CONVOY_TABLE")
        # A store of 0.1.0 has no such row yet, and the copy must not get another than the original.
        writer.row(await table.insist(installation.register, store, {}))
        writer.end(saved)
    return saved


class _Keys:
    def __init__(self, writer: archive.Writer, saved: Saved, store: Store, cut: Cut) -> None:
        self._writer = writer
        self._saved = saved
        self._store = store
        self._cut = cut
        self._scanned = array("q")
        """Hashes of partitions, so that a key that is copied again counts once."""
        self._again: set[str] = set()
        self._outrun: set[str] = set()

    async def add(self, copy: Capture) -> None:
        if copy.is_captured:
            self._scanned.append(hash(copy.partition))
            self._saved.keys += 1
            await self._write(copy, 0)
        else:
            self._saved.missed.append(Flaw(copy.partition, TOO_BUSY))

    async def catch_up(self, progress: Progress) -> None:
        """Copy again whichever keys the cut asks for."""
        saved, round = self._saved, 0
        while (outdated := await self._cut.take_outdated()) and (round := round + 1) <= ROUNDS:
            progress("Copying senders again", len(self._again), None)
            await table.side_by_side(partial(self._renew, it, round) for it in sorted(outdated))
        saved.keys += len({*map(hash, self._again)}.difference(self._scanned))
        saved.missed = [it for it in saved.missed if it.partition not in self._again]
        saved.outdated = [Flaw(it, _OUTRUN) for it in sorted(outdated | self._outrun)]

    async def _renew(self, partition: str, round: int) -> None:
        async with capturing(self._store, partition) as copy:
            if copy is None:
                return
            if not copy.is_captured:
                self._outrun.add(partition)
                return
            self._outrun.discard(partition)
            self._again.add(partition)
            self._saved.damaged = [it for it in self._saved.damaged if it.partition != partition]
            await self._write(copy, round)

    async def _write(self, copy: Capture, round: int) -> None:
        for row in copy.rows():
            self._writer.row(row, round)
        if copy.flaw:
            self._saved.damaged.append(Flaw(copy.partition, copy.flaw))
        await self._cut.note(copy)


class _OtherRows:
    """An unreadable's record is written after its body and its listing, and is closed before they
    are deleted. The scan meets the records first. Only those are taken that are there by then, and
    each as it is at the end, so whatever a record still counts on was there all along.
    """

    def __init__(self, writer: archive.Writer, saved: Saved) -> None:
        self._saved = saved
        self._writer = writer
        self._unreadables: set[str] = set()

    def add_row(self, row: Row) -> None:
        kind = table.kind_of(row.partition)
        if row.partition == RECORDS:
            self._unreadables.add(row.name)
        elif kind == "unreadable":
            id = row.name if row.partition == OPEN else row.partition.partition(":")[2]
            if id in self._unreadables:
                self._writer.row(row)
        elif kind not in ("index", "installation", "passing"):
            self._writer.row(row)
            if kind == "pause":
                self._saved.paused.append(row.name)

    def add_record(self, row: Row) -> None:
        if row.name in self._unreadables:
            self._writer.row(row)
            self._saved.unreadables += 1
