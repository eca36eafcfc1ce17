"""Keys whose heads are ruined or are in a later release's format.

Whoever goes through many keys gets such a key as a value and not as an error, so that it can be
named, and hides no other.
"""

from typing import Final, NamedTuple

from convoy.core.errors import NewerFormat
from convoy.core.jsontext import UNREADABLE
from convoy.core.keys import NOTICES, Key, key_of
from convoy.core.outgoing.index import IndexRow
from convoy.core.storage.key_state import KeyState, decode_head
from convoy.core.storage.records import Head
from convoy.ports import Row
from convoy.runtime.repository import Repository, announced_key

WILL_NOT_OPEN: Final = (NewerFormat, *UNREADABLE)
_RUINED: Final = "a row of it is not as it was written; run `convoy verify`"


class Unopened(NamedTuple):
    key: Key
    since: float
    reason: str

    @property
    def is_ruined(self) -> bool:
        return self.reason == _RUINED

    def __str__(self) -> str:
        return f"{self.key} cannot be opened: {self.reason}"


async def open_listed(repository: Repository, row: Row) -> KeyState | Unopened | None:
    """The key that an index row is about, if it is stored."""
    key = listed_key(row)
    try:
        loaded = await repository.load(key or announced_key(row))
    except WILL_NOT_OPEN as error:
        listed = IndexRow.parse(row.name)
        return Unopened(key or named_by(listed.partition), listed.due, why_unopened(error))
    return loaded.state if loaded else None


def head_of(row: Row) -> Head | Unopened:
    try:
        return decode_head(row.data)
    except WILL_NOT_OPEN as error:
        return Unopened(named_by(row.partition), 0, why_unopened(error))


def is_ruined(row: Row) -> bool:
    return isinstance(head := head_of(row), Unopened) and head.is_ruined


def listed_key(row: Row) -> Key | None:
    """None if the row is itself ruined, which `verify` mends, or is for a later release."""
    try:
        return announced_key(row)
    except WILL_NOT_OPEN:
        return None


def named_by(partition: str) -> Key:
    """To show. A name that was too long to be spelled out stays as the partition has it."""
    first, *rest = partition.split(":")
    if first == NOTICES:
        return Key(rest[0], NOTICES)
    return key_of(partition) or Key(first, rest[1], rest[0])


def why_unopened(error: Exception) -> str:
    """A decoder's own text could quote a payload."""
    if isinstance(error, NewerFormat):
        return "a later release of Convoy wrote it; upgrade"
    return _RUINED
