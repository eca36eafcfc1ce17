"""A file as a source's messages: each JSON value or CSV row is one."""

from collections.abc import Iterator
from functools import partial
from hashlib import blake2b
from os import PathLike
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

from convoy.core import jsontext
from convoy.core.errors import Malformed
from convoy.files.csv_cells import DecimalMark
from convoy.files.csv_rows import CsvFile
from convoy.files.ledger import LedgerFile
from convoy.files.opening import opened

_IN_MEMORY = 1024 * 1024
_MARK_BYTES = 8


class Record(NamedTuple):
    number: int
    """From 1. Blank rows and the header do not count, so no layout changes it."""
    place: str
    body: bytes


class SourceFile:
    """Read and checked to its end, so that it is known by its `hash` before a source sees it."""

    def __init__(self, path: str | PathLike[str], decimal: DecimalMark | None = None) -> None:
        self.path = str(path)
        self._decimal = decimal
        self._copy = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._marks = bytearray()
        self.is_csv = False
        self.hash = ""

    def __enter__(self) -> Self:
        try:
            self._read()
        except BaseException:
            self._copy.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._copy.close()

    def __iter__(self) -> Iterator[Record]:
        self._copy.seek(0)
        for number, line in enumerate(self._copy, 1):
            place, _, body = line[:-1].partition(b"\t")
            yield Record(number, place.decode(), body)

    def mark(self, number: int) -> bytes:
        """A short hash of one message."""
        return bytes(self._marks[(number - 1) * _MARK_BYTES : number * _MARK_BYTES])

    def _read(self) -> None:
        as_json = partial(LedgerFile, opens_envelopes=False)
        with opened(self.path, as_json, lambda header: (), self._decimal) as file:
            self.is_csv = isinstance(file, CsvFile)
            try:
                for number, value in enumerate(file, 1):
                    body = jsontext.write(value)
                    place = file.place if self.is_csv else f"value {number}"
                    self._copy.write(b"%b\t%b\n" % (place.encode(), body))
                    self._marks += blake2b(body, digest_size=_MARK_BYTES).digest()
            except (Malformed, RecursionError) as error:
                cause = error if isinstance(error, Malformed) else jsontext.explain(error)
                raise Malformed(f"{self.path}, {file.place}: {cause}. Nothing was sent.") from None
        if not self._marks:
            raise Malformed(f"{self.path} holds no messages. Nothing was sent.")
        self.hash = blake2b(self._marks, digest_size=10).hexdigest()
