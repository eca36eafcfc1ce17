"""One SQLite file, shared by the bus and the store, with group commit.

Every write made in one turn of the event loop joins one transaction, which commits at the start
of the next turn. So one fsync serves all the coroutines, and there are no threads to upset
virtual time.
"""

import asyncio
import errno
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Final, NoReturn

from filelock import FileLock

from convoy.core.errors import Misconfigured, NewerFormat, Unavailable

_FIRST_SCHEMA: Final = (
    "CREATE TABLE rows (partition TEXT, name TEXT, etag TEXT, data BLOB, UNIQUE (partition, name))",
    "CREATE TABLE lanes (id INTEGER PRIMARY KEY, path TEXT UNIQUE, last INTEGER, size INTEGER)",
    "CREATE TABLE messages (id INTEGER PRIMARY KEY, session TEXT, due REAL, enqueued REAL,"
    " failures INTEGER, payload BLOB)",
    "CREATE INDEX messages_by_due ON messages (due) WHERE due IS NOT NULL",
    "CREATE TABLE sent_ids (lane INTEGER, id TEXT, at REAL, PRIMARY KEY (lane, id)) WITHOUT ROWID",
    "CREATE INDEX sent_ids_by_age ON sent_ids (at)",
    "CREATE TABLE state (commits INTEGER, in_flight BLOB)",
    "INSERT INTO state VALUES (0, x'90')",
)
_MIGRATIONS: Final = (
    _FIRST_SCHEMA,
    ("ALTER TABLE rows ADD COLUMN properties TEXT",),
    ("ALTER TABLE messages ADD COLUMN time_to_live REAL",),
)
"""The statements that lead on from each version of the file, the empty one first."""
SCHEMA_VERSION: Final = len(_MIGRATIONS)
_PATIENCE: Final = 30  # seconds to wait for another process's transaction
_STINT: Final = 0.02  # seconds for which a process may keep writing while another waits

_NO_ROOM: Final = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_thread = threading.local()


def is_out_of_room(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in _NO_ROOM
    # SQLite reports a quota or a limit on a file's size as any other failed write.
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))


class Batch:
    """The open transaction."""

    def __init__(self, number: int) -> None:
        self.partitions: set[str] = set()
        self.failure: str | None = None
        self._number = number  # never shared by two committed transactions
        self._etags = 0

    def new_etag(self) -> str:
        self._etags += 1
        return f"{self._number}.{self._etags}"


