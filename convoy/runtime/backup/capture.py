"""One key as it stood at one commit, read while the app goes on writing it.

Most keys are one row, which is read whole. A large one is a head and two trees of pages, and takes
far longer to read than to commit to, so starting again after each commit would never end. But each
link names the version of its page, and a page never has one version twice. So a head, with the
pages of exactly the versions that it leads to, *is* the key at that commit, whenever each was read.

All that has been read is therefore kept. Each round reads the head again, and then only the pages
that have changed, which are few once it has caught up. A round fails if one of them is overwritten
before it is fetched. Such a page is either near the top of a tree, and has failed a round before,
or at its growing end, and has one of the newest numbers. So both kinds are fetched along with the
head. Nothing is written, and the key's own session never waits.

A page that could not be fetched is *lost* if a later head still leads to it.

Requests that are set aside lie in loose rows, which have no versions. They change only with the
head, so they are read between two readings of it that agree.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Final

from convoy.core.errors import Damaged
from convoy.core.storage.pages import HEAD
from convoy.ports import Row, Store
from convoy.runtime.backup import table
from convoy.runtime.backup.key_copy import PAGE, KeyCopy, Link, page_row

ROUNDS: Final = 300
TOO_BUSY: Final = "it changed faster than it could be read"

_ROUNDS_PER_SCAN: Final = 10
_HOT_PAGES, _NEW_PAGES = 24, 100
_AROUND_THE_PAGES: Final = (("", "i0"), ("i:", "p0"), ("p:", None))


class Capture(KeyCopy):
    def __init__(self, partition: str) -> None:
        super().__init__(partition)
        self.is_captured = False
        self._whole: set[Link] = set()
        """The pages that are here with all below them."""

    async def catch_up(self, store: Store) -> None:
        """After a scan has added the rows that it met, read on until they belong together."""
        failed: set[Link] = set()
        hot: dict[str, None] = {}
        newer: list[Link] = []
        scanned_under, rounds = None, 0
        while rounds < ROUNDS:
            etag, lost = self._head_row.etag if self._head_row else "", set(failed)
            if scanned_under != etag and self._has_loose_rows():
                await self._scan_again(store)
                scanned_under, rounds = etag, rounds + _ROUNDS_PER_SCAN
            else:
                await self._descend(store, newer, failed, hot)
                if (lacking := self._lacking(self._roots())) <= lost:
                    self.is_captured, self.flaw = True, self.flaw or _loss(lacking)
                    return
            newer, rounds = await self._read_head([*hot][-_HOT_PAGES:], store), rounds + 1

    async def _read_head(self, hot: list[str], store: Store) -> list[Link]:
        """And at the same moment the pages that will not last, which it returns."""
        grown = [(page_row(label, root.pages), f"{label}:") for label, root in self._trees()[:2]]
        scans = (table.insist(store.scan, self.partition, *it, limit=_NEW_PAGES) for it in grown)
        reads = (table.read(store, self.partition, name) for name in (HEAD, *hot))
        (head, *pages), new = await asyncio.gather(asyncio.gather(*reads), asyncio.gather(*scans))
        self._set_head(head)
        pages += [row for scan in new for row in scan.rows]
        return [link for row in pages if row and (link := self.add(row))]

    async def _descend(
        self, store: Store, newer: list[Link], failed: set[Link], hot: dict[str, None]
    ) -> None:
        """Pages that are `newer` than this head wants show what the next will need."""

        async def fetch(link: Link) -> None:
            row = await table.read(store, self.partition, link[0])
            if (found := row and self.add(row)) != link:
                failed.add(link)
            if found and found > link:
                newer.append(found)
                hot[link[0]] = hot.pop(link[0], None)

        roots = self._roots()
        while self._lacking(roots) and (wanted := self._lacking(roots + newer) - failed):
            await table.side_by_side(partial(fetch, link) for link in wanted)

    def _lacking(self, links: list[Link]) -> set[Link]:
        """The topmost pages that they lead to, and that are not here."""
        lacking = set()
        for link in links:
            if link not in self._pages:
                lacking.add(link)
            elif link not in self._whole:
                if below := self._lacking(self._pages[link].links):
                    lacking |= below
                else:
                    self._whole.add(link)
        return lacking

    def _has_loose_rows(self) -> bool:
        """Where the head cannot say which rows are the key's, all are loose."""
        head = self.head
        if head is None or head.damage or head.siding:
            return True
        return not all(map(PAGE.fullmatch, self._latest))

    async def _scan_again(self, store: Store) -> None:
        before = self._latest
        self._latest = {n: it for n, it in before.items() if self.head and PAGE.fullmatch(n)}
        for start, stop in _AROUND_THE_PAGES if self.head else [("", None)]:
            async for row in table.rows_of(store.scan, self.partition, start, stop):
                if (kept := before.get(row.name)) and kept.row.etag == row.etag:
                    self._latest[row.name] = kept
                elif row.name != HEAD:
                    self.add(row)


async def capture_table(store: Store) -> AsyncGenerator[Capture | Row, None]:
    """Each key, and each row that is no key's. A copy is good until the next is asked for."""
    copy: Capture | None = None
    try:
        async for row in table.rows_of(store.scan_table):
            if copy and copy.partition != row.partition:
                await copy.catch_up(store)
                yield copy
                copy.close()
                copy = None
            if copy or table.kind_of(row.partition) == "key":
                copy = copy or Capture(row.partition)
                copy.add(row)
            else:
                yield row
        if copy:
            await copy.catch_up(store)
            yield copy
    finally:
        if copy:
            copy.close()


@asynccontextmanager
async def capturing(store: Store, partition: str) -> AsyncIterator[Capture | None]:
    """One key by itself, if it is stored."""
    with closing(Capture(partition)) as copy:
        is_stored = False
        async for row in table.rows_of(store.scan, partition):
            copy.add(row)
            is_stored = True
        if is_stored:
            await copy.catch_up(store)
        yield copy if is_stored else None


def _loss(lost: set[Link]) -> str | None:
    if not lost:
        return None
    more = f", and so are {len(lost) - 1:,} more" if len(lost) > 1 else ""
    return f"{Damaged(*min(lost))}{more}"
