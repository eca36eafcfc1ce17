"""Counts by cause, actions on what was counted, and receipts that say what came of an action."""

import asyncio

import pytest

from convoy import Backoff, Convoy
from convoy.core.errors import Malformed, Misconfigured
from convoy.operate.groups import group_of
from convoy.operate.operations import Operations
from convoy.runtime import roll
from tests.devices.meters import scripted
from tests.operate.desk import Desk
from tests.operate.jobs import declined, job, jobs, timed_out


@pytest.fixture
def service():
    return {"up": False}


@pytest.fixture
def app(service):
    with Desk(jobs(service)) as app:
        yield app


def counts(app, of="held", **options):
    return [it.count for it in app.run(app.operations.overview.causes(of, **options)).items]


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("order PO-17 timed out after 1.5 s", "order PO-2401 timed out after 30 s", True),
        ("no user ann@example.com", "no user bo@example.org", True),
        ("it can't find 'Ann', and won't", "it can't find \"O'Neil\", and won't", True),
        ("GET /a/3f2b-9c/lines failed", "GET /a/77aa-01/lines failed", True),
        ("'t1' blocks the key: it is down", "it is down", True),
        ("'t1' was rejected: it is closed", "it is closed", True),
        ("it is not JSON; it starts b'Dear Sirs'", 'it is not JSON; it starts "Ann\'s"', True),
        ("the ERP answered 503", "the ERP answered 404", False),
        ("KeyError: 'sku'", "KeyError: 'price'", False),
        ("it can't read, and won't", "it can't write, and won't", False),
    ],
)
def test_reasons_have_one_cause_if_only_their_particulars_differ(one, other, alike):
    assert (group_of(one) == group_of(other)) == alike


def test_a_count_reads_a_bounded_share_and_is_exact_as_keys_come_and_go(app, service, monkeypatch):
    monkeypatch.setattr(roll, "READ_AGAIN", 5)
    app.send(*timed_out(30), *declined(4))
    assert counts(app) == [30, 4]
    app.send(*declined(2, 4))
    app.do(app.operations.actions.skip(app.key("T-0")))
    app.do(app.operations.actions.replace(app.key("T-9"), declined(1)[0] | {"jobId": "T-9"}))
    store, heads = app.engine.backend.store, []
    read = store.read
    monkeypatch.setattr(store, "read", lambda *row: heads.append(row) or read(*row))

    assert sum(counts(app)) == 35 and len(heads) < 10
    app.advance(seconds=61)
    assert counts(app) == counts(app, "todos") == [28, 7]


def test_a_count_that_runs_out_of_time_says_so_and_goes_on(app):
    app.send(*timed_out(70))

    found = [app.run(app.operations.overview.status(seconds=0)) for _ in range(3)]

    assert [(it.todos, it.complete) for it in found] == [(32, False), (64, False), (70, True)]
    assert found[0].concerns[0].text == "At least 32 keys are held"


def test_a_previews_tokens_leave_out_what_is_new_and_what_has_changed(app):
    app.send(*declined(3), *declined(1), *timed_out(1))
    bulk, group = app.operations.bulk, group_of(app.hold("D-0").reason)
    tokens = [it.token for it in app.all(bulk.act, "skip", "jobs", group=group, preview=True)]
    app.do(app.operations.actions.skip(app.key("D-0")))  # its next blocker is just like it
    app.send(*declined(1, 3))

    done = app.do(bulk.act("skip", "jobs", group=group, only=tokens, wait=True)).items

    assert [(it.key.id, it.receipt.status) for it in done] == [("D-1", "done"), ("D-2", "done")]
    assert app.do(bulk.act("skip", "jobs", only=[])).items == []
    with pytest.raises(Malformed, match="that a preview gave"):
        app.do(bulk.act("skip", "jobs", only=[""]))


def test_a_retry_in_vain_keeps_the_holds_age_its_token_and_its_todo(app, service):
    app.send(job("A", error="down"))
    before, [todo], actions = app.hold("A"), app.todos("A"), app.operations.actions
    app.advance(hours=3)

    receipt = app.run(actions.receipt(app.do(actions.retry(app.key("A")))))

    assert (receipt.status, receipt.outcome) == ("done", "held")
    assert (app.hold("A"), app.todos("A")) == (before, [todo])
    service["up"] = True
    assert app.run(actions.receipt(app.do(actions.retry(app.key("A"))))).outcome == "applied"
    assert app.todos("A") == []


