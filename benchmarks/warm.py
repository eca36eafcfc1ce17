"""Run a `convoy` command in a process that is already warm, and write its seconds to a file.

Start-up varies by more than a short run takes, so it cannot be measured apart and subtracted.
"""

import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.workloads import WARM_UP, write_lines
from convoy.operate.cli import main


def _timed(*arguments: str) -> tuple[int, float]:
    started = time.perf_counter()
    return main(arguments), time.perf_counter() - started


def _one_transaction(beside: Path) -> float:
    with TemporaryDirectory(dir=beside) as folder, redirect_stdout(StringIO()):
        create = {"id": "t1", "orderId": WARM_UP, "op": "create"}
        ledger = write_lines(Path(folder, "ledger.jsonl"), [create])
        return _timed("run", str(ledger), "--data", folder)[1]


if __name__ == "__main__":
    figure = Path(sys.argv[1])
    # What it takes to start and stop the host. An export starts none.
    hosting = min(_one_transaction(figure.parent) for _ in range(3))
    code, seconds = _timed(*sys.argv[2:])
    figure.write_text(str(seconds if sys.argv[2] == "export" else seconds - hosting))
    sys.exit(code)
