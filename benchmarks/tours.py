"""What the tours of the features share: a folder to operate on, and a small and a large run."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Final

from benchmarks.bench import Bench
from benchmarks.commands import Terminal, Timing
from benchmarks.report import figure
from benchmarks.workloads import WrongResult, hot

CUSTOMER: Final = "acme"
Timings = dict[str, float]


def small_and_large(
    bench: Bench, tour: Callable[[int], Timings]
) -> tuple[list[str], list[list[str]]]:
    """A table's header and rows, in ms."""
    few = bench.count(200)
    small, large = bench.in_turns({str(n): partial(tour, n) for n in (few, 10 * few)}).values()
    rows = [
        [name, *(figure(1000 * median(each[name] for each in runs)) for runs in (small, large))]
        for name in small[0]
    ]
    return ["What", f"N = {few:,}", f"N = {10 * few:,}"], rows


def fill(shell: Terminal, count: int) -> Timing:
    """An order `H-0` of N transactions, and N held orders. Returns what the held ones took."""
    shell.run(hot(count))
    held = [
        {"orderId": f"X-{n}", "customerId": CUSTOMER, "op": op}
        for n in range(count)
        for op in ("create", "?", "delete")
    ]
    return shell.run(held, expect=1)


def switchings(device: str, count: int) -> list[dict[str, str]]:
    """Register a device, and switch it off and on by turns."""
    kinds = ("remoteDisconnect", "remoteConnect")
    commands = ({"op": "command", "command": kinds[n % 2]} for n in range(count))
    return [{"deviceId": device, **step} for step in ({"op": "register"}, *commands)]


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"{what}: {found}, and not {expected}")
