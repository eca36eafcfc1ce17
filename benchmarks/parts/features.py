"""Every feature through the commands, the Python API and `Harness`, small and ten times larger."""

import asyncio
import csv
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

from benchmarks import jobs, tours
from benchmarks.bench import Bench
from benchmarks.commands import Terminal, Timing, terminal
from benchmarks.report import Findings
from benchmarks.sides import ROOT
from benchmarks.tours import CUSTOMER, Cost, Costs, expect
from benchmarks.workloads import bursty, in_messages, write_lines
from convoy.core.keys import Key
from convoy.local.embedded import open_embedded
from convoy.local.loader import load_app
from convoy.operate import cli
from convoy.producer import Producer
from convoy.testing import Harness

_Timings = Iterator[tuple[str, Cost | Timing]]


def run(bench: Bench) -> Findings:
    yield from tours.small_and_large(bench, "The bundled app's commands, with start-up", _tour)
    yield from tours.small_and_large(bench, "Commands, without start-up", by_commands)
    yield from tours.small_and_large(bench, "`Producer` and `Convoy`", by_python)
    yield from tours.small_and_large(bench, "`Harness`", by_harness)


def by_commands(count: int) -> Costs:
    costs = Costs()

    def convoy(text: str, name: str = "", *, code: int = 0, lines: int | None = None) -> None:
        """In this process, since start-up would hide how a command grows."""
        with (
            shell.printed.open("w") as printed,
            redirect_stdout(printed),
            redirect_stderr(errors := StringIO()),
            costs.of(name or f"`{text}`"),
        ):
            ended = cli.main([*text.split(), *([] if "--data" in text else ["--data", "data"])])
        expect(f"{text} said {errors.getvalue()[-500:]!r}, and exited with", ended, code)
        if lines is not None:
            expect(f"lines from {text}", len([*shell.lines()]), lines)

    async def check(job: jobs.Job) -> None:
        async with jobs.opened(shell) as embedded:
            await job.check(embedded)

    for job in jobs.from_the_ledger(count):
        with jobs.app_folder() as shell:
            write_lines(Path("in.jsonl"), job.lines)
            convoy("run in.jsonl", job.name)
            asyncio.run(check(job))
    for job in jobs.from_queues(count):
        with jobs.app_folder() as shell:
            asyncio.run(jobs.enqueue(shell, job))
            convoy("run", job.name)
            asyncio.run(check(job))
    adding = jobs.Job("Files", "tallies", jobs.lines("tally", count, op="add"))
    for file in ("in.csv", "in.csv --source shop", "in.jsonl --source shop"):
        with jobs.app_folder() as shell:
            write_lines(Path("in.jsonl"), adding.lines)
            _write_csv(Path("in.csv"), adding.lines)
            convoy(f"run {file}")
            convoy(f"run {file}", f"`run {file}`, again")
            asyncio.run(check(adding))
    with jobs.app_folder() as shell:
        write_lines(Path("in.jsonl"), [jobs.WILD])
        convoy("run in.jsonl", "`run`: one window")
        write_lines(Path("in.jsonl"), [*jobs.trouble(count), *jobs.lines("nobody", count)])
        convoy("run in.jsonl --source shop", "`run`: 6 N in trouble", code=1)
        for text in ("keys plain", "keys plain --search k- --summaries", "sends", "unreadables"):
            convoy(f"{text} --json", lines=count)
        for text in ("search K-1", "search t7", "work", "causes", "causes --todos", "status"):
            convoy(text)
        for text in ("show tallies rejecting", "show tallies sending", "backup copy", "verify"):
            convoy(text)
        convoy("restore copy --data restored")
        convoy("unreadables --retry", code=1)
        convoy("bulk dismiss --type unreadable --yes")
        convoy("unreadables --json", "`unreadables`, when none is left", lines=0)
        convoy("rewind ordered K wild")
        convoy("bulk retry plain --yes")
        convoy("bulk replace plain amount=1 --yes")
        convoy("bulk correct tallies amount=-2 --yes", code=1)  # which the rule refuses
        convoy("bulk dismiss tallies --yes")
        convoy("bulk move tallies --from items --to aside --yes")
        convoy("todos plain --json", lines=0)
        convoy("todos tallies --json", lines=0)
        convoy("pause laned")
        write_lines(Path("in.jsonl"), jobs.lines("laned", count))
        convoy("run in.jsonl", "`run`: N keys, while paused", code=1)
        convoy("resume laned")
    return costs


def _write_csv(path: Path, lines: jobs.Lines) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[*lines[0]], *(line.values() for line in lines)])
    return path


