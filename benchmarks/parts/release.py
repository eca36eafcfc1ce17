"""The CPU time of `convoy run` beside release 0.1.0's, for device commands and for orders."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import tours
from benchmarks.bench import Bench
from benchmarks.commands import Terminal, terminal
from benchmarks.report import Findings, Table, at_most, figure, needing_tools
from benchmarks.sides import ROOT
from benchmarks.workloads import Workload, bursty, hot, wide
from tests.support import release

_Case = Callable[[Terminal, int], float]


def run(bench: Bench) -> Findings:
    cases: dict[str, tuple[_Case, int, float]] = {
        "A device's reading": (partial(_commands, "onDemandRead"), 1000, 0.5),
        "A device's connect": (partial(_commands, "remoteConnect"), 1500, 0.5),
        "A bursty transaction": (partial(_orders, bursty), 30_000, 1),
        "A wide transaction": (partial(_orders, wide), 10_000, 1),
        "A hot transaction": (partial(_orders, hot), 40_000, 1),
    }
    with terminal() as shelf:
        with needing_tools():
            apps = {"Now": ROOT, "0.1.0": release.unpack(shelf.folder)}

        def cpu(case: _Case, count: int) -> list[float]:
            runs = {name: partial(_play, app, case, count) for name, app in apps.items()}
            return [*map(median, bench.in_turns(runs).values())]

        rows, start_ups = [], cpu(partial(_orders, hot), 1)
        for name, (case, full, target) in cases.items():
            count = bench.count(full)
            spent = zip(cpu(case, count), start_ups, strict=True)
            now, then = (1000 * (whole - start_up) / count for whole, start_up in spent)
            rows.append([name, figure(now), figure(then)])
            yield at_most(f"{name}, CPU over 0.1.0's", now / then, target, "x")
    yield Table("Measured: ms of CPU, start-up aside.", ["What", *apps], rows)


def _play(app: Path, case: _Case, count: int) -> float:
    """A command that is run in a checkout imports that checkout's Convoy."""
    with terminal() as shell:
        return case(replace(shell, app=app), count)


def _orders(workload: Workload, shell: Terminal, count: int) -> float:
    timing = shell.run(workload(count))
    shell.export(workload(count))
    return timing.cpu


def _commands(command: str, shell: Terminal, count: int) -> float:
    timing = shell.run(tours.commands(count, command))
    shell.convoy("export", "devices")
    tours.expect_carried_out(shell, count)
    return timing.cpu
