"""A key's one alarm: the earliest time that anything is due, which is stored in its head.

Each alarm has a wake-up: a scheduled message, which cannot be recalled, and may come twice, early
or never. So it carries no instruction. It only makes the key look at the clock, and its token says
whether the key still counts on it. A needless one costs a look. The index makes good a lost one.
"""

from msgspec.structs import replace

from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, Alarm, Head

_FURTHEST_SECONDS = 366 * 24 * 60 * 60  # what lies further off gets another alarm then


def next_due(state: KeyState, now: float, rules_from: float, todo_after: float) -> float | None:
    """When the key next has something to do. What needs rules waits at least until `rules_from`."""
    head, hold = state.head, state.head.hold
    if state.is_damaged:
        return None
    of_rules: list[float | None] = []
    for watch in head.live.values():
        of_rules += watch.poll_at, watch.deadline, watch.todo_at
    window = head.window
    if hold:
        of_rules.append(hold.retry_at)
    elif window and window.wait:
        of_rules.append(window.wait.look_at)
    elif HELD in head.subqueues:
        of_rules.append(now)
    times = [max(at, rules_from) for at in of_rules if at is not None]
    if hold and not hold.flagged:
        times.append(hold.since + todo_after)
    if window and window.rewind:
        times.append(now)
    if head.next_expiry is not None:
        times.append(head.next_expiry)
    if head.delayed:
        times.append(head.delayed.due)
    if head.former_payloads:
        times.append(now)
    if head.outbox:
        times += [unsent.retry_at for unsent in head.outbox.values() if unsent.retry_at is not None]
    return min(*times, now + _FURTHEST_SECONDS) if times else None


def set_for(state: KeyState, due: float | None, now: float, *, swept: bool) -> None:
    """An alarm that comes soon enough is kept, as another would be one more message."""
    head = state.head
    lost = swept and head.alarm is not None and head.alarm.due <= now
    if due is None or lost:
        head.alarm = None
    if due is not None and (head.alarm is None or max(due, now) < head.alarm.due):
        head.alarm = Alarm(state.next_number(), due, due if due > now else None)


def fire(state: KeyState, token: int, now: float) -> None:
    """Spend the alarm's token, if this is its wake-up."""
    head, alarm = state.head, state.head.alarm
    if alarm and alarm.token == token:
        head.alarm = None
        if now < alarm.due:  # the broker's clock is ahead, so aim as much later
            lead = (alarm.deliver_at or alarm.due) - now
            head.alarm = Alarm(state.next_number(), alarm.due, alarm.due + lead)


def mark_sent(head: Head) -> None:
    """Remembered in memory at once, and stored with whichever commit comes next."""
    if head.alarm:
        head.alarm = replace(head.alarm, sent=True)


def is_unsent_timer(head: Head, now: float) -> bool:
    """Whether it is set for a delayed send, which outlasts many commits and many caches.

    Marked only after each commit, it would be scheduled again by every message that loads the key.
    """
    alarm, delayed = head.alarm, head.delayed
    return bool(alarm and delayed and not alarm.sent and now < alarm.due == delayed.due)
