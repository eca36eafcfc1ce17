"""What the tours of the features share: a folder to operate on, and a small and a large run."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from benchmarks.bench import Bench
from benchmarks.commands import Terminal, Timing
from benchmarks.report import Findings, Table, at_most, figure
from benchmarks.workloads import WrongResult, hot

CUSTOMER: Final = "acme"
_LEAST_CPU: Final = 0.02
"""Seconds. A smaller figure is mostly noise, and would make any growth look steep."""


class Cost(NamedTuple):
    seconds: float
    cpu: float


class Costs(dict[str, Cost | Timing]):
    @contextmanager
    def of(self, name: str, cpu: Callable[[], float] = time.process_time) -> Iterator[None]:
        started, spent = time.perf_counter(), cpu()
        yield
        self[name] = Cost(time.perf_counter() - started, cpu() - spent)


def small_and_large(
    bench: Bench, what: str, tour: Callable[[int], Costs], few: int = 130
) -> Findings:
    """A table with the dearest first, and whether anything grows faster than its input."""
    few = bench.count(few, least=20)  # or a device has no command to overrule
    small, large = tour(few), tour(10 * few)
    growth = {name: large[name].cpu / max(small[name].cpu, _LEAST_CPU) for name in small}
    rows = [
        [
            name,
            *(
                figure(1000 * it)
                for run in (small, large)
                for it in (run[name].seconds, run[name].cpu)
            ),
            f"{growth[name]:.1f}",
        ]
        for name in sorted(small, key=lambda name: -large[name].cpu)
    ]
    header = ["What", f"N = {few:,}", "CPU", f"N = {10 * few:,}", "CPU", "Growth of CPU"]
    yield Table(f"{what}. Measured: ms by the wall clock, and of CPU.", header, rows, once=True)
    steepest = max(growth, key=growth.__getitem__)
    yield at_most(f"{what}, steepest growth ({steepest})", growth[steepest], 20, "x")


def fill(shell: Terminal, count: int) -> Timing:
    """An order `H-0` of N transactions, and N held orders. Returns what the held ones took."""
    shell.run(hot(count))
    held = [
        {"orderId": f"X-{n}", "customerId": CUSTOMER, "op": op}
        for n in range(count)
        for op in ("create", "?", "delete")
    ]
    return shell.run(held, expect=1)


def commands(devices: int, command: str = "onDemandRead") -> list[dict[str, str]]:
    """Register each, and command it. A reading takes two exchanges, and any other command one."""
    steps = ({"op": "register"}, {"op": "command", "command": command})
    return [{"deviceId": f"M-{n}", **step} for n in range(devices) for step in steps]


def switchings(device: str, count: int) -> list[dict[str, str]]:
    """Register a device, and switch it off and on by turns."""
    kinds = ("remoteDisconnect", "remoteConnect")
    commands = ({"op": "command", "command": kinds[n % 2]} for n in range(count))
    return [{"deviceId": device, **step} for step in ({"op": "register"}, *commands)]


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"{what}: {found}, and not {expected}")


def expect_carried_out(shell: Terminal, count: int) -> None:
    """By the export of devices that was just printed."""
    outcomes = [each["outcome"] for line in shell.lines() for each in line["activities"]]
    expect("commands carried out", outcomes.count("carried out"), count)
