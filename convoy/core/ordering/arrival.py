"""Transactions arriving at a key: telling news from repeats, corrections and conflicts.

An id stands for the first content that came under it. What comes under it later is:

    a repeat        the same content. It changes nothing, though it may bring a sequence number.
    a correction    other content, while the first is poison or is sure to be. It takes its place.
    a conflict      other content otherwise. It is rejected, and so kept.
    unknowable      anything, once an erasure has left nothing to compare with. It is dropped.

A send's id is its sender's alone, so even then a second copy is a repeat. It can conflict only if
that sender was restored from a backup. It does not bounce then, as the first may have applied.
"""

from operator import attrgetter

from msgspec.structs import replace

from convoy.core import ids
from convoy.core.define.workflow import Parsed
from convoy.core.errors import NewerFormat
from convoy.core.execution import journal
from convoy.core.execution.draft import Draft, Resume
from convoy.core.ordering import corrections, line, ranked, sequence, settlement, turns, window
from convoy.core.outgoing import sends
from convoy.core.storage import entries, erasure, positions
from convoy.core.storage.entries import Cause
from convoy.core.storage.messages import TEST_OP, Pack, Transaction
from convoy.core.storage.records import HELD, Judged, Queued, Seen, Todo

_id, _alias = attrgetter("id"), attrgetter("alias")
_RESENT = (
    "it has no id, and its message has the same MessageId and body as an earlier one, so it may"
    " be a resend; dismiss it if so, or correct it to apply it again"
)
_IN_DOUBT = (
    "the key was erased while a row of its ids was missing, so this may have applied before, and"
    " does not bounce; look for its id in a backup, repair its sender if it is new, and dismiss it"
)
_DROPPED = (
    "Transactions came under ids that the key had before it was erased. Nothing is left to compare"
    " them with, so they were taken for repeats, and dropped. If any was new, it needs a new id."
)


async def receive(draft: Draft, pack: Pack) -> Pack | None:
    """Admit as much of a pack as one commit can hold, and return the rest."""
    if draft.workflow.order:
        return await _receive_ranked(draft, pack)
    if pack.in_turn and not await _is_overtaken(draft, pack):
        pack = replace(pack, recovered=False, in_turn=False)
    late = pack.recovered or pack.corrected
    former_place = await line.former_place(draft, pack.transactions[0]) if late else None
    news = await _read_ahead(draft, pack.transactions)
    taken = await turns.join_in_streaks(draft, pack.transactions, news) if news and not late else 0
    draft.head.transactions += taken
    for index, transaction in enumerate(pack.transactions[taken:], taken):
        # An effect must wait for a commit. Staying in its message is as durable as joining the
        # line, and saves the writes.
        waits = draft.environment.expects_effect(transaction) and not draft.is_clean
        if (waits and HELD not in draft.head.subqueues and draft.may_run) or draft.is_full:
            return replace(pack, transactions=pack.transactions[index:])
        if late and index and transaction.source != pack.transactions[index - 1].source:
            former_place = await line.former_place(draft, transaction)  # senders share packs
        await _admit(
            draft, transaction, former_place, pack.recovered, news[index] if news else None
        )
        if former_place and transaction.sequence:  # what has no number follows it
            former_place = max(former_place, positions.of_number(transaction.sequence))
    return None


async def _read_ahead(draft: Draft, transactions: list[Transaction]) -> list[Parsed]:
    """Their contents, if all their ids are new, as is usual.

    One job is done faster for a whole pack than in turn with the others, as its code stays in the
    processor's caches. Effects end a draft early, so with those it would be done in vain.
    """
    if len(transactions) < 2 or draft.environment.effectful or not draft.workflow.lifecycles:
        return []
    if any(map(_alias, transactions)) or not await draft.state.are_new([*map(_id, transactions)]):
        return []
    return [*map(draft.workflow.parse, transactions)]


async def _receive_ranked(draft: Draft, pack: Pack) -> Pack | None:
    """Each goes where its rank puts it, so even a recovered one needs no `former_place`."""
    for index, transaction in enumerate(pack.transactions):
        if draft.is_full:
            draft.resume = Resume()  # no turns, until the rest has joined
            return replace(pack, transactions=pack.transactions[index:])
        transaction = window.unnumbered(draft, transaction)
        is_timely = pack.in_turn and not window.lateness(draft, window.rank(draft, transaction))
        recovered = pack.recovered and not is_timely
        await _admit(draft, transaction, None, recovered, by_rank=transaction.sequence is None)
    return None


