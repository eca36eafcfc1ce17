"""All that commands print goes through here, so that ledger text stays text."""

import json
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from datetime import datetime
from typing import Any, TextIO, TypeVar

from convoy.operate.results import to_json
from convoy.operate.results.keys import Summary

MOST_ROWS = 200
_T = TypeVar("_T")
_reserved: ContextVar[TextIO] = ContextVar("reserved")


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Keep the standard output for a script. What the app's own code prints goes to stderr."""
    token = _reserved.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.reset(token)


def stdout() -> TextIO:
    return _reserved.get(sys.stdout)


def printable(text: str) -> str:
    """With control, format and other unseen characters written as JSON escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    """For the person at the terminal, and not for a script that reads the output."""
    stdout().flush()
    print(printable(text), file=sys.stderr)


def emit(value: Any) -> None:
    """One line of JSON, in UTF-8 whatever the locale."""
    line = printable(to_json(value).decode())
    # Unbuffered, a write that a full disk cuts short raises nothing. The next one does.
    stdout().buffer.writelines((line.encode(), b"\n"))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Aligned columns. Nothing is cut or wrapped, so that an ID can be copied."""
    from rich.cells import cell_len

    lines = [[_cell(value) for value in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in [*zip(*lines, strict=True)][:-1]]
    for *cells, last in lines:
        gaps = (width - cell_len(cell) + 2 for cell, width in zip(cells, widths, strict=True))
        print(indent, *(c + " " * gap for c, gap in zip(cells, gaps, strict=True)), last, sep="")


async def listing(
    items: AsyncIterator[_T],
    as_json: bool,
    headings: Sequence[str],
    row: Callable[[_T], Sequence[object]],
    if_none: str,
    total: Callable[[], Awaitable[int]] | None = None,
) -> list[_T]:
    """Every item as JSON, or else a table of the first ones, which it returns.

    A longer list is counted once the table is out: by `total`, or else by reading the rest.
    """
    shown: list[_T] = []
    async for item in items:
        if as_json:
            emit(item)
        elif len(shown) < MOST_ROWS:
            shown.append(item)
        else:
            table(headings, map(row, shown))
            stdout().flush()
            count = await total() if total else MOST_ROWS + 1 + sum([1 async for _ in items])
            say(f"These are the first {MOST_ROWS} of {count:,}. With --json it lists them all.")
            return shown
    if shown:
        table(headings, map(row, shown))
    elif not as_json:
        say(if_none)
    return shown


def when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}Z"


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return when(value)
    if type(value) is int:
        return f"{value:,}"
    return printable("-" if value is None or value == "" else str(value))


def brief(summary: Summary | None) -> str:
    if summary and summary.error:
        return f"Its summary failed: {summary.error}"
    return ", ".join(f"{name}: {value}" for name, value in summary.facts.items()) if summary else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def shell_word(text: str) -> str:
    """Quoted for a POSIX shell. What cannot be shown is spelled as bash and zsh read it."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        c
        if c.isprintable() and c not in "'\\"
        else "".join(f"\\x{byte:02x}" for byte in c.encode(errors="surrogateescape"))
        for c in text
    )
    return f"$'{''.join(escaped)}'"
