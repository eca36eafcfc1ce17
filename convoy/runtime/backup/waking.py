"""Making the index and the wake-ups again, from the heads in a backup."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Final, NamedTuple, Self

from convoy.core.keys import Key
from convoy.core.storage.messages import FORMAT, Wake
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import Head
from convoy.runtime import sidings
from convoy.runtime.backup import table
from convoy.runtime.backup.archive import Archive
from convoy.runtime.backup.key_copy import head_in
from convoy.runtime.engine import Engine

_BATCH: Final = 500
_NO_ALARM: Final = -1


async def wake(engine: Engine, archive: Archive) -> None:
    needs = _needs(archive)
    while some := [*islice(needs, _BATCH)]:
        await asyncio.sleep(0)
        calls: list[table.Call] = []
        wakes: dict[tuple[str, float | None], list[Wake]] = defaultdict(list)
        for key, rows, alarms in some:
            calls += [partial(engine.repository.announce, key, *row) for row in rows]
            for token, due in alarms if key.workflow in engine.workflows else ():
                later = due if due and due > engine.backend.clock() else None
                wakes[key.workflow, later].append(Wake(token, format=FORMAT, key=key))
        calls += [partial(engine.router.send, it, due=due) for (_, due), it in wakes.items()]
        await table.side_by_side(partial(table.insist, call) for call in calls)


class _Needs(NamedTuple):
    key: Key
    rows: list[tuple[str, str]]
    """In the index, each with its reason."""
    alarms: list[tuple[int, float | None]]
    """Tokens, and when they are to come."""

    @classmethod
    def of(cls, head: Head) -> Self:
        needs = cls(head.key, [*head.index.items()], [])
        if head.alarm:
            needs.alarms.append((head.alarm.token, head.alarm.deliver_at))
        if head.siding:
            needs.rows.append(("due", sidings.due_row(head)))
        # For these it counted on its message, which would have come again after a crash.
        if head.outbox or head.purge_below is not None or head.siding:
            needs.alarms.append((_NO_ALARM, None))
        return needs


def _needs(archive: Archive) -> Iterator[_Needs]:
    for partition, rows in archive.partitions("Waking"):
        is_key = table.kind_of(partition) == "key"
        if is_key and (row := next(rows)).name == HEAD and (head := head_in(row)):
            yield _Needs.of(head)
