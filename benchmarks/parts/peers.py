"""The embedded runtime against Restate and DBOS, where those are installed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Final

from benchmarks import commands
from benchmarks.bench import Bench
from benchmarks.contest import compared, header, peers_python, run_peer
from benchmarks.report import Table
from benchmarks.workloads import WORKLOADS, Outcome, Transaction, check

_COUNTS: Final = {"bursty": 20_000, "wide": 4000, "hot": 20_000}


def run(bench: Bench) -> Iterator[Table]:
    python, rows = peers_python(bench), []
    for name, count in _COUNTS.items():
        ledger = [*WORKLOADS[name](bench.count(count))]
        contenders = {
            "Convoy": partial(commands.applying, ledger, warm=True),
            "Restate": partial(_applying, python, "on_restate", ledger),
            "DBOS": partial(_applying, python, "on_dbos", ledger),
        }
        rows.append([name, *compared(bench, len(ledger), contenders, 2)])
    yield Table(
        "peers", "Measured: transactions a second, start-up aside.", header(contenders), rows
    )


def _applying(python: Path, peer: str, ledger: list[Transaction]) -> float:
    with commands.terminal() as shell:
        seconds, orders = run_peer(python, peer, shell.folder, ledger)
    check(ledger, {order: Outcome.of(*found) for order, found in orders.items()})
    return float(seconds)
