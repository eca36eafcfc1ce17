"""Finding a field however its name is spelled."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from convoy.core.jsontext import merged

_SEPARATORS = str.maketrans("", "", "_- ")


def fold(name: str) -> str:
    """`orderId`, `OrderID` and `order_id` are one name."""
    return name.translate(_SEPARATORS).lower()


def fold_field(name: str) -> str:
    """Tools mark the fields that they add with leading underscores, so `__op` is not `op`."""
    return name[: len(name) - len(name.lstrip("_"))] + fold(name)


def pick(given: Mapping[str, Any], wanted: tuple[str, ...]) -> dict[str, Any]:
    """The wanted fields under their proper names. A null is as good as absent."""
    picked: dict[str, Any] = {}
    for spelling, name in _spellings(tuple(given), wanted).items():
        value = given[spelling]
        if value is None:
            continue
        if name not in picked or picked[name] == "":
            picked[name] = value
        elif value != "":
            picked[name] = merged(name, picked[name], value)
    return picked


def pick_filled(given: Mapping[str, Any], wanted: tuple[str, ...]) -> dict[str, Any]:
    """For optional fields, of which an empty one is absent too."""
    picked = pick(given, wanted)
    if "" in picked.values():
        return {name: value for name, value in picked.items() if value != ""}
    return picked


def spellings_in(given: Mapping[str, Any], wanted: tuple[str, ...]) -> Mapping[str, str]:
    """For each of the given fields that is wanted, its proper name."""
    return _spellings(tuple(given), wanted)


def others(given: Mapping[str, Any], wanted: tuple[str, ...]) -> dict[str, Any]:
    """The fields that `pick` leaves."""
    taken = _spellings(tuple(given), wanted)
    return {name: value for name, value in given.items() if name not in taken}


@lru_cache(maxsize=256)
def _spellings(given: tuple[str, ...], wanted: tuple[str, ...]) -> dict[str, str]:
    """Where two wanted names differ only in spelling, each takes its own."""
    names = {fold_field(name): name for name in reversed(wanted)}
    found = {name: name if name in wanted else names.get(fold_field(name)) for name in given}
    return {spelling: name for spelling, name in found.items() if name is not None}
