"""Deadlines by which a transaction must have its turn: a sender's `receiveBy`.

A deadline can pass anywhere in the line, so each has an entry that sorts by time. The head keeps a
time that is no later than the earliest, for the alarm.
"""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from convoy.core.execution.draft import Draft
from convoy.core.outgoing.replies import iso
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, Queued


def deadline_of(queued: Queued) -> float | None:
    """A transaction that an operator has put back in line has no deadline."""
    reply = queued.transaction.reply
    return reply.receive_by if reply and queued.entry is None else None


def missed(draft: Draft, queued: Queued) -> str | None:
    """Why it is to be rejected, if its deadline has passed."""
    deadline = deadline_of(queued)
    if deadline is not None and draft.clock() >= deadline:
        return f"it was not received by {iso(deadline)}"
    return None


def watch(state: KeyState, position: str, queued: Queued) -> None:
    if (deadline := deadline_of(queued)) is not None:
        state.payloads.put(entries.deadline(deadline, position), deadline)
        earliest = state.head.next_expiry
        state.head.next_expiry = deadline if earliest is None else min(earliest, deadline)


def unwatch(state: KeyState, position: str, queued: Queued) -> None:
    """Call it once the transaction has left the line."""
    if (deadline := deadline_of(queued)) is not None:
        state.payloads.delete(entries.deadline(deadline, position))
    if not state.count(HELD):
        state.head.next_expiry = None


def waive(state: KeyState, position: str, queued: Queued) -> None:
    transaction = queued.transaction
    assert transaction.reply is not None
    unwatch(state, position, queued)
    patient = replace(transaction, reply=replace(transaction.reply, receive_by=None))
    state.requeue(HELD, position, replace(queued, transaction=patient))


async def overdue(draft: Draft) -> AsyncIterator[tuple[str, Queued]]:
    """As many as the draft has room for, with their positions. The caller must unwatch each."""
    state, head = draft.state, draft.head
    while head.next_expiry is not None and head.next_expiry <= draft.clock() and draft.has_room:
        head.next_expiry = None
        soonest = await state.payloads.scan(entries.DEADLINES, entries.end_of(entries.DEADLINES))
        for name, raw in soonest:
            head.next_expiry = float(bytes(raw))
            if head.next_expiry > draft.clock() or not draft.has_room:
                return
            queued = await state.queued_at(HELD, position := entries.position_of(name))
            assert queued is not None
            yield position, queued
