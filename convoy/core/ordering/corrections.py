"""Changing a transaction that waits: its content, its number, or both.

A correction keeps the original's id, its place in the ledger and, unless it has its own, its reply.
It keeps the original's turn too, except where a new sequence number of its own says more:

    The original   The new number is    The correction stands
    any            before its turn      at its own number, and the original's is given back
    has a number   after it             in place, and its own number is spent in turn
    has none       the very next        in place, and its own number is spent in turn
    has none       further on           at its own number

The third row is a transaction whose number could not be read. It already stands where that number
would put it, so whatever came after it without a number stays behind it.

Under `order_by` it stands at its own rank, in the original's window, unless its effects have begun.
"""

from msgspec.structs import replace

from convoy.core.execution.draft import Draft
from convoy.core.ordering import line, sequence, window
from convoy.core.storage import entries, positions
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD, TOOK_EFFECT, Judged, Queued


async def release_id(draft: Draft, id: str) -> None:
    """Free an id to stand for a correction. A late repeat of the original is still a duplicate."""
    if seen := await draft.state.seen_transaction(id):
        draft.state.note_content(id, seen.fingerprint)
        draft.state.note_content(id, corrected_mark(seen.fingerprint))


def corrected_mark(fingerprint: str) -> str:
    return f"~{fingerprint}"


def applied_mark(fingerprint: str) -> str:
    return f"!{fingerprint}"


async def has_applied(draft: Draft, id: str, fingerprint: str) -> bool:
    """A producer that resends a rejected transaction, mended, leaves two rejections under one id.

    An operator who corrected both alike would apply it twice.
    """
    state = draft.state
    if (seen := await state.seen_transaction(id)) and seen.fingerprint == fingerprint:
        entry = await state.entry(seen.where) if seen.where.startswith(entries.HISTORY) else None
        if isinstance(entry, Judged) and entry.outcome in TOOK_EFFECT:
            return True
    return await state.has_content(id, applied_mark(fingerprint))


def note_applied(draft: Draft, id: str, fingerprint: str) -> None:
    """For a content that came under `id`, but applied under an id of its own."""
    draft.state.note_content(id, applied_mark(fingerprint))


async def replace_waiting(draft: Draft, position: str, correction: Transaction, by: str) -> None:
    state = draft.state
    old = await state.queued_at(HELD, position)
    assert old is not None
    was, number = old.transaction, correction.sequence
    await line.leave(draft, position, old)
    state.record(Judged(draft.clock(), "replaced", was, f"corrected by {by}"))
    await release_id(draft, was.id)
    fingerprint = draft.workflow.parse(correction).fingerprint
    reply = correction.reply or was.reply
    correction = replace(
        correction.in_place_of(was), id=was.id, overtaken=was.overtaken, reply=reply
    )

    if window.governs(draft, position):
        ranked = Queued(replace(correction, sequence=None, end=False), entry=old.entry)
        if positions.has_begun(position):
            await line.enter(draft, ranked, fingerprint, position)
        else:
            rank = window.rank(draft, correction)
            await line.enter_by_rank(draft, ranked, fingerprint, rank, position)
        return
    ends = was.end or correction.end
    if number is not None and number != was.sequence and await sequence.is_free(state, number):
        is_next = number == positions.number_in(position) + 1
        if positions.of_number(number) < position or (was.sequence is None and not is_next):
            await line.enter(draft, Queued(correction, entry=old.entry), fingerprint)
            await sequence.give_back(state, was)
            return
        await line.enter(draft, sequence.placeholder(correction), None)
        if was.sequence is not None:  # then the end, if it says so, comes with its own number
            ends = was.end
    in_place = replace(correction, sequence=was.sequence, end=ends)
    await line.enter(draft, Queued(in_place, entry=old.entry), fingerprint, position)


async def renumber(
    draft: Draft, position: str, waiting: Queued, repeat: Transaction, fingerprint: str
) -> None:
    """Move a waiting transaction to the lower number under which it was sent again."""
    moved = replace(waiting.transaction, sequence=repeat.sequence, end=repeat.end)
    await line.enter(draft, replace(waiting, transaction=moved), fingerprint)
    await line.leave(draft, position, waiting)
    await sequence.give_back(draft.state, waiting.transaction)
