"""An effect and a checkpoint for each transaction: on the model, and beside the peers."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Final

from benchmarks import commands, postgres, scenarios, sides
from benchmarks.bench import Bench
from benchmarks.contest import compared, header, peers_python, run_peer
from benchmarks.costs import Costs
from benchmarks.receiver import received
from benchmarks.report import Table, at_most, figure
from benchmarks.sides import ROOT
from benchmarks.workloads import WORKLOADS, Transaction, check, outcomes_of
from convoy.local import virtual_time

_CASES: Final = {"bursty": (5000, 3), "wide": (1500, 3), "hot": (2000, 2)}
"""How many transactions, and how many times the faster peer's rate is the target."""


def run(bench: Bench) -> Iterator[Table]:
    ledgers = {name: [*WORKLOADS[name](bench.count(count))] for name, (count, _) in _CASES.items()}
    columns = ["Workload", "Table writes", "KB written", "Table reads"]
    rows = [[name, *_table_calls(ledger)] for name, ledger in ledgers.items()]
    yield Table("handler_calls", "Modelled: per transaction of a handler.", columns, rows)

    python, programs, rows = peers_python(bench), postgres.programs(), []
    for name, (_, target) in _CASES.items():
        ledger = ledgers[name]
        contenders = {
            "Convoy": partial(on_convoy, ledger),
            "Restate": partial(_on_peer, python, "effects_on_restate", ledger),
            "DBOS, SQLite": partial(_on_peer, python, "effects_on_dbos", ledger),
            "DBOS, PostgreSQL": partial(_on_postgres, python, programs, ledger),
        }
        rows.append([name, *compared(bench, len(ledger), contenders, target)])
    yield Table("handlers", "Measured: effects a second, start-up aside.", header(contenders), rows)


def _table_calls(ledger: list[Transaction]) -> list[str]:
    """Counts do not depend on what calls cost, nor vary between runs."""
    each = virtual_time.run(scenarios.backlog(sides.handler(), Costs(), [ledger])).per_transaction
    return [at_most(each("write"), 1), figure(each("bytes") / 1024), figure(each("read"))]


def on_convoy(ledger: list[Transaction]) -> float:
    with commands.terminal(warm=True) as shell:
        shutil.copy(ROOT / "benchmarks" / "handler_app.py", shell.folder / "function_app.py")
        shutil.copy(ROOT / "host.json", shell.folder)
        seconds = replace(shell, app=shell.folder).run(ledger).seconds
        check(ledger, outcomes_of(received(shell.folder)))
    return seconds


def _on_peer(python: Path, peer: str, ledger: list[Transaction], *more: str) -> float:
    with commands.terminal() as shell:
        seconds = run_peer(python, peer, shell.folder, ledger, *more)
        check(ledger, outcomes_of(received(shell.folder)))
    return float(seconds)


def _on_postgres(python: Path, programs: Path, ledger: list[Transaction]) -> float:
    with commands.terminal() as server, postgres.running(programs, server.folder) as url:
        return _on_peer(python, "effects_on_dbos", ledger, url)
