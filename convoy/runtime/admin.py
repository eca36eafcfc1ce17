"""What operators' tools may ask of an engine. `convoy.operate` uses this, and none of its parts.

It reads keys, and commits none but those that are restored or ruined. Whatever is to change a
key is sent to it as a request, and so takes its turn in the key's session.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from convoy.core.define.layout import Layout
from convoy.core.errors import ConvoyError
from convoy.core.execution.versions import RECHECK_SECONDS
from convoy.core.intake.feeds import Feed
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.intake.source import Unpacked
from convoy.core.jsontext import UNREADABLE
from convoy.core.keys import Key, partition_prefix
from convoy.core.outgoing.index import Reason, index_partition
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import AnyRequest
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import Head
from convoy.ports import Depth, Message, Row
from convoy.runtime import ruins
from convoy.runtime.backlogs import Backlogs
from convoy.runtime.backup import marker, restoring, saving, verifying
from convoy.runtime.backup.reports import Progress, Restored, Saved, Verified
from convoy.runtime.backup.restoring import Checked
from convoy.runtime.engine import Engine
from convoy.runtime.pauses import PAUSE_DELAY_SECONDS
from convoy.runtime.repository import every_row
from convoy.runtime.roll import Roll
from convoy.runtime.routes import Route
from convoy.runtime.unopened import (
    WILL_NOT_OPEN,
    Unopened,
    head_of,
    named_by,
    open_listed,
    why_unopened,
)
from convoy.runtime.unreadables import Kept

_rolls: WeakKeyDictionary[Engine, dict[str, Roll[Any]]] = WeakKeyDictionary()


class Admin:
    def __init__(self, engine: Engine) -> None:
        self.workflows = engine.workflows
        self.settings = engine.settings
        self.clock = engine.backend.clock
        self.ledger = engine.ledger
        """Reads a ledger message as the engine would, and does nothing with it."""
        self.sources = engine.declared
        """Likewise for the messages of each declared source."""
        self.unreadables = engine.unreadables
        self.listing = engine.listing
        self.client = engine.client
        self.logbook = engine.logbook
        self._engine = engine

    # Keys

    async def load(self, key: Key) -> KeyState | None:
        try:
            loaded = await self._engine.repository.load(key)
        except UNREADABLE as error:
            raise ConvoyError(_cannot_open(key.partition, error)) from None
        return loaded.state if loaded else None

    async def all(self, workflow: str, customer: str | None = None) -> AsyncIterator[KeyState]:
        """If some cannot be opened, it gives all the others and then raises."""
        scan, faults = self._engine.backend.store.scan_partitions, []
        prefix = partition_prefix(workflow, customer)
        async for row in every_row(partial(scan, prefix, HEAD, limit=200)):
            try:
                state = self._engine.repository.open(row).state
            except WILL_NOT_OPEN as error:
                faults.append(_cannot_open(row.partition, error))
            else:
                yield state
        if faults:
            raise ConvoyError(faults[0] + f" (and {len(faults) - 1:,} more)" * (len(faults) > 1))

    async def heads(
        self, workflow: str, customer: str | None, cursor: str | None, limit: int
    ) -> tuple[list[Head | Unopened], str | None]:
        """A page of all the keys of a workflow or a customer, and the cursor for the next."""
        prefix, store = partition_prefix(workflow, customer), self._engine.backend.store
        rows, more = await store.scan_partitions(prefix, HEAD, cursor=cursor, limit=limit)
        return [*map(head_of, rows)], more

    async def head(self, key: Key) -> Head | Unopened | None:
        row = await self._engine.backend.store.read(key.partition, HEAD)
        return row and head_of(row)

    async def make_erasable(self, key: Key) -> None:
        """If its head is ruined, give up on it for good."""
        version = self.workflows[key.workflow].version
        await ruins.make_erasable(self._engine.backend, key, version)

    async def states(
        self, workflow: str, cursor: str | None, limit: int
    ) -> tuple[Iterator[KeyState], str | None]:
        """As `heads`, for whoever needs to look into the keys, and of those that can be opened."""
        scan, prefix = self._engine.backend.store.scan_partitions, partition_prefix(workflow)
        rows, more = await scan(prefix, HEAD, cursor=cursor, limit=limit)

        def opened() -> Iterator[KeyState]:
            for row in rows:
                with suppress(*WILL_NOT_OPEN):
                    yield self._engine.repository.open(row).state

        return opened(), more

    def all_listed(
        self, workflow: str, reason: Reason, after: str = ""
    ) -> AsyncIterator[tuple[str, KeyState | Unopened]]:
        """The keys in an index, oldest first and with their rows."""
        return self._engine.monitors[workflow].listed(reason, after)

    async def listed(
        self, workflow: str, reason: Reason, after: str = ""
    ) -> AsyncIterator[tuple[str, KeyState]]:
        """Those of them that can be opened."""
        async for row, found in self.all_listed(workflow, reason, after):
            if isinstance(found, KeyState):
                yield row, found

    def index(self, workflow: str, reason: Reason) -> AsyncIterator[Row]:
        """The rows alone, some of which may be left over."""
        store = self._engine.backend.store
        return every_row(partial(store.scan, index_partition(workflow, reason)))

    async def first_in_index(self, workflow: str, reason: Reason, limit: int) -> list[Row]:
        scan, rows = self._engine.backend.store.scan, []
        async for row in every_row(partial(scan, index_partition(workflow, reason), limit=limit)):
            rows.append(row)
            if len(rows) == limit:
                break
        return rows

    async def load_listed(self, row: Row) -> KeyState | Unopened | None:
        return await open_listed(self._engine.repository, row)

    def roll(self, name: str) -> Roll[Any]:
        """What this instance remembers from one count to the next."""
        return _rolls.setdefault(self._engine, {}).setdefault(name, Roll())

    # Queues

    async def request(self, requests: Sequence[AnyRequest]) -> None:
        """Send requests to keys of one workflow."""
        await self._engine.router.send(requests)

    async def send_to_ledger(self, message: Message) -> None:
        await self._engine.backend.bus.send(LEDGER_QUEUE, [message])

    async def send_in_place_of(self, original: Kept, unpacked: Unpacked) -> None:
        """Send keys what a source has now read from a message that it once could not."""
        await self._engine.forwarder.send(unpacked, original=original)

    async def note_sources_empty(self) -> None:
        """Windows then need not wait to see whether a backlog has ended."""
        await Backlogs(self._engine.backend).forget()

    async def depth(self, queue: str | Feed) -> Depth:
        """Of the ledger's or a workflow's queue, or of what a source reads."""
        if isinstance(queue, Feed):
            return await self._engine.outside.depth(queue.path)
        return await self._engine.backend.bus.depth(self._engine.queues[queue])

    # Workflows

    async def route(self, workflow: str) -> tuple[Route | None, Layout]:
        """As it is stored, if it is yet, and the layout that this code and its settings ask for."""
        keeper = self._engine.router.routes[workflow]
        return await keeper.stored(), keeper.wanted

    async def is_paused(self, workflow: str) -> bool:
        return await self._engine.consumers[workflow].pause.read()

    async def paused_by(self, workflow: str) -> str | None:
        return await self._engine.consumers[workflow].pause.by()

    async def pause(self, workflow: str, by: str | None = None) -> float:
        """Returns how many seconds a running instance may take to notice."""
        await self._engine.consumers[workflow].pause.set(True, by)
        return PAUSE_DELAY_SECONDS

    async def resume(self, workflow: str) -> None:
        await marker.require_finished(self._engine.backend.store)
        await self._engine.consumers[workflow].pause.set(False)
        # A key that met the pause is listed as due when it would have looked again by itself.
        await self._engine.monitors[workflow].sweep("due", self.clock() + RECHECK_SECONDS)

    async def run_monitor_batch(self) -> None:
        await self._engine.monitor()

    def tallies(self) -> dict[str, Counter[str]]:
        """By workflow, the outcomes and the `polls` that this instance has committed."""
        return {name: consumer.tally for name, consumer in self._engine.consumers.items()}

    # The whole table. `namespace` is the host of the bus, or nothing for the embedded one.

    async def back_up(self, path: Path, namespace: str, progress: Progress) -> Saved:
        return await saving.back_up(self._engine, path, namespace, progress)

    async def restore(self, file: Checked, namespace: str, *, keep_queued: bool) -> Restored:
        return await restoring.restore(self._engine, file, namespace, keep_queued=keep_queued)

    async def verify(self, progress: Progress) -> Verified:
        return await verifying.verify(self._engine.backend.store, progress)


def _cannot_open(partition: str, error: Exception) -> str:
    return str(Unopened(named_by(partition), 0, why_unopened(error)))
