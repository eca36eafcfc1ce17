"""Transaction ids: which spellings are one id, and which ids Convoy made up."""

import re

from convoy.core import jsontext
from convoy.core.keys import digest

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
_SHORTEST_UUID = 32
_FROM_FILE = re.compile(r"(?!\d{20})[0-9a-f]{20}-\d+(~\d+)?")  # digits alone are a producer's
_FROM_MESSAGE = re.compile(r"[0-9a-f]{24}-\d+(~\d+)?")
_KEPT_ROW = re.compile(r"([0-9a-f]{20}\.\d{9})\.[0-9a-f]{8}")
_FROM_KEPT_ROW = re.compile(r"[0-9a-f]{20}\.\d{9}-\d+(~\d+)?")
_BATCH = "batch:"
_SEND, _BOUNCE = "!send:", "!bounce:"


def normal(id: str) -> str:
    """Ids are compared exactly, except that a UUID is the same in either case."""
    if id.lower() == id or len(id) < _SHORTEST_UUID:
        return id
    return _UUID.sub(lambda uuid: uuid[0].lower(), id)


def all_normal(ids: list[str]) -> list[str]:
    """One look at them all will do, as most have no capitals."""
    return ids if (joined := "".join(ids)).lower() == joined else [*map(normal, ids)]


def spellings(id: str) -> list[str]:
    """Each spelling under which the id may be stored: format 1 kept the case of a UUID."""
    upper = _UUID.sub(lambda uuid: uuid[0].upper(), id) if len(id) >= _SHORTEST_UUID else id
    return [*dict.fromkeys([normal(id), id, upper])]


def line_prefix(hash: str) -> str:
    """A file's line that has no id gets this prefix, followed by its position."""
    return f"f{hash[:19]}-"


def of_kept_row(file: str, number: int, hash: bytes) -> str:
    """The id of a file's row that its source could not read. These sort in the rows' order."""
    return f"{file}.{number:09}.{hash[:4].hex()}"


def is_kept_row(id: str) -> bool:
    return _KEPT_ROW.fullmatch(id) is not None


def origin_of_kept(id: str) -> str:
    """The prefix of the ids of transactions that are later read from an unreadable message.

    Rows from the same position in one batch get the same prefix, so only one of them can apply.
    """
    return row[1] if (row := _KEPT_ROW.fullmatch(id)) else id


def is_from_file(id: str) -> bool:
    return _FROM_FILE.fullmatch(id) is not None


def is_from_content(id: str) -> bool:
    """Whether it has the form of an id that Convoy derives from a message's or a file's hash."""
    return is_from_file(id) or bool(_FROM_MESSAGE.fullmatch(id) or _FROM_KEPT_ROW.fullmatch(id))


def is_derived(id: str) -> bool:
    return is_from_content(id) or is_batch(id)


def batch_prefix(batch: str) -> str:
    """A named batch's line that has no id gets this prefix, followed by its position."""
    return f"{_BATCH}{batch}#"


def is_batch(id: str) -> bool:
    return id.startswith(_BATCH)


def of_send(sender: str, cause: str, occasion: str, ordinal: int) -> str:
    """It has no time in it, so a key that was restored from a backup makes the same again."""
    return f"{_SEND}{digest(jsontext.encode((sender, cause, occasion)), 12)}.{ordinal}"


def of_bounce(send: str) -> str:
    return _BOUNCE + send.removeprefix(_SEND)


def is_sent(id: str) -> bool:
    """No producer may use such an id, or it could make a send pass for a repeat."""
    return id.startswith((_SEND, _BOUNCE))
