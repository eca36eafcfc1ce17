"""One key in memory: its head, and typed access to its trees."""

from collections.abc import AsyncIterator, Mapping
from typing import Self, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from convoy.core import identity
from convoy.core.errors import TooLarge
from convoy.core.keys import Key, digest
from convoy.core.messages import FORMAT, decode_stamped, encode
from convoy.core.pages import HEAD, Pages, ReadRow
from convoy.core.stored import (
    HELD,
    REJECTED,
    Entry,
    Head,
    Outgoing,
    Parked,
    Route,
    Seen,
    Snapshot,
    Subqueue,
    Todo,
    Watch,
)
from convoy.core.tree import Tree, end_of

MAX_OUTGOING_BYTES = 250_000

_V = TypeVar("_V")
_heads = msgspec.json.Decoder(Head)
_seen = msgspec.json.Decoder(Seen).decode
_snapshot = msgspec.json.Decoder(Snapshot).decode
_parked = msgspec.json.Decoder(Parked).decode
_outgoing = msgspec.json.Decoder(Outgoing).decode
_entries: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)


def _todo(raw: Raw) -> Todo:
    """Format 1 could store a type or a role that is not text."""
    fields = msgspec.json.decode(raw)
    return msgspec.convert(fields | {name: str(fields[name]) for name in ("type", "role")}, Todo)


def changed(mapping: Mapping[str, _V], name: str, value: _V | None) -> dict[str, _V]:
    """A copy with one item set, or removed if `value` is None."""
    result = dict(mapping)
    if value is None:
        result.pop(name, None)
    else:
        result[name] = value
    return result


def padded(number: int) -> str:
    """Names sort as text, so numbers in them have one width."""
    return str(number).zfill(12)


def history_name(number: int) -> str:
    return f"h/{padded(number)}"


def decode_head(data: bytes) -> Head:
    return decode_stamped(_heads, data)


