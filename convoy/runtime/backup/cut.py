"""Which keys a backup must copy again, so that no send is received in it and not yet sent.

Keys are copied one after another, while they go on sending. A replay cannot be trusted to make a
send again, as its rule may decide otherwise the second time. So a sender whose copy is older than a
send in another's copy is copied again. It may have received more by then, so this goes in rounds.
They shrink for as long as keys are read faster than sends are made.

The other way round does no harm: a restore repeats a send from its sender's history. But an erasure
takes that away, and with it who the receivers were. Then every key that was active is copied again.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Final

from convoy.core.errors import Malformed, NewerFormat
from convoy.core.jsontext import UNREADABLE
from convoy.core.keys import partition_prefix
from convoy.core.storage.messages import Pack, Transaction, decode_request
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import HELD, Head, Judged
from convoy.ports import Store
from convoy.runtime.backup import table
from convoy.runtime.backup.key_copy import PAGE, KeyCopy, head_in
from convoy.runtime.backup.transfers import may_have_sends

_CLOCKS_APART_SECONDS: Final = 15 * 60


class Cut:
    def __init__(self, store: Store, workflows: list[str], began: float) -> None:
        self._store = store
        self._workflows = workflows
        self._since = began - _CLOCKS_APART_SECONDS
        """What was sent before this is in every copy, so only active keys take memory."""
        self._copied: dict[str, int] = {}
        """By partition, the counter of its copy. A send has its sender's counter as its place."""
        self._needed: dict[str, int] = {}
        self._erased: set[str] = set()
        self._has_new_erasure = False

    async def note(self, copy: KeyCopy) -> None:
        """Of each copy that goes into the file."""
        partition, head = copy.partition, copy.head
        if head is None or not self._is_active(head):
            return
        with suppress(*UNREADABLE):
            if head.erased and head.erased >= self._since and partition not in self._erased:
                self._erased.add(partition)
                # Retention leaves no history, and takes only keys that have long been idle.
                self._has_new_erasure |= bool(await copy.state().history_before(None))
            if any(map(may_have_sends, copy.rows())):
                self._copied[partition] = head.counter
                async for it in self._recent(copy):
                    if it.origin and it.at >= self._since:
                        sender = it.origin.key.partition
                        self._needed[sender] = max(self._needed.get(sender, 0), it.place[0])

    async def take_outdated(self) -> set[str]:
        """The partitions to copy now. That is enough for all that has been noted so far."""
        needed, self._needed = self._needed, {}
        outdated = {it for it, counter in needed.items() if self._copied.get(it, 0) < counter}
        if self._has_new_erasure:
            self._has_new_erasure = False
            outdated |= {it async for it in self._active()}
        return outdated

    def _is_active(self, head: Head) -> bool:
        waits = HELD in head.subqueues or head.damage or head.siding
        return bool(waits) or max(head.last_active or 0, head.erased or 0) >= self._since

    async def _active(self) -> AsyncIterator[str]:
        for prefix in map(partition_prefix, self._workflows):
            async for row in table.rows_of(self._store.scan_partitions, prefix, HEAD):
                if (head := head_in(row)) and self._is_active(head):
                    yield row.partition

    async def _recent(self, copy: KeyCopy) -> AsyncIterator[Transaction]:
        """The transactions that it has in line, has set aside, or has lately settled."""
        state, before = copy.state(), None
        async for _, queued in state.queued(HELD):
            yield queued.transaction
        for row in copy.rows() if state.head.damage or state.head.siding else ():
            if row.name != HEAD and not PAGE.fullmatch(row.name):
                with suppress(Malformed, NewerFormat):
                    request = decode_request(row.data)
                    for transaction in request.transactions if isinstance(request, Pack) else ():
                        yield transaction
        while (page := await state.history_before(before)) and page[0][1].at >= self._since:
            for _, entry in page:
                if isinstance(entry, Judged):
                    yield entry.transaction
            before = page[-1][0]
