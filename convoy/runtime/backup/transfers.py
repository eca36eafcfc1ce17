"""Sends between keys that were copied at different moments.

Both ends record a send, and a bounce is a send too. Most are in both copies. Of the rest:

    Only the sender has it     It was in flight, or the receiver was copied first. It is sent again.
                               But not if its bounce has come, since the receiver might now accept
                               what the sender has already taken back.
    Only the receiver has it   The backup named the sender as outdated, missed or damaged; see
                               `cut`. A replay makes it again under the same id, unless the sender's
                               rule then decides otherwise. So it is named.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from hashlib import blake2b
from typing import Final

from convoy.core import ids
from convoy.core.jsontext import UNREADABLE
from convoy.core.keys import Key
from convoy.core.outgoing import sends
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Send, Transaction
from convoy.core.storage.pages import HEAD
from convoy.ports import Row
from convoy.runtime.backup import table
from convoy.runtime.backup.archive import Archive
from convoy.runtime.backup.key_copy import KeyCopy, head_in
from convoy.runtime.backup.reports import Restored, Unmatched
from convoy.runtime.engine import Engine

_BATCH: Final = 500


def may_have_sends(row: Row) -> bool:
    """Each has this field, so most apps' histories need not be parsed."""
    return b'"origin"' in row.data


class Transfers:
    def __init__(self, engine: Engine, result: Restored) -> None:
        self._engine = engine
        self._result = result
        # A pair leaves these when its second half is met, so that they stay small.
        self._only_sent: set[bytes] = set()
        self._only_received: set[bytes] = set()
        self._delayed: set[bytes] = set()
        """What senders have recorded, and have yet to let go."""
        self._outgoing: dict[str, list[Send]] = defaultdict(list)

    async def reconcile(self, archive: Archive) -> None:
        async for state in _keys(archive, "Matching sends"):
            with suppress(*UNREADABLE):
                await self._match(state)
        self._only_received -= self._delayed
        if self._only_sent or self._only_received:
            async for state in _keys(archive, "Repeating sends"):
                with suppress(*UNREADABLE):
                    await self._settle(state)
            for workflow in self._outgoing:
                await self._flush(workflow)

    async def _match(self, state: KeyState) -> None:
        async for send in sends.recorded(state):
            _pair(_mark(send.to, send.transaction.id), self._only_sent, self._only_received)
        async for transaction in sends.received(state):
            _pair(_mark(state.head.key, transaction.id), self._only_received, self._only_sent)
        async for send in sends.delayed(state):
            self._delayed.add(_mark(send.to, send.transaction.id))

    async def _settle(self, state: KeyState) -> None:
        key, final = state.head.key, set()
        async for send in sends.recorded(state):
            id, workflow = send.transaction.id, send.to.workflow
            if _mark(send.to, id) not in self._only_sent:
                continue
            if _mark(key, ids.of_bounce(id)) not in self._only_received:
                await self._repeat(send)
            elif sends.KEYS_OF + workflow not in state.head.outbox:  # or it may leave from there
                final.add(ids.of_bounce(id))
        async for it in sends.received(state):
            if _mark(key, it.id) in self._only_received and not await self._is_forgotten(it):
                assert it.origin
                found = Unmatched(it.id, it.op, it.origin.key, key, it.origin.cause, it.id in final)
                self._result.unmatched.append(found)

    async def _is_forgotten(self, received: Transaction) -> bool:
        """Whether an erasure or retention may have taken it from its sender's history."""
        assert received.origin
        store, sender = self._engine.backend.store, received.origin.key
        if (head := head_in(await table.read(store, sender.partition, HEAD))) is None:
            return False
        is_trimmed = head.history_since is not None or head.last_active is None
        return bool(head.erased) or (is_trimmed and received.at < self._result.began)

    async def _repeat(self, send: Send) -> None:
        if (workflow := send.to.workflow) in self._engine.workflows:
            self._outgoing[workflow].append(send)
            self._result.repeated += 1
            if len(self._outgoing[workflow]) == _BATCH:
                await self._flush(workflow)

    async def _flush(self, workflow: str) -> None:
        packs = [*sends.as_packs(self._outgoing[workflow], self._engine.settings.pack_size)]
        await table.insist(self._engine.router.send, packs, wait=True)
        self._outgoing[workflow].clear()


async def _keys(archive: Archive, doing: str) -> AsyncIterator[KeyState]:
    for partition, rows in archive.partitions(doing):
        if table.kind_of(partition) == "key":
            await asyncio.sleep(0)  # for Ctrl-C
            with closing(KeyCopy.of(partition, rows)) as copy:
                if copy.head:
                    yield copy.state()


def _mark(receiver: Key, id: str) -> bytes:
    return blake2b(f"{receiver.partition} {id}".encode(), digest_size=12).digest()


def _pair(mark: bytes, own_side: set[bytes], other_side: set[bytes]) -> None:
    if mark in other_side:
        other_side.remove(mark)
    else:
        own_side.add(mark)
