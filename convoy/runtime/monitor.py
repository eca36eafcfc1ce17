"""The monitor batch: the safety net under the wake-ups. It reads the index and sends requests."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import msgspec

from convoy.core.define.workflow import Workflow
from convoy.core.jsontext import encode
from convoy.core.keys import Key
from convoy.core.outgoing.index import Reason, index_partition, is_stale
from convoy.core.settings import Settings
from convoy.core.storage.entries import Cause, padded
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import FORMAT, Sweep, stamped_reader
from convoy.ports import Backend, Write
from convoy.runtime import telemetry
from convoy.runtime.deadline import seconds_left
from convoy.runtime.patience import patiently
from convoy.runtime.repository import Repository, every_row
from convoy.runtime.retiming import Retiming
from convoy.runtime.routing import Router
from convoy.runtime.sidings import read_aside
from convoy.runtime.unopened import Unopened, listed_key, open_listed

GRACE_SECONDS = 60
"""How long a wake-up has to do its job before the batch steps in."""

_BOOKMARKS = "!monitor"
_RUN_SECONDS = 120  # for each index of each workflow; the next run carries on
_PAGE_ROWS = 500
_READS_AT_ONCE = 32


class _Bookmark(msgspec.Struct):
    format: int
    after: str


_read_bookmark = stamped_reader(_Bookmark)


def _share_of_time() -> float:
    """For one of a run's passes, so that a long one leaves time for those after it."""
    return min(_RUN_SECONDS, seconds_left() / 3)


class Monitor:
    def __init__(
        self, workflow: Workflow, backend: Backend, settings: Settings, router: Router
    ) -> None:
        self.retiming = Retiming(workflow, backend, settings, router)
        self._router = router
        self._workflow = workflow.name
        self._backend = backend
        self._settings = settings
        self._repository = Repository(backend.store)

    async def run(self) -> None:
        await patiently(self._router.routes[self._workflow].tend)
        now = self._backend.clock()
        await patiently(partial(self.sweep, "due", now - GRACE_SECONDS))
        await patiently(partial(self.sweep, "aside", now))
        if keep := self._settings.retention_seconds:
            await patiently(partial(self.sweep, "finished", now - keep))
        await patiently(lambda: self.retiming.run(_share_of_time()))
        census = await patiently(lambda: self.census(_share_of_time()))
        for name, gauge in telemetry.gauges.items():
            gauge.set(census[name], {"workflow": self._workflow})

    async def sweep(self, reason: Reason, due_by: float) -> None:
        """Send a request to each key that is listed as due, from where the last run stopped."""
        store, partition = self._backend.store, index_partition(self._workflow, reason)
        bookmark = await store.read(_BOOKMARKS, partition)
        start = _read_bookmark(bookmark.data).after if bookmark else ""
        stop_at, stop = self._backend.clock() + _share_of_time(), padded(max(0, int(due_by)) + 1)
        # To the end, then round to the bookmark: a run that is not cut short misses nothing.
        marked = bookmark is not None
        for first, last in [(start, stop), ("", min(start, stop))] if start else [("", stop)]:
            cursor = None
            while True:
                rows, cursor = await store.scan(
                    partition, first, last, cursor=cursor, limit=_PAGE_ROWS
                )
                keys = {row.name: key for row in rows if (key := listed_key(row))}
                sweeps = [Sweep(reason, row, format=FORMAT, key=key) for row, key in keys.items()]
                await self._router.send(sweeps)
                if cursor is None:
                    break
                if rows:
                    data = encode(_Bookmark(FORMAT, rows[-1].name + " "))
                    await store.commit(_BOOKMARKS, [Write(partition, data)])
                    marked = True
                if self._backend.clock() >= stop_at:
                    return
        if marked:
            await store.commit(_BOOKMARKS, [Write(partition, None)])

    async def listed(
        self, reason: Reason, after: str = ""
    ) -> AsyncIterator[tuple[str, KeyState | Unopened]]:
        """The keys in an index, oldest first and with their rows. It weeds out stale rows."""
        store, partition = self._backend.store, index_partition(self._workflow, reason)
        cursor, start, unopened = None, after and after + " ", set[Key]()
        while True:
            rows, cursor = await store.scan(partition, start, cursor=cursor, limit=_READS_AT_ONCE)
            loads = (open_listed(self._repository, row) for row in rows)
            for row, found in zip(rows, await asyncio.gather(*loads), strict=True):
                if isinstance(found, Unopened):
                    if found.key not in unopened:  # nothing says which of its rows are stale
                        unopened.add(found.key)
                        yield row.name, found
                elif found and found.head.index.get(reason) == row.name:
                    found.pages.lenient = True  # one damaged key must not end a list
                    yield row.name, found
                elif found and is_stale(found.head, reason, row.name):
                    await self._repository.withdraw(self._workflow, reason, row.name)
            if cursor is None:
                return

    async def census(self, seconds: float | None = None) -> Counter[str]:
        """How much waits, under the names of the gauges: as much as can be counted in the time."""
        counts: Counter[str] = Counter()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(self._count_held(counts), self._count_todos(counts))
        return counts

    async def _count_held(self, counts: Counter[str]) -> None:
        index, aside = index_partition(self._workflow, "aside"), set()
        async for row in every_row(partial(self._backend.store.scan, index)):
            aside.add((it := read_aside(row.data)).key)
            counts.update(held_keys=1, todos=1, parked=it.transactions)
        async for _, found in self.listed("parked"):
            if isinstance(found, Unopened):
                counts["held_keys"] += found.key not in aside
            else:
                counts["held_keys"] += found.head.hold is not None and found.head.key not in aside
                counts["parked"] += found.backlog

    async def _count_todos(self, counts: Counter[str]) -> None:
        async for _, found in self.listed("todo"):
            if isinstance(found, Unopened):
                counts["todos"] += 1
                continue
            counts["todos"] += found.head.todos
            if found.head.outbox and [_ async for _ in found.todos(Cause.unsent())]:
                counts["unsent_keys"] += 1
