"""Operators' requests. Each names its target, so one that is late or repeated hits nothing else.

kind      target                        does
retry     the hold's blocker token      tries the blocker now, with all its attempts anew
skip      the hold's blocker token      sets the blocker aside, or gives up on the gap
replace   the hold's blocker token      puts `transaction` in the blocker's place
correct   a position in `rejected`      applies `transaction` instead, ahead of all that waits
dismiss   a position in `rejected`      lets the rejection stand, or gives up on what was moved
          (or in `source`)
move      a position in `source`        moves it to `destination`; None is its place in line
          (from `held`: the blocker token)
apply     -                             applies `transaction`, one of the operator ops, at once
close     a to-do's cause               closes a to-do that has no cause for the engine to watch
erase     -                             forgets every payload
rewind    a transaction's id            undoes its wild value of `order_by`; see `rewinds`

A send is one half of something whose other half is committed elsewhere. So where it has a bounce,
is one, or names an internal op, an operator can have it run as it was sent, or refuse it. Only if
no rule could read it may its content be changed.
"""

from msgspec.structs import replace

from convoy.core.define.workflow import Parsed
from convoy.core.errors import Misconfigured, Reject
from convoy.core.execution import journal, numbers
from convoy.core.execution.context import check_subqueue
from convoy.core.execution.draft import Draft
from convoy.core.execution.executor import Verdict
from convoy.core.ordering import (
    corrections,
    holds,
    line,
    rewinds,
    sequence,
    settlement,
    turns,
    window,
)
from convoy.core.outgoing import salvage, sends
from convoy.core.storage import entries, erasure, positions
from convoy.core.storage.entries import Cause
from convoy.core.storage.messages import Action, Transaction
from convoy.core.storage.records import HELD, REJECTED, Acted, Hold, Queued, Rank, Seen


async def perform(draft: Draft, action: Action) -> None:
    if await is_judged(draft, action):
        return
    hold = draft.head.hold
    try:
        done, detail = True, await _KINDS[action.kind](draft, action)
    except (Reject, Misconfigured) as refusal:
        done, detail = False, str(refusal)
    tries_again = done and action.kind in ("retry", "replace")
    record(draft, action, done, detail, hold.transaction if hold and tries_again else None)


async def is_judged(draft: Draft, action: Action) -> bool:
    return await draft.state.seen(entries.action(action.id)) is not None


def record(draft: Draft, action: Action, done: bool, detail: str, tries: str | None = None) -> None:
    acted = Acted(draft.clock(), action.id, action.kind, action.by, done, detail, tries)
    entry = draft.state.record(acted)
    draft.state.ids.put(entries.action(action.id), Seen(entries.history(entry)))


async def _retry(draft: Draft, action: Action) -> str:
    hold, state = _hold(draft, action), draft.state
    if hold.kind == "gap":
        raise Reject(f"there is nothing to retry: {hold.reason}; send it, or skip the gap")
    if hold.kind == "recovered":  # one word frees what came back together
        async for position, queued in state.queued(HELD):
            if position != hold.position and not (queued.recovered and draft.has_room):
                break
            state.requeue(HELD, position, replace(queued, recovered=None))
        await holds.clear(draft)
    else:
        await holds.restart(draft)
    return f"retried {hold.transaction!r}"


async def _skip(draft: Draft, action: Action, into: str | None = None) -> str:
    hold, head = _hold(draft, action), draft.head
    if hold.kind == "gap":
        gap = sequence.gap_before(head, hold.position)
        sequence.give_up_on(head, gap)
        await holds.clear(draft)
        return f"gave up on sequence {gap.start}" + (f" to {gap[-1]}" if len(gap) > 1 else "")
    blocker = await _queued(draft, HELD, hold.position)
    origin = blocker.transaction.origin
    is_owed = origin is not None and (origin.is_bounce or origin.if_rejected is not None)
    if is_owed and into:
        raise Reject("a bounce, or a send that has one, cannot be moved aside; retry or skip it")
    await turns.withdraw(draft, hold.position, blocker, "skipped", hold.reason, into)
    if origin and is_owed:
        fate = "is kept as rejected" if origin.is_bounce else f"bounces to {origin.key}"
        return f"skipped {hold.transaction!r}, which {fate}"
    return f"set {hold.transaction!r} aside" + (f" in {into}" if into else "")


