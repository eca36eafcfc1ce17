"""Taking input from the person at the terminal."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from convoy.core import jsontext
from convoy.ledger_files import standard_input
from convoy.operate.actions import Refused
from convoy.operate.cli.output import printable, stdout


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
