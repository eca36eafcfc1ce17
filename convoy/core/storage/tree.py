"""A sorted map that starts inside a key's head row and spills into pages as it grows.

It is a buffered B-tree. Every write lands in the root, so a small key is one row. In a larger one,
writes wait on the link to the page below, and move down many at a time once their node outgrows a
page. So a write costs the same small share of a row whether names come in order (history) or at
random (transaction ids), and a lookup reads at most one page per level.

Pages are rewritten in the commit that rewrites the head. Each link carries the version of the
page that it points to, so a reader with an old head meets a `Conflict`, never a mixture.
"""

from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from math import isqrt

from msgspec import Raw

from convoy.core.jsontext import encode
from convoy.core.storage.entries import end_of, just_after
from convoy.core.storage.nodes import DELETED, Entries, Link, Node, Root, marks_of, write_page
from convoy.core.storage.page_cache import PageCache
from convoy.core.storage.pages import Pages

PAGE_BYTES = 48 * 1024
FAN_OUT = 8
# A commit has limits, so past this many pages a node may stay overfull until its next turn.
_PAGES_PER_COMMIT = 14
_BYTES_PER_COMMIT = _PAGES_PER_COMMIT * PAGE_BYTES
_OVERFULL_ROOT, _OVERFULL_PAGE = 4 * PAGE_BYTES, 10 * PAGE_BYTES


