import json
import os
import pty
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, suppress
from decimal import Decimal

import pytest

from convoy.operate.cli import GROUPS, main, stalls
from convoy.runtime.engine import Engine

TICKER = """
from convoy import NEW, Backoff, Convoy, Entity, Lifecycle, Op, State, Workflow

forever = Backoff(attempts=10**9, first=0.05, factor=1)
states = {"on": State(monitor=[lambda *_: None], polling=forever, resting=True)}
clocks = Workflow("clocks", "clockId", [Lifecycle(Entity, states)])

@clocks.op(when=NEW)
def start(clock, op: Op, context): ...

convoy = Convoy([clocks])
"""
SLOW_SERVICE = """
import asyncio
from convoy import NEW, Backoff, Convoy, Entity, Lifecycle, Op, State, Workflow

class Job(Entity):
    asked: int = 0

one_at_a_time = asyncio.Lock()

async def ask(job, context):
    async with one_at_a_time:
        await asyncio.sleep(0.02)
    job.asked += 1
    return "done" if job.asked == 4 else None

soon = Backoff(attempts=10, first=0.01, factor=1)
states = {"on": State(to=["done"], monitor=[ask], polling=soon), "done": State(final=True)}
jobs = Workflow("jobs", "jobId", [Lifecycle(Job, states)])

@jobs.op(when=NEW)
def start(job, op: Op, context): ...

convoy = Convoy([jobs])
"""


def order(id, *amounts):
    adds = [{"id": f"a{n}", "op": "add", "amount": a} for n, a in enumerate(amounts, 1)]
    return [{"orderId": id, **it} for it in ({"id": "c", "op": "create"}, *adds)]


def interleaved(seed, orders):
    chance = random.Random(seed)
    waiting = [order(f"O-{n}", *chance.choices(range(100), k=9)) for n in range(orders)]
    while waiting:
        at = chance.randrange(min(50, len(waiting)))
        yield waiting[at].pop(0)
        if not waiting[at]:
            del waiting[at]


def test_the_sample_applies_and_polls_and_a_second_run_changes_nothing(convoy):
    sample = convoy.samples / "orders.jsonl"
    ids, amounts = defaultdict(list), defaultdict(dict)
    for it in map(json.loads, sample.read_text().splitlines()):
        ids[it["orderId"]].append(it["id"])
        if "amount" in it:
            amounts[it["orderId"]][it.get("target", it["id"])] = Decimal(it["amount"])

    first = convoy("run", sample)
    orders = convoy.orders()
    second = convoy("run", sample, "--json")

    assert (first.code, first.err, second.code) == (0, "", 0)
    assert "353  applied" in first.out
    assert "polled" in first.out
    assert "stand-in" in first.out
    assert {id: line["applied"] for id, line in orders.items()} == ids
    assert all(Decimal(orders[id]["total"]) == sum(amounts[id].values()) for id in ids)
    assert {line["state"] for line in orders.values()} == {"open", "paid", "declined", "deleted"}
    assert second.lines[0]["outcomes"] == {"duplicate": 353}
    assert convoy.orders() == orders


def test_trouble_is_reported_on_every_run_until_it_is_settled(convoy):
    sample = convoy.samples / "trouble.jsonl"
    for _ in range(2):
        result = convoy("run", sample)
        assert result.code == 1
        for step in (
            "skip orders GAP-1",
            "replace orders POISON-1",
            "dismiss orders REJECTED-1 r3",
        ):
            assert f"convoy {step}" in result.out
    assert convoy.orders()["FINE-1"]["state"] == "paid"
    assert convoy.orders()["POISON-1"]["waiting"] == ["p2", "p3", "p4"]

    convoy("skip", "orders", "GAP-1")
    convoy("skip", "orders", "POISON-1")
    assert convoy("run", sample).code == 1
    convoy("dismiss", "orders", "REJECTED-1", "r3")
    settled = convoy("run", sample)
    assert settled.code == 0
    assert "Each duplicate keeps its first outcome" in settled.out
    assert "held or rejected" not in settled.out
    assert convoy.orders()["REJECTED-1"]["rejected"] == ["r3"]


def test_only_timers_that_a_key_waits_for_are_reported(convoy):
    create, add = ({**it, "sequence": n} for n, it in enumerate(order("A", 1), 1))

    assert "1 wake-up set for later" in convoy("run", convoy.file(add)).out
    assert "set for later" not in convoy("run", convoy.file(create)).out


def test_only_trouble_in_the_given_files_counts_and_without_files_all_does(convoy):
    convoy("run", convoy.samples / "trouble.jsonl", convoy.file({"no": "key"}))

    other = convoy("run", convoy.file(*order("OTHER", 1)))
    assert (other.code, "The folder has 3 to-dos" in other.out) == (0, True)
    assert convoy("run", convoy.file({"orderId": "POISON-1", "op": "delete"})).code == 1
    assert convoy("run", "--json").lines[0]["unsettled"] == {
        "held": 2, "waiting": 6, "rejected": 1, "unreadable": 1,
    }  # fmt: skip


