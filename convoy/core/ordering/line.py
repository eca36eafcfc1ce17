"""A key's line: the transactions that wait their turn, in the subqueue `held`.

Each has a position that sorts where it belongs, so the front of the line is the subqueue's first
entry. Entering and leaving go through here, which keeps the line's ids, deadlines, windows and hold
in draft with it.
"""

from msgspec.structs import replace

from convoy.core.execution import journal, monitoring, numbers
from convoy.core.execution.draft import Draft
from convoy.core.ordering import crashes, expiry, holds, sequence, window
from convoy.core.storage import entries, positions
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD, Queued, Rank


async def enter(
    draft: Draft, queued: Queued, fingerprint: str | None, position: str | None = None
) -> str:
    """Bind its id to it under `fingerprint`, which is None if an earlier one owns the id."""
    state, head, transaction = draft.state, draft.head, queued.transaction
    sequence.note_in_line(head, transaction)
    if head.window and not position and not draft.workflow.order:
        window.end(draft)
    position = state.enqueue(HELD, queued, position or sequence.position_for(state, transaction))
    if fingerprint is not None:
        state.bind(transaction.id, entries.queued(HELD, position), fingerprint)
    expiry.watch(state, position, queued)
    if head.window:
        window.watch(state, position, queued)
    if head.hold and position < head.hold.position:  # it is the new front
        if head.hold.kind == "gap" and not sequence.is_due(head, transaction):
            gap = sequence.gap_before(head, position)
            await holds.narrow_gap(draft, position, sequence.describe(gap))
        else:
            await holds.clear(draft)
    return position


async def enter_by_rank(
    draft: Draft, queued: Queued, fingerprint: str, rank: Rank | str, former: str = ""
) -> None:
    """It keeps its `former` position among equals, if its rank is what it was."""
    position, queued = window.place(draft, queued, rank)
    if isinstance(rank, Rank) and positions.have_one_rank(position, former):
        position = former
    window.commit_before_effects(draft)
    await enter(draft, queued, fingerprint, position)


async def keep_turn(draft: Draft) -> None:
    """Put the front out of reach of lower ranks, if its effects have begun, or may have."""
    state, head, ranks = draft.state, draft.head, window.in_force(draft)
    if not (ranks and (head.has_journals or head.suspects) and state.count(HELD)):
        return
    [(former, queued), *_] = await state.peek(HELD)
    if not await _may_have_begun(draft, former, queued):
        return
    position = positions.begun(ranks.base, state.next_number())
    seen = await state.seen_transaction(queued.transaction.id)
    assert seen is not None
    holds.follow(draft, position)
    await enter(draft, replace(queued, since=None), seen.fingerprint, position)
    await leave(draft, former, queued)


async def _may_have_begun(draft: Draft, position: str, front: Queued) -> bool:
    """Whether the front's effects may have begun. False unless it still stands at its rank."""
    if positions.has_begun(position) or positions.is_unranked(position) or front.recovered:
        return False
    if not window.governs(draft, position):
        return False
    if await journal.read(draft.state, front.transaction.id):
        return True
    is_late = window.lateness(draft, window.rank(draft, front.transaction))
    return bool(draft.head.suspects) and not (
        is_late or await window.keeps_back(draft, position, front)
    )


async def leave(draft: Draft, position: str, queued: Queued) -> None:
    state, hold = draft.state, draft.head.hold
    state.dequeue(HELD, position)
    expiry.unwatch(state, position, queued)
    if draft.head.window:
        window.unwatch(state, position, queued)
    if hold and hold.position == position:
        numbers.give(draft.head, queued.transaction.id)
        await holds.clear(draft)
    if not state.count(HELD):
        crashes.clear_all(draft)
        monitoring.prompt_all(draft)  # their rules may have held back while the key was held


async def former_place(draft: Draft, late: Transaction) -> str:
    """The position that a transaction which missed its turn would have followed."""
    position = positions.of_number(draft.head.next_sequence - 1)
    async for waiting_at, waiting in draft.state.queued(HELD):
        if not waiting.transaction.came_after(late):
            position = waiting_at
    return position


def recovery_note(transaction: Transaction) -> str:
    return "it was recovered from a dead-letter queue, and " + (
        "later transactions had already applied"
        if transaction.overtaken
        else "nothing later has applied"
    )


async def put_back(draft: Draft, queued: Queued, fingerprint: str, behind: str) -> None:
    """Let in a transaction that missed its turn, at its `former_place` unless it has a number."""
    transaction, position = queued.transaction, None
    numbers.pass_the_line(draft.state)
    if transaction.sequence is None:
        position = positions.put_back(behind, transaction.place, draft.state.next_number())
    await enter(draft, queued, fingerprint, position)
