"""One key whose head is ruined, or is a later release's, is named and hides no other."""

import json
import sqlite3
from contextlib import closing

import pytest

from convoy.core.storage.messages import FORMAT
from tests.commands.test_handler_app import write_app

APP = """
import azure.functions as func
from convoy import Backoff, Convoy, NotYet, Reject

convoy = Convoy()

@convoy.handler("erp", key="account", retry=Backoff(attempts=1))
async def post(posting: dict, context):
    match posting["does"]:
        case "fail":
            raise ValueError
        case "reject":
            raise Reject("no")
        case "wait":
            raise NotYet(after=3600)

app = func.FunctionApp()
app.register_functions(convoy.blueprint())
"""


def ruined(data):
    return b"?"


def newer(data):
    return json.dumps({**json.loads(data), "format": FORMAT + 1}).encode()


def posting(account, does, id="p1"):
    return {"id": id, "account": account, "does": does}


def rewrite(convoy, change, where):
    with closing(sqlite3.connect(convoy.data / "convoy.db")) as database, database:
        database.create_function("changed", 1, change)
        assert database.execute(f"UPDATE rows SET data = changed(data) WHERE {where}").rowcount


HEAD_OF_A = "partition = 'erp::A' AND name = 'head'"


def names(result):
    return sorted(it["key"]["id"] for it in result.lines)


@pytest.mark.parametrize(("change", "why"), [(ruined, "convoy verify"), (newer, "upgrade")])
@pytest.mark.parametrize("does", ["fail", "reject", "wait"])
def test_it_is_named_and_hides_no_other(convoy, change, why, does):
    write_app(convoy.folder, app=APP)
    convoy("run", convoy.file(posting("A", does), posting("B", "fail")))
    held, todos = names(convoy("held", "--json")), names(convoy("todos", "--json"))
    rewrite(convoy, change, f"{HEAD_OF_A} OR name LIKE '%|erp::A|%'")

    def is_named(result):
        return any("erp 'A'" in line and why in line for line in result.out.splitlines())

    run, other_run = convoy("run"), convoy("run", convoy.file(posting("C", "apply")))
    assert (run.code, is_named(run), "convoy skip erp B" in run.out) == (1, True, True)
    assert (other_run.code, is_named(other_run)) == (0, True)
    assert is_named(convoy("status")) and is_named(convoy("doctor"))
    assert (names(convoy("held", "--json")), names(convoy("todos", "--json"))) == (held, todos)
    [counts] = convoy("status", "--json").lines[0]["workflows"]
    assert (counts["heldKeys"], counts["todos"]) == (len(held), len(todos))
    assert names(convoy("search", "p1", "--json")) == ["B", "C"]
    export = convoy("export", "erp")
    assert (len(export.lines), "erp 'A' cannot be opened" in export.err) == (2, True)
    assert convoy("skip", "erp", "B").code == 0


@pytest.mark.parametrize(("change", "type"), [(ruined, "damaged"), (newer, "newer_version")])
def test_only_a_ruined_one_is_called_damaged(convoy, change, type):
    write_app(convoy.folder, app=APP)
    convoy("run", convoy.file(posting("A", "fail")))
    rewrite(convoy, change, HEAD_OF_A)
    assert [it["hold"]["type"] for it in convoy("held", "--json").lines] == [type]
    assert [it["type"] for it in convoy("todos", "--json").lines] == [type]
    assert names(convoy("held", "--type", type, "--json")) == ["A"]


def test_a_run_names_one_that_waits_only_for_its_time_out(convoy):
    convoy.enter_app(
        "from convoy import Convoy\n"
        "from tests.docs.test_upgrading import notes\n"
        "convoy = Convoy([notes(hours=1)])\n"
    )
    convoy("run", convoy.file(*({"id": "t", "noteId": it, "op": "write"} for it in "AB")))
    rewrite(convoy, ruined, "partition = 'notes::A' AND name = 'head'")
    run = convoy("run")
    assert (run.code, "notes 'A': it cannot be opened" in run.out) == (1, True)
    assert "1 wake-up set for later" in run.out
    assert "notes 'A' cannot be opened" in convoy("status").out


