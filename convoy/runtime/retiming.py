"""Waking idle keys once a deployment has changed when they are due, or has turned retention on.

The index lists a key for the time that earlier code gave it, if at all. So the monitor batch keeps
a fingerprint of the timing, and when that differs, it goes through all the workflow's heads. It
does so again an hour later, as an old instance may have taken some of the first requests.
"""

from functools import partial
from math import inf
from typing import Final

from msgspec import Struct

from convoy.core.define import timing
from convoy.core.define.workflow import Workflow
from convoy.core.jsontext import encode
from convoy.core.keys import partition_prefix
from convoy.core.settings import Settings
from convoy.core.storage.key_state import decode_head
from convoy.core.storage.messages import FORMAT, Sweep, stamped_reader
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import Head
from convoy.ports import Backend, Row, Write
from convoy.runtime.patience import patiently
from convoy.runtime.routing import Router
from convoy.runtime.unopened import WILL_NOT_OPEN

PARTITION: Final = "!timing"

_DEPLOYMENT_SECONDS: Final = 60 * 60
_PAGE_ROWS: Final = 200


class _Progress(Struct):
    format: int
    timing: str
    passes: list[float]
    """When each that is left may begin."""
    cursor: str | None = None


_read_progress = stamped_reader(_Progress)


class Retiming:
    def __init__(
        self, workflow: Workflow, backend: Backend, settings: Settings, router: Router
    ) -> None:
        self.due = inf
        """When it next has work, as of its last run."""
        self._workflow = workflow
        self._backend = backend
        self._router = router
        self._retains = bool(settings.retention_days)
        # Now, before any rule has changed what it can reach.
        rules = timing.fingerprint(workflow.by_kind.values(), settings.app)
        self._timing = f"{rules} retained" if self._retains else rules

    async def run(self, seconds: float) -> None:
        """Go on from where the last run stopped."""
        store, clock, name = self._backend.store, self._backend.clock, self._workflow.name
        row, began = await store.read(PARTITION, name), clock()
        progress = row and _read_progress(row.data)
        if progress is None or progress.timing != self._timing:
            progress = _Progress(FORMAT, self._timing, [began, began + _DEPLOYMENT_SECONDS])
        while progress.passes and progress.passes[0] <= began:
            rows, progress.cursor = await store.scan_partitions(
                partition_prefix(name), HEAD, cursor=progress.cursor, limit=_PAGE_ROWS
            )
            heads = filter(self._may_be_mistimed, filter(None, map(_head_in, rows)))
            await self._router.send([Sweep(format=FORMAT, key=head.key) for head in heads])
            if progress.cursor is None:
                del progress.passes[0]
            # Waited out here, or each try would send the page again.
            await patiently(partial(store.commit, PARTITION, [Write(name, encode(progress))]))
            if clock() >= began + seconds:
                break
        self.due = min(progress.passes, default=inf)

    def _may_be_mistimed(self, head: Head) -> bool:
        if head.format < FORMAT:  # its next commit brings it up to date
            return True
        if not head.live:
            return self._retains and not head.erased and "finished" not in head.index
        idle = [name for name, it in head.live.items() if not it.batch and it.poll_at is None]
        if idle and idle == self._workflow.main_entity(head.key.id):
            state = self._workflow.main.states.get(head.state or "")
            return state is None or state.final or bool(state.monitor)
        return bool(idle)


def _head_in(row: Row) -> Head | None:
    """One that cannot be read must not keep the batch from the others."""
    try:
        return decode_head(row.data)
    except WILL_NOT_OPEN:
        return None
