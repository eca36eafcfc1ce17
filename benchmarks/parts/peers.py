"""The embedded runtime against Restate and DBOS, where those are installed."""

import json
import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Final

from benchmarks import commands
from benchmarks.bench import Bench
from benchmarks.report import Table, Unmeasurable, at_least, figure
from benchmarks.sides import ROOT
from benchmarks.workloads import WORKLOADS, Outcome, Transaction, WrongResult, check, write_lines

_COUNTS: Final = {"bursty": 20_000, "wide": 4000, "hot": 20_000}


def run(bench: Bench) -> Iterator[Table]:
    python = bench.peers / "bin" / "python"
    if not python.exists():
        raise Unmeasurable(f"the peers are not in {bench.peers}; see docs/performance.md")
    rows = []
    for name, count in _COUNTS.items():
        ledger = [*WORKLOADS[name](bench.count(count))]
        runs = bench.in_turns(
            {
                "Convoy": partial(commands.applying, ledger, warm=True),
                "Restate": partial(_applying, python, "on_restate", ledger),
                "DBOS": partial(_applying, python, "on_dbos", ledger),
            }
        )
        ours, *theirs = map(median, runs.values())
        rates = [figure(len(ledger) / seconds) for seconds in (ours, *theirs)]
        rows.append([name, f"{len(ledger):,}", *rates, at_least(min(theirs) / ours, 2, "x")])
    header = ["Workload", "Transactions", "Convoy", "Restate", "DBOS", "Over the faster peer"]
    yield Table("peers", "Measured: transactions a second, start-up aside.", header, rows)


def _applying(python: Path, peer: str, ledger: list[Transaction]) -> float:
    with commands.terminal() as shell:
        write_lines(shell.folder / "ledger.jsonl", ledger)
        done = subprocess.run(
            [python, "-m", f"benchmarks.peers.{peer}", shell.folder],
            cwd=ROOT,
            # Both take settings from the environment, where one could name an outside service.
            env={"PATH": os.defpath, "DO_NOT_TRACK": "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise WrongResult(f"{peer} failed:\n{done.stderr[-2000:]}")
        seconds, orders = json.loads((shell.folder / "result.json").read_text())
    check(ledger, {order: Outcome.of(*found) for order, found in orders.items()})
    return float(seconds)
