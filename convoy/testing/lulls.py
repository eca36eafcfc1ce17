"""Passing over monitor batches that could find nothing. A year has 35,000 batches."""

from math import inf

from convoy.core.outgoing.index import IndexRow, index_partition
from convoy.local.embedded import Embedded
from convoy.local.sessions import Waiters
from convoy.runtime.engine import Engine


class Lulls:
    """A batch finds nothing new until something is committed, or a row of the index falls due."""

    def __init__(self, embedded: Embedded) -> None:
        self._store, self._clock = embedded.backend.store, embedded.backend.clock
        self._has_changed = True
        self._changes = Waiters()
        embedded.database.after_commit.append(self._note_change)

    def _note_change(self) -> None:
        self._has_changed = True
        self._changes.wake()

    async def wait_out(self, engine: Engine) -> None:
        """After a batch, return once the next one may have something to do."""
        if not self._has_changed:
            until = min([await self._first_listed(engine, name) for name in engine.workflows])
            if not self._has_changed and until > self._clock():  # reading takes turns of the loop
                await self._changes.wait(until - self._clock())
        self._has_changed = False

    async def _first_listed(self, engine: Engine, workflow: str) -> float:
        """A moment before any row of the index, or a pass over all keys, falls due."""
        times = [engine.monitors[workflow].retiming.due - 1]
        for reason, delay in ("due", 0), ("finished", engine.settings.retention_seconds or inf):
            rows, _ = await self._store.scan(index_partition(workflow, reason), limit=1)
            times += [IndexRow.parse(row.name).due + delay - 1 for row in rows]
        return min(times)
