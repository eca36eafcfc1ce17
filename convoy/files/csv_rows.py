"""Reading CSV as spreadsheets save it, as a stream.

CSV does not say how it was written, and a spreadsheet rewrites what it takes for numbers. So a file
is read only where one reading fits. The rest is refused, as a guess would move money silently.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress, islice
from typing import TextIO

from convoy.core.errors import Malformed
from convoy.core.jsontext import show
from convoy.core.spelling import fold_field
from convoy.files.csv_cells import DecimalMark, Numbers

Row = dict[str, str]
IdColumns = Callable[[Sequence[str]], Sequence[str]]
"""Given a header, its columns that hold ids. It may refuse the header."""

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs"}
_DECLARED = re.compile(r"sep=(.)\s*")  # a first line that Excel understands
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale?|totaal|sum(me|ma)?|gesamt\w*|ergebnis)( g\w+)?:?", re.I
)
_SUM = re.compile(r"[\d\W]+")
_SAMPLE_LINES = 50
_LONGEST_LINE = 32_000_000
_FAULTS = {
    "unexpected end of data": "a quote is opened and never closed",
    "field larger": "a cell is over {:,} characters, or its quote is never closed",
    "expected after": 'a quoted cell goes on after a quote; close it, or write its quotes as ""',
}


class CsvFile:
    """Iterate over it for its rows, less empty cells. Raises `Malformed`, which `place` locates."""

    def __init__(self, text: TextIO, id_columns: IdColumns, decimal: DecimalMark | None) -> None:
        """`text` has U+FFFD for the bytes that could not be decoded."""
        self._lines = iter(partial(text.readline, _LONGEST_LINE), "")
        self._id_columns = id_columns
        self._decimal = decimal
        self._delimiter = ","
        self._row = 1

    @property
    def place(self) -> str:
        """As a spreadsheet counts: a blank row is one, and so is a row with line breaks in it."""
        return f"row {self._row}"

    def __iter__(self) -> Iterator[Row]:
        records = self._records()
        header = _header(next(records, []))
        if not header:
            return
        names = frozenset(filter(None, header))
        numbers = Numbers(self._decimal, self._delimiter, self._id_columns(header))
        last: tuple[int, Row] = (0, {})
        for cells in records:
            if not names.isdisjoint(cells) and _is_header_again(cells, header):
                continue
            if len(cells) != len(header):
                raise self._ragged(len(cells), len(header))
            row = dict(compress(zip(header, cells, strict=True), map(str.strip, cells)))
            if "" in row:
                raise Malformed(
                    f"{show(row[''])} is in a column with no name; the first row must name each"
                    " column, with no title above it"
                )
            numbers.read(row, self._row)
            last = self._row, row
            yield row
        if _is_total(*last[1].values()):  # a sheet that has subtotals ends with one too
            self._row = last[0]
            raise Malformed("it looks like a total of the rows above it; delete it")
        if doubt := numbers.doubt():
            self._row, cause = doubt
            raise Malformed(cause)

    def _records(self) -> Iterator[list[str]]:
        """The rows that are not blank."""
        sample = list(islice(self._lines, _SAMPLE_LINES))
        if sample and (declared := _DECLARED.fullmatch(sample[0])) and declared[1] != '"':
            self._delimiter, sample[0] = declared[1], "\n"
        else:
            self._delimiter = _delimiter_of(sample)
        # Spaces after the delimiter are layout if the header has them too.
        first = next((line for line in sample if line.strip(f"{self._delimiter} \n")), "")
        spaced = 0 < first.count(f"{self._delimiter} ") >= first.count(self._delimiter)
        lines = chain(sample, self._lines)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=spaced, strict=True)
        try:
            for cells in reader:
                text = "".join(cells)
                if "\ufffd" in text or "\0" in text:
                    raise Malformed("it is not valid Unicode text; save the file as CSV UTF-8")
                if "\n" in text:
                    self._check_line_breaks(cells)
                if text and not text.isspace():
                    yield cells
                self._row += 1
        except csv.Error as error:
            cause = next((ours for its, ours in _FAULTS.items() if its in str(error)), str(error))
            raise Malformed(cause.format(csv.field_size_limit())) from None

    def _check_line_breaks(self, cells: list[str]) -> None:
        """A stray quote that a later one closes makes one valid cell of all the rows between."""
        lines = filter(None, self._delimiter.join(cells).split("\n"))
        widths = [line.count(self._delimiter) + 1 for line in lines]
        if len(cells) > 2 and len(widths) > 1 and set(widths) == {len(cells)}:
            raise Malformed(
                f"a quoted cell runs over {len(widths):,} lines that each look like a row, so its"
                " quote may have been left open"
            )

    def _ragged(self, cells: int, columns: int) -> Malformed:
        hint = (
            f"quote any cell that has {show(self._delimiter)} in it, and put no title above the"
            " header"
            if cells > columns
            else "write out the empty ones, and put no notes among the rows"
        )
        return Malformed(f"the header has {columns} cells, and this row has {cells}; {hint}")


def _delimiter_of(sample: list[str]) -> str:
    """The one that splits the header or, of several, that splits the next rows alike."""
    widths = {delimiter: _widths(sample, delimiter) for delimiter in _DELIMITERS}
    splitting = [it for it in _DELIMITERS if widths[it] and widths[it][0] > 1]
    if not splitting:  # one column, or a title, which the rows below it will show up
        return max(_DELIMITERS, key=lambda it: max(widths[it], default=1))
    fitting = [it for it in splitting if len(set(widths[it])) == 1] or splitting
    if len(fitting) > 1:
        raise Malformed(
            f"its cells could be separated by {' or by '.join(_DELIMITERS[it] for it in fitting)};"
            " quote the names in the header"
        )
    return fitting[0]


def _widths(sample: list[str], delimiter: str) -> list[int]:
    widths = []
    with suppress(csv.Error):  # the sample may end within a cell
        for cells in csv.reader(sample, delimiter=delimiter, skipinitialspace=True, strict=True):
            if "".join(cells).strip():
                widths.append(len(cells))
    return widths


def _header(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    if len(names) == 1 and not re.fullmatch(r"[\w -]+", names[0]):
        raise Malformed(
            f"not JSON, and not a header with commas, semicolons or tabs: {show(names[0])}"
        )
    seen: dict[str, str] = {}
    for name in filter(None, names):
        if (folded := fold_field(name)) in seen:
            raise Malformed(f"the columns {show(seen[folded])} and {show(name)} have one name")
        seen[folded] = name
    return names


def _is_total(label: str = "", *sums: str) -> bool:
    are_sums = sums and all(_SUM.fullmatch(it) for it in sums)
    return bool(are_sums and _TOTAL.fullmatch(label.strip()))


def _is_header_again(cells: list[str], header: list[str]) -> bool:
    """Files that were joined keep their headers, and their byte-order marks."""
    names = [cell.removeprefix("\ufeff").strip().strip('"') for cell in cells]
    if names != header and len({*filter(None, names)} & {*header}) > max(1, len(header) / 2):
        raise Malformed("it looks like a second header, with other columns; give it its own file")
    return names == header
