"""Opening a file, and telling JSON from CSV."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedReader, RawIOBase, TextIOWrapper
from os import PathLike
from pathlib import Path
from typing import BinaryIO, cast

from convoy.core.errors import Malformed
from convoy.files.csv_cells import DecimalMark
from convoy.files.csv_rows import CsvFile, IdColumns
from convoy.files.ledger import LedgerFile

_START_BYTES = 64 * 1024


def standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise Malformed("the standard input is closed, so there is nothing to read from it")
    return sys.stdin.buffer


@contextmanager
def opened(
    path: str | PathLike[str],
    as_json: Callable[[BinaryIO], LedgerFile],
    id_columns: IdColumns,
    decimal: DecimalMark | None,
) -> Iterator[LedgerFile | CsvFile]:
    """The reader that suits the file. `-` is the standard input."""
    try:
        opening = nullcontext(standard_input()) if path == "-" else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise Malformed(f"Cannot read {path}: {error.strerror}. Nothing was sent.") from None
    with opening as raw:
        stream = BufferedReader(cast(RawIOBase, raw), _START_BYTES)
        start = stream.peek()
        encoding = json.detect_encoding(start)
        text = TextIOWrapper(stream, encoding, errors="replace")
        try:
            is_csv = _is_csv(start.decode(encoding, "replace"), Path(path))
            yield CsvFile(text, id_columns, decimal) if is_csv else as_json(stream)
        finally:
            text.detach().detach()  # or they would close the standard input


def _is_csv(start: str, path: Path) -> bool:
    first, suffix = start.lstrip(" \t\r\n\ufeff")[:1], path.suffix.lower()
    if first in ("", "{") or suffix in (".json", ".jsonl", ".ndjson"):
        return False
    return first != "[" or suffix in (".csv", ".tsv")
