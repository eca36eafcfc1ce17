"""Loading a backup into an empty store.

The file is read several times, and never held in memory.

    Checking   Nothing is written until all of it has been read, and found whole.
    Writing    The workflows are paused, and the rows go in.
    Waking     Sends that were in flight are repeated. Then the index and the alarms are made again
               from the heads. Until now nothing could wake a key, so no newer send has gone first.

A marker says how far it has come. All of it is safe to repeat from there.
"""

import asyncio
from collections.abc import Container
from dataclasses import dataclass

from convoy.core.errors import Malformed, Misconfigured, Unavailable
from convoy.core.keys import NOTICES
from convoy.core.storage.messages import FORMAT
from convoy.ports import Store
from convoy.runtime.backup import marker, table
from convoy.runtime.backup.archive import Archive
from convoy.runtime.backup.marker import Marker
from convoy.runtime.backup.reports import Restored
from convoy.runtime.backup.transfers import Transfers, may_have_sends
from convoy.runtime.backup.waking import wake
from convoy.runtime.backup.writing import write_rows
from convoy.runtime.engine import Engine
from convoy.runtime.pauses import PauseSwitch


@dataclass(frozen=True)
class Checked:
    archive: Archive
    has_sends: bool


async def check(archive: Archive, known: Container[str]) -> Checked:
    """Refuse a file that is not whole, or whose workflows are not among those `known` here."""
    workflows, has_sends = set(), False
    for partition, rows in archive.partitions("Checking"):
        if table.kind_of(partition) == "key":
            workflows.add(partition.removeprefix(f"{NOTICES}:").partition(":")[0])
        for row in rows:
            has_sends = has_sends or may_have_sends(row)
            await asyncio.sleep(0)  # for Ctrl-C
    if lacking := [it for it in archive.header.workflows if it in workflows and it not in known]:
        raise Misconfigured(
            f"the backup has keys of {', '.join(lacking)}, which this app lacks; restore it in"
            " the folder of its own app"
        )
    return Checked(archive, has_sends)


async def restore(engine: Engine, file: Checked, namespace: str, *, keep_queued: bool) -> Restored:
    store, archive = engine.backend.store, file.archive
    if (mark := await marker.read(store)) is None:
        await _require_empty(store)
        if not keep_queued:
            await _require_empty_queues(engine)
        await marker.write(store, mark := Marker(FORMAT, archive.checksum))
    elif mark.phase == "done":
        raise Malformed("the store is not empty: a backup has been restored into it already")
    elif mark.checksum != archive.checksum:
        raise Malformed("another file is half restored here; finish that, or use an empty store")

    result = Restored(archive.saved, archive.header.began, [*engine.workflows])
    for workflow in engine.workflows.keys() | archive.header.workflows:
        await table.insist(PauseSwitch(engine.backend, workflow).set, True)
    if mark.phase == "writing":
        await write_rows(store, archive, mark, namespace == archive.header.namespace != "")
        mark.phase = "waking"
        await marker.write(store, mark)
    if file.has_sends:
        await Transfers(engine, result).reconcile(archive)
    await wake(engine, archive)
    mark.phase = "done"
    await marker.write(store, mark)
    return result


async def _require_empty(store: Store) -> None:
    """An app that has only been started has left a few notes, which do not count."""
    notes = ("pause", "route", "foreign", "passing")
    async for row in table.rows_of(store.scan_table):
        if table.kind_of(row.partition) not in notes:
            raise Malformed(
                f"the store is not empty: it has {row.partition!r}; restore into a new --data"
                " folder, or a new CONVOY_TABLE"
            )


async def _require_empty_queues(engine: Engine) -> None:
    for queue in engine.queues.values():
        try:
            depth = await engine.backend.bus.depth(queue)
        except Unavailable as error:
            raise Unavailable(f"{error} If it is empty, give --keep-queued") from None
        if depth.active or depth.dead:
            raise Malformed(
                f"the queue {queue} is not empty, and what it holds would overtake a replay; empty"
                " it, or give --keep-queued if no transaction has applied since the backup"
            )
