"""How a key makes sure that it is never forgotten: its alarm, and its rows in the index.

The alarm is a scheduled message, and does the work. The index is the safety net behind it, and
what operators' lists read. A row is written before the commit that refers to it, and is named for
that commit's version, so it may be deleted by anyone who sees the key at or past that version
without it.
"""

from typing import Literal, NamedTuple, Self

from msgspec.structs import replace

from convoy.core.state import padded
from convoy.core.step import Step
from convoy.core.stored import HELD, Alarm, Head

Reason = Literal["due", "parked", "todo", "finished"]

RECHECK_SECONDS = 15 * 60
"""The longest that a suspended key goes without looking whether its rules may run again."""
_FIRST_RECHECK_SECONDS = 60  # for a newer version, which in a rolling deploy is moments away
_FURTHEST_ALARM_SECONDS = 366 * 24 * 60 * 60  # what lies further off gets another alarm then


class IndexRow(NamedTuple):
    due: int
    partition: str
    version: int

    @classmethod
    def parse(cls, name: str) -> Self:
        due, partition, version = name.split("|")
        return cls(int(due), partition, int(version))

    @property
    def name(self) -> str:
        return f"{padded(self.due)}|{self.partition}|{self.version}"


def index_partition(workflow: str, reason: str) -> str:
    return f"!{reason}:{workflow}"


def is_stale(head: Head, reason: str, row: str) -> bool:
    return head.index.get(reason) != row and IndexRow.parse(row).version <= head.version


def finished_at(head: Head) -> float | None:
    """When a key that was once started last had anything to do, if nothing is left."""
    busy = head.live or head.subqueues or head.todos or head.outbox or head.damage
    return None if busy or head.latest_applied is None else head.last_active


def ring(step: Step, token: int) -> None:
    """Spend the alarm's token. What is due is decided by the clock, not by the message."""
    alarm, now = step.head.alarm, step.clock()
    if alarm and alarm.token == token:
        step.head.alarm = None
        if now < alarm.due:  # the broker's clock is ahead, so aim as much later
            lead = (alarm.deliver_at or alarm.due) - now
            step.head.alarm = Alarm(step.state.next_number(), alarm.due, alarm.due + lead)


def plan(step: Step, *, swept: bool) -> None:
    """Set the alarm and the index rows that the key needs after this step."""
    head, now = step.head, step.clock()
    due = _next_due(step, now)
    if head.alarm and (due is None or (swept and head.alarm.due <= now)):  # needless, or lost
        head.alarm = None
    if due is not None and (head.alarm is None or max(due, now) < head.alarm.due):
        head.alarm = Alarm(step.state.next_number(), due, due if due > now else None)

    each_batch = (
        any(watch.batch for watch in head.live.values())
        or (head.hold is not None and head.hold.malformed)  # a new version may understand it
        or head.damage is not None  # its page may be back
    )
    wanted: dict[Reason, float] = {}
    if each_batch or due is not None:
        wanted["due"] = now if each_batch or due is None else due
    if step.state.backlog or head.damage:
        wanted["parked"] = now
    if head.todos:
        wanted["todo"] = now
    if step.world.settings.retention_days and (finished := finished_at(head)):
        wanted["finished"] = finished
    if wanted or head.index:
        index: dict[str, str] = {r: _row(head, r, int(at), swept, now) for r, at in wanted.items()}
        if head.outbox or head.purge_below is not None:
            # If this invocation has lost its lock, no redelivery will flush what it leaves.
            index |= {r: row for r, row in head.index.items() if _brings_sweep(r, row, now)}
        head.index = index


def _brings_sweep(reason: str, row: str, now: float) -> bool:
    return reason in ("due", "finished") and IndexRow.parse(row).due <= now


def _row(head: Head, reason: Reason, due: int, swept: bool, now: float) -> str:
    """A row that is too early only costs a look, so the one there is kept where it can be."""
    if current := head.index.get(reason):
        listed = IndexRow.parse(current).due
        too_early = listed < due if reason == "finished" else swept and listed <= now < due
        if listed <= max(due, now) and not too_early:
            return current
    return IndexRow(max(due, 0), head.key.partition, head.version).name


def _next_due(step: Step, now: float) -> float | None:
    head, hold = step.head, step.head.hold
    if step.state.is_damaged:
        return None
    of_rules = [watch.due for watch in head.live.values()]
    if hold:
        of_rules.append(hold.retry_at)
    elif HELD in head.subqueues:
        of_rules.append(now)
    earliest = 0.0
    if step.paused:
        earliest = now + RECHECK_SECONDS
    elif step.outdated:
        waited = now - (head.outdated_since or now)
        earliest = now + min(max(waited, _FIRST_RECHECK_SECONDS), RECHECK_SECONDS)
    times = [max(at, earliest) for at in of_rules if at is not None]
    if hold and not hold.flagged:
        times.append(hold.since + step.workflow.todo_after.total_seconds())
    if head.next_expiry is not None:
        times.append(head.next_expiry)
    times += [route.retry_at for route in head.outbox.values() if route.retry_at is not None]
    return min(*times, now + _FURTHEST_ALARM_SECONDS) if times else None


def mark_sent(head: Head) -> None:
    """Remembered in memory at once, and stored with whichever commit comes next."""
    if head.alarm:
        head.alarm = replace(head.alarm, sent=True)
