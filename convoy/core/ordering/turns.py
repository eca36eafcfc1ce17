"""Giving transactions their turns, in order, until one cannot go.

With an empty line, a transaction has its turn as it arrives, and is never written anywhere but the
history. That is the usual case, and a pack's are then run together (`execution/streak.py`).
Otherwise it joins the line, and `release` works from the front.
"""

from operator import attrgetter

from convoy.core.define.workflow import Parsed
from convoy.core.execution import journal, streak
from convoy.core.execution.draft import Draft, Resume
from convoy.core.execution.executor import POSTPONED, Verdict
from convoy.core.ordering import crashes, expiry, holds, line, loops, sequence, settlement, window
from convoy.core.storage import positions
from convoy.core.storage.messages import TEST_OP, Transaction
from convoy.core.storage.records import HELD, TOOK_EFFECT, Outcome, Queued

_flaw, _op, _sequence = map(attrgetter, ("flaw", "op", "sequence"))
_extras = attrgetter("reply", "origin", "end", "source")


async def join(draft: Draft, queued: Queued, parsed: Parsed, fingerprint: str | None) -> None:
    """Take in a new transaction. `fingerprint` is None if its id is another's."""
    transaction, verdict = queued.transaction, None
    in_turn = transaction.sequence in (None, draft.head.next_sequence)
    if in_turn and HELD not in draft.head.subqueues and draft.may_run:
        verdict = await _judge(draft, queued, parsed, fingerprint, held=False)
        if verdict is None:
            return
    position = await line.enter(draft, queued, fingerprint)
    if verdict:
        await _block(draft, position, queued, verdict)
        return
    if not queued.spent:
        draft.outcomes.append((transaction, "waiting"))
    await release(draft)


async def join_in_streaks(
    draft: Draft, transactions: list[Transaction], contents: list[Parsed]
) -> int:
    """Take in new transactions, while each can have its turn at once. Returns how many that was."""
    head, taken = draft.head, 0
    if not _are_plain(draft, transactions, contents):
        return 0
    turns = zip(transactions, contents, strict=True)
    while taken < len(transactions) and HELD not in head.subqueues and draft.may_run:
        if draft.environment.effectful:
            break
        run = await streak.run(draft, turns)
        if run.transactions:
            sequence.spend(head, run.transactions[-1])
            settlement.conclude_streak(draft, run)
            taken += len(run.transactions)
        if run.broken_by:
            queued, fingerprint = Queued(run.broken_by[0]), run.broken_by[1].fingerprint
            if _blocks(draft, queued, run.verdict):
                position = await line.enter(draft, queued, fingerprint)
                await _block(draft, position, queued, run.verdict)
            else:
                sequence.spend(head, queued.transaction)
                await settlement.conclude(draft, queued, run.verdict, fingerprint)
            taken += 1
    return taken


def _are_plain(draft: Draft, transactions: list[Transaction], contents: list[Parsed]) -> bool:
    """Whether each has nothing to go through but its rule, as the numbers are in order too."""
    head, first, size = draft.head, transactions[0], len(transactions)
    if head.erased or head.ended or head.suspects or any(map(_flaw, contents)):
        return False
    if [*map(_extras, transactions)] != [(None, None, False, first.source)] * size:
        return False
    ops, start = set(map(_op, transactions)), head.next_sequence
    if TEST_OP in ops or (
        draft.workflow.has_internal_ops and any(map(draft.workflow.is_internal, ops))
    ):
        return False
    return [*map(_sequence, transactions)] in ([None] * size, [*range(start, start + size)])


async def catch_up(draft: Draft) -> None:
    """Do whatever time, an operator or a new version of the workflow has made possible."""
    hold = draft.head.hold
    crashes.mark_suspects(draft)
    if hold and hold.malformed and not draft.suspended:
        blocker = await draft.state.queued_at(HELD, hold.position)
        is_ranked = blocker and not window.flaw(draft, hold.position, blocker)
        if blocker and is_ranked and draft.workflow.parse(blocker.transaction).flaw is None:
            await holds.clear(draft)
    async for position, queued in expiry.overdue(draft):
        if not queued.reason and await journal.read(draft.state, queued.transaction.id):
            expiry.unwatch(draft.state, position, queued)  # it will be poison at its turn
        else:
            reason = queued.reason or _refusal(draft, queued) or ""
            await withdraw(draft, position, queued, "rejected", reason)
    await release(draft)
    await holds.raise_todo(draft)


async def release(draft: Draft) -> None:
    """Give waiting transactions their turns, until one cannot go or the draft is full."""
    state = draft.state
    take_turn = _take_ranked_turn if draft.head.window else _take_turn
    while (
        state.count(HELD)
        and draft.may_run
        and (holds.lets_through(draft) or crashes.is_charged(draft))
    ):
        position = None
        for position, queued in await state.peek_lazily(HELD):
            if not (draft.may_run and await take_turn(draft, position, queued)):
                return
        assert position, "the line is counted longer than it is"  # rather than spin


