"""Reading a key's history: as events, and for what led to an action or came of it."""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from convoy.core.outgoing.replies import iso
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import Acted, Blocked, Entry, Judged, Moved, Polled, Sent, Stepped
from convoy.operate.paging import Place, bad_cursor
from convoy.operate.results import KeyName, moment
from convoy.operate.results.actions import Sequel
from convoy.operate.results.keys import Event, TransactionView

_LONGEST_FOLD = 2000
_NEAR = 2000
"""How many entries from an action its cause or its sequel is looked for."""
_TOO_LATE = ("any more", "something else now", "is not open", "look again")


def events(
    state: KeyState, cursor: str | None, *, oldest_first: bool, fold: bool
) -> AsyncIterator[Event]:
    """Those beyond the cursor, which is that of an event's `place`."""
    start = Place.read(cursor).item
    if start and not (start.isdecimal() and len(start) <= 12):
        raise bad_cursor()
    edge = int(start) if start else None
    found = state.history(edge or 0) if oldest_first else _before(state, edge)
    each = (_event(number, entry) async for number, entry in found)
    return _folded(each) if fold else each


def place(event: Event) -> Place:
    return Place(str(event.number))


async def _folded(each: AsyncIterator[Event]) -> AsyncIterator[Event]:
    """With each run of routine polls as one event, which has the number of its last."""
    run: Event | None = None
    async for event in each:
        is_routine = event.outcome == "polled" and event.type == "poll"
        if run and is_routine and run.repeats < _LONGEST_FOLD:
            run = replace(run, number=event.number, repeats=run.repeats + 1, until=event.at)
            continue
        if run:
            yield run
        if not (run := event if is_routine else None):
            yield event
    if run:
        yield run


async def sequel(state: KeyState, action: int, id: str) -> tuple[Sequel, str]:
    """How a transaction fared at the turn that an action gave it, and words to end a receipt."""
    async for number, entry in state.history(action):
        if isinstance(entry, Judged) and entry.transaction.id == id:
            if entry.outcome in ("applied", "parked"):
                return "applied", ""
            return "rejected", f", but it was {entry.outcome}: {entry.reason}"
        if isinstance(entry, Blocked) and entry.transaction == id:
            return "held", f", but it holds the key again: {entry.reason}"
        if number > action + _NEAR:
            break
    return "waiting", ", and it has yet to have its turn"


async def forestalled(state: KeyState, action: int, refused: Acted) -> str:
    """Words to end the refusal of an action that came too late, which say who was first."""
    if any(sign in refused.detail for sign in _TOO_LATE):
        async for number, entry in _before(state, action):
            if isinstance(entry, Acted) and entry.done:
                at = f"{moment(entry.at):%Y-%m-%d %H:%M:%S}Z"
                return f". The last to act was {entry.by}, who {entry.detail} at {at}"
            if number < action - _NEAR:
                break
    return ""


async def _before(state: KeyState, before: int | None) -> AsyncIterator[tuple[int, Entry]]:
    while page := await state.history_before(before):
        for item in page:
            yield item
        before = page[-1][0]


def _event(number: int, entry: Entry) -> Event:
    at = moment(entry.at)
    match entry:
        case Judged(outcome=outcome, reason=reason):
            it = TransactionView.of(entry.transaction)
            return Event(number, at, "transaction", it.id, outcome, reason, it)
        case Blocked(kind=kind, transaction=id, reason=reason):
            return Event(number, at, "hold", id or "", kind, reason, attempts=entry.attempts)
        case Moved(kind=kind, id=id, source=source, target=target):
            return Event(number, at, "transition", id, target, entity=kind, previous=source)
        case Polled(kind=kind, id=id, error=error):
            status = "waiting" if entry.waiting else "failed" if error else "polled"
            return Event(number, at, "poll", id, status, error, entity=kind)
        case Acted(kind=kind, done=done, detail=detail, by=by):
            return Event(number, at, "action", kind, "done" if done else "refused", detail, by=by)
        case Sent(to=to, due=due):
            it = TransactionView.of(entry.transaction)
            is_bounce = it.sender is not None and it.sender.refusal is not None
            status = "scheduled" if due else "bounced" if is_bounce else "sent"
            detail = f"to {to}" + (f", due at {iso(int(due))}" if due else "")
            return Event(number, at, "send", it.id, status, detail, it, to=KeyName.of(to))
        case Stepped(transaction=id, name=name, done=done):
            return Event(number, at, "step", name, "done" if done else "started", f"of {id!r}")
