"""Erasing a key.

Retention drops the tree of payloads, and keeps the tree of ids with their fingerprints, so that a
replay is still told from a conflict. An erasure on request must also leave nothing against which a
guess could be checked: no fingerprint, and no id that is itself a hash of content. A tree keeps
traces of what it held, in lower pages, in its links' names and in their marks. So what may stay is
copied to a new tree, over as many commits as that takes, and the old one is dropped whole.

Dropped pages are only cut loose here. The consumer deletes them after the commit.
"""

from msgspec.structs import replace

from convoy.core import identity
from convoy.core.messages import FORMAT
from convoy.core.nodes import Root
from convoy.core.pages import Pages
from convoy.core.state import KeyState
from convoy.core.stored import Acted, FormerIds, Seen
from convoy.core.tree import Tree

_BYTES_PER_COMMIT = 200_000


def drop_payloads(state: KeyState, now: float) -> None:
    head = state.head
    head.erased, head.purge_below = now, head.payloads.pages
    head.payloads = Root(pages=head.payloads.pages)
    head.live, head.subqueues, head.outbox = {}, {}, {}
    head.hold = head.damage = head.next_expiry = head.last_active = head.outdated_since = None
    head.todos = head.suspects = 0
    state.open_trees()


async def drop_fingerprints(state: KeyState) -> None:
    head = state.head
    head.former_ids, head.purge_ids_below = FormerIds(head.ids), head.ids.pages
    head.purge_below = head.purge_below or 0
    head.ids = Root(pages=head.ids.pages)
    state.open_trees()
    await carry_ids_over(state)


async def carry_ids_over(state: KeyState) -> None:
    """Copy a commit's worth. No step may run on the key until `former_ids` is gone."""
    head, former = state.head, state.head.former_ids
    assert former is not None
    pages = Pages(state.pages.read_row, state.pages.head_version, lenient=True)
    read = 0
    async for name, raw in Tree("i", former.root, pages).items(former.start, "~"):
        if read > _BYTES_PER_COMMIT:
            head.former_ids = replace(former, start=name)
            return
        read += len(name) + len(raw)
        kind, _, id = name.partition("/")
        if kind == "t" and identity.is_from_content(id):
            head.forgot_derived_ids = True
        elif kind != "f":
            state.ids.put(name, Seen("") if kind == "t" else raw)
    head.former_ids = None


async def upgrade(state: KeyState) -> None:
    """Bring a key of format 1, whose erasures kept their fingerprints, to the present format."""
    head = state.head
    if head.erased:
        async for _, entry in state.history():
            if isinstance(entry, Acted) and entry.kind == "erase" and entry.done:
                await drop_fingerprints(state)
            break
    head.format = FORMAT
