"""Transaction ids: which spellings are one id, which ids Convoy made up, and which were missed."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from convoy.core.names import fold

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
_SHORTEST_UUID = 32
_FROM_CONTENT = re.compile(r"([0-9a-f]{20}|[0-9a-f]{24})-\d+(~\d+)?")  # of a file, of a message
_BATCH = "batch:"

_LIKE_ID = {
    *("id", "transactionid", "transid", "txid", "txnid", "eventid", "messageid"),
    *("idempotencykey", "uuid", "guid"),
}
_LIKE_SEQUENCE = {
    f"{stem}{end}"
    for stem in ("seq", "sequence")
    for end in ("", "id", "no", "nr", "num", "number")
}


def normal(id: str) -> str:
    """Ids are compared exactly, except that a UUID is the same in either case."""
    if len(id) < _SHORTEST_UUID or id.islower():
        return id
    return _UUID.sub(lambda uuid: uuid[0].lower(), id)


def spellings(id: str) -> list[str]:
    """Those under which format 1, which compared all ids exactly, may have stored it."""
    upper = _UUID.sub(lambda uuid: uuid[0].upper(), id) if len(id) >= _SHORTEST_UUID else id
    return [*dict.fromkeys([normal(id), id, upper])]


def is_from_content(id: str) -> bool:
    """Whether it has the form of an id that Convoy derives from a message's or a file's hash."""
    return _FROM_CONTENT.fullmatch(id) is not None


def batch_prefix(batch: str) -> str:
    """A line of a named batch has this, and its position, for an id."""
    return f"{_BATCH}{batch}#"


def is_batch(id: str) -> bool:
    return id.startswith(_BATCH)


def strays(item: Mapping[str, Any], id: str | None, numbered: bool) -> tuple[tuple[str, str], ...]:
    """Each field that is likely meant as the missing `id` or `sequence`, and which it would be.

    To pass over such a field would apply a repeat twice, or a transaction out of its turn.
    """
    if not (suspects := _lookalikes(tuple(item))):
        return ()
    has = {"id": id and not (is_from_content(id) or is_batch(id)), "sequence": numbered}
    return tuple(
        (name, likely)
        for name, likely in suspects
        if not has[likely] and item[name] not in (None, "")
    )


@lru_cache(maxsize=256)
def _lookalikes(names: tuple[str, ...]) -> list[tuple[str, str]]:
    found = []
    for name in names:
        folded = fold(name)
        if len(name) > 40 or (folded in ("id", "sequence") and not name.startswith("_")):
            continue
        if folded in _LIKE_ID:
            found.append((name, "id"))
        elif folded in _LIKE_SEQUENCE or _is_misspelt_sequence(folded):
            found.append((name, "sequence"))
    return found[:4]


def _is_misspelt_sequence(name: str) -> bool:
    return name.startswith("se") and bool(get_close_matches(name, ["sequence"], cutoff=0.87))
