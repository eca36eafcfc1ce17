"""The rows of one key, from the table or from a backup, and which of them its head leads to."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import Final, NamedTuple, Self

from convoy.core.errors import NewerFormat
from convoy.core.jsontext import UNREADABLE
from convoy.core.outgoing import summary
from convoy.core.storage.key_state import KeyState, decode_head
from convoy.core.storage.nodes import Node, Root, read_page
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import Head
from convoy.ports import Row

PAGE: Final = re.compile(r"[ip]\d{9}")

_BYTES_IN_MEMORY: Final = 4 * 1024 * 1024
_NO_HEAD: Final = "its head is missing from the table"

Link = tuple[str, int]
"""A page's row, and its version."""


class _Kept(NamedTuple):
    row: Row
    """Less its bytes."""
    at: int
    size: int
    links: list[Link]


class KeyCopy:
    """The rows of one key. Past a few megabytes they lie in a temporary file, so close it."""

    def __init__(self, partition: str) -> None:
        self.partition = partition
        self.head: Head | None = None
        """None if it is missing, or cannot be read."""
        self.flaw: str | None = _NO_HEAD
        self._head_row: Row | None = None
        self._latest: dict[str, _Kept] = {}
        """Each other row, as it was last seen."""
        self._pages: dict[Link, _Kept] = {}
        self._file: SpooledTemporaryFile[bytes] | None = None

    @classmethod
    def of(cls, partition: str, rows: Iterable[Row]) -> Self:
        copy = cls(partition)
        for row in rows:
            copy.add(row)
        return copy

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, row: Row) -> Link | None:
        """Returns the link that would lead to it, if it is a sound page."""
        if row.name == HEAD:
            self._set_head(row)
            return None
        link, links = None, []
        if PAGE.fullmatch(row.name):
            with suppress(*UNREADABLE, NewerFormat):
                page = read_page(row.data)
                link, links = (row.name, page.version), _links(row.name[0], page.node)
        if link and link in self._pages:
            self._latest[row.name] = self._pages[link]
            return link
        self._file = file = self._file or SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        kept = _Kept(row._replace(data=b""), file.seek(0, 2), file.write(row.data), links)
        self._latest[row.name] = kept
        if link:
            self._pages[link] = kept
        return link

    def _set_head(self, row: Row | None) -> None:
        self._head_row, self.head, self.flaw = row, None, None
        try:
            head = row and decode_head(row.data)
        except NewerFormat:
            self.flaw = "a later release of Convoy wrote it, and this one cannot read it"
        except UNREADABLE:
            self.flaw = "its head is not as it was written"
        else:
            if head is None:
                self.flaw = _NO_HEAD
            elif head.key.partition != self.partition:
                self.flaw = f"its head is that of {head.key}"
            else:
                self.head = head

    def rows(self) -> Iterator[Row]:
        """The head first. Of a sound key, pages that it does not lead to are left out."""
        if row := self._head_row:
            if not row.properties and self.head and not summary.is_unknown(self.head):
                # Only a scan of the table gives them.
                row = row._replace(properties=summary.properties(self.state(), self.partition))
            yield row
        if self._latest:
            reached = dict(self._reached(self._roots()))
            for name, kept in sorted(self._latest.items()):
                if name in reached or self.flaw or not PAGE.fullmatch(name):
                    yield kept.row._replace(data=self._bytes(reached.get(name, kept)))

    def state(self) -> KeyState:
        """A lost page reads as empty."""
        assert self.head and self._head_row
        head, reached = self._head_row.data, dict(self._reached(self._roots()))

        async def read(name: str) -> bytes | None:
            if name == HEAD:
                return head
            return self._bytes(reached[name]) if name in reached else None

        state = KeyState(self.head, read)
        state.pages.lenient = True
        return state

    def has(self, name: str) -> bool:
        return name in self._latest

    def _bytes(self, kept: _Kept) -> bytes:
        assert self._file
        self._file.seek(kept.at)
        return self._file.read(kept.size)

    def _reached(self, links: list[Link]) -> Iterator[tuple[str, _Kept]]:
        for link in links:
            if kept := self._pages.get(link):
                yield link[0], kept
                yield from self._reached(kept.links)

    def _trees(self) -> list[tuple[str, Root]]:
        """With their labels. The first two are in use, and an erasure is emptying any others."""
        if (head := self.head) is None:
            return []
        emptied = [("i", head.former_ids), ("p", head.former_payloads)]
        former = [(label, it.root) for label, it in emptied if it]
        return [("i", head.ids), ("p", head.payloads), *former]

    def _roots(self) -> list[Link]:
        return [it for label, root in self._trees() if root.links for it in _links(label, root)]


def head_in(row: Row | None) -> Head | None:
    """None unless it can be read."""
    return row and KeyCopy.of(row.partition, [row]).head


def page_row(label: str, page: int) -> str:
    return f"{label}{page:09d}"


def _links(label: str, node: Node) -> list[Link]:
    return [(page_row(label, link.page), link.version) for link in node.links]
