"""Undoing a wild value of `order_by`: one so high that all that follows it would be late.

An operator names the transaction that had it. From then on no value counts that is as high: those
that wait are rejected, and the last applied is again the one before. What came late in between, and
is late no longer, goes back in line. What the wild one's rule did stays done.

There may be more of either than one draft has room for. The line stands still until all is done.
"""

from msgspec.structs import replace

from convoy.core import ids
from convoy.core.errors import Reject
from convoy.core.execution import journal
from convoy.core.execution.draft import Draft
from convoy.core.ordering import line, turns, window
from convoy.core.storage import entries, positions
from convoy.core.storage.entries import Cause
from convoy.core.storage.records import (
    HELD,
    LATE,
    REJECTED,
    TOOK_EFFECT,
    Entry,
    Judged,
    Queued,
    Rank,
    Rewind,
)


async def begin(draft: Draft, id: str) -> str:
    """Returns what it does, or raises `Reject`."""
    state, present = draft.state, window.in_force(draft)
    if present is None:
        raise Reject("the key is not ordered by a field")
    if present.rewind:
        raise Reject("an earlier rewind is not finished; ask again")
    if (seen := await state.seen_transaction(id)) is None:
        raise Reject(f"the key has no transaction {id!r}")
    if position := entries.position_in_line(seen.where):
        wild, resume_after = await _waiting(draft, id, position), None
        detail = f"rejected {id!r}, and all that waited with {present.field} {wild.text} or above"
    else:
        wild = await _applied(draft, id, seen.where, present.last)
        resume_after, last = await _last_below(draft, wild, entries.number_of(seen.where))
        window.change(state, last=last)
        back = f"to {last.text}" if last else "to no value at all"
        detail = f"took {present.field} back from {wild.text} {back}"
    window.change(state, rewind=Rewind(wild, resume_after))
    await go_on(draft)
    return draft.settings.fit_to_keep(detail)


async def _waiting(draft: Draft, id: str, position: str) -> Rank:
    queued, hold = await draft.state.queued_at(HELD, position), draft.head.hold
    if queued is None or queued.since is None or not window.governs(draft, position):
        blocks = hold is not None and hold.position == position
        raise Reject(
            f"{id!r} blocks the key; skip or replace it" if blocks else f"{id!r} has no window"
        )
    found = window.rank(draft, queued.transaction)
    if isinstance(found, str):
        raise Reject(found)
    return found


async def _applied(draft: Draft, id: str, where: str, last: Rank | None) -> Rank:
    if last and ids.normal(last.transaction) == ids.normal(id):  # retention may have trimmed it
        return last
    found = _rank_applied(draft, await draft.state.entry(where))
    if found is None or last is None or found.code > last.code:
        raise Reject(f"{id!r} makes nothing late")
    return found


def _rank_applied(draft: Draft, entry: Entry | None) -> Rank | None:
    if not isinstance(entry, Judged) or entry.outcome not in TOOK_EFFECT:
        return None
    found = window.rank(draft, entry.transaction)
    return found if isinstance(found, Rank) else None


async def _last_below(draft: Draft, wild: Rank, before: int) -> tuple[int, Rank | None]:
    """The highest that had applied before the wild one, and its entry in the history."""
    best: tuple[int, Rank | None] = 0, None
    while page := await draft.state.history_before(before):
        for number, entry in page:
            if (found := _rank_applied(draft, entry)) and found.code < wild.code:
                if best[1] is None or found.code > best[1].code:
                    best = number, found
                assert isinstance(entry, Judged)
                if not entry.transaction.overtaken:  # so all before it are lower still
                    return best
        before = page[-1][0]
    return best


async def go_on(draft: Draft) -> None:
    """Do as much of a rewind as the draft has room for."""
    state, present = draft.state, draft.head.window
    assert present and present.rewind
    if window.in_force(draft):
        if not await _reject_waiting(draft, present.base, present.rewind.wild):
            return
        if not await _bring_back(draft, present.rewind):
            return
    window.change(state, rewind=None)
    if present.last is None and not await state.payloads.first_under(entries.WINDOWS):
        window.change(state, kind="")  # the wild one may have been of the wrong kind too


async def _reject_waiting(draft: Draft, base: str, wild: Rank) -> bool:
    """Returns whether it has finished."""
    refusal = f"an operator found its value wild: it is {wild.text} or above"
    async for position, queued in draft.state.queued(HELD, positions.ranked(base, wild.code, 0)):
        if not draft.has_room:
            return False
        reason = await journal.doubt(draft.state, queued.transaction.id, refusal) or refusal
        await turns.withdraw(
            draft, position, queued, "rejected", draft.settings.fit_to_keep(reason)
        )
    return True


async def _bring_back(draft: Draft, rewind: Rewind) -> bool:
    """Returns whether it has finished."""
    if (done := rewind.after) is None:
        return True
    async for number, entry in draft.state.history(after=done):
        if not draft.has_room:
            window.change(draft.state, rewind=replace(rewind, after=done))
            return False
        if isinstance(entry, Judged) and (entry.reason or "").startswith(LATE) and not entry.final:
            await _let_in(draft, number, entry, rewind.wild)
        done = number
    return True


async def _let_in(draft: Draft, number: int, late: Judged, wild: Rank) -> None:
    state, transaction = draft.state, late.transaction
    found, seen = window.rank(draft, transaction), await state.seen_transaction(transaction.id)
    if isinstance(found, str) or found.code >= wild.code or window.lateness(draft, found):
        return
    if seen is None or seen.where != entries.history(number):  # it has been corrected
        return
    if late.outcome == "rejected":
        position = entries.padded(number + 1)  # as `settlement.settle` gave it
        if await state.queued_at(REJECTED, position) is None:  # it has been dismissed
            return
        state.dequeue(REJECTED, position)
        await state.close_todo(Cause.rejection(position))
    await line.enter_by_rank(draft, Queued(transaction, entry=number), seen.fingerprint, found)
