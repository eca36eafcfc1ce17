"""What spreadsheets do to numbers and ids, and which of it can be undone."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

from convoy.core.define.fields import identifier
from convoy.core.errors import Malformed
from convoy.core.jsontext import show
from convoy.core.spelling import spellings_in

DecimalMark = Literal["point", "comma"]


def _number(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{other} '\u00a0\u202f]\d{{3}})+"
    return re.compile(rf"[+-]?((\d+|{grouped})[{mark}]\d+|[1-9]\d{{0,2}}[{other}]\d{{3}})", re.A)


_NUMBER = {"point": _number(".", ","), "comma": _number(",", ".")}
_PLAIN = {
    "point": str.maketrans("", "", ", '\u00a0\u202f"),
    "comma": str.maketrans(",", ".", ". '\u00a0\u202f"),
}
_ROUNDED = re.compile(r"-?\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)", re.I)  # a spreadsheet's twelve digits
_REWRITTEN_ID = re.compile(
    r"""-?\d([.,]\d+)?[eE]\+\d+|[1-9]\d{0,2}(,\d{3})+  # taken for a number
    |=".*"|'\d+  # guarded against that
    |NULL|null|None|NaN|nan|N/A|n/a|\\N|\#N/A|\#[A-Z/0]+[!?]  # missing""",
    re.VERBOSE,
)
_WHOLE = re.compile(r"(0|[1-9]\d*)\.0+", re.A)
_NAMED_AS_ID = re.compile(r"(.*[_ -])?id|.*I[dD]")
_SAY_WHICH = "say whether the file's decimal mark is a point or a comma, as with --decimal comma"


class Numbers:
    """Reads one file's numbers, by the decimal mark that was given or else only if none is needed.

    `19,99` could be a number or a list, and `1,234` either of two numbers. So can `1.234` where
    commas are not the delimiter, until its column shows a point that can only be decimal.
    """

    def __init__(self, mark: DecimalMark | None, delimiter: str, ids: Sequence[str]) -> None:
        if mark not in (None, *_NUMBER):
            raise Malformed(f"the decimal mark is 'point' or 'comma', and not {show(mark)}")
        self._mark = mark
        self._ids = ids
        self._minds_points = mark == "comma" or (mark is None and delimiter != ",")
        self._doubts: dict[str, tuple[int, str] | None] = {}
        """By column, the first row and cell that has a doubtful point. None once it is cleared."""

    def read(self, row: dict[str, str], number: int) -> None:
        """Rewrite the row's numbers and ids plainly."""
        for name in self._ids:
            if name in row:
                row[name] = _id(name, row[name])
        text = "".join(row.values())
        if "," in text or "+" in text or ("." in text and (self._minds_points or self._mark)):
            for name, cell in row.items():
                if cell.rstrip()[-1].isdigit() and name not in self._ids:
                    row[name] = self._plain(name, cell.strip(), number) or cell

    def doubt(self) -> tuple[int, str] | None:
        """After the last row: the first that could still be read in two ways, and why."""
        for name, doubt in self._doubts.items():
            if doubt:
                cause = f"{show(doubt[1])} in {show(name)} has a point that may separate thousands"
                return doubt[0], f"{cause}; {_SAY_WHICH}"
        return None

    def _plain(self, name: str, cell: str, number: int) -> str | None:
        if _ROUNDED.fullmatch(cell):
            raise Malformed(
                f"{show(cell)} in {show(name)} has lost digits to a spreadsheet; export the column"
                " again, as text"
            )
        if self._mark:
            is_number = _NUMBER[self._mark].fullmatch(cell)
            return cell.translate(_PLAIN[self._mark]) if is_number else None
        with_point, with_comma = _NUMBER["point"].fullmatch(cell), _NUMBER["comma"].fullmatch(cell)
        if "," in cell and (with_point or with_comma):
            raise Malformed(f"{show(cell)} in {show(name)} is a number with a comma; {_SAY_WHICH}")
        if self._minds_points and with_point and with_comma:
            self._doubts.setdefault(name, (number, cell))
        elif with_point:
            self._doubts[name] = None
        return None


def id_columns(header: Sequence[str], key_fields: Sequence[str] | None) -> list[str]:
    """Of a file whose rows are transactions. With no app to name the keys, it goes by the names."""
    columns = dict.fromkeys(header)
    if key_fields is None:
        key_fields = [name for name in header if _NAMED_AS_ID.fullmatch(name)]
    elif not spellings_in(columns, tuple(key_fields)):
        raise Malformed(
            f"not JSON, and not a header with a column {' or '.join(key_fields)}:"
            f" {show(', '.join(header))}; other columns need a source to read them"
        )
    return [*spellings_in(columns, ("id", "customerId", *key_fields))]


def mend_ids(transaction: dict[str, Any], key_fields: Sequence[str]) -> None:
    """For what a source has made of a row."""
    for name in spellings_in(transaction, ("id", "customerId", *key_fields)):
        if isinstance(transaction[name], str):
            transaction[name] = _id(name, transaction[name])


def _id(name: str, cell: str) -> str:
    if cell != cell.strip() or _REWRITTEN_ID.fullmatch(cell):
        raise Malformed(
            f"{name} {show(cell)} looks padded, missing or rewritten by a spreadsheet, and would"
            " not match the one that is meant; export the column again, as plain text"
        )
    try:
        return identifier(Decimal(cell)) if "." in cell and _WHOLE.fullmatch(cell) else cell
    except ValueError as error:
        raise Malformed(f"{name} {error}") from None
