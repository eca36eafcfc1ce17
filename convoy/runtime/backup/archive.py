"""The backup file, which later releases must go on reading. See docs/reference/stored-formats.md.

It is gzip of a header line, the rows, and a last line with a checksum of all before it. A file is
written under another name, and gets its own only once all of it is on disk.
"""

import gzip
import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Final, Literal

from msgspec import Struct

from convoy.core import jsontext
from convoy.core.errors import Malformed
from convoy.core.storage.messages import FORMAT
from convoy.ports import MAX_ROW_BYTES, Row
from convoy.runtime.backup.reports import Progress, Saved

VERSION: Final = 1
"""Of the file. The rows in it have a `FORMAT` of their own."""

_LONGEST_LINE: Final = 64 * 1024 * 1024  # the last names every key that has a flaw
_BUFFER_BYTES: Final = 256 * 1024


class _Stamp(Struct):
    convoy: Literal["backup"]
    version: int
    format: int


class Header(_Stamp):
    began: float
    namespace: str
    """The host of its Service Bus, or nothing for the embedded runtime."""
    workflows: list[str]


class _RowLine(Struct, tag="row", omit_defaults=True):
    partition: str
    name: str
    size: int
    properties: dict[str, str | float] | None = None
    round: int = 0
    """A key that is copied again has only the rows of its highest."""


class _End(Struct, tag="end"):
    saved: Saved
    sha256: str


_read_stamp, _read_header = jsontext.reader(_Stamp), jsontext.reader(Header)
_read_line = jsontext.reader(_RowLine | _End)


class Writer:
    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream = stream
        self._hash = hashlib.sha256()
        self._buffer = bytearray()

    def row(self, row: Row, round: int = 0) -> None:
        properties = dict(row.properties) if row.properties else None
        self.line(_RowLine(row.partition, row.name, len(row.data), properties, round))
        self._buffer += row.data
        self._buffer += b"\n"
        if len(self._buffer) > _BUFFER_BYTES:
            self._flush()

    def line(self, value: Struct) -> None:
        self._buffer += jsontext.encode(value) + b"\n"

    def end(self, saved: Saved) -> None:
        self._flush()
        # The checksum comes last, so that it covers the rest of its own line too.
        self._buffer += _start_of_end(saved)
        self._flush()
        self._stream.write(b'%b"}\n' % self._hash.hexdigest().encode())

    def _flush(self) -> None:
        self._hash.update(self._buffer)
        self._stream.write(self._buffer)
        self._buffer.clear()


def _start_of_end(saved: Saved) -> bytes:
    return jsontext.encode(_End(saved, "")).removesuffix(b'"}')


@contextmanager
def writing(path: Path, header: Header) -> Iterator[Writer]:
    """Unless the block ends well, nothing is left. Only the file's owner can read it."""
    _require_free(path)
    if not path.parent.is_dir():
        raise Malformed(f"there is no folder {path.parent}")
    file = NamedTemporaryFile(  # noqa: SIM115
        dir=path.parent, prefix=f"{path.name}.", suffix=".partial", delete=False
    )
    partial = Path(file.name)
    try:
        with file:
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as stream:
                writer = Writer(stream)
                writer.line(header)
                yield writer
            file.flush()
            os.fsync(file.fileno())
        _require_free(path)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise Malformed(f"{path} exists, and a backup replaces nothing; choose another name")


class Archive:
    """A backup that is open for reading. Each pass over it checks it, and raises `Malformed`."""

    header: Header
    saved: Saved
    checksum: str
    """These three are set once a pass has ended."""

    def __init__(self, file: IO[bytes], progress: Progress) -> None:
        self._file = file
        self._progress = progress
        self._rounds: dict[str, int] = {}

    def partitions(self, doing: str) -> Iterator[tuple[str, Iterator[Row]]]:
        """The first pass learns which copies a later one replaces. The others leave those out."""
        return groupby(self._rows(doing), attrgetter("partition"))

    def _rows(self, doing: str) -> Iterator[Row]:
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        try:
            with gzip.GzipFile(fileobj=self._file, mode="rb") as stream:
                yield from self._read(stream, lambda at: self._progress(doing, at, size))
        except (EOFError, zlib.error, gzip.BadGzipFile, ValueError, jsontext.DecodeError):
            raise self._refusal("is cut short or damaged, or is no backup of Convoy's") from None

    def _read(self, stream: gzip.GzipFile, report: Callable[[int], None]) -> Iterator[Row]:
        line = stream.readline(_LONGEST_LINE)
        stamp = _read_stamp(line)
        if stamp.version > VERSION or stamp.format > FORMAT:
            raise self._refusal("was made by a later release of Convoy; upgrade")
        self.header, hash, due = _read_header(line), hashlib.sha256(line), 0
        while isinstance(it := _read_line(line := stream.readline(_LONGEST_LINE)), _RowLine):
            if not 0 <= it.size <= MAX_ROW_BYTES:
                raise ValueError
            data = stream.read(it.size + 1)
            hash.update(line)
            hash.update(data)
            if it.round >= self._rounds.get(it.partition, 0):
                if it.round:
                    self._rounds[it.partition] = it.round
                yield Row(it.partition, it.name, data[:-1], "", it.properties)
            if (due := due - it.size) < 0:
                report(self._file.tell())
                due = _BUFFER_BYTES
        hash.update(line.removesuffix(b'%b"}\n' % it.sha256.encode()))
        if hash.hexdigest() != it.sha256 or stream.read(1):  # which has gzip check its own sum
            raise ValueError
        self.saved, self.checksum = it.saved, it.sha256

    def _refusal(self, what: str) -> Malformed:
        return Malformed(f"{self._file.name} {what}")


@contextmanager
def reading(path: Path, progress: Progress) -> Iterator[Archive]:
    if not path.is_file():  # a pipe could not be checked first
        raise Malformed(f"there is no file {path}")
    with path.open("rb") as file:
        yield Archive(file, progress)
