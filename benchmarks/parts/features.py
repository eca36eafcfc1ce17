"""Every other feature through the command line, with 200 keys and with 2,000."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import tours
from benchmarks.bench import Bench
from benchmarks.commands import Terminal, terminal
from benchmarks.report import Table
from benchmarks.sides import ROOT
from benchmarks.tours import CUSTOMER, expect
from benchmarks.workloads import write_lines
from convoy.local.embedded import open_embedded
from convoy.local.loader import load_app

_Timings = Iterator[tuple[str, float]]


def run(bench: Bench) -> Iterator[Table]:
    caption = "Measured: ms by the wall clock. A command's time includes its start-up."
    yield Table("features", caption, *tours.small_and_large(bench, _tour))


def _tour(count: int) -> dict[str, float]:
    timings: dict[str, float] = {}
    for feature in (_devices, _one_device, _unreadables, _acknowledgments, _payments, _operating):
        with terminal() as shell:
            timings.update(feature(shell, count))
    return timings


def _devices(shell: Terminal, count: int) -> _Timings:
    steps = ({"op": "register"}, {"op": "command", "command": "onDemandRead"})
    ledger = [{"deviceId": f"M-{n}", **step} for n in range(count) for step in steps]
    yield "`run`: N devices, each with a command", shell.run(ledger).seconds
    yield "`export devices`", shell.convoy("export", "devices").seconds
    _expect_carried_out(shell, count)


def _one_device(shell: Terminal, count: int) -> _Timings:
    kinds = ("remoteDisconnect", "remoteConnect")
    commands = [{"op": "command", "command": kinds[n % 2]} for n in range(count // 10)]
    ledger = [{"deviceId": "M-1", **step} for step in ({"op": "register"}, *commands)]
    yield "`run`: N / 10 commands at once for one device", shell.run(ledger).seconds
    shell.convoy("export", "devices")
    _expect_carried_out(shell, len(commands))


def _expect_carried_out(shell: Terminal, count: int) -> None:
    """By the export that was just printed."""
    outcomes = [each["outcome"] for line in shell.lines() for each in line["activities"]]
    expect("commands carried out", outcomes.count("carried out"), count)


def _unreadables(shell: Terminal, count: int) -> _Timings:
    files = [write_lines(shell.folder / f"{n}.jsonl", [{"n": n}]) for n in range(count)]
    yield "`run`: N files, each unreadable", shell.convoy("run", *files, expect=1).seconds
    yield "`unreadables`", shell.convoy("unreadables", "--json").seconds
    expect("unreadables", len([*shell.lines()]), count)


def _acknowledgments(shell: Terminal, count: int) -> _Timings:
    async def replies() -> int:
        async with open_embedded(load_app(ROOT), shell.data) as embedded:
            return (await embedded.broker.depth("replies")).active

    asking = {"op": "create", "ack": "fullReceive", "ackQueue": "replies"}
    ledger = [{"orderId": f"A-{n}", **asking} for n in range(count)]
    yield "`run`: N orders, each acknowledged", shell.run(ledger).seconds
    expect("acknowledgments", asyncio.run(replies()), count)


def _payments(shell: Terminal, count: int) -> _Timings:
    steps = ({"op": "create"}, {"op": "submit", "paymentMethod": "test-instant"})
    ledger = [{"orderId": f"P-{n}", **step} for n in range(count) for step in steps]
    yield "`run`: N orders, each submitted and paid", shell.run(ledger).seconds
    shell.convoy("export", "orders")
    expect("orders paid", sum(line["state"] == "paid" for line in shell.lines()), count)


def _operating(shell: Terminal, count: int) -> _Timings:
    """On N held orders, and one order of N transactions."""

    def command(text: str, *hidden: str, lines: int | None = None) -> tuple[str, float]:
        seconds = shell.convoy(*text.split(), *hidden).seconds
        if lines is not None:
            expect(f"lines from {text}", len([*shell.lines()]), lines)
        return f"`{text}`", seconds

    def orders_in(state: str) -> int:
        shell.convoy("export", "orders", "--customer", CUSTOMER)
        return sum(line["state"] == state for line in shell.lines())

    yield "`run`: N orders, each held", tours.fill(shell, count).seconds
    yield command("status")
    for listing in ("held", "todos", "subqueues"):
        yield command(listing, "--json", lines=count)
    yield command("show orders H-0")
    yield "The monitor batch", asyncio.run(_monitor_batch(shell.data))
    yield command("skip orders X-0", "--customer", CUSTOMER)
    for text in ("sweep orders", "trace orders", "pause orders", "resume orders"):
        yield command(text)
    yield command("bulk skip orders", "--yes")
    expect("orders released", orders_in("deleted"), count)
    yield command("erase orders --all", "--customer", CUSTOMER, "--yes")
    expect("orders erased", orders_in("erased"), count)


async def _monitor_batch(data: Path) -> float:
    """The timer function, called as the host calls it."""
    async with open_embedded(load_app(ROOT), data) as embedded:
        started = time.perf_counter()
        await embedded.host.fire_timers()
        return time.perf_counter() - started
