"""What the release applied does not apply again, and what it stored is made safe."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support import release

UUID = "6F1C0B5E-8F0A-4C57-9A3E-5D2B7C9E1FAB"
CREATE = {"id": "c", "orderId": "A", "op": "create"}


def python(folder, *words):
    """In the release's folder, `import convoy` finds that engine."""
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def released(folder, convoy):
    def run(*words):
        done = python(folder, "-m", "convoy", *words, "--data", convoy.data)
        assert done.returncode in (0, 1), done.stderr

    return run


def add(amount, **more):
    return {"orderId": "A", "op": "add", "amount": amount, **more}


def envelope(id, *amounts):
    return {"id": id, "transactions": [*map(add, amounts)]}


def test_ids_that_are_now_read_or_derived_otherwise_are_still_known(convoy, released):
    unnamed = convoy.file(envelope("E0", 1), add(10, currency="EUR", description=""))
    floating = convoy.file(add(100, id=7.0))
    named = convoy.file(add(1000, id=UUID), envelope("E1", 10_000), envelope("E2", 0, 0))
    released("run", convoy.file(CREATE), named, floating)
    released("replace", "orders", "A", json.dumps(add(100)))
    released("run", unnamed)
    assert convoy.orders()["A"]["total"] == "11111"

    assert convoy("run", unnamed).code == 0
    again = convoy.file(add(1000, id=UUID.lower()), envelope("E1", 10_000, 0), envelope("E2", 0))
    assert convoy("run", again, floating).code == 0
    assert convoy("run", convoy.file(add(10), add(5))).code == 2
    assert convoy.orders()["A"]["total"] == "11111"


def test_a_sweep_takes_the_fingerprints_that_the_releases_erasure_left(convoy, released):
    def fingerprints():
        with closing(sqlite3.connect(convoy.data / "convoy.db")) as database:
            rows = b"".join(data for (data,) in database.execute("SELECT data FROM rows"))
        return re.findall(rb'"[0-9a-f]{20}"', rows)

    released("run", convoy.file(CREATE, *(add(n, id=n) for n in range(3000))))
    released("erase", "orders", "A", "--yes")
    assert len(fingerprints()) > 3000

    assert convoy("sweep", "orders").code == 0
    assert fingerprints() == []
    assert convoy("run", convoy.file(add(2, id=2)), "--json").lines[0]["outcomes"] == {"dropped": 1}


def test_the_correction_of_what_the_release_could_not_read_passes_nothing(convoy, released):
    released("run", convoy.file(CREATE, add("9,90", id="a"), {"id": "s", "op": "submit"}))
    [kept] = convoy("unreadables", "--json").lines
    convoy("unreadables", kept["id"], "--correct", '{"id": "s", "orderId": "A", "op": "submit"}')
    assert convoy.orders()["A"]["waiting"] == ["a", "s"]


WALLETS = """
from pydantic import Field
from convoy import NEW, Amount, Entity, Lifecycle, Op, State, Workflow
from convoy.testing import Harness
from pathlib import Path

class Wallet(Entity):
    balance: Amount = Field(0, ge=0)

class Money(Op):
    amount: Amount

wallets = Workflow("wallets", "walletId", [Lifecycle(Wallet, {"open": State(resting=True)})])

@wallets.op(when=[NEW, "open"])
async def change(wallet, op: Money, context):
    wallet.balance += op.amount
    if op.amount < 0:
        await context.todo(wallet, "overdrawn", "Look.", role=7)

def send(data, amount):
    with Harness(wallets, data=Path(data)) as app:
        app.send({"id": amount, "walletId": "W", "op": "change", "amount": amount})
        return app.entity("W").balance
"""


def test_what_the_release_stored_against_its_own_model_still_opens(folder, tmp_path):
    done = python(folder, "-c", f"{WALLETS}\nprint(send({str(tmp_path)!r}, -5))")
    assert done.stdout.strip() == b"-5", done.stderr

    names = {}
    exec(WALLETS, names)
    with names["Harness"](names["wallets"], data=tmp_path) as app:
        assert (app.entity("W").balance, app.todos("W")[0].role) == (-5, "7")
    assert names["send"](tmp_path, 8) == 3