async def _replace(draft: Draft, action: Action) -> str:
    hold = _hold(draft, action)
    if hold.kind == "gap":
        raise Reject(f"there is nothing to replace: {hold.reason}; send it, or skip the gap")
    correction, _ = _well_formed(draft, action)
    blocker = await _queued(draft, HELD, hold.position)
    _check_origin(draft, blocker.transaction, correction)
    if window.governs(draft, hold.position):
        _rank(draft, correction)
    if blocker.transaction.sequence is not None:  # only its producer gives out numbers
        correction = replace(correction, sequence=None)
    await corrections.replace_waiting(draft, hold.position, correction, action.by)
    return f"replaced {hold.transaction!r}{await _steps_kept(draft, blocker.transaction.id)}"


async def _correct(draft: Draft, action: Action) -> str:
    rejected = await _queued(draft, REJECTED, action.target)
    correction, _ = _well_formed(draft, action)
    was = rejected.transaction
    _check_origin(draft, was, correction)
    assert rejected.entry is not None
    seen = await draft.state.seen_transaction(was.id)
    # An id takes effect once, so the correction of a second content needs an id of its own.
    owns_id = seen is not None and seen.where == entries.history(rejected.entry)
    id = was.id if owns_id else f"{was.id}~{rejected.entry}"
    correction = replace(correction.in_place_of(was), id=id, sequence=None, reply=was.reply)
    correction = _out_of_turn(draft, correction)
    rank = _rank(draft, correction) if draft.workflow.order else None
    parsed = draft.workflow.parse(correction)  # a handler's body has the id
    if not was.derived and await corrections.has_applied(draft, was.id, parsed.fingerprint):
        raise Reject(f"{was.id!r} has already applied with this content; dismiss this rejection")
    kept = await _steps_kept(draft, id)
    verdict = await _run(draft, correction, parsed)
    if rank:
        window.note_applied(draft, rank)
    await _resolve(draft, action.target)
    await corrections.release_id(draft, id)
    if not owns_id:
        corrections.note_applied(draft, was.id, parsed.fingerprint)
    await settlement.conclude(
        draft, Queued(correction, entry=rejected.entry), verdict, parsed.fingerprint
    )
    return f"corrected {was.id!r}{kept}"


def _check_origin(draft: Draft, was: Transaction, correction: Transaction) -> None:
    workflow, origin = draft.workflow, was.origin
    if origin is None:
        if forgery := workflow.forgery(correction):
            raise Reject(forgery)
        return
    is_internal = workflow.is_internal(was.op) or workflow.is_internal(correction.op)
    if (is_internal or origin.is_bounce or origin.if_rejected) and (
        not (sent := workflow.parse(was)).flaw
        and workflow.parse(correction).fingerprint != sent.fingerprint
    ):
        raise Reject(f"{origin.key} has committed to this as it was sent, so it cannot be changed")


def _rank(draft: Draft, correction: Transaction) -> Rank:
    if isinstance(rank := window.rank(draft, correction), str):
        raise Reject(f"it is malformed: {rank}")
    return rank


def _out_of_turn(draft: Draft, transaction: Transaction) -> Transaction:
    if not draft.workflow.order:
        return settlement.out_of_turn(draft.head, transaction)
    is_late = window.lateness(draft, window.rank(draft, transaction)) is not None
    return replace(transaction, overtaken=is_late)


async def _steps_kept(draft: Draft, id: str) -> str:
    """The operator may expect a correction to do them again."""
    found = await journal.read(draft.state, id)
    done = [repr(name) for name, run in found.steps.items() if run.done] if found else []
    named = ", ".join(done[:10]) + (f" and {len(done) - 10:,} more" if len(done) > 10 else "")
    return f", without repeating the steps {named}" if done else ""


async def _dismiss(draft: Draft, action: Action) -> str:
    subqueue = action.source or REJECTED
    if subqueue == HELD:
        raise Reject("a transaction in line is skipped, not dismissed")
    queued = await _queued(draft, subqueue, action.target)
    if queued.reason is None:
        raise Reject(f"a rule parked it in {subqueue}, so it has taken effect")
    await _resolve(draft, action.target, subqueue)
    return f"dismissed {queued.transaction.id!r}"


async def _resolve(draft: Draft, position: str, subqueue: str = REJECTED) -> None:
    draft.state.dequeue(subqueue, position)
    await draft.state.close_todo(Cause.rejection(position))
    holds.hasten(draft)


