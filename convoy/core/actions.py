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
"""

from msgspec.structs import replace

from convoy.core import erasure
from convoy.core.context import check_subqueue
from convoy.core.errors import Misconfigured, Reject
from convoy.core.line import Line
from convoy.core.messages import Action, Transaction
from convoy.core.state import history_name
from convoy.core.step import Step, Verdict
from convoy.core.stored import HELD, REJECTED, Acted, Hold, Parked, Seen
from convoy.core.workflow import Reading


async def perform(line: Line, action: Action) -> None:
    if await is_judged(line.step, action):
        return
    try:
        done, detail = True, await _KINDS[action.kind](line, action)
    except (Reject, Misconfigured) as refusal:
        done, detail = False, str(refusal)
    record(line.step, action, done, detail)


async def is_judged(step: Step, action: Action) -> bool:
    return await step.state.seen(f"a/{action.id}") is not None


def record(step: Step, action: Action, done: bool, detail: str) -> None:
    entry = step.state.record(Acted(step.clock(), action.id, action.kind, action.by, done, detail))
    step.state.ids.put(f"a/{action.id}", Seen(history_name(entry)))


async def _retry(line: Line, action: Action) -> str:
    hold, state = _hold(line, action), line.step.state
    if hold.kind == "gap":
        raise Reject(f"there is nothing to retry: {hold.reason}; send it, or skip the gap")
    if hold.kind == "recovered":  # one word frees what came back together
        async for position, parked in state.parked(HELD):
            if position != hold.position and not (parked.recovered and line.step.has_room):
                break
            state.repark(HELD, position, replace(parked, recovered=None))
    await line.holds.lift()
    return f"retried {hold.transaction!r}"


async def _skip(line: Line, action: Action, into: str | None = None) -> str:
    hold, head = _hold(line, action), line.step.head
    blocker = await line.step.state.parked_at(HELD, hold.position)
    assert blocker is not None
    if hold.kind == "gap":
        first, head.next_sequence = head.next_sequence, blocker.transaction.sequence or 0
        await line.holds.lift()
        last = head.next_sequence - 1
        return f"gave up on sequence {first}" + (f" to {last}" if last > first else "")
    await line.withdraw(hold.position, blocker, "skipped", hold.reason, into)
    return f"set {hold.transaction!r} aside" + (f" in {into}" if into else "")


async def _replace(line: Line, action: Action) -> str:
    hold = _hold(line, action)
    if hold.kind == "gap":
        raise Reject(f"there is nothing to replace: {hold.reason}; send it, or skip the gap")
    correction, _ = _well_formed(line.step, action)
    blocker = await _parked(line, HELD, hold.position)
    if blocker.transaction.sequence is not None:  # only its producer gives out numbers
        correction = replace(correction, sequence=None)
    await line.correct(hold.position, correction, action.by)
    return f"replaced {hold.transaction!r}"


async def _correct(line: Line, action: Action) -> str:
    step, rejected = line.step, await _parked(line, REJECTED, action.target)
    correction, reading = _well_formed(step, action)
    was = rejected.transaction
    assert rejected.entry is not None
    seen = await step.state.seen_transaction(was.id)
    # An id takes effect once, so the correction of a second content needs an id of its own.
    owns_id = seen is not None and seen.where == history_name(rejected.entry)
    id = was.id if owns_id else f"{was.id}~{rejected.entry}"
    correction = replace(correction, id=id, place=was.place, sequence=None, reply=was.reply)
    correction = line.out_of_turn(correction)
    verdict = await _run(line, correction, reading)
    await _resolve(line, action.target)
    claim = await line.reclaim(id, reading.fingerprint)
    await line.conclude(Parked(correction, entry=rejected.entry), verdict, claim)
    return f"corrected {was.id!r}"


async def _dismiss(line: Line, action: Action) -> str:
    subqueue = action.source or REJECTED
    if subqueue == HELD:
        raise Reject("a transaction in line is skipped, not dismissed")
    parked = await _parked(line, subqueue, action.target)
    if parked.reason is None:
        raise Reject(f"a rule parked it in {subqueue}, so it has taken effect")
    await _resolve(line, action.target, subqueue)
    return f"dismissed {parked.transaction.id!r}"


async def _resolve(line: Line, position: str, subqueue: str = REJECTED) -> None:
    line.step.state.unpark(subqueue, position)
    await line.step.state.close_todo(f"rejected/{position}")
    _look_again(line.step)


def _look_again(step: Step) -> None:
    """A rule that said "not yet" may have been waiting for just this."""
    hold = step.head.hold
    if hold and hold.snoozes and hold.retry_at:
        step.head.hold = replace(hold, retry_at=step.clock())


async def _move(line: Line, action: Action) -> str:
    state, source, destination = line.step.state, action.source or HELD, action.destination
    if destination:
        check_subqueue(state, destination)
    if source == HELD:
        if destination is None or _hold(line, action).kind == "gap":
            raise Reject("only a blocking transaction can leave its line, and only for a subqueue")
        return await _skip(line, action, destination)
    if source == REJECTED:
        raise Reject("a rejected transaction is corrected or dismissed, not moved")
    parked = await _parked(line, source, action.target)
    state.unpark(source, action.target)
    if destination:
        state.park(destination, parked)
    else:
        spent = replace(parked.transaction, sequence=None, end=False)
        again = line.out_of_turn(spent)
        claim = line.step.workflow.read(again).fingerprint
        await line.put_back(
            Parked(again, entry=parked.entry), claim, await line.former_place(again)
        )
    return f"moved {parked.transaction.id!r} from {source} to {destination or 'the line'}"


async def _apply(line: Line, action: Action) -> str:
    transaction, reading = _well_formed(line.step, action, operator=True)
    await _run(line, transaction, reading)
    _look_again(line.step)
    return f"applied {bytes(transaction.fields).decode()[:500]}"


async def _close(line: Line, action: Action) -> str:
    todo = await line.step.state.todo(action.target)
    if todo is None:
        raise Reject("that to-do is not open")
    if not todo.closable:
        raise Reject("that to-do stays open while its cause does; deal with the cause")
    await line.step.state.close_todo(action.target)
    return "closed a to-do"


async def _erase(line: Line, action: Action) -> str:
    erasure.drop_payloads(line.step.state, line.step.clock())
    await erasure.drop_fingerprints(line.step.state)
    return "erased the key"


def _hold(line: Line, action: Action) -> Hold:
    hold = line.step.head.hold
    if hold is None:
        raise Reject("the key is not held any more")
    if hold.blocker != action.target:
        raise Reject("the key is held by something else now, and nothing leaves out of turn")
    return hold


async def _parked(line: Line, subqueue: str, position: str) -> Parked:
    if parked := await line.step.state.parked_at(subqueue, position):
        return parked
    raise Reject(f"it is not in {subqueue} any more")


def _well_formed(step: Step, action: Action, operator: bool = False) -> tuple[Transaction, Reading]:
    if action.transaction is None:
        raise Reject(f"{action.kind} needs a transaction")
    reading = step.workflow.read(action.transaction, operator=operator)
    if reading.flaw:
        raise Reject(step.world.settings.fit_to_keep(f"it is malformed: {reading.flaw}"))
    return action.transaction, reading


async def _run(line: Line, transaction: Transaction, reading: Reading) -> Verdict:
    step = line.step
    if step.head.erased:
        raise Reject("the key was erased")
    if not step.may_run:
        raise Reject("rules cannot run just now (a pause, an upgrade or an outage); ask again")
    assert reading.handler is not None and reading.op is not None
    verdict = await step.apply(transaction, reading.handler, reading.op, held=line.length > 0)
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
}