class Database:
    """The file at `path`, made if need be. With None, a database in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.batch: Batch | None = None
        self.before_commit: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[], None]] = []
        self.after_rollback: list[Callable[[], None]] = []
        self.before_close: list[Callable[[], None]] = []
        self.when_full: list[Callable[[str], None]] = []
        """Told why, each time that the disk refuses a write."""
        self._closed = False
        self._stint_ends = 0.0
        self._turnstile = self.file_lock("turn")
        try:
            if path:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not path.exists():  # closing a descriptor would drop SQLite's own locks
                    path.touch(mode=0o600)
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
            self._cursor = self._connection.cursor()
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise
        except (OSError, sqlite3.Error) as error:
            if is_out_of_room(error):
                raise Unavailable(self._no_room(error)) from None
            raise Misconfigured(
                f"Cannot open {path}: {error}. Check it, or choose another data folder."
            ) from None

    def _prepare(self) -> None:
        run = self._cursor.execute
        with self._turn():
            [(version,)] = run("PRAGMA user_version")
            if version > SCHEMA_VERSION:
                raise NewerFormat(
                    f"{self.path} was written by a later release of Convoy (format {version}; this"
                    f" one reads {SCHEMA_VERSION}). Upgrade Convoy, or choose another data folder."
                )
            run("PRAGMA page_size = 16384")  # rows of a large key are tens of kilobytes
            run("PRAGMA journal_mode = WAL").fetchall()
            run("PRAGMA synchronous = FULL")
            run("PRAGMA secure_delete = ON").fetchall()
            run("PRAGMA temp_store = MEMORY")
            run("PRAGMA cache_size = -32768")
            if version < SCHEMA_VERSION:
                steps = (*chain(*_MIGRATIONS[version:]), f"PRAGMA user_version = {SCHEMA_VERSION}")
                for statement in ("BEGIN IMMEDIATE", *steps, "COMMIT"):
                    run(statement)
            run(f"PRAGMA busy_timeout = {_STINT * 2000:.0f}").fetchall()

    def file_lock(self, name: str) -> FileLock | None:
        """A lock among the processes that share the file. The system frees a dead process's."""
        if self.path is None:
            return None
        return FileLock(f"{self.path}.{name}", _PATIENCE, mode=0o600, thread_local=False)

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Read. This sees the open transaction's writes, which are not durable yet."""
        try:
            return self._cursor.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            self._fail(error)

    def write(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Write in the open transaction, and return the number of rows changed."""
        if self.batch is None:
            self.begin()
        try:
            return self._cursor.execute(sql, values).rowcount
        except sqlite3.Error as error:
            self._fail(error)

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        self.begin()
        try:
            return self._cursor.executemany(sql, rows).rowcount
        except sqlite3.Error as error:
            self._fail(error)

    def begin(self) -> Batch:
        """Join this turn's transaction. No other process can write until it ends."""
        if self.batch is None:
            loop = asyncio.get_running_loop()
            try:
                self._take_write_lock()
                [(commits,)] = self._cursor.execute("SELECT commits FROM state")
                self._cursor.execute("UPDATE state SET commits = commits + 1")
            except (sqlite3.Error, OSError) as error:
                self._fail(error)
            self.batch = Batch(commits + 1)
            if self.path:
                _thread.writer = self
            loop.call_soon(self.flush)
        return self.batch

    async def durable(self) -> None:
        """Return once all that has been written is on disk."""
        if batch := self.batch:
            await asyncio.sleep(0)  # the flush is ahead of this task in the loop's queue
            if batch is self.batch:
                self.flush()
            if batch.failure:
                raise Unavailable(batch.failure)

    def flush(self) -> None:
        """Commit now. A failure is reported to those who wait in `durable`."""
        if self.batch is None:
            return
        try:
            for hook in self.before_commit:
                hook()
            self.query("COMMIT")
            self.batch = None
            for hook in self.after_commit:
                hook()
        except Unavailable:
            return

    def scrub(self) -> None:
        """Empty the write-ahead log, where deleted rows live on after the file has lost them."""
        while self.batch:
            self.flush()
        try:
            self._in_turn(lambda: not self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])
        except TimeoutError:
            raise Unavailable(f"Another process is keeping {self.path} busy. Try again.") from None

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            self.flush()
            for hook in self.before_close:
                hook()
            with suppress(Unavailable):  # then the process in the way will, when it closes
                self.scrub()
        finally:
            self._connection.close()

    def _take_write_lock(self) -> None:
        self._flush_neighbour()
        # The turnstile costs as much as a commit, so one pass is good for a short stint.
        if not (time.monotonic() < self._stint_ends and self._try_begin()):
            self._in_turn(self._try_begin)
            self._stint_ends = time.monotonic() + _STINT

    def _try_begin(self) -> bool:
        try:
            self._cursor.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return False
            raise
        return True

    def _in_turn(self, attempt: Callable[[], bool]) -> None:
        with self._turn():
            deadline = time.monotonic() + _PATIENCE
            while not attempt():
                if time.monotonic() > deadline:
                    raise TimeoutError("another process is keeping it locked")

    def _turn(self) -> AbstractContextManager[object]:
        """Hold this while waiting for SQLite's write lock, so as to get it next.

        That lock is not fair: a busy host would take it back for ever.
        """
        if self._turnstile is None:
            return nullcontext()
        self._flush_neighbour()
        return self._turnstile.acquire(poll_interval=0.001)

    def _flush_neighbour(self) -> None:
        # To wait for another connection of this very thread would be to wait for ever.
        if self.path and (writer := getattr(_thread, "writer", None)):
            writer.flush()

    def _no_room(self, error: Exception) -> str:
        cause = error.strerror if isinstance(error, OSError) else error
        return (
            f"Cannot write {self.path}: {cause}. Make room on its disk. What was stored is safe,"
            " and what was already sent stays queued."
        )

    def _fail(self, error: Exception) -> NoReturn:
        failure = f"The embedded database {self.path or 'in memory'} failed: {error}"
        if is_out_of_room(error):
            failure = self._no_room(error)
            for listener in self.when_full:
                listener(failure)
        if not self._closed:
            self._connection.rollback()
        if self.batch:
            self.batch.failure, self.batch = failure, None
        for hook in self.after_rollback:
            hook()
        raise Unavailable(failure) from None
