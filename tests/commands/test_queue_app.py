"""The commands on an app that is only a function_app.py and a host.json, and reads a queue."""

import asyncio
import json
import shutil

import pytest

from convoy.local.embedded import open_embedded
from convoy.local.loader import load_app
from convoy.ports import Message
from convoy.testing import Harness
from tests.docs.pages import ROOT

APP = """
import azure.functions as func

from convoy import Context, Convoy

convoy = Convoy()


@convoy.handler("erp", queue="postings")
async def post(posting: dict, context: Context) -> None:
    print("posting", posting["n"])


@convoy.source("shop", topic="events", subscription="convoy", sessions=False)
def read(message):
    return {"workflow": "erp", "key": "shop", "n": message.json()["FIELD"]}


app = func.FunctionApp()
app.register_functions(convoy.blueprint())
"""


@pytest.fixture
def app(convoy):
    shutil.copy(ROOT / "host.json", convoy.folder)
    (convoy.folder / "function_app.py").write_text(APP)
    return convoy


def put(app, entity, *bodies, **fields):
    async def send():
        async with open_embedded(load_app(app.folder), app.data) as world:
            messages = [Message(body, f"m{n}", **fields) for n, body in enumerate(bodies)]
            await world.broker.send(entity, messages)

    asyncio.run(send())


def test_what_is_queued_is_counted_run_mended_exported_and_erased(app):
    put(app, "postings", b'{"n": 1}', b"junk", b'{"n": 3}', session="Acct-1")
    assert "postings (read by erp) 3 0 3" in " ".join(app("status").out.split())
    run = app("run")
    assert (run.code, "posting 1" in run.out + run.err) == (1, True)
    assert "not JSON" in app("show", "erp", "ACCT-1").out
    replaced = app("replace", "erp", "Acct-1", '{"n": 2, "key": "other", "customerId": "c"}')
    assert replaced.code == 0
    [line] = app("export", "erp").lines
    assert (line["key"], len(line["applied"]), line["waiting"]) == ("acct-1", 3, [])
    assert app("erase", "erp", "Acct-1", "--yes").code == 0
    assert "erased" in app("show", "erp", "Acct-1").out


def test_kept_messages_are_read_again_once_the_code_is_mended(app, monkeypatch):
    put(app, "events", b'{"n": 1}', b'{"n": 2}', properties={"type": "sale"})
    assert app("run").code == 1
    first = app("unreadables", "--json").lines[0]["id"]
    shown = app("unreadables", first).out
    assert all(it in shown for it in ("to the source shop", '{"type":"sale"}', "--retry"))
    still = app("unreadables", first, "--retry")
    assert (still.code, "still unreadable: the source shop raised" in still.out) == (1, True)

    (app.folder / "function_app.py").write_text(APP.replace("FIELD", "n"))
    monkeypatch.setenv("DEPLOYMENT", "2")  # a process loads an app once for the same settings
    mended = app("unreadables", "--retry")
    assert (mended.code, "2 messages can now be read." in mended.out) == (0, True)
    assert len(app("export", "erp").lines[0]["applied"]) == 2
    assert app("unreadables", "--json").lines == []


@pytest.mark.parametrize(
    "command",
    [
        *("todos", "held", "subqueues", "queues", "schema", "doctor", "trace erp", "sweep erp"),
        *("pause erp", "resume erp", "bulk retry erp --yes"),
    ],
)
def test_the_other_commands_work(app, command):
    put(app, "postings", b'{"n": 1}', session="A")
    assert app("run").code == 0
    result = app(*command.split())
    assert result.code == 0, result.out + result.err


def test_the_harness_runs_it(app):
    with Harness() as harness:
        harness.send_to("postings", {"n": 1}, json.dumps({"n": 2}), session="A")
        assert len(harness.export("A")["applied"]) == 2


def test_reading_again_tells_only_of_what_came_of_it_and_each_thing_once(app, monkeypatch):
    put(app, "postings", b"junk", session="Acct-1")
    put(app, "events", b'{"n": 1}', b'{"other": 2}')
    assert app("run").code == 1
    (app.folder / "function_app.py").write_text(APP.replace("FIELD", "n"))
    monkeypatch.setenv("DEPLOYMENT", "2")

    again = app("unreadables", "--retry")
    assert (again.code, again.out.count("the source shop raised")) == (1, 1)
    assert "1 message can now be read." in again.out and "acct-1" not in again.out.lower()
    [left] = app("unreadables", "--json").lines
    assert app("unreadables", left["id"], "--correct", '{"n": 2}').code == 0


def test_reading_again_tells_of_a_rejection_that_comes_of_it(app, monkeypatch):
    put(app, "events", b'{"n": 1}')
    app("run")
    refusing = APP.replace('print("posting", posting["n"])', 'raise Reject("no such account")')
    refusing = refusing.replace("Context, Convoy", "Context, Convoy, Reject")
    (app.folder / "function_app.py").write_text(refusing.replace("FIELD", "n"))
    monkeypatch.setenv("DEPLOYMENT", "2")

    again = app("unreadables", "--retry")
    assert (again.code, again.out.count("no such account")) == (1, 1)


def test_messages_are_read_again_in_bulk_once_they_are_counted(app, monkeypatch):
    put(app, "events", *[b'{"n": %d}' % n for n in range(6)], b"{}")
    app("run")
    (app.folder / "function_app.py").write_text(APP.replace("FIELD", "n"))
    monkeypatch.setenv("DEPLOYMENT", "2")

    again = app("bulk", "retry", "--type", "unreadable", stdin=b"y\n")

    assert (again.code, "Retry all that matches (7)?" in again.err) == (1, True)
    assert "6 done, 1 refused" in again.out and "is still unreadable" in again.out
    printed = (again.out + again.err).splitlines()
    assert [it[-1] for it in printed if it.startswith("posting")] == [*"012345"]


def test_a_long_list_of_unreadables_says_how_long_it_is(app):
    put(app, "events", *[b"{}"] * 202)
    app("run")
    app("unreadables", app("unreadables", "--json").lines[0]["id"], "--dismiss")

    assert "These are the first 200 of 201." in app("unreadables").out
    assert "These are the first 200 of 202." in app("unreadables", "--all").out
