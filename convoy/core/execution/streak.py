"""Streaks: a pack's transactions as one attempt, for as long as they simply apply.

Most rules set a field or two, and perhaps remember something. An attempt of their own, a mark to
roll back to and an entry in the history would each cost more than that. So a streak has one attempt
and one mark, which stays good while the rules leave the head alone, and its history is one piece.

The first transaction that does more, or fails, ends the streak. To the attempt it looks as if that
one had been alone: it is saved or rolled back, and gets the verdict. No rule is run twice.

The piece is not yet among the draft's bytes while the streak runs. It is no larger than its
message, and so no larger than one transaction's entry can be, for which a commit always has room.
"""

from collections.abc import Iterator

from msgspec import Struct

from convoy.core.define.workflow import Parsed
from convoy.core.execution.context import Context, end
from convoy.core.execution.draft import Draft
from convoy.core.execution.executor import ACCEPTED, Verdict
from convoy.core.execution.lifecycle_executor import attempt_op, run_op
from convoy.core.execution.machine import Machine
from convoy.core.storage.messages import Transaction

Turn = tuple[Transaction, Parsed]


class Streak(Struct):
    """The transactions that were kept. They are yet to be settled."""

    first: int
    """Their numbers in the history start here."""
    transactions: list[Transaction] = []
    fingerprints: list[str] = []
    at: float = 0
    """When the last of them had its turn."""
    broken_by: Turn | None = None
    verdict: Verdict = ACCEPTED
    """On the one that broke it."""


async def run(draft: Draft, turns: Iterator[Turn]) -> Streak:
    """There must be a first turn. It takes no more of them than it runs."""
    streak, first = Streak(draft.head.counter + 1), next(turns)
    machine = Machine(draft, first[0])
    streak.verdict = await attempt_op(draft, machine, _run(draft, machine, streak, first, turns))
    return streak


async def _run(
    draft: Draft, machine: Machine, streak: Streak, turn: Turn | None, turns: Iterator[Turn]
) -> None:
    streak.broken_by = turn
    while turn:
        transaction, parsed = turn
        context = Context(machine, draft.environment, False)
        await run_op(draft, machine, context, parsed)
        if not machine.keep_if_plain():
            return
        end(context)
        streak.transactions.append(transaction)
        streak.fingerprints.append(parsed.fingerprint)
        streak.at = machine.time
        streak.broken_by = turn = next(turns, None) if draft.has_room else None
        if turn:
            machine.turn_to(turn[0])