class KeyState:
    def __init__(self, head: Head, read: ReadRow) -> None:
        self.head = head
        self.pages = Pages(read, head.version, lenient=self.is_damaged)
        self.open_trees()

    def open_trees(self) -> None:
        self.ids = Tree("i", self.head.ids, self.pages)
        self.payloads = Tree("p", self.head.payloads, self.pages)

    @property
    def is_damaged(self) -> bool:
        return self.head.damage is not None and self.head.damage.page is not None

    @classmethod
    def new(cls, key: Key, workflow_version: int, read: ReadRow) -> Self:
        return cls(Head(FORMAT, key, workflow_version, first_format=FORMAT), read)

    def set_watch(self, entity: str, watch: Watch | None) -> None:
        self.head.live = changed(self.head.live, entity, watch)

    def next_number(self) -> int:
        self.head.counter += 1
        return self.head.counter

    def mark(self) -> Head:
        self.payloads.mark()
        return replace(self.head)

    def roll_back(self, marked: Head) -> None:
        self.payloads.undo()
        for name in Head.__struct_fields__:
            setattr(self.head, name, getattr(marked, name))

    async def rows(self) -> dict[str, bytes | None]:
        """All that the next commit must write, the head first."""
        if self.is_damaged:  # entries stay in the roots, as their way down may be gone
            return {HEAD: encode(self.head)}
        version = self.head.version
        pages = await self.ids.spill(version) | await self.payloads.spill(version)
        return {HEAD: encode(self.head), **pages}

    # Ids

    async def seen(self, name: str) -> Seen | None:
        raw = await self.ids.get(name)
        return _seen(raw) if raw else None

    async def seen_transaction(self, id: str) -> Seen | None:
        for name in (
            identity.spellings(id) if self.head.first_format == 1 else (identity.normal(id),)
        ):
            if raw := await self.ids.get(f"t/{name}"):
                return _seen(raw)
        return None

    async def transaction_ids(self) -> AsyncIterator[tuple[str, Seen]]:
        async for name, raw in self.ids.items("t/", "t0"):
            yield name[2:], _seen(raw)

    def claim(self, id: str, where: str, fingerprint: str) -> None:
        """Let an id stand for the content that is at `where`."""
        self.ids.put(f"t/{identity.normal(id)}", Seen(where, fingerprint))

    def note_content(self, id: str, fingerprint: str) -> None:
        """Remember a content that an id does not stand for, so as to know its repeats."""
        self.ids.put(f"f/{fingerprint}/{identity.normal(id)}", True)

    async def has_content(self, id: str, fingerprint: str) -> bool:
        for name in identity.spellings(id):
            if await self.ids.get(f"f/{fingerprint}/{name}") is not None:
                return True
        return False

    # Sequence numbers that a transaction had, and left for a lower one

    def note_vacated(self, number: int) -> None:
        self.payloads.put(f"v/{number}", True)

    async def is_vacated(self, number: int) -> bool:
        return await self.payloads.get(f"v/{number}") is not None

    # History

    def record(self, entry: Entry) -> int:
        number = self.next_number()
        self.payloads.put(history_name(number), entry)
        return number

    async def entry(self, name: str) -> Entry | None:
        raw = await self.payloads.get(name)
        return _entries.decode(raw) if raw else None

    async def history(self) -> AsyncIterator[tuple[int, Entry]]:
        async for name, raw in self.payloads.items("h/", "h0"):
            yield int(name[2:]), _entries.decode(raw)

    async def history_before(self, number: int | None) -> list[tuple[int, Entry]]:
        """About a page of entries, newest first."""
        stop = "h0" if number is None else history_name(number)
        found = await self.payloads.scan("h/", stop, reverse=True)
        return [(int(name[2:]), _entries.decode(raw)) for name, raw in found]

    # Entities

    async def snapshot(self, name: str) -> Snapshot | None:
        raw = await self.payloads.get(name)
        return _snapshot(raw) if raw else None

    async def snapshots(self, kind: str) -> AsyncIterator[Snapshot]:
        """Every entity of a kind, finished or not, by id."""
        async for _, raw in self.payloads.items(f"e/{kind}/", f"e/{kind}0"):
            yield _snapshot(raw)

    # Subqueues

    def count(self, subqueue: str) -> int:
        found = self.head.subqueues.get(subqueue)
        return found.count if found else 0

    @property
    def backlog(self) -> int:
        """How many parked transactions have yet to have their turn. The rejected have had it."""
        return self.waiting + sum(map(self.count, self.head.subqueues.keys() - {HELD, REJECTED}))

    @property
    def waiting(self) -> int:
        """How many transactions are in line, or are set aside while the key is damaged."""
        return self.count(HELD) + (self.head.damage.waiting if self.head.damage else 0)

    @property
    def is_held(self) -> bool:
        return self.head.hold is not None or self.waiting > 0

    def park(self, subqueue: str, parked: Parked, position: str | None = None) -> str:
        """Add to a subqueue, at its end unless a position is given. Returns the position."""
        floor = "" if position else padded(self.next_number())
        found = self.head.subqueues.get(subqueue) or Subqueue(0, floor)
        grown = Subqueue(found.count + 1, found.floor)
        self.head.subqueues = changed(self.head.subqueues, subqueue, grown)
        self.repark(subqueue, position or floor, parked)
        return position or floor

    def repark(self, subqueue: str, position: str, parked: Parked) -> None:
        self.payloads.put(f"q/{subqueue}/{position}", parked)

    def unpark(self, subqueue: str, position: str) -> None:
        found = self.head.subqueues[subqueue]
        shrunk = Subqueue(found.count - 1, found.floor) if found.count > 1 else None
        self.head.subqueues = changed(self.head.subqueues, subqueue, shrunk)
        self.payloads.delete(f"q/{subqueue}/{position}")

    def empty(self, subqueue: str) -> None:
        # Deleting a long run would outgrow a commit. Its entries fall below the next floor.
        self.head.subqueues = changed(self.head.subqueues, subqueue, None)

    async def parked_at(self, subqueue: str, position: str) -> Parked | None:
        found = self.head.subqueues.get(subqueue)
        if found is None or position < found.floor:
            return None
        raw = await self.payloads.get(f"q/{subqueue}/{position}")
        return _parked(raw) if raw else None

    async def peek(self, subqueue: str, after: str = "") -> list[tuple[str, Parked]]:
        """About a page of a subqueue, with positions. Empty only at its end."""
        found = self.head.subqueues.get(subqueue)
        if found is None:
            return []
        prefix = f"q/{subqueue}/"
        page = await self.payloads.scan(prefix + max(found.floor, after + "\0"), end_of(prefix))
        return [(name[len(prefix) :], _parked(raw)) for name, raw in page]

    async def last_position(self, subqueue: str) -> str:
        prefix = f"q/{subqueue}/"
        [(name, _), *_] = await self.payloads.scan(prefix, end_of(prefix), reverse=True)
        return name.removeprefix(prefix)

    async def parked(self, subqueue: str, after: str = "") -> AsyncIterator[tuple[str, Parked]]:
        while page := await self.peek(subqueue, after):
            for item in page:
                yield item
            after = page[-1][0]

    # To-dos

    async def todo(self, cause: str) -> Todo | None:
        raw = await self.payloads.get(f"d/{cause}") if self.head.todos else None
        return _todo(raw) if raw else None

    async def open_todo(self, cause: str, todo: Todo) -> None:
        """Raise a to-do, or reword the one that is open for this cause."""
        if earlier := await self.todo(cause):
            todo = replace(todo, opened=earlier.opened)
        else:
            self.head.todos += 1
        self.payloads.put(f"d/{cause}", todo)

    async def close_todo(self, cause: str) -> None:
        if await self.todo(cause):
            self.head.todos -= 1
            self.payloads.delete(f"d/{cause}")

    async def todos(self, prefix: str = "", after: str = "") -> AsyncIterator[tuple[str, Todo]]:
        if self.head.todos:
            start = "d/" + max(prefix, after + "\0")
            async for name, raw in self.payloads.items(start, end_of(f"d/{prefix}")):
                yield name[2:], _todo(raw)

    # Outbox

    def new_message_id(self, now: float) -> str:
        """With the time in it, so that a key restored from a backup does not reuse one."""
        return f"{digest(f'{self.head.key.partition} {now}'.encode())}-{self.next_number()}"

    def post(
        self,
        queue: str,
        id: str,
        body: bytes,
        *,
        session: str | None = None,
        correlation_id: str | None = None,
        content_type: str = "application/json",
    ) -> None:
        """Send a message once this step is committed."""
        if len(body) > MAX_OUTGOING_BYTES:
            raise TooLarge(f"a message of {len(body):,} bytes is over {MAX_OUTGOING_BYTES:,}")
        message = Outgoing(id, Raw(body), session, correlation_id, content_type)
        self.payloads.put(f"o/{queue}|{padded(self.next_number())}", message)
        route = self.head.outbox.get(queue) or Route(0)
        self.head.outbox = changed(self.head.outbox, queue, replace(route, count=route.count + 1))

    async def outgoing(self, queue: str, most: int) -> dict[str, Outgoing]:
        """The oldest unsent messages for a queue, by entry name."""
        found: dict[str, Outgoing] = {}
        start, size = f"o/{queue}|", 0
        stop = end_of(start)
        while len(found) < most and size < 4 * MAX_OUTGOING_BYTES:
            page = await self.payloads.scan(start, stop)
            if not page:
                break
            found.update({name: _outgoing(raw) for name, raw in page})
            size += sum(len(raw) for _, raw in page)
            start = page[-1][0] + "\0"
        return found