def test_a_retry_under_a_pause_says_that_it_has_yet_to_run(app, service):
    app.send(job("A", error="down"))
    ops, service["up"] = app.operations, True
    app.do(ops.control.pause("jobs"))

    ticket = app.do(ops.actions.retry(app.key("A")))

    assert app.run(ops.actions.receipt(ticket)).outcome == "waiting"
    app.do(ops.control.resume("jobs"))
    assert app.run(ops.actions.receipt(ticket)).outcome == "applied"


def test_no_list_of_todos_offers_a_correction_under_a_pause(app):
    app.send(job("A", refusal="no"))
    operations = app.operations
    app.do(operations.control.pause("jobs"))

    todos = app.all(operations.overview.todos) + app.all(operations.keys.todos, app.key("A"))

    assert [it.actions for it in todos] == [["dismiss"]] * 2


def test_an_op_on_a_group_of_todos_goes_to_each_ones_own_entity():
    with scripted() as meter:
        meter.register(headEnd="read-only")
        meter.ask("c1", "remoteDisconnect")
        meter.ask("c2", "decommission")
        meter.ask("c3", "onDemandRead", effectiveAt=meter.after(days=1))
        bulk = Operations(meter.app.admin, "the test").bulk

        meter.app.run(bulk.act("apply", "devices", fields={"op": "discard"}, wait=True))

        states = [meter[id]["state"] for id in ("c1", "c2", "c3")]
        assert states == ["discarded", "discarded", "waiting_for_effective_date"]


def test_a_meters_power_stays_unknown_until_the_head_end_says():
    with scripted() as meter:
        keys = Operations(meter.app.admin, "the test").keys

        def power():
            return meter.app.run(keys.show(meter.key)).summary.facts["Power"]

        meter.register()
        meter.hears(None)
        meter.ask("off", "remoteDisconnect")
        assert power() == "Unknown"
        meter.operate("discard", "off")
        assert power() == "Unknown"
        meter.hears("succeeded", commissioned=True, connected=True)
        meter.ask("check", "deviceStatusCheck")
        assert power() == "On"
        meter.hears("succeeded")
        meter.ask("again", "remoteDisconnect")
        assert power() == "Off"


def test_a_summary_that_fails_hides_nothing_else(service):
    async def summary(view):
        return {"Share": 1 / 0}

    with Desk(jobs(service, summary=summary)) as app:
        app.send(job("A", error="down"))

        [held] = app.all(app.operations.overview.held)

        assert held.hold and held.summary.error.startswith("ZeroDivisionError")


@pytest.mark.parametrize("limit", [1, 50])
def test_a_search_gives_each_key_once_however_it_matches(app, limit):
    app.send(job("x7-a", id="x7", error="x7"), job("B", id="x7", error="no X7"))
    app.send(job("C", id="x7"), job("D", id="x7", refusal="no"), job("E", id="x7"), job("F"))

    found = app.all(app.operations.keys.search, "x7", limit=limit)

    assert [it.key.id for it in found] == ["x7-a", "B", "D", "C", "E"]


def test_a_receipt_waits_for_the_end_of_a_slow_call_that_was_retried(service):
    convoy = Convoy()

    @convoy.handler("erp", retry=Backoff(attempts=1))
    async def post(body, context):
        await asyncio.sleep(20)
        assert service["up"]

    with Desk(convoy) as app:
        app.send({"key": "A"})
        actions, service["up"] = app.operations.actions, True

        ticket = app.run(actions.retry(app.key("A")))

        assert app.run(actions.receipt(ticket)).outcome == "applied"


def test_an_op_is_offered_by_a_test_of_one_of_its_workflows_entities(service):
    with pytest.raises(Misconfigured, match="annotated with one of the entities of jobs"):
        jobs(service).op(when="open", name="undo", operator=True, offered=lambda it: True)(
            lambda job, op, context: None
        )
