"""Transactions arriving at a key: telling news from repeats, corrections and conflicts.

An id stands for the first content that came under it. What comes under it later is:

    a repeat        the same content. It changes nothing, though it may bring a sequence number.
    a correction    other content, while the first is poison or is sure to be. It takes its place.
    a conflict      other content otherwise. It is rejected, and so kept.
    unknowable      anything, once an erasure has left nothing to compare with. It is dropped.
"""

from msgspec.structs import replace

from convoy.core import identity
from convoy.core.errors import NewerFormat
from convoy.core.line import IN_LINE, Line, placeholder
from convoy.core.messages import Pack, Transaction
from convoy.core.replies import TEST_OP
from convoy.core.stored import HELD, Judged, Parked, Seen, Todo
from convoy.core.workflow import Reading

_RESENT = (
    "it has no id, and its message has the same MessageId and body as an earlier one, so it may"
    " be a resend; dismiss it if so, or correct it to apply it again"
)
_DROPPED = (
    "Transactions came under ids that the key had before it was erased. Nothing is left to compare"
    " them with, so they were taken for repeats, and dropped. If any was new, it needs a new id."
)


async def receive(line: Line, pack: Pack) -> Pack | None:
    """Admit as much of a pack as one commit can hold, and return the rest."""
    late = pack.recovered or pack.corrected
    former_place = await line.former_place(pack.transactions[0]) if late else None
    for index, transaction in enumerate(pack.transactions):
        if line.step.is_full:
            return replace(pack, transactions=pack.transactions[index:])
        await _admit(line, transaction, former_place, pack.recovered)
    return None


async def _admit(
    line: Line, transaction: Transaction, former_place: str | None, recovered: bool
) -> None:
    step, state = line.step, line.step.state
    seen = await state.seen_transaction(transaction.id)
    if not seen and transaction.alias and (seen := await state.seen_transaction(transaction.alias)):
        transaction = replace(transaction, id=transaction.alias)
    if step.head.erased and _is_forgotten(line, transaction, seen):
        step.outcomes.append((transaction, "dropped"))
        todo = Todo("dropped", step.workflow.role, _DROPPED, step.clock(), closable=True)
        await state.open_todo("dropped", todo)
        return

    reading = step.workflow.read(transaction)
    numbered = transaction.sequence is not None and await line.is_new_number(transaction.sequence)
    resent = False
    if seen and await _repeats(line, transaction, seen, reading):
        if not (resent := await _may_be_another(line, transaction, seen)):
            step.outcomes.append((transaction, "duplicate"))
            if numbered:
                await _take_number(line, transaction, seen, reading)
            return
    elif seen and reading.flaw and step.outdated:
        raise NewerFormat("only a newer version can tell a repeat from a conflict here")

    if transaction.reply or transaction.op == TEST_OP:
        await step.replies.arrived(transaction, step.clock())
    claim = None if seen else reading.fingerprint
    if transaction.op == TEST_OP and not seen:
        await line.settle(Parked(transaction), "tested", claim)
        return

    step.head.transactions += 1
    refusal = None
    if resent:
        state.note_content(transaction.id, _message_mark(transaction))
        refusal = _RESENT
    elif seen:
        if await _awaits_correction(line, seen):
            await line.correct(seen.where.removeprefix(IN_LINE), transaction, "its producer")
            await line.release()
            return
        state.note_content(transaction.id, reading.fingerprint)
        refusal = f"its id {transaction.id!r} was already used with other content"
    elif step.head.erased:
        refusal = "the key was erased"
    elif transaction.sequence is not None and not numbered:
        refusal = f"sequence {transaction.sequence} was already used, or given up on"

    if refusal and not numbered:
        await line.settle(Parked(transaction), "rejected", claim, refusal)
    elif former_place and not refusal:
        await _put_back(line, transaction, reading, former_place, recovered)
    else:
        await line.join(Parked(transaction, refusal), reading, claim)


def _is_forgotten(line: Line, transaction: Transaction, seen: Seen | None) -> bool:
    if seen:
        return not seen.fingerprint
    return line.step.head.forgot_derived_ids and identity.is_from_content(transaction.id)


async def _repeats(line: Line, transaction: Transaction, seen: Seen, reading: Reading) -> bool:
    fingerprint, step = reading.fingerprint, line.step
    if fingerprint == seen.fingerprint or await step.state.has_content(transaction.id, fingerprint):
        return True
    # Equal content can have two fingerprints: under two versions of a workflow, or if one of its
    # validators draws on the time or on chance.
    first = await _first(line, seen)
    if first is None:
        return False
    same_text = first.fields == transaction.fields and first.flaw in (None, transaction.flaw)
    return same_text or step.workflow.read(first).fingerprint == fingerprint


async def _may_be_another(line: Line, transaction: Transaction, seen: Seen) -> bool:
    """Whether a repeat with no id or number came in a message of its own, and not redelivered.

    Its producer either sent one transaction twice, or gave two equal ones one MessageId.
    """
    if not transaction.derived or transaction.sequence is not None or transaction.op == TEST_OP:
        return False
    first = await _first(line, seen)
    if first is None or first.place == transaction.place:
        return False
    return not await line.step.state.has_content(transaction.id, _message_mark(transaction))


def _message_mark(transaction: Transaction) -> str:
    return f"@{transaction.place[0]}"


async def _take_number(line: Line, repeat: Transaction, seen: Seen, reading: Reading) -> None:
    """A repeat has a new number. The lower of its numbers is its turn, and the other is spent."""
    assert repeat.sequence is not None
    if await line.step.state.is_vacated(repeat.sequence):
        return
    position, waiting = seen.where.removeprefix(IN_LINE), await _waiting(line, seen)
    if waiting and line.comes_before(repeat.sequence, position):
        moved = replace(waiting.transaction, sequence=repeat.sequence, end=repeat.end)
        await line.park(replace(waiting, transaction=moved), seen.fingerprint)
        await line.vacate(position, waiting)
        await line.release()
    else:
        await line.join(placeholder(repeat), reading, None)


async def _first(line: Line, seen: Seen) -> Transaction | None:
    """The transaction that an id stands for, unless retention has removed it."""
    found = await _waiting(line, seen) or await line.step.state.entry(seen.where)
    return found.transaction if isinstance(found, Parked | Judged) else None


async def _waiting(line: Line, seen: Seen) -> Parked | None:
    if not seen.where.startswith(IN_LINE):
        return None
    return await line.step.state.parked_at(HELD, seen.where.removeprefix(IN_LINE))


async def _awaits_correction(line: Line, seen: Seen) -> bool:
    """Whether the id's transaction is poison, or is sure to be at its turn."""
    waiting, hold = await _waiting(line, seen), line.step.head.hold
    if waiting is None:
        return False
    if hold and hold.kind == "poison" and IN_LINE + hold.position == seen.where:
        return True
    return line.step.workflow.read(waiting.transaction).flaw is not None


async def _put_back(
    line: Line, transaction: Transaction, reading: Reading, after: str, recovered: bool
) -> None:
    if transaction.sequence is None:  # a number keeps its turn for it
        transaction = line.out_of_turn(transaction)
    note = "it was recovered from a dead-letter queue, and " + (
        "later transactions had already applied"
        if transaction.overtaken
        else "nothing later has applied"
    )
    parked = Parked(transaction, recovered=note if recovered else None)
    await line.put_back(parked, reading.fingerprint, after)
    line.step.outcomes.append((transaction, "waiting"))
    await line.release()
