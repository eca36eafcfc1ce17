"""Against the textbook pattern and its expert variant, on a model of Azure."""

from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import ceil
from statistics import median
from typing import Any, Final

from benchmarks import scenarios
from benchmarks.bench import Bench
from benchmarks.cloud import CALLS, Record
from benchmarks.costs import Costs
from benchmarks.report import Table, at_least, at_most, figure
from benchmarks.sides import SIDES, Side
from benchmarks.workloads import WORKLOADS, wide
from convoy.azure.host_json import HostJson
from convoy.local import virtual_time

TARGETS: Final = {  # over the textbook, over the expert variant, calls per transaction
    "bursty": (15, 6, 0.7),
    "scattered": (4, 1.5, 2.8),
    "hot": (200, 200, 0.03),
    "wide": (3, 1.4, 3.1),
}

_CREDITS_A_SECOND: Final = 1000
# Dollars for a million of each. docs/performance.md says how far to trust them.
_BUS_OPERATIONS: Final = 0.80
_TABLE_OPERATIONS: Final = 0.036
_EXECUTIONS: Final = 0.40
_INSTANCE_SECONDS: Final = 2 * 26.0  # 2 GB

_Scenario = Callable[[Side, Costs], Coroutine[Any, Any, Record]]


def run(bench: Bench) -> Iterator[Table]:
    yield _costs(bench.costs)
    count = bench.count(20_000)
    backlogs = {
        name: _compare(bench, partial(scenarios.backlog, ledgers=[[*workload(count)]]), _seconds)
        for name, workload in WORKLOADS.items()
    }
    yield _throughput(backlogs, count)
    yield _shorter_idle(bench, backlogs["wide"], count)
    yield _bill(backlogs)
    yield _trickle(bench, bench.count(1000))


def _compare(bench: Bench, scenario: _Scenario, by: Callable[[Record], float]) -> dict[str, Record]:
    """Each side's median run."""

    def play(side: Callable[[], Side]) -> Record:
        return virtual_time.run(scenario(side(), bench.costs))

    runs = bench.in_turns({name: partial(play, side) for name, side in SIDES.items()})
    return {name: sorted(records, key=by)[len(records) // 2] for name, records in runs.items()}


def _seconds(record: Record) -> float:
    return record.seconds


def _p99(record: Record) -> float:
    return 1000 * record.latencies[ceil(len(record.produced) * 0.99) - 1]


def _costs(costs: Costs) -> Table:
    names = ("Send", "Read", "Read that finds nothing", "Write", "Table transaction")
    rows = [
        [name, *(figure(1000 * seconds) for seconds in (call, item, byte * 1024))]
        for name, (call, item, byte) in zip(names, costs, strict=True)
    ]
    header = ["Call", "Each call", "Each further message or row", "Each KB"]
    return Table("costs", "Measured: the SDKs' CPU time, in ms.", header, rows)


def _throughput(backlogs: Mapping[str, Mapping[str, Record]], count: int) -> Table:
    rows = []
    for workload, sides in backlogs.items():
        ours, (over_textbook, over_expert, calls) = sides["Convoy"], TARGETS[workload]
        rows.append(
            [
                workload,
                *(figure(record.rate) for record in sides.values()),
                at_least(ours.rate / sides["textbook"].rate, over_textbook, "x"),
                at_least(ours.rate / sides["expert"].rate, over_expert, "x"),
                at_most(ours.per_transaction(*CALLS), calls),
            ]
        )
    header = ["Workload", *SIDES, "Over the textbook", "Over the expert", "Calls per transaction"]
    caption = f"Modelled: transactions a second, for {count:,} on one ledger and one instance."
    return Table("throughput", caption, header, rows)


def _shorter_idle(bench: Bench, shipped: Mapping[str, Record], count: int) -> Table:
    def scenario(side: Side, costs: Costs) -> Coroutine[Any, Any, Record]:
        idle = {"AzureFunctionsJobHost__extensions__serviceBus__sessionIdleTimeout": "00:00:00.25"}
        host_json = HostJson.read(side.app.root, idle)
        side = side._replace(app=replace(side.app, host_json=host_json))
        return scenarios.backlog(side, costs, [wide(count)])

    cases = {"as shipped": shipped, "0.25 s": _compare(bench, scenario, _seconds)}
    rows = [
        [case, *(figure(each.rate) for each in sides.values())] for case, sides in cases.items()
    ]
    caption = "Modelled: transactions a second on wide."
    return Table("idle", caption, ["`sessionIdleTimeout`", *SIDES], rows)


def _bill(backlogs: Mapping[str, Mapping[str, Record]]) -> Table:
    rows = []
    for workload, sides in backlogs.items():
        for side, record in sides.items():
            each = record.per_transaction
            dollars = (
                each("units", "complete", "accept") * _BUS_OPERATIONS
                + each("read", "write") * _TABLE_OPERATIONS
                + each("receive") * _EXECUTIONS
                + _INSTANCE_SECONDS / record.rate
            )
            ceiling = _CREDITS_A_SECOND / each("sent", "receive")
            figures = (each(*CALLS), each("sent"), each("receive"), 1000 * record.cpu, ceiling)
            rows.append([workload, side, *map(figure, figures), f"${dollars:.3f}"])
    header = [
        *("Workload", "Side", "Calls", "Messages sent", "Messages received", "CPU, ms"),
        *("Ceiling on Standard, a second", "Bill for a million"),
    ]
    return Table("bill", "Modelled: the same runs, per transaction.", header, rows)


def _trickle(bench: Bench, count: int) -> Table:
    cases: dict[str, _Scenario] = {
        "warm cache": partial(scenarios.trickle, count=count),
        "cold cache": partial(scenarios.cold_trickle, count=count),
        "four instances": partial(scenarios.trickle, count=count, instances=4),
    }
    rows = []
    for case, scenario in cases.items():
        sides = _compare(bench, scenario, _p99)
        baselines = (sides["textbook"], sides["expert"])
        for side, record in sides.items():
            p99, calls = _p99(record), record.per_transaction(*CALLS)
            cells = [figure(p99), figure(calls)]
            if (case, side) == ("warm cache", "Convoy"):
                cells = [
                    at_most(p99, min(map(_p99, baselines))),
                    at_most(calls, min(each.per_transaction(*CALLS) for each in baselines)),
                ]
            rows.append([case, side, figure(1000 * median(record.latencies)), *cells])
    header = ["Case", "Side", "Median, ms", "p99, ms", "Calls per transaction"]
    caption = f"Modelled: {count:,} transactions, {scenarios.TRICKLE_RATE} a second."
    return Table("trickle", caption, header, rows)