class Tree:
    """Changes are made to `root` in memory, until `spill` gives the rows that commit them."""

    def __init__(self, label: str, root: Root, pages: Pages) -> None:
        self.root = root
        self.written = 0
        """Bytes put since the last `spill`."""
        self._label = label
        self._pages = pages
        self._undo: list[tuple[str, Raw | None]] = []
        self._rows: dict[str, bytes | None] = {}
        # Pages that a scan read only to find them deleted from above, and the pages over them.
        # Deletions are small, so unless they are pushed down, each scan of a queue pays again.
        self._stale: set[int] = set()

    @cached_property
    def _cache(self) -> PageCache:
        return PageCache()  # most trees never have a page

    def row(self, page: int) -> str:
        return f"{self._label}{page:09d}"

    @property
    def weight(self) -> int:
        """How many stored bytes of pages it keeps in memory."""
        return self._cache.weight if self.root.links else 0

    def keep_at_most(self, weight: int) -> None:
        self._cache.keep_at_most(weight)

    @property
    def is_crowded(self) -> bool:
        """Writes have outrun their way down. Spill until they catch up, or a commit may not fit."""
        return bool(self.root.links) and _is_crowded(self.root)

    async def get(self, name: str) -> Raw | None:
        node: Node = self.root
        while (value := node.entries.get(name)) is None and node.links:
            link = node.links[node.route(name)]
            if (value := link.pending.get(name)) is not None:
                break
            below = self._cache.get(link)
            if below is None and link.rules_out(name):
                break
            node = below or await self._load(link)
            if below is None and (value := self.root.entries.get(name)) is not None:
                break  # another branch of a `gather` wrote it during the read
        return None if value is None or value == DELETED else value

    async def may_have(self, names: list[str]) -> bool:
        """Whether any has an entry, be it only a deletion. This visits no page twice."""
        return await self._may_have(self.root, dict.fromkeys(names, DELETED))

    async def _may_have(self, node: Node, wanted: Entries) -> bool:
        if not node.entries.keys().isdisjoint(wanted.keys()):
            return True
        for link, share in zip(node.links, node.share(wanted) if node.links else (), strict=True):
            if not link.pending.keys().isdisjoint(share.keys()):
                return True
            looks = share and (self._cache.get(link) or not all(map(link.rules_out, share)))
            if looks and await self._may_have(await self._load(link), share):
                return True
        return False

    def put(self, name: str, value: object) -> None:
        entries, data = self.root.entries, value if type(value) is Raw else Raw(encode(value))
        self._undo.append((name, entries.get(name)))
        entries[name] = data
        self.written += len(name) + len(data)

    def put_for_good(self, names: Iterable[str], values: Iterable[object]) -> None:
        """Many at once, which `undo` does not take back."""
        added = dict(zip(names, map(Raw, map(encode, values)), strict=True))
        self.root.entries.update(added)
        self.written += sum(map(len, added)) + sum(map(len, added.values()))

    def delete(self, name: str) -> None:
        self.put(name, None)
        if not self.root.links:
            del self.root.entries[name]

    def mark(self) -> None:
        self._undo.clear()

    def undo(self) -> None:
        """Take back every write since `mark`."""
        while self._undo:
            name, value = self._undo.pop()
            if value is None:
                self.root.entries.pop(name, None)
            else:
                self.root.entries[name] = value

    async def scan(self, start: str, stop: str, *, reverse: bool = False) -> list[tuple[str, Raw]]:
        """About a page of the first (or last) entries in a range. Empty only if the range is."""
        while True:
            written = self.written
            found = await self._scan(self.root, {}, start, stop, reverse)
            if self.written == written:  # or another branch of a `gather` wrote during a read
                return found

    async def items(self, start: str, stop: str) -> AsyncIterator[tuple[str, Raw]]:
        while found := await self.scan(start, stop):
            for item in found:
                yield item
            start = just_after(found[-1][0])

    async def first_under(self, prefix: str) -> list[tuple[str, Raw]]:
        return await self.scan(prefix, end_of(prefix))

    async def expunge(self, names: list[str]) -> None:
        """Delete neighbouring entries, and have the next spill take them out of their pages too."""
        for name in names:
            node: Node = self.root
            while node.links:
                link = node.links[node.route(name)]
                self._stale.add(link.page)
                node = await self._load(link)
            self.delete(name)

    async def hasten_deletions(self) -> bool:
        """Have the next spill take deletions a level down. Returns whether any are on their way.

        Until one reaches its leaf, what it deletes is hidden, but still stored.
        """
        return await self._hasten(self.root) or (
            bool(self.root.links) and DELETED in self.root.entries.values()
        )

    async def _hasten(self, node: Node) -> bool:
        for link in node.links:
            is_leaf = bool(link.marks)
            if DELETED in link.pending.values() or (
                not is_leaf and await self._hasten(await self._load(link))
            ):
                self._stale.add(link.page)
        return any(link.page in self._stale for link in node.links)

    async def under(self, prefix: str) -> AsyncIterator[tuple[str, Raw]]:
        """The entries whose names start with `prefix`, each with the rest of its name."""
        async for name, value in self.items(prefix, end_of(prefix)):
            yield name.removeprefix(prefix), value

    async def _scan(
        self, node: Node, newer: Entries, start: str, stop: str, reverse: bool
    ) -> list[tuple[str, Raw]]:
        entries = _within(node.entries, start, stop) | newer
        if not node.links:
            names = sorted(entries, reverse=reverse)
            return [(name, entries[name]) for name in names if entries[name] != DELETED]
        shares = node.share(entries)
        span = range(node.route(start), node.route(stop) + 1)
        for index in reversed(span) if reverse else span:
            link = node.links[index]
            child = await self._load(link)
            above = _within(link.pending, start, stop) | shares[index]
            found = await self._scan(child, above, start, stop, reverse)
            if child.links:
                stale = any(below.page in self._stale for below in child.links)
            else:
                stale = not found and any(start <= name < stop for name in child.entries)
            if stale:
                self._stale.add(link.page)
            if found:
                return found
        return []

    async def _load(self, link: Link) -> Node:
        if node := self._cache.get(link):
            return node
        node, size = await self._pages.read(self.row(link.page), link.version)
        if size:
            self._cache.keep(link, node, size)
        return node

    def stay_in_root(self) -> None:
        """In place of a `spill`, for a tree that is known to fit."""
        self._undo.clear()
        self.written = 0

    async def spill(self, version: int) -> dict[str, bytes | None]:
        """Shrink the root, and return the rows to write or delete along with it."""
        root, written, self.written = self.root, self.written, 0
        room = _room_in_root(written)
        self._rows = {}
        self._undo.clear()
        if root.links:
            entries, root.entries = root.entries, {}
            await self._pass_down(root, entries, version, room)
        elif written and len(encode(root.entries)) > room:
            root.links, root.entries = self._place(Node(root.entries), None, version), {}
        while len(root.links) > FAN_OUT or sum(len(link.marks) for link in root.links) > room:
            root.links = self._place(Node(links=root.links), None, version)
        self._stale.clear()
        rows, self._rows = self._rows, {}
        return rows

    async def _pass_down(self, node: Node, entries: Entries, version: int, room: int) -> None:
        """Give a node newer entries. Empty the links that need it, then the fullest ones."""
        node.take(entries)
        for link in [link for link in node.links if link.crowded or link.page in self._stale]:
            if self._has_budget():
                await self._empty(node, link, version)
        overfull = _OVERFULL_ROOT if node is self.root else _OVERFULL_PAGE
        while node.pending_bytes > (room if self._has_budget() else overfull):
            await self._empty(node, max(node.links, key=lambda link: link.size), version)

    async def _empty(self, node: Node, link: Link, version: int) -> None:
        child = await self._load(link)
        await self._pass_down(child, link.pending, version, PAGE_BYTES)
        index = node.links.index(link)
        node.links[index : index + 1] = self._place(child, link, version)

    def _has_budget(self) -> bool:
        size = sum(len(data or b"") for data in self._rows.values())
        return len(self._rows) < _PAGES_PER_COMMIT and size < _BYTES_PER_COMMIT

    def _place(self, node: Node, old: Link | None, version: int) -> list[Link]:
        """Write a node as one page, as several if it has grown, or as none if it is empty."""
        data = write_page(node, version)
        fits = len(node.links) <= FAN_OUT if node.links else len(data) <= PAGE_BYTES
        if old and not node.links and not node.entries:
            self._rows[self.row(old.page)] = None
            self._cache.forget(old.page)
            return []
        links: list[Link] = []
        for first, piece in [("", node)] if fits else node.split(PAGE_BYTES, FAN_OUT):
            if old and not links:
                first, page = old.first, old.page
            else:
                page, self.root.pages = self.root.pages, self.root.pages + 1
            marks = marks_of(piece, old if fits else None)
            links.append(Link(first, page, version, {}, 0, _is_crowded(piece), marks))
            self._rows[self.row(page)] = row = data if fits else write_page(piece, version)
            self._cache.keep(links[-1], piece, len(row))
        return links


def room_in_one_row(lean: bool) -> int:
    """Each commit rewrites the head, so it is kept `lean` while each transaction has its own."""
    return PAGE_BYTES // 8 if lean else PAGE_BYTES


def _room_in_root(written: int) -> int:
    """How much may wait in the root, if commits go on writing as much as this one.

    Each commit rewrites what waits, and each time that the room fills, a page is rewritten. The
    two cost the least together when the room is the geometric mean of a write and a page.
    """
    return min(isqrt(written * PAGE_BYTES), PAGE_BYTES) if written else PAGE_BYTES


def _is_crowded(node: Node) -> bool:
    return node.pending_bytes > 2 * PAGE_BYTES or any(link.crowded for link in node.links)


def _within(entries: Entries, start: str, stop: str) -> Entries:
    return {name: value for name, value in entries.items() if start <= name < stop}