async def _move(draft: Draft, action: Action) -> str:
    state, source, destination = draft.state, action.source or HELD, action.destination
    if destination:
        check_subqueue(state, destination)
    if source == HELD:
        if destination is None or _hold(draft, action).kind == "gap":
            raise Reject("only a blocking transaction can leave its line, and only for a subqueue")
        return await _skip(draft, action, destination)
    if source == REJECTED:
        raise Reject("a rejected transaction is corrected or dismissed, not moved")
    queued = await _queued(draft, source, action.target)
    state.dequeue(source, action.target)
    if destination:
        state.enqueue(destination, queued)
    else:
        spent = replace(queued.transaction, sequence=None, end=False)
        if queued.reason is None:  # a rule has accepted it once
            spent = replace(sends.without_bounce(spent), occasion=action.id)
        again = Queued(_out_of_turn(draft, spent), entry=queued.entry)
        fingerprint, number = draft.workflow.parse(spent).fingerprint, queued.transaction.sequence
        if draft.workflow.order:
            await line.enter_by_rank(draft, again, fingerprint, window.rank(draft, spent))
        else:
            behind = (
                positions.of_number(number) if number else await line.former_place(draft, spent)
            )
            await line.put_back(draft, again, fingerprint, behind)
    return f"moved {queued.transaction.id!r} from {source} to {destination or 'the line'}"


async def _apply(draft: Draft, action: Action) -> str:
    transaction, parsed = _well_formed(draft, action, operator=True)
    await _run(draft, replace(transaction, occasion=action.id), parsed)
    holds.hasten(draft)
    return f"applied {bytes(transaction.fields).decode()[:500]}"


async def _close(draft: Draft, action: Action) -> str:
    todo = await draft.state.todo(action.target)
    if todo is None:
        raise Reject("that to-do is not open")
    if not todo.closable:
        raise Reject("that to-do stays open while its cause does; deal with the cause")
    await draft.state.close_todo(action.target)
    return "closed a to-do"


async def _erase(draft: Draft, action: Action) -> str:
    active = draft.head.last_active or draft.clock()
    await salvage.drop_payloads(draft.state, draft.clock(), draft.workflow.role)
    await erasure.drop_fingerprints(draft.state, active)
    return "erased the key"


async def _rewind(draft: Draft, action: Action) -> str:
    return await rewinds.begin(draft, action.target)


def _hold(draft: Draft, action: Action) -> Hold:
    hold = draft.head.hold
    if hold is None:
        raise Reject("the key is not held any more")
    if hold.blocker != action.target:
        raise Reject("the key is held by something else now, and nothing leaves out of turn")
    return hold


async def _queued(draft: Draft, subqueue: str, position: str) -> Queued:
    if queued := await draft.state.queued_at(subqueue, position):
        return queued
    raise Reject(f"it is not in {subqueue} any more")


def _well_formed(
    draft: Draft, action: Action, operator: bool = False
) -> tuple[Transaction, Parsed]:
    if action.transaction is None:
        raise Reject(f"{action.kind} needs a transaction")
    parsed = draft.workflow.parse(action.transaction, operator=operator)
    if parsed.flaw:
        raise Reject(draft.environment.settings.fit_to_keep(f"it is malformed: {parsed.flaw}"))
    return action.transaction, parsed


async def _run(draft: Draft, transaction: Transaction, parsed: Parsed) -> Verdict:
    if draft.head.erased:
        raise Reject("the key was erased")
    numbers.pass_the_line(draft.state)
    numbers.give(draft.head, transaction.id)  # even if it is refused now, it may have run before
    if not draft.may_run:
        raise Reject("rules cannot run just now (a pause, an upgrade or an outage); ask again")
    verdict = await draft.executor.apply(
        draft, transaction, parsed, held=draft.state.count(HELD) > 0
    )
    # An action is the first thing in its draft, on a key just read, so it is never postponed.
    if verdict.kind != "accepted":
        raise Reject(verdict.reason)
    return verdict


_KINDS = {
    "retry": _retry,
    "skip": _skip,
    "replace": _replace,
    "correct": _correct,
    "dismiss": _dismiss,
    "move": _move,
    "apply": _apply,
    "close": _close,
    "erase": _erase,
    "rewind": _rewind,
}