async def withdraw(
    draft: Draft,
    position: str,
    queued: Queued,
    outcome: Outcome,
    reason: str,
    into: str | None = None,
) -> None:
    """Settle a waiting transaction without its rule. Its number is still spent in turn."""
    transaction = queued.transaction
    await line.leave(draft, position, queued)
    if transaction.sequence is not None or transaction.end:
        await line.enter(draft, sequence.placeholder(transaction), None, position)
    fingerprint = None if queued.reason else draft.workflow.parse(transaction).fingerprint
    await settlement.settle(draft, queued, outcome, fingerprint, reason, into)


async def _take_ranked_turn(draft: Draft, position: str, queued: Queued) -> bool:
    """Returns whether the next in line may follow."""
    if await window.keeps_back(draft, position, queued):
        return False
    if not window.governs(draft, position):
        return await _take_turn(draft, position, queued)
    transaction, latest = queued.transaction, len(draft.outcomes)
    rank = window.rank(draft, transaction)
    is_unranked, late = positions.is_unranked(position), window.lateness(draft, rank)
    if is_unranked and isinstance(rank, str):
        await holds.block(draft, position, transaction, Verdict("malformed", rank))
        return False
    if is_unranked or (late and queued.since is not None):
        fingerprint = draft.workflow.parse(transaction).fingerprint
        await line.leave(draft, position, queued)
        if late:  # one has gone ahead of it
            await settlement.settle_late(draft, queued, fingerprint, late)
        else:  # what it could not be compared with has gone
            await line.enter_by_rank(draft, queued, fingerprint, rank)
        return late is not None
    has_left = await _take_turn(draft, position, queued)
    if any(outcome in TOOK_EFFECT for _, outcome in draft.outcomes[latest:]):
        window.note_applied(draft, rank)
    return has_left


async def _take_turn(draft: Draft, position: str, queued: Queued) -> bool:
    """Returns whether it has left the line."""
    transaction = queued.transaction
    if not draft.head.ended and not sequence.is_due(draft.head, transaction):
        gap = sequence.gap_before(draft.head, position)
        await holds.wait_for_number(draft, position, sequence.describe(gap))
        return False
    if queued.recovered:
        await holds.wait_for_operator(draft, position, transaction.id, queued.recovered)
        return False
    parsed = draft.workflow.parse(transaction)
    fingerprint = None if queued.reason else parsed.fingerprint
    if verdict := await _judge(
        draft, queued, parsed, fingerprint, held=draft.state.count(HELD) > 1
    ):
        await _block(draft, position, queued, verdict)
        return False
    await line.leave(draft, position, queued)
    return True


async def _judge(
    draft: Draft, queued: Queued, parsed: Parsed, fingerprint: str | None, *, held: bool
) -> Verdict | None:
    """Settle a transaction whose turn it is, or return the verdict that blocks it."""
    if queued.spent:
        verdict = None
    elif refusal := queued.reason or _refusal(draft, queued):
        doubt = not queued.reason and await journal.doubt(
            draft.state, queued.transaction.id, refusal
        )
        if doubt:
            return Verdict("hopeless", draft.settings.fit_to_keep(doubt))
        verdict = Verdict("rejected", refusal)
    elif parsed.flaw is not None:
        return Verdict("malformed", draft.settings.fit_to_keep(parsed.flaw))
    elif crashes.needs_charge(draft):
        return crashes.SUSPECT
    elif draft.environment.expects_effect(queued.transaction) and not draft.is_clean:
        return POSTPONED
    elif (origin := queued.transaction.origin) and (
        runaway := await loops.runaway(draft.state, origin)
    ):
        return runaway
    else:
        verdict = await draft.executor.apply(draft, queued.transaction, parsed, held=held)
        if draft.head.suspects and verdict is not POSTPONED:
            crashes.clear_one(draft)
        if _blocks(draft, queued, verdict):
            return verdict
    sequence.spend(draft.head, queued.transaction)
    if verdict:
        await settlement.conclude(draft, queued, verdict, fingerprint)
    return None


def _blocks(draft: Draft, queued: Queued, verdict: Verdict) -> bool:
    if verdict.kind != "rejected":
        return verdict.kind != "accepted"
    # A rejection that is final, or that bounces, leaves an operator nothing to do.
    is_settled = verdict.final or queued.transaction.has_bounce
    return draft.workflow.on_reject == "hold" and not is_settled


def _refusal(draft: Draft, queued: Queued) -> str | None:
    """Why it is rejected without its rule, if it is."""
    if draft.head.ended and queued.entry is None:
        return "it follows the end of the sequence"
    if draft.workflow.has_internal_ops and (forgery := draft.workflow.forgery(queued.transaction)):
        return forgery
    return expiry.missed(draft, queued) if queued.transaction.reply else None


async def _block(draft: Draft, position: str, queued: Queued, verdict: Verdict) -> None:
    if verdict is POSTPONED:
        draft.resume = Resume(draft.charged)
    elif verdict is crashes.SUSPECT:
        await crashes.charge(draft, position, queued.transaction)
    else:
        crashes.take_back_charge(draft)
        await holds.block(draft, position, queued.transaction, verdict)
        if verdict.kind == "hopeless" and expiry.missed(draft, queued):
            expiry.waive(draft.state, position, queued)  # so that an operator's retry runs it
