"""One key in memory: its head, and typed access to its trees."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from itertools import count
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from convoy.core import ids, jsontext
from convoy.core.keys import Key
from convoy.core.storage import entries, history
from convoy.core.storage.entries import end_of, just_after, padded
from convoy.core.storage.messages import FORMAT, Transaction, stamped_reader
from convoy.core.storage.pages import HEAD, Pages, ReadRow
from convoy.core.storage.records import (
    HELD,
    REJECTED,
    Entry,
    Head,
    Queued,
    Seen,
    Snapshot,
    Subqueue,
    Todo,
    Watch,
)
from convoy.core.storage.tree import Tree, room_in_one_row

_V = TypeVar("_V")
decode_head = stamped_reader(Head)
_seen = jsontext.reader(Seen)
_snapshot = jsontext.reader(Snapshot)
_queued = jsontext.reader(Queued)


def _todo(raw: Raw) -> Todo:
    """Format 1 could store a type or a role that is not text."""
    fields = jsontext.decode(raw)
    return msgspec.convert(fields | {name: str(fields[name]) for name in ("type", "role")}, Todo)


def changed(mapping: Mapping[str, _V], name: str, value: _V | None) -> dict[str, _V]:
    """A copy with one item set, or removed if `value` is None."""
    result = dict(mapping)
    if value is None:
        result.pop(name, None)
    else:
        result[name] = value
    return result


class KeyState:
    """A key as it was read, with whatever a draft has changed since.

    Writes are in memory, and never wait. A read may have to fetch a page, and so is async. Where
    the head counts entries, as of subqueues and to-dos, only this class changes either.
    """

    def __init__(self, head: Head, read: ReadRow) -> None:
        self.head = head
        self.pages = Pages(read, head.version, lenient=self.is_damaged)
        self.recorded = 0
        """How many entries this object has added to the history."""
        self._marked = head
        self.open_trees()

    @classmethod
    def new(cls, key: Key, workflow_version: int, read: ReadRow) -> Self:
        return cls(Head(FORMAT, key, workflow_version, first_format=FORMAT), read)

    def open_trees(self) -> None:
        self.ids = Tree("i", self.head.ids, self.pages)
        self.payloads = Tree("p", self.head.payloads, self.pages)
        self.entities: Any = None
        """Entities that earlier drafts have parsed, kept so that the next draft need not."""

    @property
    def is_damaged(self) -> bool:
        return self.head.damage is not None and self.head.damage.page is not None

    @property
    def has_pages(self) -> bool:
        return bool(self.head.ids.links or self.head.payloads.links)

    def next_number(self) -> int:
        self.head.counter += 1
        return self.head.counter

    def touch(self, now: float | None) -> None:
        self.head.last_active = now

    # Commits

    def begin_commit(self, *, same_pages: bool = False) -> None:
        """Pages are stamped with the head's version, so only a commit of pages must raise it."""
        self.head.version += not same_pages
        self.head.format = FORMAT

    async def rows(self, *, lean: bool = False) -> dict[str, bytes | None]:
        """All that the commit must write, the head first."""
        if self.is_damaged:  # entries stay in the roots, as their way down may be gone
            return {HEAD: jsontext.encode(self.head)}
        if not self.has_pages and len(head := jsontext.encode(self.head)) <= room_in_one_row(lean):
            self.ids.stay_in_root()
            self.payloads.stay_in_root()
            return {HEAD: head}
        version = self.head.version
        pages = await self.ids.spill(version)
        pages |= await self.payloads.spill(version)
        return {HEAD: jsontext.encode(self.head), **pages}

    def mark(self) -> None:
        """Set the point to roll back to."""
        self.payloads.mark()
        self._marked = replace(self.head)

    @property
    def is_head_as_marked(self) -> bool:
        return self.head == self._marked

    def keep_for_history(self) -> None:
        """Move the mark past an applied transaction, and set aside a number for its entry."""
        self.payloads.mark()
        self.head.counter = self._marked.counter = self.head.counter + 1

    def roll_back(self) -> None:
        self.payloads.undo()
        self.become(self._marked)

    def become(self, other: Head) -> None:
        """Copy another head into this one, since the draft and the trees refer to this object."""
        for name in Head.__struct_fields__:
            setattr(self.head, name, getattr(other, name))

    # Ids

    async def seen(self, name: str) -> Seen | None:
        raw = await self.ids.get(name)
        return _seen(raw) if raw else None

    async def seen_transaction(self, id: str) -> Seen | None:
        if self.head.first_format > 1:
            raw = await self.ids.get(entries.transaction(ids.normal(id)))
            return _seen(raw) if raw else None
        for spelling in ids.spellings(id):
            if seen := await self.seen(entries.transaction(spelling)):
                return seen
        return None

    async def are_new(self, transaction_ids: list[str]) -> bool:
        """Whether it has seen none of them, and no two are the same."""
        names = entries.transactions(ids.all_normal(transaction_ids))
        if self.head.first_format == 1 or len(set(names)) < len(names):
            return False  # or it takes a closer look to tell
        return not await self.ids.may_have(names)

    async def transaction_ids(self) -> AsyncIterator[tuple[str, Seen]]:
        async for id, raw in self.ids.under(entries.TRANSACTIONS):
            yield id, _seen(raw)

    def bind(self, id: str, where: str, fingerprint: str) -> None:
        """Let an id stand for the content that is in the entry `where`."""
        self.ids.put(entries.transaction(ids.normal(id)), Seen(where, fingerprint))

    def bind_all(self, transaction_ids: list[str], first: int, prints: Iterable[str]) -> None:
        """The same, for neighbours in the history, from the number `first` on."""
        names = entries.transactions(ids.all_normal(transaction_ids))
        self.ids.put_for_good(names, map(Seen, map(entries.history, count(first)), prints))

    def note_content(self, id: str, fingerprint: str) -> None:
        """Remember a content that an id does not stand for, so as to know its repeats."""
        self.ids.put(entries.content(ids.normal(id), fingerprint), True)

    async def has_content(self, id: str, fingerprint: str) -> bool:
        for spelling in ids.spellings(id):
            if await self.ids.get(entries.content(spelling, fingerprint)) is not None:
                return True
        return False

    # History

    def record(self, entry: Entry) -> int:
        self.head.counter = number = self.head.counter + 1
        self.recorded += 1
        self.payloads.put(entries.history(number), entry)
        return number

    def record_applied(self, first: int, at: float, transactions: list[Transaction]) -> None:
        """For those that `keep_for_history` has numbered, from `first` on."""
        self.recorded += len(transactions)
        for name, piece in history.pieces(first, at, transactions):
            self.payloads.put(name, piece)

    async def entry(self, name: str) -> Entry | None:
        """None unless it is in the history, and still there."""
        return await history.entry(self.payloads, name)

    def history(self, after: int = 0) -> AsyncIterator[tuple[int, Entry]]:
        return history.after(self.payloads, after)

    async def oldest_history(self) -> list[tuple[str, Entry]]:
        """About a page of entries, each with the name that it is stored under."""
        return await history.oldest(self.payloads)

    async def history_before(self, number: int | None) -> list[tuple[int, Entry]]:
        """About a page of entries, newest first."""
        return await history.before(self.payloads, number)

    # Entities, and what rules remember

    async def snapshot(self, entity: str) -> Snapshot | None:
        raw = await self.payloads.get(entity)
        return _snapshot(raw) if raw else None

    async def snapshots(self, kind: str) -> AsyncIterator[Snapshot]:
        """Every entity of a kind, finished or not, by id."""
        async for _, raw in self.payloads.under(entries.entity(kind)):
            yield _snapshot(raw)

    async def entity_names(self, after: str = "") -> AsyncIterator[str]:
        start = max(entries.ENTITIES, just_after(after))
        async for name, _ in self.payloads.items(start, end_of(entries.ENTITIES)):
            yield name

    def set_watch(self, entity: str, watch: Watch | None) -> None:
        """An entity has a watch for as long as it is unfinished."""
        if self.head.live.get(entity) != watch:
            self.head.live = changed(self.head.live, entity, watch)

    def remember(self, name: str, value: Any) -> None:
        self.payloads.put(entries.memory(name), Raw(jsontext.encode_given(value)))

    async def recall(self, name: str) -> Any:
        raw = await self.payloads.get(entries.memory(name))
        return jsontext.decode_exactly(raw) if raw else None

    # Subqueues

    def count(self, subqueue: str) -> int:
        found = self.head.subqueues.get(subqueue)
        return found.count if found else 0

    @property
    def waiting(self) -> int:
        """How many transactions are in line, or are set aside while the key is damaged."""
        return self.count(HELD) + (self.head.damage.waiting if self.head.damage else 0)

    @property
    def backlog(self) -> int:
        """How many wait, in line or in a subqueue. The rejected have had their turn."""
        return self.waiting + sum(map(self.count, self.head.subqueues.keys() - {HELD, REJECTED}))

    @property
    def is_held(self) -> bool:
        return self.head.hold is not None or self.waiting > 0

    def enqueue(self, subqueue: str, queued: Queued, position: str | None = None) -> str:
        """Add to a subqueue, at its end unless a position is given. Returns the position."""
        floor = "" if position else padded(self.next_number())
        found = self.head.subqueues.get(subqueue) or Subqueue(0, floor)
        self._set_subqueue(subqueue, Subqueue(found.count + 1, found.floor))
        self.requeue(subqueue, position or floor, queued)
        return position or floor

    def requeue(self, subqueue: str, position: str, queued: Queued) -> None:
        """Change what is at a position."""
        self.payloads.put(entries.queued(subqueue, position), queued)

    def dequeue(self, subqueue: str, position: str) -> None:
        found = self.head.subqueues[subqueue]
        shrunk = Subqueue(found.count - 1, found.floor) if found.count > 1 else None
        self._set_subqueue(subqueue, shrunk)
        self.payloads.delete(entries.queued(subqueue, position))

    def empty(self, subqueue: str) -> None:
        # Deleting many entries could exceed a commit's limits, so they stay. They are never read
        # again, since the subqueue's next `floor` is above them.
        self._set_subqueue(subqueue, None)

    def _set_subqueue(self, name: str, subqueue: Subqueue | None) -> None:
        self.head.subqueues = changed(self.head.subqueues, name, subqueue)

    async def queued_at(self, subqueue: str, position: str) -> Queued | None:
        found = self.head.subqueues.get(subqueue)
        if found is None or position < found.floor:
            return None
        raw = await self.payloads.get(entries.queued(subqueue, position))
        return _queued(raw) if raw else None

    async def peek(self, subqueue: str, after: str = "") -> list[tuple[str, Queued]]:
        """About a page of a subqueue, with positions. Empty only at its end."""
        return [*await self.peek_lazily(subqueue, after)]

    async def peek_lazily(self, subqueue: str, after: str = "") -> Iterator[tuple[str, Queued]]:
        """For a caller that may stop at the first."""
        found = self.head.subqueues.get(subqueue)
        if found is None:
            return iter(())
        prefix = entries.queued(subqueue)
        start = prefix + max(found.floor, just_after(after))
        page = await self.payloads.scan(start, end_of(prefix))
        return ((name.removeprefix(prefix), _queued(raw)) for name, raw in page)

    async def queued(self, subqueue: str, after: str = "") -> AsyncIterator[tuple[str, Queued]]:
        while page := await self.peek(subqueue, after):
            for item in page:
                yield item
            after = page[-1][0]

    async def last_position(self, subqueue: str) -> str:
        prefix = entries.queued(subqueue)
        [(name, _), *_] = await self.payloads.scan(prefix, end_of(prefix), reverse=True)
        return name.removeprefix(prefix)

    # To-dos

    async def todo(self, cause: str) -> Todo | None:
        raw = await self.payloads.get(entries.TODOS + cause) if self.head.todos else None
        return _todo(raw) if raw else None

    async def open_todo(self, cause: str, todo: Todo) -> None:
        """Raise a to-do, or reword the one that is open for this cause."""
        if earlier := await self.todo(cause):
            todo = replace(todo, opened=earlier.opened)
        else:
            self.head.todos += 1
        self.payloads.put(entries.TODOS + cause, todo)

    async def close_todo(self, cause: str) -> None:
        if await self.todo(cause):
            self.head.todos -= 1
            self.payloads.delete(entries.TODOS + cause)

    async def todos(self, prefix: str = "", after: str = "") -> AsyncIterator[tuple[str, Todo]]:
        """Those whose causes start with `prefix`, by cause."""
        if self.head.todos:
            start = entries.TODOS + max(prefix, just_after(after))
            async for name, raw in self.payloads.items(start, end_of(entries.TODOS + prefix)):
                yield name.removeprefix(entries.TODOS), _todo(raw)
