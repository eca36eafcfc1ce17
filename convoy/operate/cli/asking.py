"""Taking input from the person at the terminal."""

import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from convoy.core import jsontext
from convoy.core.errors import Malformed
from convoy.files.opening import standard_input
from convoy.operate.actions import Refused
from convoy.operate.cli.output import printable, stdout
from convoy.operate.results import moment

_SECONDS = {"m": 60, "h": 3600, "d": 86_400}


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C stop blocking code at once. Under asyncio it would wait for the next `await`."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def confirm(question: str) -> None:
    stdout().flush()
    print(printable(question), "[y/N] ", end="", file=sys.stderr, flush=True)
    with interruptible():
        answer = standard_input().readline().decode(errors="replace")
    if not answer.endswith("\n"):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise Refused("nothing was done. Answer y, or give --yes")


def given_json(argument: str) -> Any:
    """The JSON in an argument, or with `-` on the standard input."""
    with interruptible():
        return jsontext.parse(standard_input().read() if argument == "-" else argument)


def given_time(argument: str | None, now: float) -> datetime | None:
    """A time in ISO 8601, or so many minutes, hours or days ago."""
    if argument is None:
        return None
    if ago := re.fullmatch(r"([0-9]{1,5})([mhd])", argument):
        return moment(now - int(ago[1]) * _SECONDS[ago[2]])
    try:
        return datetime.fromisoformat(argument)
    except ValueError:
        raise Malformed(
            f"{jsontext.show(argument)} is not a time such as 2026-03-01T09:00, 30m, 12h or 7d"
        ) from None
