"""A handler's promises, in real processes, on an app of function_app.py and host.json alone."""

import json
import shutil
import signal
import time
from itertools import groupby
from random import Random

import pytest

from tests.docs.pages import ROOT

APP = """
import asyncio
import json
from pathlib import Path

import azure.functions as func

from convoy import Context, Convoy


class erp:
    async def post(posting, idempotency_key):
        await asyncio.sleep(0.001)
        if posting["id"] == 2 and Path(f"{posting['account']}.closed").exists():
            raise ConnectionError("the account is closed")
        with open("calls.jsonl", "a") as calls:
            calls.write(json.dumps([posting["account"], posting["id"], idempotency_key]) + "\\n")
        await asyncio.sleep(0.003)


convoy = Convoy()


@convoy.handler("erp", key="account")
async def post(posting: dict, context: Context) -> None:
    await erp.post(posting, idempotency_key=context.idempotency_key)


app = func.FunctionApp()
app.register_functions(convoy.blueprint())
"""
ACCOUNTS, KILLS = "ABCD", 5


@pytest.fixture(autouse=True)
def app(convoy):
    shutil.copy(ROOT / "host.json", convoy.folder)
    (convoy.folder / "function_app.py").write_text(APP)
    (convoy.folder / "calls.jsonl").touch()


def ledger(convoy, count):
    return convoy.file(*({"id": n, "account": it} for n in range(count) for it in ACCOUNTS))


def calls(convoy):
    """All that the ERP has received, as (account, id, idempotency key)."""
    *lines, _ = (convoy.folder / "calls.jsonl").read_text().split("\n")
    return [tuple(json.loads(line)) for line in lines]


def ids(calls, account):
    return [id for whose, id, _ in calls if whose == account]


def finish(convoy, *words):
    with convoy.start(*words) as process:
        try:
            out, _ = process.communicate(timeout=100)
        finally:
            process.kill()
    return process.returncode, out


@pytest.mark.parametrize("seed", [1, 2])
def test_each_kill_repeats_at_most_each_keys_call_in_flight(convoy, seed):
    random, file, lives = Random(seed), ledger(convoy, 250), []
    for _ in range(KILLS):
        before = len(calls(convoy))
        enough, deadline = before + random.randint(1, 60), time.monotonic() + 60
        with convoy.start("run", file) as process:
            while len(calls(convoy)) < enough and time.monotonic() < deadline:
                time.sleep(0.002)
            time.sleep(random.uniform(0, 0.01))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        lives.append(calls(convoy)[before:])
    assert all(lives)
    before = len(calls(convoy))
    assert finish(convoy, "run", file)[0] == 0
    lives.append(calls(convoy)[before:])

    for account in ACCOUNTS:
        assert [id for id, _ in groupby(ids(calls(convoy), account))] == [*range(250)]
        # No process repeats a call of its own, so only its first can be a repeat.
        assert all(len(set(own := ids(life, account))) == len(own) for life in lives)
    distinct = set(calls(convoy))
    assert len(distinct) == len({key for *_, key in distinct}) == 250 * len(ACCOUNTS)
    assert len(calls(convoy)) > len(distinct), "no kill came while a call was in flight"


def test_a_failing_call_holds_its_key_until_a_retry_or_a_skip(convoy):
    # The default retries would keep each command going for seven seconds.
    app = convoy.folder / "function_app.py"
    patient = APP.replace('key="account"', 'key="account", retry=Backoff(first=60)')
    app.write_text(patient.replace("import Context,", "import Backoff, Context,"))
    for account in "AB":
        (convoy.folder / f"{account}.closed").touch()

    code, summary = finish(convoy, "run", ledger(convoy, 4))

    assert (code, "convoy retry erp A" in summary) == (1, True)
    assert [ids(calls(convoy), it) for it in "ABC"] == [[0, 1], [0, 1], [0, 1, 2, 3]]
    held = [*map(json.loads, finish(convoy, "held", "--json")[1].splitlines())]
    assert sorted((it["key"]["id"], it["waiting"]) for it in held) == [("A", 2), ("B", 2)]
    assert all("the account is closed" in it["hold"]["reason"] for it in held)

    (convoy.folder / "A.closed").unlink()
    assert finish(convoy, "retry", "erp", "A")[0] == finish(convoy, "skip", "erp", "B")[0] == 0
    assert [ids(calls(convoy), it) for it in "AB"] == [[0, 1, 2, 3], [0, 1, 3]]
    assert finish(convoy, "run")[0] == 0
