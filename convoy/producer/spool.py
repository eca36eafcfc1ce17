"""Checking transactions and cutting them into ledger messages, before any is sent."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from os import SEEK_END, PathLike
from tempfile import SpooledTemporaryFile
from typing import Any, Protocol, Self
from uuid import uuid4

from convoy.core import ids, jsontext
from convoy.core.define.fields import identifier
from convoy.core.errors import Malformed, TooLarge
from convoy.core.intake.envelopes import ALIAS, ShapeOf
from convoy.core.intake.ledger import MAX_TRANSACTION_BYTES
from convoy.core.intake.transactions import MAX_NESTING, nesting
from convoy.core.spelling import others, pick_filled
from convoy.files.csv_cells import DecimalMark, id_columns
from convoy.files.ledger import LedgerFile
from convoy.files.opening import opened
from convoy.producer.sender import BODY_BYTES, TRANSACTIONS_PER_MESSAGE

_SPOOLED_IN_MEMORY = 8 * 1024 * 1024
_LONGEST_BATCH = 100
_HASH_BYTES = 10
_NO_HASH_YET = b"\0" * (2 * _HASH_BYTES)  # no JSON text has these bytes
_UNNAMED = re.compile(_NO_HASH_YET + rb"-(\d+)")


class Reading(Protocol):
    """A file as a source reads it."""

    path: str
    name: str
    """A hash of the source's name and the file's messages, in 20 hex digits."""
    place: str
    """Where the latest line came from."""

    def lines(self) -> Iterator[tuple[int, Any]]:
        """Each transaction, with its position."""

    def origin(self, position: int) -> bytes:
        """A hash of the message that it was made of."""


class Spool:
    """Ledger messages that are checked and ready, in a temporary file. Yields (id, body).

    A call that fails adds nothing, and the spool can still be added to and sent.
    """

    def __init__(
        self, shape_of: ShapeOf | None = None, key_fields: Callable[[], Sequence[str]] | None = None
    ) -> None:
        """Both tell of the app, and are called only for a file that needs them."""
        self._key_fields = key_fields
        self.transactions = 0
        self.unnamed_in: dict[str, str] = {}
        """Each file that has transactions with no id, by what the ids that they got start with."""
        self._shape_of = shape_of
        self._readings: dict[str, Reading] = {}
        self._renamed: dict[str, dict[int, bytes]] = defaultdict(dict)
        self.unnamed = 0
        """How many transactions in files had no id, and were given one."""
        self._file = SpooledTemporaryFile(_SPOOLED_IN_MEMORY)  # noqa: SIM115
        self._parts: list[tuple[str, int]] = []
        """For each file or call: what its messages' ids start with, and how many there are."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        offset = 0
        for name, count in self._parts:
            for number in range(count):
                self._file.seek(offset)  # it may have been added to, or read, since the last
                line = self._file.readline()
                offset += len(line)
                yield f"{name}-{number}", _UNNAMED.sub(partial(self._id, name), line[:-1])

    def only_body(self) -> bytes | None:
        """If all that it holds fits one message."""
        return next(iter(self))[1] if sum(count for _, count in self._parts) == 1 else None

    def _id(self, file: str, unnamed: re.Match[bytes]) -> bytes:
        prefix = self._renamed[file].get(int(unnamed[1])) or f"{file}-".encode()
        return prefix + unnamed[1]

    def rename(self, file: str, positions: Iterable[int], prefix: str) -> None:
        """Let the ids of some of a file's lines start otherwise than with the file's hash."""
        self._renamed[file].update(dict.fromkeys(positions, prefix.encode()))

    def add(self, transactions: Iterable[Any]) -> None:
        if isinstance(transactions, dict | str | bytes):
            raise Malformed("Give a list of transactions, even if there is only one.")
        first = self.transactions
        with self._all_or_nothing():
            try:
                count = self._write(map(_encode_value, transactions))
            except (Malformed, TooLarge) as error:
                number = self.transactions - first + 1
                raise type(error)(f"Transaction {number:,}: {error}. Nothing was sent.") from None
        self._parts.append((uuid4().hex, count))

    def add_file(
        self,
        path: str | PathLike[str],
        batch: str | None = None,
        decimal: DecimalMark | None = None,
    ) -> None:
        """`-` is the standard input."""
        as_json = partial(LedgerFile, shape_of=self._shape_of)
        with opened(path, as_json, self._id_columns, decimal) as file:
            self._add_lines(str(path), enumerate(file, 1), batch, lambda: file.place)

    def add_read(self, file: Reading, batch: str | None = None) -> None:
        self._add_lines(file.path, file.lines(), batch, lambda: file.place, file.name)
        self._readings[file.name] = file

    def origin(self, file: str, position: int) -> bytes:
        """What tells a line from an equal one that a source made of another message."""
        return self._readings[file].origin(position) if file in self._readings else b""

    def _add_lines(
        self,
        path: str,
        lines: Iterable[tuple[int, Any]],
        batch: str | None,
        place: Callable[[], str],
        name: str | None = None,
    ) -> None:
        prefix = None if batch is None else _batch_prefix(batch)
        unnamed, hash = self.unnamed, blake2b(digest_size=_HASH_BYTES)
        with self._all_or_nothing():
            try:
                count = self._write(self._with_ids(lines, prefix, hash))
            except (Malformed, TooLarge) as error:
                raise type(error)(f"{path}, {place()}: {error}. Nothing was sent.") from None
            name = name or hash.hexdigest()
            if self.unnamed > unnamed:
                if prefix in self.unnamed_in:
                    raise Malformed(
                        f"{self.unnamed_in[prefix]} and {path} both have lines with no id, and a"
                        " batch is one file. Give each a name of its own. Nothing was sent."
                    )
                self.unnamed_in.setdefault(prefix or f"{name}-", path)
        self._parts.append((name, count))

    def _id_columns(self, header: Sequence[str]) -> list[str]:
        return id_columns(header, self._key_fields() if self._key_fields else None)

    def require_ids(self, remedy: str) -> None:
        """For a sender that cannot see what the keys have had."""
        for path in self.unnamed_in.values():
            raise Malformed(
                f"{path} has lines with no id, so a rerun cannot be told from news. Give each line"
                f" an id, or give {remedy}: under a new name, every line counts as new, even if it"
                " was sent before. Nothing was sent."
            )

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        end, counts = self._file.seek(0, SEEK_END), (self.transactions, self.unnamed)
        try:
            yield
        except BaseException:
            self._file.truncate(end)
            self.transactions, self.unnamed = counts
            raise

    def _with_ids(
        self, lines: Iterable[tuple[int, Any]], prefix: str | None, hash: blake2b
    ) -> Iterator[bytes]:
        """A missing id becomes a prefix and the position.

        Without a batch, the prefix is the hash of the file's transactions, once that is known. No
        encoding or layout changes it, and no release may: keys know earlier runs by it.
        """
        filler = "0" * len(_NO_HASH_YET)
        for position, item in lines:
            is_object = type(item) is dict
            if is_object and not item.get("id") and not pick_filled(item, ("id",)):
                self.unnamed += 1
                item.pop("id", None)
                body = _encode({"id": f"{prefix or f'{filler}-'}{position}", **item})
                body = body if prefix else body.replace(filler.encode(), _NO_HASH_YET, 1)
            else:
                body = _encode(item)
            hash.update(_encode(others(item, (ALIAS,))) if is_object and ALIAS in item else body)
            hash.update(b",")
            yield body

    def _write(self, transactions: Iterable[bytes]) -> int:
        """Returns the count of messages."""
        count = 0
        for message in self._messages(transactions):
            self._file.write(b"[%b]\n" % b",".join(message))
            count += 1
        return count

    def _messages(self, transactions: Iterable[bytes]) -> Iterator[list[bytes]]:
        message: list[bytes] = []
        size = 0
        for transaction in transactions:
            if len(message) == TRANSACTIONS_PER_MESSAGE or size + len(transaction) > BODY_BYTES:
                yield message
                message, size = [], 0
            message.append(transaction)
            size += len(transaction) + 1
            self.transactions += 1
        if message:
            yield message


def _batch_prefix(batch: str) -> str:
    try:
        if len(identifier(batch)) > _LONGEST_BATCH:
            raise ValueError(f"is longer than {_LONGEST_BATCH} characters")
    except ValueError as error:
        raise Malformed(f"The batch's name {error}. Nothing was sent.") from None
    return ids.batch_prefix(batch)


def _encode_value(transaction: Any) -> bytes:
    return _within_limits(jsontext.write_given(transaction), transaction)


def _encode(transaction: Any) -> bytes:
    """As it is, flaws and all: those are for the engine to judge and to keep."""
    try:
        return _within_limits(jsontext.write(transaction), transaction)
    except RecursionError as error:
        raise Malformed(jsontext.explain(error)) from None


def _within_limits(body: bytes, transaction: Any) -> bytes:
    if len(body) > MAX_TRANSACTION_BYTES:
        raise TooLarge(
            f"a transaction is {len(body):,} bytes, and the limit is {MAX_TRANSACTION_BYTES:,};"
            " store its bulk elsewhere and send a reference"
        )
    if body.count(b"[") + body.count(b"{") > MAX_NESTING and nesting(transaction) > MAX_NESTING:
        raise TooLarge(f"a transaction is nested over {MAX_NESTING} levels deep")
    return body
