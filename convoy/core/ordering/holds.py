"""A key's hold: why its line stands still, when to try again, and when to call a person.

A key has at most one hold, and it is about the front of the line. It begins when that transaction
has its turn and does not settle, or cannot have its turn. It keeps one `blocker` token, whatever
its kind becomes, until it is cleared: the transaction has left the line, or another has come to
stand before it. Operators quote the token, so a request that is late can hit nothing else. A retry
keeps the token and the hold's age, so one that is in vain spoils nobody else's correction.

Only a `retrying` hold ends by itself, at `retry_at`. The line makes no attempt under any other, so
no verdict can befall one, and the table below says so. A hold that only a person can end raises its
to-do at once, and any other once it has lasted.

This is the one module that changes a hold, and every change goes through the table.
"""

from enum import Enum, auto

from msgspec.structs import replace

from convoy.core.execution import retries
from convoy.core.execution.draft import Draft
from convoy.core.execution.executor import Verdict
from convoy.core.storage.entries import Cause
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Blocked, Hold, HoldKind


class Event(Enum):
    FAILED = auto()
    """Its rule raised, or is presumed to have, and attempts are left."""
    NOT_YET = auto()
    """Its rule asked to be tried later. This spends no attempt."""
    HOPELESS = auto()
    """Trying again cannot help: it is malformed, out of attempts, or must not be passed over."""
    NUMBER_MISSING = auto()
    """A lower sequence number has not come."""
    DEAD_LETTERED = auto()
    """It came back from a dead-letter queue, and may have been overtaken."""
    PAGE_LOST = auto()
    """One of the key's rows is gone. The hold that it had comes back with the row."""
    RETRIED = auto()
    """An operator has asked for another try, with all its attempts anew."""
    CLEARED = auto()


_AFTER_A_TURN: dict[Event, HoldKind | None] = {
    Event.FAILED: "retrying",
    Event.NOT_YET: "retrying",
    Event.HOPELESS: "poison",
}
_ALWAYS: dict[Event, HoldKind | None] = {Event.CLEARED: None, Event.PAGE_LOST: "damaged"}

TRANSITIONS: dict[HoldKind | None, dict[Event, HoldKind | None]] = {
    None: {
        **_AFTER_A_TURN,
        Event.NUMBER_MISSING: "gap",
        Event.DEAD_LETTERED: "recovered",
        Event.PAGE_LOST: "damaged",
    },
    "retrying": {**_AFTER_A_TURN, Event.RETRIED: "retrying", **_ALWAYS},
    "gap": {Event.NUMBER_MISSING: "gap", **_ALWAYS},  # it narrows as later numbers come
    "poison": {Event.RETRIED: "retrying", **_ALWAYS},
    "recovered": _ALWAYS,
    "damaged": {Event.CLEARED: None},
}

_NEEDS_A_PERSON = ("poison", "recovered")
_AGAIN = "it is to be tried again, after: "


def _kind_after(draft: Draft, event: Event) -> HoldKind | None:
    kind = draft.head.hold.kind if draft.head.hold else None
    assert event in TRANSITIONS[kind], f"{event} cannot befall a key whose hold is {kind}"
    return TRANSITIONS[kind][event]


def _after(draft: Draft, event: Event, position: str, id: str | None, reason: str) -> Hold:
    """The hold that an event leads to, with no retry set."""
    kind, hold = _kind_after(draft, event), draft.head.hold
    assert kind is not None
    if hold and event is not Event.PAGE_LOST:
        return replace(
            hold, kind=kind, position=position, reason=reason, retry_at=None, timed=False
        )
    return Hold(kind, str(draft.state.next_number()), position, id, reason, draft.clock())


def lets_through(draft: Draft) -> bool:
    hold = draft.head.hold
    return hold is None or (hold.retry_at is not None and hold.retry_at <= draft.clock())


def attempts(draft: Draft) -> int:
    return draft.head.hold.attempts if draft.head.hold else 0


# Beginning, and going on


async def block(draft: Draft, position: str, transaction: Transaction, verdict: Verdict) -> None:
    """Hold the key behind a transaction that had its turn and did not settle."""
    retry, failures = draft.workflow.retry, attempts(draft) + 1
    about = position, transaction.id, verdict.reason
    if verdict.kind == "not_yet":
        hold = _after(draft, Event.NOT_YET, *about)
        snoozes = hold.snoozes + 1
        retry_at = retries.after_not_yet(draft, snoozes, verdict.after)
        hold = replace(hold, snoozes=snoozes, retry_at=retry_at, timed=bool(verdict.after))
    elif verdict.kind == "failed" and failures < retry.attempts:
        hold = _failed(draft, *about)
    else:
        hold = _after(draft, Event.HOPELESS, *about)
        hold = replace(hold, attempts=failures, malformed=verdict.kind == "malformed")
    if await _announce(draft, hold):
        draft.outcomes.append((transaction, "poison" if hold.kind == "poison" else "retrying"))


