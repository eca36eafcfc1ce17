"""Order without gapless numbers: `order_by`, `window` and `late`.

Nothing shows that a version or a time is missing, so a transaction waits a while for lower ones. It
waits in the ordinary line, at a position made of its rank. Its *window* closes once `window` has
passed since it was enqueued, and then it and all lower ones have their turns. The front is the
lowest, so that comes to one rule: **the front may go if any window in the line has closed.** Each
window has an entry that sorts by time, and the head remembers how far the line is known to be ripe.

The clock alone cannot close a window. After a backlog every window has passed, while what was
enqueued within it is still on its way. So the key takes two *looks*:

    first    The window has passed, and no forwarder is at work on anything enqueued before its end.
             All of that has therefore been sent to the key's session.
    second   A wake-up sent after the first look has come. It joined the tail of the session,
             so all of that has also arrived.

A first look that is itself late may follow an outage, from which the forwarders are not yet back.
The second then waits a little, and asks about them again. To close late is always safe: it only
means that fewer transactions are late.

A transaction is *late* if it ranks below the last that applied. Two kinds stand before all ranks:
one whose effects have begun, which nothing may overtake, and one that cannot be ranked. That is
poison at once, as it might be the lowest.

All these positions start with one `base`, which is a place at the end of the line as it was when
the field came into force. So whatever joined the line under other rules goes first, in its order.
"""

from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from convoy.core.define.order import common_kind
from convoy.core.errors import Malformed
from convoy.core.execution.draft import Draft
from convoy.core.ordering import sequence
from convoy.core.storage import entries, positions
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD, LATE, Queued, Rank, Wait, Window

_INSTANT = 0.001
_PUNCTUAL_SECONDS = 1
_RESTART_SECONDS = 10
_LONGEST_RECHECK_SECONDS = 60


def in_force(draft: Draft) -> Window | None:
    """None unless the key's line is being ordered by the workflow's present `order_by`."""
    window, order = draft.head.window, draft.workflow.order
    return window if window and order and window.base and window.field == order.field else None


def governs(draft: Draft, position: str) -> bool:
    window = in_force(draft)
    return window is not None and position.startswith(window.base)


def change(state: KeyState, **changes: Any) -> None:
    assert state.head.window is not None
    state.head.window = replace(state.head.window, **changes)


def commit_before_effects(draft: Draft) -> None:
    """The draft has changed whose turn it is, which must be stored before any effect starts."""
    draft.runs = max(draft.runs, 1)


def begin(draft: Draft) -> Window:
    """What had applied before is remembered for as long as the field stays the same."""
    if window := in_force(draft):
        return window
    before, order = draft.head.window, draft.workflow.order
    assert order is not None
    last = before.last if before and before.field == order.field else None
    base = positions.base_of_ranks(sequence.end_of_line(draft.state))
    draft.head.window = window = Window(order.field, base, last.kind if last else "", last)
    return window


def end(draft: Draft) -> None:
    """A transaction is joining the end of the line, and no rank may come to stand before it."""
    change(draft.state, base="", wait=None)


def unnumbered(draft: Draft, transaction: Transaction) -> Transaction:
    """A number orders nothing here, unless it fills a gap from before `order_by`."""
    head, number = draft.head, transaction.sequence
    if number is None and not transaction.end:
        return transaction
    if number is not None and head.next_sequence <= number < head.highest_sequence:
        return transaction
    return replace(transaction, sequence=None, end=False)


# Ranks


def rank(draft: Draft, transaction: Transaction) -> Rank | str:
    """Its rank among the key's transactions, or why it has none."""
    window, order = begin(draft), draft.workflow.order
    assert order is not None
    try:
        found = order.rank(transaction)
    except Malformed as error:
        return draft.settings.fit_to_keep(transaction.flaw or str(error))
    if kind := common_kind(window.kind, found.kind):
        return replace(found, kind=kind)
    return draft.settings.fit_to_keep(
        f"{order.field} {found.text} cannot be ordered: it is {found.kind}, and each of the key's"
        f" others is {window.kind}"
    )


def lateness(draft: Draft, found: Rank | str) -> str | None:
    """Why it is late, if it is."""
    window = begin(draft)
    if isinstance(found, str) or window.last is None or found.code >= window.last.code:
        return None
    return draft.settings.fit_to_keep(
        f"{LATE}{window.field} {found.text} is below {window.last.text},"
        f" which {window.last.transaction!r} has applied"
    )


