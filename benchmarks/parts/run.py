"""20,000 bursty transactions through `convoy run`, and how fast things start."""

from collections.abc import Iterator
from statistics import median

from benchmarks import commands
from benchmarks.bench import Bench
from benchmarks.report import Table, at_least, at_most, figure
from benchmarks.workloads import bursty


def run(bench: Bench) -> Iterator[Table]:
    ledger = [*bursty(bench.count(20_000))]
    with commands.terminal() as shell:
        runs = bench.in_turns(
            {
                "run": lambda: commands.applying(ledger, warm=False),
                "start": lambda: commands.applying(ledger[:1], warm=False),
                "warm": lambda: commands.applying(ledger, warm=True),
                "import": lambda: shell.python("-c", "import function_app").seconds,
                "help": lambda: shell.python("-m", "convoy", "--help").seconds,
            }
        )
    running, starting, warm, importing, helping = map(median, runs.values())
    rows = [
        [f"`convoy run`, {len(ledger):,} bursty transactions", f"{figure(running)} s"],
        ["`convoy run`, one transaction (start-up)", f"{figure(starting)} s"],
        ["Transactions a second, start-up aside", at_least(len(ledger) / warm, 10_000)],
        ["Importing `function_app.py`", at_most(importing, 1, " s")],
        ["`convoy --help`", at_most(helping, 0.3, " s")],
    ]
    yield Table("run", "Measured: by the wall clock.", ["What", "Figure"], rows)