async def _is_overtaken(draft: Draft, pack: Pack) -> bool:
    """Whether a later transaction got here first. One that was rejected, or waits, counts too."""
    if all(it.sequence is not None for it in pack.transactions):  # a number keeps its turn
        return False
    head, last = draft.head, pack.transactions[-1]
    if settlement.out_of_turn(head, last).overtaken or settlement.was_refused_after(head, last):
        return True
    async for _, waiting in draft.state.queued(HELD):
        if waiting.transaction.came_after(last):
            return True
    return False


async def _admit(
    draft: Draft,
    transaction: Transaction,
    former_place: str | None,
    recovered: bool,
    news: Parsed | None = None,
    *,
    by_rank: bool = False,
) -> None:
    """`news` is its content, if its id is known to be new."""
    state = draft.state
    seen = None if news else await state.seen_transaction(transaction.id)
    if not seen and transaction.alias and (seen := await _seen_as_alias(draft, transaction)):
        transaction = replace(transaction, id=transaction.alias)
    if draft.head.erased and (origin := transaction.origin):
        if seen or origin.key == draft.head.key:  # the erasure has cancelled those to itself
            draft.outcomes.append((transaction, "duplicate" if seen else "dropped"))
            return
    elif draft.head.erased and _is_forgotten(draft, transaction, seen):
        draft.outcomes.append((transaction, "dropped"))
        todo = Todo("dropped", draft.workflow.role, _DROPPED, draft.clock(), closable=True)
        await state.open_todo(Cause.DROPPED, todo)
        return

    parsed = news or draft.workflow.parse(transaction)
    numbered = transaction.sequence is not None and await sequence.is_free(
        state, transaction.sequence
    )
    resent = False
    if seen and await _repeats(draft, transaction, seen, parsed):
        if not (resent := await _may_be_another(draft, transaction, seen)):
            draft.outcomes.append((transaction, "duplicate"))
            if numbered:
                await _take_number(draft, transaction, seen, parsed)
            return
    elif seen and parsed.flaw and draft.outdated:
        raise NewerFormat("only a newer version can tell a repeat from a conflict here")

    if transaction.reply or transaction.op == TEST_OP:
        await draft.replies.arrived(transaction, draft.clock())
    fingerprint = None if seen else parsed.fingerprint
    if transaction.op == TEST_OP and not seen:
        await settlement.settle(draft, Queued(transaction), "tested", fingerprint)
        return

    draft.head.transactions += 1
    refusal = None
    if resent:
        note_message(draft, transaction)
        refusal = _RESENT
    elif seen:
        if position := await _position_to_correct(draft, seen):
            await corrections.replace_waiting(draft, position, transaction, "its producer")
            await turns.release(draft)
            return
        state.note_content(transaction.id, parsed.fingerprint)
        transaction = sends.without_bounce(transaction)
        refusal = f"its id {transaction.id!r} was already used with other content"
    elif draft.head.erased:
        refusal = "the key was erased"
        if transaction.origin and erasure.may_have_lost_id(draft.head, transaction.at):
            transaction, refusal = sends.without_bounce(transaction), _IN_DOUBT
    elif transaction.sequence is not None and not numbered:
        refusal = f"sequence {transaction.sequence} was already used, or given up on"
        # It was dead-lettered in flight, and an operator then skipped its turn unawares.
        if doubt := await journal.doubt(state, transaction.id, refusal):
            refusal = draft.settings.fit_to_keep(doubt)

    if refusal and not numbered:
        await settlement.settle(draft, Queued(transaction), "rejected", fingerprint, refusal)
    elif former_place and not refusal:
        await _put_back(draft, transaction, parsed, former_place, recovered)
    elif by_rank:
        await ranked.join(draft, transaction, parsed.fingerprint, recovered)
    else:
        await turns.join(draft, Queued(transaction, refusal), parsed, fingerprint)


async def _seen_as_alias(draft: Draft, transaction: Transaction) -> Seen | None:
    """An envelope may share its id with an unrelated transaction, which is then no earlier line."""
    alias = transaction.alias or ""
    seen = await draft.state.seen_transaction(alias)
    if seen is None or not seen.fingerprint or ids.is_from_content(alias):
        return seen
    first, parsed = await _first(draft, seen), draft.workflow.parse(transaction)
    was_a_line = first is not None and first.alias is not None
    is_same = was_a_line or await _repeats(draft, replace(transaction, id=alias), seen, parsed)
    return seen if is_same else None