def test_an_unreadable_transaction_is_kept_once_however_often_its_file_is_run(convoy):
    file = convoy.file({"op": "add", "amount": 1}, 42, *order("A", 5))

    assert [convoy("run", file).code for _ in range(2)] == [1, 1]
    kept = convoy("unreadables", "--json").lines
    assert len(kept) == 2
    assert convoy.orders()["A"]["total"] == "5"
    for it in kept:
        convoy("unreadables", it["id"], "--dismiss")
    assert convoy("run", file).code == 0
    assert convoy("unreadables", "--all").out.count("dismissed") == 2


def test_send_queues_and_run_carries_on(convoy):
    assert convoy("send", convoy.file(*order("A", 2, 3))).code == 0
    assert convoy.orders() == {}
    assert convoy("run").code == 0
    assert convoy.orders()["A"]["total"] == "5"


def test_a_run_ends_although_a_key_polls_for_ever(convoy, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.5)
    convoy.enter_app(TICKER)

    result = convoy("run", convoy.file({"clockId": "A", "op": "start"}), "--json")

    assert result.code == 0
    assert result.lines[0]["outcomes"]["polls"] > 0


def test_a_run_says_that_polls_fail_and_still_ends(convoy, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.5)
    failing = TICKER.replace("lambda *_: None", "lambda *_: 1 / 0")
    convoy.enter_app(failing.replace("states)])", "states)], retry=forever)"))

    result = convoy("run", convoy.file({"clockId": "A", "op": "start"}))

    assert "failed in a monitor rule" in result.out


def test_a_run_sits_out_rounds_of_polls_that_each_outlast_its_patience(convoy, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(stalls, "DRAFT_SECONDS", -30)  # cancels the allowance for a slow rule
    convoy.enter_app(SLOW_SERVICE)
    file = convoy.file(*({"jobId": n, "op": "start"} for n in range(40)))

    result = convoy("run", file, "--json")

    assert (result.code, result.lines[0]["stuck"]) == (0, 0)
    assert [line["state"] for line in convoy("export", "jobs").lines] == ["done"] * 40


def test_a_run_ends_and_loses_nothing_although_a_function_always_fails(convoy, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.5)
    consume = Engine.consume
    monkeypatch.setattr(Engine, "consume", lambda *_: 1 / 0)

    result = convoy("run", convoy.file(*order("A", 7)))

    assert result.code == 1
    assert "Gave up on 1 message" in result.out
    assert result.err.count("ZeroDivisionError") == 1
    monkeypatch.setattr(Engine, "consume", consume)
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 15)
    assert convoy("run").code == 0
    assert convoy.orders()["A"]["total"] == "7"


def commits(folder):
    with suppress(sqlite3.Error):
        address = f"file:{folder / 'convoy.db'}?mode=ro"
        with closing(sqlite3.connect(address, uri=True)) as database:
            return database.execute("SELECT commits FROM state").fetchall()[0][0]
    return 0