def by_python(count: int) -> Costs:
    async def produce(job: jobs.Job, file: Path | None = None) -> None:
        async with jobs.opened(shell) as embedded:
            producer = Producer(embedded.broker, "bench")
            with costs.of(f"`Producer.{'send_files' if file else 'send'}`. {job.name}"):
                if file:
                    await producer.send_files(file)
                else:
                    await asyncio.gather(*(producer.send([line]) for line in job.lines))
                await embedded.drain(jobs.HORIZON)
            await job.check(embedded)

    async def serve_a_web_app() -> None:
        convoy = load_app(shell.app).convoy
        async with convoy.embedded(shell.data):
            for name, key in ("N keys", "K-{}"), ("N on one key", "K"):
                lines = jobs.lines("tally", count, key, op="add")
                with costs.of(f"`submit`, all at once: {name}"):
                    outcomes = await asyncio.gather(*(convoy.submit(it, 60) for it in lines))
                expect("outcomes", {it.status for it in outcomes}, {"applied"})
            with costs.of("`submit`, in turn: N on one key"):
                for line in jobs.lines("tally", count, "turns", op="add"):
                    expect("the outcome", (await convoy.submit(line)).status, "applied")
            with costs.of("`get`: N keys"):
                found = [await convoy.get("tallies", f"K-{n}") for n in range(count)]
            expect("counted", sum(it.count for it in found), count)
            for by in ({}, {"state": "open"}, {"search": "k"}):
                with costs.of(f"`keys`, by {next(iter(by), 'nothing')}"):
                    listed = [it async for it in convoy.keys("tallies", **by)]
                expect("all are listed", len(listed) > count, True)

    costs = Costs()
    for job in jobs.from_the_ledger(count):
        with jobs.app_folder() as shell:
            asyncio.run(produce(job))
    with jobs.app_folder() as shell:
        job = jobs.Job("CSV: N keys", "tallies", jobs.lines("tally", count, op="add"))
        asyncio.run(produce(job, _write_csv(Path("in.csv"), job.lines)))
    with jobs.app_folder() as shell:
        asyncio.run(serve_a_web_app())
    return costs


def by_harness(count: int) -> Costs:
    costs = Costs()
    with jobs.app_folder():
        for job in jobs.from_the_ledger(count):
            with Harness() as app:
                with costs.of(job.name):
                    for message in in_messages(job.lines):
                        app.send(*message)
                    app.advance(seconds=jobs.HORIZON)
                app.run(job.check(app.embedded))
        for job in jobs.from_queues(count):
            with Harness() as app:
                entity, messages = job.messages(app.embedded)
                with costs.of(job.name):
                    for each in messages:
                        app.send_to(entity, each.body, session=each.session)
                app.run(job.check(app.embedded))
        with Harness() as app:
            with costs.of("`post`: N keys"):
                for line in jobs.lines("tally", count, op="add"):
                    expect("the answer", app.post("shop", line).status_code, 202)
            with costs.of("`submit`: N on one key"):
                for line in jobs.lines("tally", count, "K", op="add"):
                    expect("the outcome", app.submit(line).status, "applied")
            with costs.of("`get`: N keys"):
                counted = sum(app.get("tallies", f"K-{n}").count for n in range(count))
            with costs.of("`order_by`: N on one key, a hundred a second"):
                for line in jobs.lines("ordered", count, "K"):
                    app.send(line)
                    app.advance(milliseconds=10)
                app.advance(seconds=jobs.HORIZON)
            expect("what waits", [(it.waiting, it.todos) for it in app.keys("ordered")], [(0, 0)])
            with costs.of("`keys`"):
                expect("keys", (counted, len(app.keys("tallies"))), (count, count + 1))
        with Harness() as app:
            app.send(jobs.WILD)
            app.advance(seconds=jobs.HORIZON)
            with costs.of("`post`: 6 N in trouble"):
                for message in [*in_messages(jobs.trouble(count)), *jobs.lines("nobody", count)]:
                    app.post("shop", message)
            with costs.of("`read_again`"):
                app.read_again()
            with costs.of("`unreadables`"):
                expect("unreadables", len(app.unreadables()), count)
            with costs.of("`act`: rewind"):
                rewound = app.act(app.actions.rewind(Key("ordered", "K", ""), "wild"))
            expect("the rewind is done", rewound.done, True)
            with costs.of("`advance`: an hour, with N held keys and N delayed sends"):
                app.advance(hours=1, seconds=1)
            expect("the last send", app.entity(f"K-{count - 1}").count, 1)
    return costs


def _tour(count: int) -> Costs:
    timings = Costs()
    feeding = (_devices, _one_device, _unreadables, _acknowledgments, _payments, _sending)
    for feature in (*feeding, _operating, _repairing, _developing):
        with terminal() as shell:
            timings.update(feature(shell, count))
    return timings


def _devices(shell: Terminal, count: int) -> _Timings:
    ledger = tours.commands(count)
    yield "`run`: N devices, each with a command", shell.run(ledger)
    yield "`export devices`", shell.convoy("export", "devices")
    tours.expect_carried_out(shell, count)


