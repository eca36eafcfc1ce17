"""Ten times the input, through `convoy run`, `skip` and `export`: time and peak memory."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from benchmarks.bench import Bench
from benchmarks.commands import Terminal, Timing, terminal
from benchmarks.report import Table, at_most, figure
from benchmarks.workloads import Workload, WrongResult, bursty, hot

_Case = Callable[[Terminal, int], dict[str, Timing]]


def run(bench: Bench) -> Iterator[Table]:
    cases: dict[str, tuple[_Case, int]] = {
        "Bursty": (partial(_applied, bursty), 1_000_000),
        "One order": (partial(_applied, hot), 100_000),
        "Behind one blocker": (_held_then_released, 50_000),
    }
    rows = []
    for name, (case, full) in cases.items():
        tenth = bench.count(full // 10)
        small, large = bench.in_turns(
            {"small": partial(_play, case, tenth), "large": partial(_play, case, 10 * tenth)}
        ).values()
        for command in large[0]:
            before, after = (
                median(each[command].seconds for each in runs) for runs in (small, large)
            )
            peak = max(each[command].megabytes for each in large)
            cells = [figure(before), figure(after), at_most(after / before, 12, "x")]
            rows.append([f"{name}, {10 * tenth:,}", f"`{command}`", *cells, at_most(peak, 300)])
    header = ["Input", "Command", "A tenth, s", "All, s", "Growth", "Peak memory, MB"]
    yield Table("growth", "Measured: start-up aside.", header, rows)


def _play(case: _Case, count: int) -> dict[str, Timing]:
    with terminal(warm=True) as shell:
        return case(shell, count)


def _applied(workload: Workload, shell: Terminal, count: int) -> dict[str, Timing]:
    return {"run": shell.run(workload(count)), "export": shell.export(workload(count))}


def _held_then_released(shell: Terminal, count: int) -> dict[str, Timing]:
    create, *adds = hot(count + 1)
    order = create["orderId"]
    holding = shell.run([create, {"id": "blocker", "orderId": order, "op": "?"}, *adds], expect=1)
    shell.export([create])
    if len(next(shell.lines())["waiting"]) != count + 1:
        raise WrongResult("not all of them are held")
    releasing = shell.convoy("skip", "orders", order)
    shell.export([create, *adds])
    return {"run": holding, "skip": releasing}
