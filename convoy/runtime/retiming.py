"""Waking idle keys once a deployment has changed when they are due, or has turned retention on.

The index lists a key for the time that earlier code gave it, if at all. So the monitor batch keeps
a fingerprint of the timing, and when that differs, it goes through all the workflow's heads. It
does so again an hour later, as an old instance may have taken some of the first requests.

A deployment may be undone before any batch has seen it. So an instance also notes its timing before
it runs a rule.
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
from convoy.runtime.leases import Lease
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
        self._noted = Lease(backend.clock, inf, self._note)

    async def note(self) -> None:
        """Record that keys are about to get this timing."""
        if not await self._noted.get():
            await self._note()

    async def _note(self) -> bool:
        stored = await self._stored()
        if stored and stored.timing != self._timing:
            await self._save(self._anew(stored))
        return True

    async def run(self, seconds: float) -> None:
        """Go on from where the last run stopped."""
        store, clock, name = self._backend.store, self._backend.clock, self._workflow.name
        progress = await self._stored()
        if progress is None or progress.timing != self._timing:
            progress = self._anew(progress)
        began = clock()
        while progress.passes and progress.passes[0] <= began:
            rows, progress.cursor = await store.scan_partitions(
                partition_prefix(name), HEAD, cursor=progress.cursor, limit=_PAGE_ROWS
            )
            heads = filter(self._may_be_mistimed, filter(None, map(_head_in, rows)))
            await self._router.send([Sweep(format=FORMAT, key=head.key) for head in heads])
            if progress.cursor is None:
                del progress.passes[0]
            # Waited out here, or each try would send the page again.
            await patiently(partial(self._save, progress))
            if clock() >= began + seconds:
                break
        self.due = min(progress.passes, default=inf)

    def _anew(self, before: _Progress | None) -> _Progress:
        """A pass that has begun ends first, or frequent changes would starve the last keys."""
        now, cursor = self._backend.clock(), before.cursor if before else None
        passes = [now, now + _DEPLOYMENT_SECONDS]
        return _Progress(FORMAT, self._timing, [now, *passes] if cursor else passes, cursor)

    async def _stored(self) -> _Progress | None:
        """One that cannot be read costs a sweep, and must stop no transaction."""
        row = await self._backend.store.read(PARTITION, self._workflow.name)
        try:
            return _read_progress(row.data) if row else None
        except WILL_NOT_OPEN:
            return None

    async def _save(self, progress: _Progress) -> None:
        await self._backend.store.commit(PARTITION, [Write(self._workflow.name, encode(progress))])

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