def _is_forgotten(draft: Draft, transaction: Transaction, seen: Seen | None) -> bool:
    if seen:
        return not seen.fingerprint
    return draft.head.forgot_derived_ids and (
        transaction.derived or ids.is_from_file(transaction.id)
    )


async def _repeats(draft: Draft, transaction: Transaction, seen: Seen, parsed: Parsed) -> bool:
    if draft.head.window and await _brings_rank(draft, transaction, seen):
        return False
    fingerprint = parsed.fingerprint
    if fingerprint == seen.fingerprint or await draft.state.has_content(
        transaction.id, fingerprint
    ):
        return True
    # Equal content can have two fingerprints: under two versions of a workflow, or if one of its
    # validators draws on the time or on chance.
    first = await _first(draft, seen)
    if first is None:
        return False
    same_text = first.fields == transaction.fields and first.flaw in (None, transaction.flaw)
    return same_text or draft.workflow.parse(first).fingerprint == fingerprint


async def _brings_rank(draft: Draft, transaction: Transaction, seen: Seen) -> bool:
    """An op need not declare the field of `order_by`, so a correction may have the same content."""
    position, waiting = await _waiting(draft, seen)
    if waiting is None or not window.flaw(draft, position, waiting):
        return False
    return not isinstance(window.rank(draft, transaction), str)


async def _may_be_another(draft: Draft, transaction: Transaction, seen: Seen) -> bool:
    """Whether a repeat with no id or number came in a message of its own, and not redelivered.

    Its producer either sent one transaction twice, or gave two equal ones one MessageId.
    """
    if not transaction.derived or transaction.sequence is not None or transaction.op == TEST_OP:
        return False
    first = await _first(draft, seen)
    if (first is None and draft.head.erased) or (first and first.place == transaction.place):
        return False
    return not await draft.state.has_content(transaction.id, _message_mark(transaction))


def note_message(draft: Draft, transaction: Transaction) -> None:
    """Remember the message of one with no id, so as to know that message if it is redelivered."""
    if transaction.derived:
        draft.state.note_content(transaction.id, _message_mark(transaction))


def _message_mark(transaction: Transaction) -> str:
    return f"@{transaction.place[0]}"


async def _take_number(draft: Draft, repeat: Transaction, seen: Seen, parsed: Parsed) -> None:
    """For a repeat under a new number: move a waiting original down to it, or else spend it."""
    assert repeat.sequence is not None
    position, waiting = await _waiting(draft, seen)
    if waiting and positions.of_number(repeat.sequence) < position:
        await corrections.renumber(draft, position, waiting, repeat, seen.fingerprint)
        await turns.release(draft)
    elif not await sequence.was_given_back(draft.state, repeat):
        await turns.join(draft, sequence.placeholder(repeat), parsed, None)


async def _first(draft: Draft, seen: Seen) -> Transaction | None:
    """The transaction that an id stands for, unless retention has removed it."""
    _, waiting = await _waiting(draft, seen)
    found = waiting or await draft.state.entry(seen.where)
    return found.transaction if isinstance(found, Queued | Judged) else None


async def _waiting(draft: Draft, seen: Seen) -> tuple[str, Queued | None]:
    """The id's position in line and its transaction, if it is there."""
    position = entries.position_in_line(seen.where)
    return (position, await draft.state.queued_at(HELD, position)) if position else ("", None)


async def _position_to_correct(draft: Draft, seen: Seen) -> str | None:
    """Where the id's transaction stands, if it is poison or is sure to be at its turn."""
    (position, waiting), hold = await _waiting(draft, seen), draft.head.hold
    if waiting is None:
        return None
    is_poison = hold is not None and (hold.kind, hold.position) == ("poison", position)
    is_poison = is_poison or positions.is_unranked(position)
    return position if is_poison or draft.workflow.parse(waiting.transaction).flaw else None


async def _put_back(
    draft: Draft, transaction: Transaction, parsed: Parsed, after: str, recovered: bool
) -> None:
    if transaction.sequence is None:  # a number keeps its turn for it
        transaction = settlement.out_of_turn(draft.head, transaction)
    queued = Queued(transaction, recovered=line.recovery_note(transaction) if recovered else None)
    await line.put_back(draft, queued, parsed.fingerprint, after)
    draft.outcomes.append((transaction, "waiting"))
    await turns.release(draft)
