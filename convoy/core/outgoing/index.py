"""The index of what waits: the safety net behind the wake-ups, and what operators' lists read.

Its rows are in other partitions than the key, so they cannot be part of the key's commit. Instead,
a row is written before the commit that refers to it, and is named for that commit's version. Anyone
who sees the key at or past that version without the row may delete it. A crash can therefore leave
a row too many, and never one too few.
"""

from operator import attrgetter
from typing import Literal, NamedTuple, Self

from convoy.core.storage.entries import padded
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import Head

Reason = Literal[
    "due",  # the monitor batch is to sweep the key from the row's time on
    "parked",  # it has a backlog, since the row's time
    "todo",  # it has to-dos, since the row's time
    "finished",  # its retention period counts from the row's time
    "aside",  # its lane has gone on without it, and no head refers to the row
]

_is_batch = attrgetter("batch")


class IndexRow(NamedTuple):
    """Rows sort by time, so whatever is due by a time is a range."""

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


def plan(
    state: KeyState, due: float | None, now: float, *, swept: bool, kept_since: float | None
) -> None:
    """Name the rows that the key needs after this draft. The repository writes the difference."""
    head = state.head
    wanted: dict[Reason, float] = {}
    if _needs_each_batch(head):
        wanted["due"] = now
    elif due is not None:
        wanted["due"] = due
    if head.damage or (head.subqueues and state.backlog):
        wanted["parked"] = now
    if head.todos:
        wanted["todo"] = now
    if kept_since:
        wanted["finished"] = kept_since
    if wanted or head.index:
        index: dict[str, str] = {r: _row(head, r, int(at), now, swept) for r, at in wanted.items()}
        if head.outbox or head.purge_below is not None:
            # If this invocation has lost its lock, no redelivery will flush what it leaves.
            index |= {r: row for r, row in head.index.items() if _brings_sweep(r, row, now)}
        head.index = index


def _needs_each_batch(head: Head) -> bool:
    return (
        any(map(_is_batch, head.live.values()))
        or (head.hold is not None and head.hold.malformed)  # a new version may understand it
        or head.damage is not None  # its page may be back
    )


def _brings_sweep(reason: str, row: str, now: float) -> bool:
    return reason in ("due", "finished") and IndexRow.parse(row).due <= now


def _row(head: Head, reason: Reason, wanted: int, now: float, swept: bool) -> str:
    """The row that lists the key by `wanted`: the one that it has, if that still serves.

    A new row costs a write and a delete, and a polling key's time changes with every commit. A row
    whose time is too early costs nothing until a monitor batch reaches it, by when the key has
    mostly finished. So the row is replaced only for one of these causes.
    """
    if current := head.index.get(reason):
        listed = IndexRow.parse(current).due
        # The batch would come after the key needs it. Any time in the past is as good as now.
        too_late = listed > max(wanted, now)
        # The batch has just come for nothing, and would do so every time until `wanted`.
        swept_in_vain = swept and listed <= now < wanted
        # The key has been active again, so its retention period starts anew.
        active_since = reason == "finished" and listed < wanted
        if not (too_late or swept_in_vain or active_since):
            return current
    return IndexRow(max(wanted, 0), head.key.partition, head.version).name