def flaw(draft: Draft, position: str, queued: Queued) -> str | None:
    """Why a transaction in line cannot be ranked."""
    if governs(draft, position) and positions.is_unranked(position):
        return found if isinstance(found := rank(draft, queued.transaction), str) else None
    return None


def note_applied(draft: Draft, found: Rank | str) -> None:
    if isinstance(found, Rank) and not lateness(draft, found):
        change(draft.state, last=found, kind=found.kind)


def place(draft: Draft, queued: Queued, found: Rank | str) -> tuple[str, Queued]:
    """Its position, and when its window began. One that an operator lets overtake has no window."""
    window, state, transaction = begin(draft), draft.state, queued.transaction
    if isinstance(found, str):
        return positions.unranked(window.base, state.next_number()), replace(queued, since=None)
    if found.kind != window.kind:
        change(state, kind=found.kind)
    # It was not here when the last windows closed, and so must wait for looks of its own.
    since: float | None = max(transaction.at, window.closed + _INSTANT)
    if transaction.overtaken:
        since = None
    position = positions.ranked(window.base, found.code, state.next_number())
    return position, replace(queued, since=since)


# Windows


def watch(state: KeyState, position: str, queued: Queued) -> None:
    assert state.head.window is not None
    if queued.since is not None:
        state.payloads.put(entries.window(queued.since, position), queued.since)
    if (wait := state.head.window.wait) and (queued.since or 0) < wait.since:
        change(state, wait=None)


def unwatch(state: KeyState, position: str, queued: Queued) -> None:
    """Call it once the transaction has left the line."""
    window = state.head.window
    assert window is not None
    if queued.since is not None:
        state.payloads.delete(entries.window(queued.since, position))
    if not state.count(HELD):
        change(state, ripe="", wait=None, kind=window.last.kind if window.last else "")
    elif position == window.ripe:
        change(state, ripe="")


async def keeps_back(draft: Draft, position: str, queued: Queued) -> bool:
    """Whether the front of the line must wait. If so, the key knows afterwards until when."""
    state, window, order = draft.state, draft.head.window, draft.workflow.order
    assert window is not None
    if window.rewind:
        return True
    has_window = queued.since is not None and governs(draft, position)
    if order and has_window and position > window.ripe and not draft.head.hold:
        soonest = await state.payloads.first_under(entries.WINDOWS)
        closed = takewhile(lambda it: float(bytes(it[1])) <= window.closed, soonest)
        if not (ripe := [entries.position_of(name) for name, _ in closed]):
            since = float(bytes(soonest[0][1]))
            until = since + order.seconds
            if window.wait is None or window.wait.until != until:
                change(state, wait=Wait(since, until, look_at=max(until, draft.clock())))
            return True
        change(state, ripe=max(ripe))
    if window.wait:
        change(state, wait=None)
    return False


async def look(draft: Draft, token: int | None) -> None:
    """Take whichever look is due. `token` is that of the wake-up that has come, if one has."""
    state, now, order = draft.state, draft.clock(), draft.workflow.order
    window = draft.head.window
    assert window is not None
    if (wait := window.wait) is None or now < wait.look_at:
        return
    if order is None or wait.until != wait.since + order.seconds:  # a deploy has changed it
        change(state, wait=None)
        return
    if wait.counter is not None and (token is None or token <= wait.counter):
        return
    forwarded = await draft.environment.forwarded()
    if forwarded < wait.until:
        delay = min(2 * wait.delay or 1, _LONGEST_RECHECK_SECONDS)
        change(state, wait=Wait(wait.since, wait.until, now + delay, delay=delay))
    elif wait.counter is None:
        lag = now - wait.look_at
        second = now + (min(lag, _RESTART_SECONDS) if lag > _PUNCTUAL_SECONDS else 0)
        looked = replace(wait, look_at=second, counter=draft.head.counter, forwarded=forwarded)
        change(state, wait=looked)
    else:
        closed = max(min(forwarded, wait.forwarded) - order.seconds, wait.since)
        change(state, closed=closed, wait=None)
        commit_before_effects(draft)
