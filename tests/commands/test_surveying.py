"""The commands that give what the console shows across all keys."""

import signal

from tests.operate.desk import order


def applied(convoy):
    [work] = convoy("work", "--json").lines
    return sum(work["workflows"][0]["counts"]["applied"])


def test_no_count_is_lost_when_a_command_ends_or_the_server_is_stopped(convoy):
    convoy("run", convoy.file(*order("A", "1", "2")))
    assert applied(convoy) == 3 and "3 applied" in convoy("work").out

    def as_a_background_job():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    with convoy.start("serve", "--port", 0, preexec_fn=as_a_background_job) as server:
        try:
            server.stdout.readline()
            convoy("run", convoy.file(*order("B", "1")))
        finally:
            server.send_signal(signal.SIGTERM)

    assert (server.returncode, applied(convoy)) == (0, 5)


def test_a_cause_is_counted_found_and_acted_on_by_its_group(convoy):
    convoy("run", convoy.file(*order("A", "1,5"), *order("B", "2,5"), *order("C", "7", "x")))

    assert "3 held keys, with 2 causes." in convoy("causes").out
    group = convoy("causes", "--json").lines[0]["items"][0]["group"]
    assert len(convoy("held", "--group", group, "--json").lines) == 2
    assert "2 done" in convoy("bulk", "skip", "orders", "--group", group, stdin=b"y\n").out

    assert "1 key is held." in convoy("status").out
    assert [it["key"]["id"] for it in convoy("search", "t2", "--json").lines] == ["C"]
    assert "Total: 7" in convoy("keys", "orders", "--summaries").out
    assert "Lines" in convoy("show", "orders", "C").out
    assert "No send waits." in convoy("sends").out


def test_a_list_that_is_cut_short_says_how_long_it_is(convoy):
    held = [each for n in range(201) for each in order(f"K-{n}", "x")]
    commands = [
        {"deviceId": "M", "op": "command", "command": "remoteConnect", "effectiveAt": at}
        for at in (f"21{n:02}-01-01T00:00Z" for n in range(24))
    ]
    long = [*order("L", *["1"] * 58), {"deviceId": "M", "op": "register"}, *commands]
    convoy("run", convoy.file(*held, *long))

    for command in (
        ["held"],
        ["subqueues"],
        ["todos", "orders"],
        ["search", "k-"],
        ["keys", "orders", "--prefix", "K"],
    ):
        assert "These are the first 200 of 201." in convoy(*command).out
    assert "These are the latest 50 of 60." in convoy("show", "orders", "L").out
    assert "These are the latest" not in convoy("show", "orders", "L", "--history", 60).out
    assert "Entities, 20 of 25" in convoy("show", "devices", "M").out
    [whole] = convoy("show", "devices", "M", "--entities", "--json").lines
    assert len(whole["detail"]["entities"]) == 25
    assert whole["totals"]["entities"] == 25
    [long] = convoy("show", "orders", "L", "--json").lines
    assert (len(long["history"]), long["totals"]["history"]) == (50, 60)
    assert "These are the first 200 of 201." in convoy("bulk", "skip", "orders", "--dry-run").out


WORKFLOWS = """
from convoy import Convoy
from tests.operate.desk import reminders


async def rows():
    for number in range(130):
        yield number


async def summary(view):
    return {"Rows": rows()} if view.key.id == "A" else await export(view)


async def export(view):
    return {"ratio": 1 if view.key.id == "A" else float("nan")}


convoy = Convoy([reminders(summary=summary, export=export)])
"""


def test_sends_and_tables_have_totals_and_nan_is_an_error(convoy):
    convoy.enter_app(WORKFLOWS)
    sends = [{"name": name, "op": "remind", "count": n} for name, n in [("A", 202), ("C", 1)]]
    convoy("run", convoy.file(*sends))

    assert "These are the first 200 of 203." in convoy("sends").out
    assert "These are the first 200 of 202." in convoy("sends", "reminders", "A").out
    shown = convoy("show", "reminders", "A").out
    assert "Sends, 20 of 202" in shown and "Rows, 100 of 130" in shown
    detail = convoy("show", "reminders", "A", "--json").lines[0]["detail"]
    assert (detail["waitingSends"], detail["summary"]["tables"][0]["total"]) == (202, 130)

    assert "failed: it gave NaN or infinity" in convoy("keys", "reminders", "--summaries").out
    export = convoy("export", "reminders")
    assert (export.code, ["exportError" in it for it in export.lines]) == (1, [False, True])
    assert "left out of 1 line" in export.err