@pytest.mark.parametrize("seed", [1, 2])
def test_runs_that_are_killed_end_as_an_undisturbed_one_does(convoy, seed):
    chance, calm = random.Random(seed), convoy.folder / "calm"
    file = convoy.file(*interleaved(seed, 800))
    assert convoy("run", file, "--data", calm).code == 0

    killed = 0
    for _ in range(4):
        moment = commits(convoy.data) + chance.randint(1, commits(calm) // 3)
        with convoy.start("run", file) as process:
            while process.poll() is None and commits(convoy.data) < moment:
                time.sleep(0.002)
            time.sleep(chance.random() / 50)
            process.kill()
        killed += process.returncode == -signal.SIGKILL

    # A lock lasts a minute, and a run gives up long before it would have sat one out.
    assert killed
    assert convoy("run", file).code == 0
    assert convoy.orders() == convoy.orders("--data", calm)


def test_two_runs_on_one_folder_do_no_harm(convoy):
    calm = convoy.folder / "calm"
    shared = convoy.file(*interleaved(3, 300))
    own = [convoy.file(*order(name, *range(600))) for name in "XY"]
    convoy("run", shared, *own, "--data", calm)

    processes = [convoy.start("run", shared, file) for file in own]

    assert [(process.communicate()[1], process.returncode) for process in processes] == [
        ("", 0)
    ] * 2
    assert convoy.orders() == convoy.orders("--data", calm)


def test_a_terminal_gets_a_progress_bar(convoy):
    file = convoy.file(
        *order("A", 1), {"orderId": "A", "op": "submit", "paymentMethod": "test-declined"}
    )
    ours, theirs = pty.openpty()
    shown = b""
    with convoy.start("run", file, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert b"3/3" in shown


def test_a_reader_that_goes_away_causes_no_traceback(convoy):
    convoy("run", convoy.file(*order("A")))
    with convoy.start("export", "orders") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from convoy.operate.cli import main; main(['--help']);"
        "sys.exit(bool({'pydantic', 'azure', 'asyncio', 'typer', 'rich'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_every_command_has_help_and_is_in_the_manual(convoy):
    manual = (convoy.samples.parent / "docs/reference/commands.md").read_text()
    for name in (name for _, commands in GROUPS.values() for name in commands):
        result = convoy(name, "--help")
        assert (result.code, f"Usage: convoy {name}" in result.out) == (0, True)
        assert f"`convoy {name}" in manual


@pytest.mark.parametrize(
    ("words", "code", "hint"),
    [
        (["stauts"], 2, "Did you mean status?"),
        (["--azure", "status"], 2, "Options follow the command's name"),
        (["run", "missing.jsonl"], 2, "Cannot read missing.jsonl"),
        (["run", "."], 2, "Cannot read ."),
        (["run", "--azure"], 2, "convoy send --azure"),
        (["status", "--azure"], 2, "Set ServiceBusConnection"),
        (["status", "--azure", "--data", "x"], 2, "give one of them"),
        (["export", "order", "--data", "."], 1, "this app has orders"),
        (["retry", "orders", "A", "--data", "."], 1, "nothing is stored"),
        (["replace", "orders", "A", "{op"], 2, "not JSON"),
        (["erase", "orders", "--customer", "C", "--yes"], 2, "--all"),
        (["unreadables", "--erase"], 2, "give an ID"),
        (["show", "orders"], 2, "KEY"),
        (["export", "orders", "--data", "typo"], 2, "no folder typo"),
        (["run", "--data", "typo"], 2, "no folder typo"),
        (["doctor", "--data", "typo"], 2, "no folder typo"),
        (["pause", "nosuch"], 1, "this app has orders"),
        (["diagram", "nosuch"], 1, "this app has orders"),
        (["held", "--type", "posion", "--data", "."], 2, "one of retrying, poison, gap"),
        (["bulk", "skip", "orders", "--type", "posion"], 2, "one of retrying, poison, gap"),
        (["bulk", "move", "orders", "--type", "posion"], 2, "one of retrying, poison, gap"),
        (["send", "-", "--ledger", "\udcff"], 2, "ledger '\\udcff' is not valid UTF-8"),
        (["export", "orders", "--customer", "\udcff"], 2, "not valid UTF-8"),
        (["move", "orders", "A", "t", "--to", "\udcff"], 2, "not valid UTF-8"),
        (["apply", "orders", "A", "op", "a=\udcff"], 2, "not valid UTF-8"),
    ],
)
def test_a_mistake_gets_a_hint_and_creates_nothing(convoy, words, code, hint):
    result = convoy(*words)

    assert result.code == code
    assert hint in result.err
    assert list(convoy.folder.iterdir()) == []


def test_reading_creates_no_data_folder(convoy, capsys):
    for words in ("status", "todos", "held", "subqueues", "unreadables", "doctor", "export orders"):
        assert (main(words.split()), "no data" in capsys.readouterr().err) == (0, True)
    assert list(convoy.folder.iterdir()) == []


@pytest.mark.parametrize("words", ["run -", "replace orders A -", "erase orders A"])
def test_a_closed_standard_input_is_an_error(convoy, words):
    convoy("run", convoy.file(*order("A")))

    result = convoy(*words.split(), stdin=None)

    assert (result.code, "standard input is closed" in result.err) == (2, True)


def test_a_run_needs_no_output_streams_and_takes_any_bytes_in_a_path(convoy):
    file, data = convoy.file(*order("A", 3)).rename("\udcff.jsonl"), "\udcff"
    command = [sys.executable, "-m", "convoy", "run", file, "--data", data]

    assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *command]).returncode == 0
    assert convoy.orders("--data", data)["A"]["total"] == "3"


@pytest.mark.parametrize("words", ["run", "status", "schema", "diagram", "pause orders", "doctor"])
@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("def (", "SyntaxError"),
        ("import nosuch", "ModuleNotFoundError"),
        ("json.loads('')", "JSONDecodeError"),
    ],
)
def test_an_app_that_does_not_load_is_reported_with_the_place(convoy, words, code, error):
    convoy.data.mkdir()
    root = convoy.enter_app(f"import json\n{code}\n")

    result = convoy(*words.split())

    assert result.code == (1 if words == "doctor" else 2)
    assert f"{root}/functions/workflows.py, line 2: {error}" in result.out + result.err


@pytest.mark.parametrize("option", ["--ledger", "--data"])
def test_an_unset_variable_does_not_pass_for_a_name(convoy, option):
    for command in ("run", "send"):
        result = convoy(command, convoy.samples / "orders.jsonl", option, "")
        assert (result.code, "blank" in result.err) == (2, True)
    assert [*convoy.folder.iterdir()] == []


def test_help_takes_a_command(convoy, capsys):
    assert main(["help", "run"]) == 0
    assert capsys.readouterr().out.startswith("Usage: convoy run")
