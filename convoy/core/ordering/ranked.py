"""What `order_by` adds to a draft: before its request, and in place of `turns.join`."""

from msgspec.structs import replace

from convoy.core.execution.draft import Draft
from convoy.core.ordering import line, rewinds, settlement, window
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Queued


async def prepare(draft: Draft, token: int | None) -> None:
    """`token` is that of the wake-up that has come, if one has."""
    await line.keep_turn(draft)
    await window.look(draft, token)
    if draft.head.window and draft.head.window.rewind:
        await rewinds.go_on(draft)


async def join(draft: Draft, transaction: Transaction, fingerprint: str, recovered: bool) -> None:
    """Take in a new transaction. Turns begin only once its whole pack has joined the line."""
    found = window.rank(draft, transaction)
    late = window.lateness(draft, found)
    transaction = replace(transaction, overtaken=recovered and late is not None)
    if late and not recovered:
        await settlement.settle_late(draft, Queued(transaction), fingerprint, late)
        return
    note = line.recovery_note(transaction) if recovered else None
    await line.enter_by_rank(draft, Queued(transaction, recovered=note), fingerprint, found)
    draft.outcomes.append((transaction, "waiting"))
