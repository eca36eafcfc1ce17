"""What an erasure owes to other keys.

A send that is on its way to another key is that key's, and one that waits here is owed an answer.
So before the dropped tree of payloads is deleted, the first kind is copied out of it, and the
second is bounced. Sends to the key itself go with it.

There may be more than one commit can hold. As with `erasure.carry_ids_over`, no draft runs on the
key, and no page is deleted, until all are through.
"""

from msgspec import Raw
from msgspec.structs import replace

from convoy.core import jsontext
from convoy.core.outgoing import sends
from convoy.core.storage import entries, erasure
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, Outgoing, Queued, Salvage, Todo
from convoy.core.storage.tree import Tree

_BYTES_PER_COMMIT = 100_000
_IN_OUTBOX = entries.OUTGOING + sends.KEYS_OF
_RANGES = sorted((entries.DELAYED, _IN_OUTBOX, entries.queued(HELD)))
_LOST = (
    "The key was erased while one of its rows was missing. A send that waited in that row has"
    " neither gone on nor bounced. If the app makes sends, look for such ones in a backup, or in"
    " the histories of the keys that send to this one."
)
_outgoing, _queued = jsontext.reader(Outgoing), jsontext.reader(Queued)


async def drop_payloads(state: KeyState, now: float, role: str) -> None:
    head = state.head
    root, may_owe = head.payloads, head.delayed or head.outbox or HELD in head.subqueues
    erasure.drop_payloads(state, now)
    if may_owe or state.head.lost_ids_until:  # in place of a ruined head, nothing says
        head.former_payloads = Salvage(root, role=role)
        await go_on(state)


async def go_on(state: KeyState) -> None:
    """Save a commit's worth."""
    head, former, pages = state.head, state.head.former_payloads, erasure.former_pages(state)
    assert former is not None
    assert head.erased is not None
    rest = await _save_some(state, Tree("p", former.root, pages), former.start)
    head.former_payloads = None if rest is None else replace(former, start=rest)
    if pages.has_missed:
        todo = Todo("lost_sends", former.role, _LOST, head.erased, closable=True)
        await state.open_todo(Cause.LOST_SENDS, todo)


async def _save_some(state: KeyState, tree: Tree, start: str) -> str | None:
    """Returns where to go on from, unless all are through."""
    written = state.payloads.written
    for prefix in _RANGES:
        if start >= (stop := entries.end_of(prefix)):
            continue
        async for name, raw in tree.items(max(prefix, start), stop):
            if state.payloads.written - written > _BYTES_PER_COMMIT:
                return name
            _save(state, name, raw)
    return None


def _save(state: KeyState, name: str, raw: Raw) -> None:
    key, erased = state.head.key, state.head.erased
    assert erased is not None
    if name.startswith(entries.DELAYED):
        if (send := sends.read(raw)).to != key:
            sends.keep_until(state, send, entries.time_in(name))
    elif name.startswith(_IN_OUTBOX):
        if (send := sends.read(_outgoing(raw).body)).to != key:
            sends.post(state, send)
    else:
        queued = _queued(raw)
        origin = queued.transaction.origin
        if origin and origin.if_rejected and origin.key != key and not queued.spent:
            sends.bounce(state, queued.transaction, "the key was erased", erased, forget=True)