def _failed(draft: Draft, position: str, id: str, reason: str) -> Hold:
    hold = _after(draft, Event.FAILED, position, id, reason)
    failures = hold.attempts + 1
    return replace(hold, attempts=failures, retry_at=retries.after_failure(draft, failures))


def presume_failure(draft: Draft, position: str, id: str, reason: str) -> str:
    """Count an attempt before it is made, and tell nobody. Returns the blocker's token."""
    draft.head.hold = hold = _failed(draft, position, id, reason)
    return hold.blocker


def take_back_failure(draft: Draft) -> None:
    assert draft.head.hold is not None
    draft.head.hold = replace(draft.head.hold, attempts=draft.head.hold.attempts - 1)


async def wait_for_number(draft: Draft, position: str, reason: str) -> None:
    await _announce(draft, _after(draft, Event.NUMBER_MISSING, position, None, reason))


async def narrow_gap(draft: Draft, position: str, reason: str) -> None:
    """The gap now ends at an earlier position. That is no news for the history."""
    draft.head.hold = _after(draft, Event.NUMBER_MISSING, position, None, reason)
    await raise_todo(draft, reword=True)


async def wait_for_operator(draft: Draft, position: str, id: str, reason: str) -> None:
    await _announce(draft, _after(draft, Event.DEAD_LETTERED, position, id, reason))


def follow(draft: Draft, position: str) -> None:
    """The blocker has another position, and is still at the front."""
    if draft.head.hold:
        draft.head.hold = replace(draft.head.hold, position=position)


async def restart(draft: Draft) -> None:
    """Let the blocker have its turn at once. The reason changes, so that any result is news."""
    was = draft.head.hold
    assert was is not None
    reason = _AGAIN + was.reason.removeprefix(_AGAIN)
    hold = _after(draft, Event.RETRIED, was.position, was.transaction, reason)
    draft.head.hold = replace(hold, attempts=0, snoozes=0, malformed=False, retry_at=draft.clock())
    await raise_todo(draft, reword=True)


def hasten(draft: Draft) -> None:
    """A rule that said "not yet" may have been waiting for what an operator has just done."""
    hold = draft.head.hold
    if hold and hold.snoozes and hold.retry_at and not hold.timed:
        draft.head.hold = replace(hold, retry_at=draft.clock())


async def _announce(draft: Draft, hold: Hold) -> bool:
    """Set the hold, and return whether it is news. The same "not yet", however often, is not."""
    before, draft.head.hold = draft.head.hold, hold
    same = before and (before.reason, before.attempts) == (hold.reason, hold.attempts)
    if news := not same or hold.kind == "poison":
        entry = Blocked(draft.clock(), hold.kind, hold.transaction, hold.reason, hold.attempts)
        draft.state.record(entry)
    await raise_todo(draft, reword=news)
    return news


async def raise_todo(draft: Draft, *, reword: bool = False) -> None:
    """If it is time for the hold's to-do."""
    hold = draft.head.hold
    if hold is None or (hold.flagged and not reword):
        return
    if hold.flagged or hold.kind in _NEEDS_A_PERSON or draft.has_lasted(hold.since):
        who = f"{hold.transaction!r} blocks the key" if hold.transaction else "The key waits"
        await draft.todo(Cause.HOLD, hold.kind, f"{who}: {hold.reason}", hold.transaction)
        draft.head.hold = replace(hold, flagged=True)


# Ending


async def clear(draft: Draft) -> None:
    _kind_after(draft, Event.CLEARED)
    draft.head.hold = None
    await draft.state.close_todo(Cause.HOLD)


# Damage


async def interrupt(draft: Draft, reason: str) -> Hold | None:
    """Hold the key as damaged, and return the hold that it had."""
    before = draft.head.hold
    draft.head.hold = replace(_after(draft, Event.PAGE_LOST, "", None, reason), flagged=True)
    text = f"The key is damaged: {reason}. Restore that row and retry, or erase the key."
    await draft.todo(Cause.DAMAGE, "damaged", text)
    return before


async def reinstate(draft: Draft, before: Hold | None) -> None:
    _kind_after(draft, Event.CLEARED)
    draft.head.hold = before
    await draft.state.close_todo(Cause.DAMAGE)
