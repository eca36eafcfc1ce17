"""The three shapes of a ledger: one transaction, an array, or an envelope with defaults."""

from collections.abc import Callable
from typing import Any, Final, Literal

from convoy.core import jsontext
from convoy.core.define.fields import identifier
from convoy.core.define.workflow import LEDGER_FIELDS
from convoy.core.errors import Malformed
from convoy.core.jsontext import Clash
from convoy.core.spelling import fold, others, pick, pick_filled, spellings_in

MAX_LEDGER_BYTES = 32 * 1024 * 1024  # of one message, with its defaults written out
ALIAS: Final = "convoy.alias"
"""Carries a line's other id from wherever its envelope was opened to the ledger processor."""

Shape = Literal["transaction", "envelope", "either"]
ShapeOf = Callable[[dict[str, Any]], Shape]
"""What an object with a list of `transactions` is. Only the app's ops can say."""


class Ambiguous(Malformed):
    """An object that could be one transaction or an envelope."""


def entries(document: Any, shape_of: ShapeOf | None) -> list[Any]:
    """The transactions in a parsed ledger, each with the envelope's defaults filled in."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or not spellings_in(document, ("transactions",)):
        return [document]
    items = pick(document, ("transactions",)).get("transactions")
    if type(items) is Clash:
        raise items.error()
    if not isinstance(items, list):
        return [document]
    defaults = others(document, ("transactions",))
    has_op = bool(pick_filled(defaults, ("op",)))
    shape = shape_of(defaults) if shape_of and defaults else "either" if has_op else "envelope"
    has_lines = any(isinstance(item, dict) for item in items)
    if shape == "transaction" or ((has_op or shape == "either") and not has_lines):
        return [document]  # a transaction, which happens to have a field of that name
    if shape == "either":
        raise Ambiguous(
            "it has a key and a list of transactions, so it could be one transaction or an"
            " envelope; send a transaction in an array, or move an envelope's"
            f" {'op' if has_op else 'key'} to its lines"
        )
    if len(jsontext.write(defaults)) * len(items) > MAX_LEDGER_BYTES:
        raise Malformed(f"with its defaults written out it is over {MAX_LEDGER_BYTES:,} bytes")
    return _lines(items, defaults) if defaults and items else items


def _lines(items: list[Any], defaults: dict[str, Any]) -> list[Any]:
    """Equal lines under one id would be duplicates, so the envelope's id `E` is numbered.

    A line that is alone is called `E`, and the first of several `E/1`. An envelope can be sent
    again with more lines or fewer, so that line goes by both.
    """
    try:
        id = identifier(pick(defaults, ("id",)).get("id"))
    except ValueError:  # there is none, or each line is to be refused for it
        return [_filled(item, defaults) for item in items]
    if len(items) == 1:
        lines, alias = [_filled(items[0], defaults)], f"{id}/1"
    else:
        rest, alias = others(defaults, ("id",)), id
        lines = [_filled(item, {**rest, "id": f"{id}/{n}"}) for n, item in enumerate(items, 1)]
    if isinstance(items[0], dict) and not pick_filled(items[0], ("id",)):
        lines[0][ALIAS] = alias
    return lines


def _filled(item: Any, defaults: dict[str, Any]) -> Any:
    if not isinstance(item, dict):
        return item
    # Whether an op's field may be empty is for the op to say, so that takes no default.
    empty = {fold(name) for name, value in pick(item, LEDGER_FIELDS).items() if value == ""}
    given = tuple(name for name in pick(item, tuple(defaults)) if fold(name) not in empty)
    return item | others(defaults, given)
