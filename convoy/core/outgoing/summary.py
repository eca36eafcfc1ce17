"""What a listing says of a key. It rides on the head's row as plain properties.

A commit writes that row anyway, so a listing costs it no call. Only the main entity's state has to
be copied to the head first, as the entity itself may lie in a page.
"""

from typing import Final

from msgspec import Struct

from convoy.core import jsontext
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import Head

ERASED: Final = "erased"
PROPERTIES: Final = ("id", "state", "active", "transactions", "hold", "waiting", "todos")
"""`id` is spelled as in the partition. The last three are left out where they are empty."""


class _Entity(Struct):
    state: str


class _Snapshot(Struct):
    data: _Entity


_read_snapshot = jsontext.reader(_Snapshot)


async def note_state(state: KeyState, main_entity: str) -> None:
    """Copy the main entity's state to the head. If the draft wrote it, it is in the root."""
    written = state.payloads.root.entries.get(main_entity)
    if written is None and is_unknown(state.head):
        written = await state.payloads.get(main_entity)
        if written is None and not state.is_damaged:
            state.head.state = ""
    if written is not None:
        state.head.state = _read_snapshot(written).data.state


def is_unknown(head: Head) -> bool:
    """Format 1 had no state in the head."""
    return head.state is None and head.first_format == 1 and not head.erased


def properties(state: KeyState, partition: str) -> dict[str, str | float]:
    head = state.head
    found: dict[str, str | float] = {
        "id": partition.rpartition(":")[2],
        "state": ERASED if head.erased else head.state or "",
        "active": head.last_active or head.erased or 0,
        "transactions": head.transactions,
    }
    if head.hold:
        found["hold"] = head.hold.kind
        found["active"] = max(head.last_active or 0, head.hold.since)
    if (head.subqueues or head.damage) and state.waiting:
        found["waiting"] = state.waiting
    if head.todos:
        found["todos"] = head.todos
    return found
