"""How messages lie in the database.

A shelf is a numbered run of messages: a queue's active ones, its scheduled ones, or its dead
letters. A message's row id is its shelf followed by its sequence number, so that a shelf is a range
of the table and needs no index. The shelves themselves are listed in the table `lanes`.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from math import inf
from typing import Final

import msgspec

from convoy.local.database import Database
from convoy.ports import Message, QueueOptions

_SHELF_SHIFT: Final = 48
_LAST_NUMBER: Final = (1 << _SHELF_SHIFT) - 1
_DUPLICATE_WINDOW: Final = 600  # seconds; Service Bus's default

_FIELDS: Final = 8  # those of a `Message` that every payload has

encode: Final = msgspec.msgpack.Encoder(enc_hook=dict).encode
_decode: Final = msgspec.msgpack.Decoder().decode

Encoded = tuple[str, float, bytes]
"""A message's session or "", its time to live or 0, and its payload."""
Arrival = tuple[int, str, float | None]
"""A message's row, its session, and when the time to live that its sender gave it runs out."""


class Stored(msgspec.Struct, frozen=True):
    message: Message
    row: int
    enqueued: float
    failures: int
    """Deliveries that ended in an abandon, a lapsed lock or the host's death."""
    first_number: int | None = None
    """Its sequence number on its queue, while it is scheduled, deferred or dead."""

    @property
    def number(self) -> int:
        """Its place in its present shelf."""
        return self.row & _LAST_NUMBER

    @property
    def sequence_number(self) -> int:
        return self.first_number or self.number

    def expires(self, queue: QueueOptions) -> float:
        """When its own time to live or its queue's runs out, or infinity."""
        return self.enqueued + min(self.message.time_to_live or inf, queue.time_to_live or inf)


def encoded(message: Message, first_number: int | None = None) -> Encoded:
    return message.session or "", message.time_to_live or 0, _payload_of(message, first_number)


def _payload_of(message: Message, first_number: int | None) -> bytes:
    """The fields that every message has, and then, only if need be, its number and the rest."""
    if message.time_to_live is not None or message.form != "data":
        return encode((*message[:_FIELDS], first_number, *message[_FIELDS:]))
    return encode((*message[:_FIELDS], first_number) if first_number else message[:_FIELDS])


def _stored(payload: bytes, row: int, enqueued: float, failures: int) -> Stored:
    fields = _decode(payload)
    first_number = fields.pop(_FIELDS) if len(fields) > _FIELDS else None
    return Stored(Message(*fields), row, enqueued, failures, first_number)


