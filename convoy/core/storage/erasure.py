"""Erasing a key.

Retention drops the tree of payloads, and keeps the tree of ids with their fingerprints, so that a
replay is still told from a conflict. An erasure on request must also leave nothing against which a
guess could be checked: no fingerprint, and no id that is itself a hash of content. A tree keeps
traces of what it held, in lower pages, in its links' names and in their marks. So what may stay is
copied to a new tree, over as many commits as that takes, and the old one is dropped whole.

Dropped pages are only cut loose here. The consumer deletes them after the commit.
"""

from msgspec.structs import replace

from convoy.core import ids
from convoy.core.keys import Key
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import FORMAT
from convoy.core.storage.nodes import Link, Root
from convoy.core.storage.pages import Pages
from convoy.core.storage.records import Acted, Former, Head, Seen
from convoy.core.storage.tree import Tree

_BYTES_PER_COMMIT = 200_000
_CLOCKS_APART_SECONDS = 60

_TOMBSTONE = (
    *("format", "first_format", "key", "workflow_version", "version", "counter", "events"),
    *("transactions", "next_sequence", "highest_sequence", "ended", "latest_applied", "turn"),
    *("latest_source", "latest_at", "siding"),
    *("alarm", "index", "ids", "former_ids", "purge_ids_below", "forgot_derived_ids"),
    "lost_ids_until",
)
"""The fields of a head that outlive an erasure. Any other starts again."""


def drop_payloads(state: KeyState, now: float) -> None:
    kept, pages = (
        {name: getattr(state.head, name) for name in _TOMBSTONE},
        state.head.payloads.pages,
    )
    state.become(Head(**kept, erased=now, purge_below=pages, payloads=Root(pages=pages)))
    state.open_trees()


async def drop_fingerprints(state: KeyState, active: float = 0) -> None:
    """`active` is a time after which the key had settled no transaction."""
    head = state.head
    head.former_ids, head.purge_ids_below = Former(head.ids, active=active), head.ids.pages
    head.purge_below = head.purge_below or 0
    head.ids = Root(pages=head.ids.pages)
    state.open_trees()
    await carry_ids_over(state)


async def carry_ids_over(state: KeyState) -> None:
    """Copy a commit's worth. No draft may run on the key until `former_ids` is gone."""
    head, former = state.head, state.head.former_ids
    assert former is not None
    read, pages, rest = 0, former_pages(state), None
    async for name, raw in Tree("i", former.root, pages).items(former.start, "~"):
        if read > _BYTES_PER_COMMIT:
            rest = replace(former, start=name)
            break
        read += len(name) + len(raw)
        if not name.startswith((entries.TRANSACTIONS, entries.CONTENTS)):
            state.ids.put(name, raw)
        elif ids.is_from_content(name.removeprefix(entries.TRANSACTIONS)):
            head.forgot_derived_ids = True
        elif name.startswith(entries.TRANSACTIONS):
            state.ids.put(name, Seen(""))
    head.former_ids = rest
    if pages.has_missed:
        head.lost_ids_until = max(head.lost_ids_until, former.active)


def may_have_lost_id(head: Head, sent_at: float) -> bool:
    """Whether the key may have had a send of that time, although it has no record of it."""
    return head.lost_ids_until > 0 and sent_at <= head.lost_ids_until + _CLOCKS_APART_SECONDS


def in_place_of_ruined(key: Key, workflow_version: int, pages: int, now: float) -> Head:
    """The head of a key that has lost every page, which can be erased as any damaged key can.

    `pages` is above the number of each stored page. The key's counts are lost too, so they start
    from the time, which is more than they can have reached.
    """

    def root() -> Root:
        return Root(links=[Link("", pages, 0, {}, 0, False, b"")], pages=pages + 1)

    return Head(
        FORMAT,
        key,
        workflow_version,
        version=int(now),
        counter=int(now),
        forgot_derived_ids=True,
        lost_ids_until=now,
        ids=root(),
        payloads=root(),
    )


def former_pages(state: KeyState) -> Pages:
    """One that is gone reads as empty, as a damaged key must be erasable."""
    return Pages(state.pages.read_row, state.pages.head_version, lenient=True)


def note_purged(state: KeyState) -> None:
    state.head.purge_below, state.head.purge_ids_below = None, 0


async def finish_erasure_of_format_1(state: KeyState) -> None:
    """Its erasures kept their fingerprints. One on request is the first entry of the history."""
    async for _, entry in state.history():
        if isinstance(entry, Acted) and entry.kind == "erase" and entry.done:
            await drop_fingerprints(state)
        break