def _one_device(shell: Terminal, count: int) -> _Timings:
    ledger = tours.switchings("M-1", count // 10)
    yield "`run`: N / 10 commands at once for one device", shell.run(ledger)
    shell.convoy("export", "devices")
    # A connect stops the disconnect before it.
    tours.expect_carried_out(shell, (count // 10 + 1) // 2)


def _unreadables(shell: Terminal, count: int) -> _Timings:
    files = [write_lines(shell.folder / f"{n}.jsonl", [{"n": n}]) for n in range(count)]
    yield "`run`: N files, each unreadable", shell.convoy("run", *files, expect=1)
    yield "`unreadables`", shell.convoy("unreadables", "--json")
    expect("unreadables", len([*shell.lines()]), count)


def _acknowledgments(shell: Terminal, count: int) -> _Timings:
    asking = {"op": "create", "ack": "fullReceive", "ackQueue": "replies"}
    ledger = [{"orderId": f"A-{n}", **asking} for n in range(count)]
    yield "`run`: N orders, each acknowledged", shell.run(ledger)
    yield "`messages replies`", shell.convoy("messages", "replies", "--json")
    expect("acknowledgments", len([*shell.lines()]), count)


def _payments(shell: Terminal, count: int) -> _Timings:
    steps = ({"op": "create"}, {"op": "submit", "paymentMethod": "test-instant"})
    ledger = [{"orderId": f"P-{n}", **step} for n in range(count) for step in steps]
    yield "`run`: N orders, each submitted and paid", shell.run(ledger)
    shell.convoy("export", "orders")
    expect("orders paid", sum(line["state"] == "paid" for line in shell.lines()), count)


def _sending(shell: Terminal, count: int) -> _Timings:
    ledger = write_lines(shell.folder / "ledger.jsonl", bursty(10 * count))
    yield "`send`: 10 N bursty transactions", shell.convoy("send", ledger)
    shell.convoy("run")
    shell.export(bursty(10 * count))


def _operating(shell: Terminal, count: int) -> _Timings:
    """On N held orders, and one order of N transactions."""

    def command(text: str, *hidden: str, lines: int | None = None) -> tuple[str, Cost | Timing]:
        timing = shell.convoy(*text.split(), *hidden)
        if lines is not None:
            expect(f"lines from {text}", len([*shell.lines()]), lines)
        return f"`{text}`", timing

    def orders_in(state: str) -> int:
        shell.convoy("export", "orders", "--customer", CUSTOMER)
        return sum(line["state"] == state for line in shell.lines())

    yield "`run`: N orders, each held", tours.fill(shell, count)
    yield command("status")
    for listing in ("held", "todos", "subqueues"):
        yield command(listing, "--json", lines=count)
    yield command("show orders H-0")
    yield "`doctor`", shell.convoy("doctor", expect=0)
    yield "The monitor batch", asyncio.run(_monitor_batch(shell.data))
    yield command("skip orders X-0", "--customer", CUSTOMER)
    for text in ("sweep orders", "trace orders", "pause orders", "resume orders"):
        yield command(text)
    yield command("bulk skip orders", "--yes")
    expect("orders released", orders_in("deleted"), count)
    yield command("erase orders --all", "--customer", CUSTOMER, "--yes")
    expect("orders erased", orders_in("erased"), count)


def _repairing(shell: Terminal, count: int) -> _Timings:
    """One key each, beside N held orders. Each exits with 0 only once its key has done it."""
    tours.fill(shell, count)
    shell.run(
        [
            {"orderId": "R", "id": "create", "op": "create"},
            *({"orderId": "R", "id": id, "op": "modify", "target": 0, "amount": 1} for id in "ab"),
            *({"orderId": "R", "id": id, "op": "?"} for id in "cd"),
            {"deviceId": "M", "op": "answer", "communicationId": "none", "status": "failed"},
        ],
        expect=1,
    )
    shell.convoy("todos", "devices", "--json")
    [todo], add = shell.lines(), '{"op": "add", "amount": 1}'
    for name, *arguments in (
        ("retry", "orders", "R"),
        ("replace", "orders", "R", add),
        ("move", "orders", "R", "d", "--to", "aside"),
        ("correct", "orders", "R", "a", add),
        ("dismiss", "orders", "R", "b"),
        ("apply", "devices", "M", "retryAll"),
        ("close", "devices", "M", todo["cause"]),
    ):
        yield f"`{name}`, on one key", shell.convoy(name, *arguments)
    shell.convoy("export", "orders")
    [repaired] = (line for line in shell.lines() if line["orderId"] == "R")
    expect("the repaired order", (repaired["total"], repaired["waiting"]), ("2", []))


def _developing(shell: Terminal, count: int) -> _Timings:
    """These read no data, so N makes no difference."""
    for name, *arguments in (("schema",), ("diagram",), ("init", shell.folder / "app")):
        yield f"`{name}`", shell.python("-m", "convoy", name, *arguments)


async def _monitor_batch(data: Path) -> Cost | Timing:
    """The timer function, called as the host calls it."""
    async with open_embedded(load_app(ROOT), data) as embedded:
        with (costs := Costs()).of("batch"):
            await embedded.host.fire_timers()
        return costs["batch"]
