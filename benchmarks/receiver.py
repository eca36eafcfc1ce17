"""The effect that every engine performs: one line, appended to a file.

It costs next to nothing, so that what is timed is the engine. The file is the outside's own account
of what happened. The peers' interpreter imports this too, so it needs the standard library alone.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from benchmarks.workloads import WARM_UP, Transaction

_FILE: Final = "effects.jsonl"


class Receiver:
    """It stays open for the life of its process."""

    def __init__(self, folder: Path) -> None:
        self._file = os.open(folder / _FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def post(self, transaction: Transaction) -> None:
        os.write(self._file, f"{json.dumps(transaction)}\n".encode())


def received(folder: Path) -> Iterator[Transaction]:
    with (folder / _FILE).open() as lines:
        yield from (it for it in map(json.loads, lines) if not it["orderId"].startswith(WARM_UP))
