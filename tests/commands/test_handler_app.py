"""The commands on an app that has only a handler: no lifecycle, no entity, and perhaps no op."""

import json
import re
import shutil
from contextlib import nullcontext

import pytest
from jsonschema import Draft202012Validator

from convoy.operate.cli import stalls
from tests.docs.pages import ROOT

APP = """
import asyncio

import azure.functions as func
from pydantic import BaseModel, RootModel

from convoy import Backoff, Convoy, Reject
from convoy.core.execution import draft

class Tree(BaseModel):
    amount: int
    parts: list["Tree"] = []

convoy = Convoy()

@convoy.handler("erp", key="account", retry=Backoff(attempts=1))
async def post(posting: BODY, context):
    print("calling", context.transaction_id)
    if posting.get("slow"):
        draft.DRAFT_SECONDS = 0.3
        await asyncio.sleep(0.05)
    if posting.get("refused"):
        raise Reject("no such account")
    await context.step("reserve", lambda key: None)
    await context.step("book", lambda key: 1 / posting["amount"])

app = func.FunctionApp()
app.register_functions(convoy.blueprint())
"""


def write_app(folder, body="dict", app=APP):
    shutil.copy(ROOT / "host.json", folder)
    (folder / "function_app.py").write_text(app.replace("BODY", body))


def postings(*amounts, **fields):
    return [
        {"id": f"p{n}", "account": "A", "amount": amount, **fields}
        for n, amount in enumerate(amounts, 1)
    ]


@pytest.fixture
def held(convoy):
    """p1 is applied, p2 has failed in its second step, and p3 waits."""
    write_app(convoy.folder)
    assert convoy("run", convoy.file(*postings(1, 0, 3))).code == 1
    return convoy


def test_a_key_is_shown_with_its_steps_and_without_a_state(held):
    title, *lines = held("show", "erp", "A").out.splitlines()
    assert title == "erp 'A': 3 transactions"
    steps = [line.split()[3:] for line in lines if " step " in line]
    assert steps[2:] == [["reserve", "done", "of", "'p2'"], ["book", "started", "of", "'p2'"]]
    assert held("erase", "erp", "A", "--yes").code == 0
    assert held("show", "erp", "A").out.startswith("erp 'A': erased, 3 transactions")


@pytest.mark.parametrize(
    ("command", "applied"),
    [
        (("replace", "erp", "A", '{"amount": 2}'), ["p1", "p2", "p3"]),
        (("bulk", "replace", "erp", '{"amount": 2}', "--yes"), ["p1", "p2", "p3"]),
        (("skip", "erp", "A"), ["p1", "p3"]),
        (("move", "erp", "A", "p2", "--to", "aside"), ["p1", "p3"]),
    ],
)
def test_a_key_is_released_without_an_op(held, command, applied):
    result = held(*command)
    assert (result.code, "state" in result.out) == (0, False)
    assert held("export", "erp").lines[0]["applied"] == applied


def test_a_run_offers_each_way_to_release_it(held):
    offered = re.findall(r"(?m)^    convoy (\w+) erp A", held("run").out)
    assert offered == ["retry", "replace", "skip"]


def test_a_rejection_is_corrected_or_dismissed(convoy):
    write_app(convoy.folder)
    assert convoy("run", convoy.file(*postings(1, 2, refused=True))).code == 1
    assert convoy("correct", "erp", "A", "p1", '{"amount": 1}').code == 0
    assert convoy("dismiss", "erp", "A", "p2").code == 0
    assert (convoy("export", "erp").lines[0]["applied"], convoy("run").code) == (["p1"], 0)


def test_the_other_commands_work_or_say_why_they_have_nothing_to_do(held):
    for command, expected in {
        "status": "1 to-do (1 poison)",
        "todos": "'p2' blocks the key: ZeroDivisionError",
        "held": "ZeroDivisionError",
        "subqueues erp A": "p3",
        "pause erp": "Paused erp",
        "resume erp": "Resumed erp",
        "sweep erp": "Woke 1 key",
        "trace erp": "erp consumer",
        "doctor --smoke": "ok         test messages",
        "queues": "ledger\nerp\n",
        "messages": "no reply, report or event queue",
        "diagram": "a handler has no lifecycle",
    }.items():
        result = held(*command.split())
        assert (result.code, expected in result.out + result.err) == (0, True), command
    refused = held("apply", "erp", "A", "undo")
    assert refused.err == "Error: erp is a handler, and has no operator ops.\n"


def test_what_a_handler_prints_stays_out_of_the_json(convoy):
    write_app(convoy.folder)
    result = convoy("run", convoy.file(*postings(0, 2)), "--json")
    assert ([it["sent"] for it in result.lines], result.err) == ([2], "calling p1\n")
    assert [it["status"] for it in convoy("skip", "erp", "A", "--json").lines] == ["done"]


@pytest.mark.parametrize(
    ("body", "needs_amount"), [("dict", False), ("Tree", True), ("RootModel[dict]", False)]
)
def test_the_schema_needs_the_key_and_the_models_fields_but_no_op(convoy, body, needs_amount):
    write_app(convoy.folder, body)
    is_valid = Draft202012Validator(json.loads(convoy("schema").out)).is_valid
    assert is_valid({"account": "A", "amount": 1, "parts": [{"amount": 2}]})
    assert not is_valid({"amount": 1})
    assert is_valid({"account": "A"}) != needs_amount


@pytest.mark.parametrize("served", [False, True])
def test_a_run_sits_out_a_long_line_of_slow_calls(convoy, monkeypatch, served):
    """The line takes several times the run's patience, in this process or in another."""
    monkeypatch.setattr("convoy.core.execution.draft.DRAFT_SECONDS", 0.3)
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 1.5)
    monkeypatch.setattr(stalls, "DRAFT_SECONDS", -30)  # cancels the allowance for a slow rule
    write_app(convoy.folder)
    file = convoy.file(*postings(*[1] * 80, slow=True))
    with convoy.start("serve", "--port", "0") if served else nullcontext() as server:
        try:
            assert not server or "console" in server.stdout.readline()
            result = convoy("run", file, "--json")
        finally:
            if server:
                server.terminate()
    assert (result.code, result.lines[0]["stuck"]) == (0, 0)
    assert result.lines[0]["outcomes"].get("applied", 0) == (0 if served else 80)
    assert len(convoy("export", "erp").lines[0]["applied"]) == 80


def test_a_run_sits_out_one_long_call_of_a_plain_function(convoy, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(stalls, "DRAFT_SECONDS", -30)
    plain = "def post(posting, context):\n    import time; time.sleep(1.2)\n"
    write_app(convoy.folder, app=re.sub(r"async def post.*\n(    .*\n)+", plain, APP))
    result = convoy("run", convoy.file(*postings(1)), "--json")
    assert (result.code, result.lines[0]["outcomes"]["applied"]) == (0, 1)
