"""An effect and a checkpoint for each transaction: on the model, and beside the peers."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Final

from benchmarks import commands, postgres, scenarios, sides
from benchmarks.bench import Bench
from benchmarks.cloud import Azure
from benchmarks.contest import over_the_faster_peer, peers_python, rates, run_peer
from benchmarks.receiver import received
from benchmarks.report import Findings, Table, at_most, figure
from benchmarks.sides import ROOT
from benchmarks.workloads import WORKLOADS, Transaction, check, outcomes_of
from convoy.local import virtual_time

_CASES: Final = {"bursty": (5000, 3), "wide": (1500, 3), "hot": (2000, 2)}
"""How many transactions, and how many times the faster peer's rate is the target."""
_ONCE_IN_A_LIFE: Final = 2  # the route's row, and the installation's


def run(bench: Bench) -> Findings:
    ledgers = {name: [*WORKLOADS[name](bench.count(count))] for name, (count, _) in _CASES.items()}
    for name, ledger in ledgers.items():  # counts do not depend on what calls cost
        record = virtual_time.run(scenarios.backlog(sides.handler(), Azure(), [ledger]))
        writes = (record.counts["write"] - _ONCE_IN_A_LIFE) / len(ledger)
        yield at_most(f"{name} effects, table writes for each", writes, 1)

    python, programs, rows = peers_python(bench), postgres.programs(), []
    for name, (_, target) in _CASES.items():
        ledger = ledgers[name]
        peers = {
            "Restate": partial(_on_peer, python, "effects_on_restate", ledger),
            "DBOS, SQLite": partial(_on_peer, python, "effects_on_dbos", ledger),
            "DBOS, PostgreSQL": partial(_on_postgres, python, programs, ledger),
        }
        found = rates(bench, len(ledger), partial(on_convoy, ledger), peers)
        yield from over_the_faster_peer(f"{name} effects", found, target)
        rows.append([f"{name}, {len(ledger):,}", *map(figure, found.values())])
    caption = "Measured: effects a second, start-up aside."
    yield Table(caption, ["Workload", *found], rows, place="handlers")


def on_convoy(ledger: list[Transaction], *, lanes: bool = False) -> float:
    with commands.terminal(warm=True, lanes=lanes) as shell:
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
