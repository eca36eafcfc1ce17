"""The wake-ups that the keys of one lane message need, grouped into few messages.

A lane runs one message at a time. If a service hangs for a hundred of its keys, a hundred separate
retries would keep it a hundred times as long as one message of them all. Jitter has spread their
times, so a retry or a poll may wait for the others, by at most as long again as its own delay.
"""

from collections.abc import Iterable, Iterator
from math import inf
from typing import Final, NamedTuple, Self

from convoy.core.storage.messages import FORMAT, Wake
from convoy.core.storage.records import Head

_MOST_SLACK_SECONDS: Final = 450  # the jitter of the longest delay, by default


class WakeUp(NamedTuple):
    at: float
    latest: float
    wake: Wake

    @classmethod
    def of(cls, head: Head, now: float) -> Self:
        assert head.alarm
        wake, at = Wake(head.alarm.token, format=FORMAT, key=head.key), head.alarm.deliver_at or now
        loose = [head.hold and head.hold.retry_at, *(it.poll_at for it in head.live.values())]
        if head.alarm.due not in loose:
            return cls(at, at, wake)
        return cls(at, max(at, min(at + min(at - now, _MOST_SLACK_SECONDS), _firm(head))), wake)


def _firm(head: Head) -> float:
    """The earliest time that the key must keep."""
    times = [
        head.next_expiry,
        head.delayed.due if head.delayed else None,
        head.window.wait.look_at if head.window and head.window.wait else None,
        *(it.deadline for it in head.live.values()),
        *(it.retry_at for it in head.outbox.values()),
    ]
    return min(filter(None, times), default=inf)


def grouped(wake_ups: Iterable[WakeUp], now: float) -> Iterator[tuple[float | None, list[Wake]]]:
    """Each group, with when it is due. None is early, and none later than it may be."""
    groups: list[list[WakeUp]] = []
    latest = -inf
    for it in sorted(wake_ups, key=lambda it: it.at):
        if not groups or it.at > max(latest, now):
            groups.append([])
            latest = inf
        groups[-1].append(it)
        latest = min(latest, it.latest)
    for group in groups:
        yield group[-1].at if group[-1].at > now else None, [it.wake for it in group]