@pytest.mark.parametrize("change", [ruined, newer])
def test_a_sweep_and_an_erasure_of_all_do_the_others_and_name_it(convoy, change):
    write_app(convoy.folder, app=APP)
    convoy("run", convoy.file(*(posting(it, "apply") | {"customerId": "C"} for it in "ABD")))
    rewrite(convoy, change, "partition = 'erp:C:B' AND name = 'head'")

    sweep = convoy("sweep", "erp")
    assert (sweep.code, "Woke 2 keys" in sweep.out) == (1, True)
    assert "erp 'B' of 'C' cannot be opened" in sweep.err
    erase = convoy("erase", "erp", "--customer", "C", "--all", "--yes")
    assert (erase.code, "Refused: erp 'B' of 'C': it cannot be opened" in erase.out) == (1, True)
    assert [it["state"] for it in convoy("export", "erp").lines] == ["erased", "erased"]


def test_a_key_with_a_ruined_head_can_be_erased_and_a_newer_one_cannot(convoy):
    write_app(convoy.folder, app=APP)
    private = [posting("A", "fail", f"p{n}") | {"note": "private" * 100} for n in range(200)]
    convoy("run", convoy.file(*private, posting("B", "apply")))
    rewrite(convoy, ruined, HEAD_OF_A)
    rewrite(convoy, newer, "partition = 'erp::B' AND name = 'head'")

    assert "upgrade" in convoy("erase", "erp", "B", "--yes").err
    assert "ruined head" in convoy("erase", "erp", "A", "--dry-run").out
    assert convoy("erase", "erp", "A", "--yes").code == 0
    with closing(sqlite3.connect(convoy.data / "convoy.db")) as database:
        assert not [it for (it,) in database.execute("SELECT data FROM rows") if b"private" in it]
    assert [it["type"] for it in convoy("todos", "--json").lines] == ["lost_sends"]
    assert convoy("held", "--json").lines == []
    assert "'A'" not in convoy("verify").out


def test_a_command_for_that_key_says_what_is_wrong(convoy):
    write_app(convoy.folder, app=APP)
    convoy("run", convoy.file(posting("A", "fail")))
    rewrite(convoy, ruined, HEAD_OF_A)
    for command in ("show", "erp", "A"), ("skip", "erp", "A"), ("sweep", "erp"):
        assert "erp 'A' cannot be opened" in convoy(*command).err


@pytest.mark.parametrize(("is_readable", "waiting"), [(True, 3), (False, 1)])
def test_a_key_that_is_held_and_set_aside_counts_once(convoy, monkeypatch, is_readable, waiting):
    monkeypatch.setenv("CONVOY_LANES", "1")
    write_app(convoy.folder, app=APP)
    convoy("run", convoy.file(posting("A", "fail"), posting("A", "apply", "p2")))
    rewrite(convoy, newer, HEAD_OF_A)
    convoy("run", convoy.file(posting("A", "apply", "p3")))
    if is_readable:  # as it is to an upgraded instance, until the key's next recheck
        rewrite(
            convoy, lambda it: json.dumps(json.loads(it) | {"format": FORMAT}).encode(), HEAD_OF_A
        )

    [held] = convoy("held", "--json").lines
    assert (held["hold"]["kind"], held["waiting"]) == ("aside", waiting)
    [status] = convoy("status", "--json").lines[0]["workflows"]
    assert (status["heldKeys"], status["parked"]) == (1, waiting)
    assert convoy("causes", "--json").lines[0]["total"] == 1
    unsettled = convoy("run", "--json").lines[0]["unsettled"]
    assert unsettled == {"held": 1, "waiting": waiting}
