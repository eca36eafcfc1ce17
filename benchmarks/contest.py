"""Convoy beside Restate and DBOS: running a peer, and the rows that compare them."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.bench import Bench
from benchmarks.report import Unmeasurable, at_least, figure
from benchmarks.sides import ROOT
from benchmarks.workloads import Transaction, WrongResult, write_lines


def peers_python(bench: Bench) -> Path:
    python = bench.peers / "bin" / "python"
    if not python.exists():
        raise Unmeasurable(f"the peers are not in {bench.peers}; see docs/performance.md")
    return python


def run_peer(
    python: Path, program: str, folder: Path, ledger: list[Transaction], *more: str
) -> Any:
    """What a program of `benchmarks.peers` hands back."""
    write_lines(folder / "ledger.jsonl", ledger)
    done = subprocess.run(
        [python, "-m", f"benchmarks.peers.{program}", folder, *more],
        cwd=ROOT,
        # Both take settings from the environment, where one could name an outside service.
        env={"PATH": os.defpath, "DO_NOT_TRACK": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise WrongResult(f"{program} failed:\n{done.stderr[-2000:]}")
    return json.loads((folder / "result.json").read_text())


def header(contenders: Iterable[str]) -> list[str]:
    return ["Workload", "Transactions", *contenders, "Over the faster peer"]


def compared(
    bench: Bench, count: int, contenders: Mapping[str, Callable[[], float]], target: float
) -> list[str]:
    """A row from its second cell on. Each contender returns its seconds, and Convoy is first."""
    ours, *theirs = map(median, bench.in_turns(contenders).values())
    rates = [figure(count / seconds) for seconds in (ours, *theirs)]
    return [f"{count:,}", *rates, at_least(min(theirs) / ours, target, "x")]
