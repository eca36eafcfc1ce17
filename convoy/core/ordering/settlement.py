"""Writing a transaction's final outcome: its history, its id, its to-do and its replies."""

from collections.abc import Awaitable

from msgspec.structs import replace

from convoy.core.execution import sending, versions
from convoy.core.execution.draft import Draft
from convoy.core.execution.executor import Verdict
from convoy.core.execution.streak import Streak
from convoy.core.outgoing import sends
from convoy.core.storage import entries
from convoy.core.storage.entries import Cause
from convoy.core.storage.messages import Transaction, is_behind
from convoy.core.storage.records import REJECTED, Head, Judged, Outcome, Queued


def out_of_turn(head: Head, transaction: Transaction) -> Transaction:
    """A transaction that missed its turn, marked if later ones have applied since."""
    return replace(transaction, overtaken=_is_passed(head, transaction))


def _is_passed(head: Head, transaction: Transaction) -> bool:
    if head.latest_applied is None:
        return False
    if head.latest_source == transaction.source:
        at = head.latest_at or transaction.at
        return is_behind(head.latest_applied, at, transaction.place, transaction.at)
    # The numbers of two queues say nothing of each other. Format 1 did not note the time.
    return (head.latest_at or head.last_active or 0) >= transaction.at


def was_refused_after(head: Head, transaction: Transaction) -> bool:
    """Whether a later one has been rejected or skipped."""
    if head.latest_refused is None:
        return False
    source, place, at = head.latest_refused
    if source == transaction.source:
        return is_behind(place, at, transaction.place, transaction.at)
    return at > transaction.at


def conclude(
    draft: Draft, queued: Queued, verdict: Verdict, fingerprint: str | None
) -> Awaitable[None]:
    """Settle a transaction that was accepted or rejected at its turn."""
    if verdict.kind == "rejected":
        return settle(draft, queued, "rejected", fingerprint, verdict.reason, final=verdict.final)
    head, transaction = draft.head, queued.transaction
    _note_applied(head, transaction)
    if transaction.origin and head.live:
        sending.pass_on_chain(draft.state, transaction, draft.clock())
    outcome: Outcome = "parked" if verdict.subqueue else "applied"
    return settle(draft, queued, outcome, fingerprint, None, verdict.subqueue)


def conclude_streak(draft: Draft, streak: Streak) -> None:
    """All that `conclude` would do for each, as none of them has anyone to tell."""
    state, transactions = draft.state, streak.transactions
    _note_applied(draft.head, transactions[-1])
    versions.stamp(draft)
    state.touch(streak.at)
    state.record_applied(streak.first, streak.at, transactions)
    state.bind_all([it.id for it in transactions], streak.first, streak.fingerprints)
    draft.outcomes += [(it, "applied") for it in transactions]


def _note_applied(head: Head, transaction: Transaction) -> None:
    # Format 1 stored a place without its time. That place may be from a queue that was since made
    # again, and no new place would ever pass it, so it is replaced.
    if not _is_passed(head, transaction) or not (head.latest_at or transaction.overtaken):
        head.latest_applied, head.latest_at = transaction.place, transaction.at
        head.latest_source = transaction.source


async def settle_late(draft: Draft, queued: Queued, fingerprint: str, reason: str) -> None:
    skips = draft.workflow.late == "skip"
    await settle(draft, queued, "skipped" if skips else "rejected", fingerprint, reason)


async def settle(
    draft: Draft,
    queued: Queued,
    outcome: Outcome,
    fingerprint: str | None,
    reason: str | None = None,
    into: str | None = None,
    *,
    final: bool = False,
) -> None:
    """`fingerprint` is None if an earlier one owns the id. `into` is a subqueue to keep it in."""
    state, transaction, now = draft.state, queued.transaction, draft.clock()
    state.touch(now)
    bounces = False
    if (origin := transaction.origin) and outcome in ("rejected", "skipped"):
        if origin.is_bounce:  # nobody else is left to tell, so it must not go quietly
            outcome, final = "rejected", False
        elif origin.if_rejected:
            bounces = final = True
    entry = state.record(Judged(now, outcome, transaction, reason, queued.entry, final))
    draft.outcomes.append((transaction, outcome))
    if fingerprint is not None:
        state.bind(transaction.id, entries.history(entry), fingerprint)
    if outcome in ("rejected", "skipped") and not was_refused_after(draft.head, transaction):
        draft.head.latest_refused = transaction.source, transaction.place, transaction.at
    if outcome == "rejected" and not final:
        position = state.enqueue(REJECTED, Queued(transaction, reason, entry=entry))
        text = f"{transaction.id!r}{_whence(transaction)} was rejected: {reason}"
        await draft.todo(Cause.rejection(position), "rejected", text, transaction.id)
    elif into:
        state.enqueue(into, Queued(transaction, reason, entry=entry))
    if bounces:
        sends.bounce(state, transaction, reason or outcome, now)
    if transaction.reply or outcome == "tested":
        await draft.replies.settled(transaction, outcome, reason, now)


def _whence(transaction: Transaction) -> str:
    if (origin := transaction.origin) is None:
        return ""
    return f", {'a bounce' if origin.is_bounce else 'a send'} from {origin.key},"