class Shelves:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._ids: dict[str, int] = {}
        self._removed: list[tuple[int]] = []
        self.grown: set[str] = set()
        """The shelves that this process has added to. The reader clears it."""
        database.before_commit.append(self._delete_removed)
        database.after_rollback += [self._ids.clear, self._removed.clear]

    def append(
        self, path: str, messages: Sequence[Encoded], now: float, due: float | None = None
    ) -> None:
        """Add messages to the tail."""
        first = self._reserve(path, len(messages))
        # Binding None is slow in the sqlite3 module, so 0 stands for it on the way in.
        self._database.write_many(
            "INSERT INTO messages VALUES (?, ?, nullif(?, 0), ?, 0, ?, nullif(?, 0))",
            [
                (row, session, due or 0, now, payload, time_to_live)
                for row, (session, time_to_live, payload) in enumerate(messages, first)
            ],
        )

    def move(self, stored: Stored, path: str) -> None:
        """Put a message, perhaps changed, at the tail of another shelf."""
        self.remove(stored.row)
        self.append(path, [encoded(stored.message, stored.first_number)], stored.enqueued)

    def spend_number(self, path: str) -> int:
        """The shelf's next sequence number, for a message that lies elsewhere."""
        row = self._reserve(path, 1)
        self._database.write(
            "UPDATE lanes SET size = size - 1 WHERE id = ?", (row >> _SHELF_SHIFT,)
        )
        return row & _LAST_NUMBER

    def remove(self, row: int) -> None:
        """Delete as the open transaction commits."""
        self._database.begin()
        self._removed.append((row,))

    def count_failure(self, row: int) -> None:
        self._database.write("UPDATE messages SET failures = failures + 1 WHERE id = ?", (row,))

    def get(self, row: int) -> Stored | None:
        found = self._database.query(
            "SELECT payload, enqueued, failures FROM messages WHERE id = ?", (row,)
        )
        if not found:
            return None
        payload, enqueued, failures = found[0]
        return _stored(payload, row, enqueued, failures)

    def read(self, path: str, start: int, limit: int) -> list[Stored]:
        """Messages from the sequence number `start`."""
        return self._select("id BETWEEN ? AND ? ORDER BY id", *self._range(path, start), limit)

    def arrivals(self, path: str, start: int, limit: int) -> tuple[list[Arrival], int]:
        """Those from the sequence number `start`, and where to go on from."""
        found = self._database.query(
            "SELECT id, session, enqueued + time_to_live FROM messages"
            " WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?",
            (*self._range(path, start), limit),
        )
        return found, (found[-1][0] & _LAST_NUMBER) + 1 if found else start

    def in_session(self, path: str, session: str) -> list[Stored]:
        # A shelf gets its index when first asked, so that the busy ones never pay for one.
        shelf = self._find(path)
        in_shelf = f"id >> {_SHELF_SHIFT} = {shelf}"
        self._database.write(
            f"CREATE INDEX IF NOT EXISTS sessions_of_{shelf} ON messages (session) WHERE {in_shelf}"
        )
        return self._select(f"{in_shelf} AND session = ?", session, -1)

    def due(self, now: float, limit: int) -> list[Stored]:
        self._delete_removed()
        return self._select("due <= ? ORDER BY due, id", now, limit)

    def next_due(self) -> float | None:
        self._delete_removed()
        [(due,)] = self._database.query("SELECT min(due) FROM messages WHERE due IS NOT NULL")
        return due  # type: ignore[no-any-return]

    def path_of(self, row: int) -> str:
        [(path,)] = self._database.query(
            "SELECT path FROM lanes WHERE id = ?", (row >> _SHELF_SHIFT,)
        )
        return str(path)

    def sizes(self) -> Counter[str]:
        self._delete_removed()
        return Counter(dict(self._database.query("SELECT path, size FROM lanes")))

    def is_idle(self, paths: Collection[str], until: float) -> bool:
        """Whether `paths` are empty and nothing is due by `until`, at one and the same moment."""
        self._delete_removed()
        return not self._database.query(
            f"SELECT 1 FROM lanes WHERE size AND path IN ({','.join('?' * len(paths))})"
            " UNION ALL SELECT 1 FROM messages WHERE due <= ? LIMIT 1",
            (*paths, until),
        )

    def is_repeat(self, path: str, message_id: str, now: float) -> bool:
        """Note a message id, and say whether it was sent within the detection window."""
        write = self._database.write
        write("DELETE FROM sent_ids WHERE at <= ?", (now - _DUPLICATE_WINDOW,))
        values = (self._create(path), message_id, now)
        return not write("INSERT OR IGNORE INTO sent_ids VALUES (?, ?, ?)", values)

    def save_in_flight(self, rows: Collection[int]) -> None:
        self._database.write("UPDATE state SET in_flight = ?", (encode(rows),))

    def load_in_flight(self) -> list[int]:
        [(rows,)] = self._database.query("SELECT in_flight FROM state")
        return list(_decode(rows))

    def _select(self, where: str, *values: float | str) -> list[Stored]:
        self._delete_removed()
        found = self._database.query(
            f"SELECT payload, id, enqueued, failures FROM messages WHERE {where} LIMIT ?", values
        )
        return [_stored(*columns) for columns in found]

    def _range(self, path: str, start: int) -> tuple[int, int]:
        base = self._find(path) << _SHELF_SHIFT
        return base + min(max(start, 0), _LAST_NUMBER), base + _LAST_NUMBER

    def _find(self, path: str) -> int:
        """The shelf's id, or 0, which no shelf has."""
        if path not in self._ids:
            for (shelf,) in self._database.query("SELECT id FROM lanes WHERE path = ?", (path,)):
                self._ids[path] = shelf
        return self._ids.get(path, 0)

    def _create(self, path: str) -> int:
        if path not in self._ids:
            self._database.write("INSERT OR IGNORE INTO lanes VALUES (NULL, ?, 0, 0)", (path,))
        return self._find(path)

    def _reserve(self, path: str, count: int) -> int:
        shelf = self._create(path)
        self._database.write(
            "UPDATE lanes SET last = last + ?, size = size + ? WHERE id = ?", (count, count, shelf)
        )
        [(last,)] = self._database.query("SELECT last FROM lanes WHERE id = ?", (shelf,))
        self.grown.add(path)
        return int((shelf << _SHELF_SHIFT) + last - count + 1)

    def _delete_removed(self) -> None:
        if not self._removed:
            return
        by_shelf: dict[int, list[tuple[int]]] = {}
        for values in self._removed:
            by_shelf.setdefault(values[0] >> _SHELF_SHIFT, []).append(values)
        self._removed.clear()
        for shelf, rows in by_shelf.items():
            count = self._database.write_many("DELETE FROM messages WHERE id = ?", rows)
            self._database.write("UPDATE lanes SET size = size - ? WHERE id = ?", (count, shelf))
