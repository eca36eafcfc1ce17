"""Writing a backup, from one scan of the table. It changes no key."""

from contextlib import aclosing
from pathlib import Path

from convoy.core.errors import Malformed
from convoy.core.storage.messages import FORMAT
from convoy.ports import Row
from convoy.runtime import installation
from convoy.runtime.backup import archive, marker, table
from convoy.runtime.backup.capture import TOO_BUSY, Capture, sweep_table
from convoy.runtime.backup.reports import Flaw, Progress, Saved
from convoy.runtime.engine import Engine
from convoy.runtime.unreadables import OPEN, RECORDS


async def back_up(engine: Engine, path: Path, namespace: str, progress: Progress) -> Saved:
    store, began = engine.backend.store, engine.backend.clock()
    await marker.require_finished(store)
    header = archive.Header(
        "backup", archive.VERSION, FORMAT, began, namespace, [*engine.workflows]
    )
    with archive.writing(path, header) as writer:
        backup = _Backup(writer)
        async with aclosing(sweep_table(store)) as everything:
            async for it in everything:
                backup.add_key(it) if isinstance(it, Capture) else backup.add_row(it)
                progress("Copying keys", backup.saved.keys, None)
        async for row in table.rows_of(store.scan, RECORDS):
            backup.add_record(row)
        saved = backup.saved
        if not (saved.keys or saved.unreadables or saved.paused or saved.missed):
            raise Malformed("the store is empty; check --data, or --azure and CONVOY_TABLE")
        # A store of 0.1.0 has no such row yet, and the copy must not get another than the original.
        writer.row(await table.insist(installation.register, store, {}))
        writer.end(saved)
    return saved


class _Backup:
    """An unreadable's record is written after its body and its listing, and is closed before they
    are deleted. The scan meets the records first. Only those are taken that are there by then, and
    each as it is at the end, so whatever a record still counts on was there all along.
    """

    def __init__(self, writer: archive.Writer) -> None:
        self.saved = Saved()
        self._writer = writer
        self._unreadables: set[str] = set()

    def add_key(self, copy: Capture) -> None:
        if not copy.is_captured:
            self.saved.missed.append(Flaw(copy.partition, TOO_BUSY))
            return
        for row in copy.rows():
            self._writer.row(row)
        self.saved.keys += 1
        if copy.flaw:
            self.saved.damaged.append(Flaw(copy.partition, copy.flaw))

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
                self.saved.paused.append(row.name)

    def add_record(self, row: Row) -> None:
        if row.name in self._unreadables:
            self._writer.row(row)
            self.saved.unreadables += 1
