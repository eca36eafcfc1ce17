"""`submit`, `get` and `keys`, as a web app calls them."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from convoy import NEW, Amount, Convoy, Entity, Lifecycle, Op, Outcome, Reject, State, Workflow
from convoy.errors import Malformed, TooLarge, Unavailable
from convoy.local.store import LocalStore
from convoy.testing import Harness
from tests.support.stored import every_byte


class Till(Entity):
    balance: Amount = 0


class Change(Op):
    amount: Amount


def tills(service, **options):
    workflow = Workflow(
        "tills", "tillId", [Lifecycle(Till, {"open": State(resting=True)})], **options
    )

    @workflow.op(when=[NEW, "open"])
    async def change(till, op: Change, context):
        if service.get("down"):
            raise ConnectionError("the bank's secret address is down")
        till.balance += op.amount
        await context.respond({"balance": till.balance, "note": service.get("note")})
        if till.balance < 0:
            raise Reject("insufficient funds", todo=False)

    @workflow.op(when="open", operator=True)
    def adjust(till, op: Change, context):
        till.balance += op.amount

    @workflow.op(when=[NEW, "open"], internal=True)
    def credit(till, op: Change, context):
        till.balance += op.amount

    return workflow


def change(id, amount, **more):
    return {"id": id, "tillId": "T", "op": "change", "amount": amount, **more}


def applied(balance):
    return Outcome("applied", None, {"balance": balance, "note": None})


@pytest.fixture
def service():
    return {}


@pytest.fixture
def convoy(service):
    return Convoy([tills(service)])


@pytest.fixture
def app(convoy):
    with Harness(convoy) as app:
        yield app


def test_a_repeat_gets_the_first_outcome(app):
    declined = Outcome("rejected", "insufficient funds")
    assert app.submit(change("a", "5.50")) == applied("5.50")
    assert app.submit(change("b", -9)) == declined
    assert app.submit(change("c", 10)) == applied("15.50")
    app.restart()

    assert app.submit(change("a", 5.5), wait=0) == applied("5.50")
    assert app.submit(change("b", -9)) == declined
    assert (app.get("tills", "T").balance, app.todos("T")) == (Decimal("15.50"), [])


def test_the_outcome_is_found_in_a_key_of_many_pages(app):
    first = app.submit(change("a", 1))
    for batch in range(3):
        app.send(*(change(f"{batch}-{n}", 1) for n in range(400)))
    assert app.submit(change("a", 1)) == first == applied("1")
    assert app.submit(change("1-7", 1)) == Outcome("applied")  # the ledger asked for no response


def test_other_content_under_an_id_is_never_told_applied(app):
    app.submit(change("a", 5))
    assert app.submit(change("a", 6), wait=0).status in ("pending", "rejected")
    outcome = app.submit(change("a", 6))
    assert outcome == Outcome("rejected", "its id 'a' was already used with other content")
    assert app.submit(change("a", 5)) == applied("5")


def test_a_held_key_leaves_it_pending_and_a_repeat_learns_the_rest(app, service):
    service["down"], started = True, app.now
    assert app.submit(change("a", 5), wait=2) == Outcome("pending", "its key is held (retrying)")
    assert timedelta(seconds=2) <= app.now - started < timedelta(seconds=2.1)
    assert app.submit(change("b", 1)).status == app.submit(change("c", 2)).status == "pending"

    app.act(app.actions.skip(app.key("T")))
    service.clear()
    app.act(app.actions.replace(app.key("T"), {"op": "change", "amount": 100}))

    assert app.submit(change("a", 5)) == Outcome("skipped", "an operator set it aside")
    assert app.submit(change("b", 1)).status == "corrected"
    assert app.submit(change("c", 2)) == applied("102")


def test_a_submit_can_correct_poison(app):
    app.send(change("a", "five"))
    assert app.submit(change("a", 5)) == applied("5")


def test_an_alias_does_not_leave_it_pending_for_good(app):
    app.submit(change("a", 5))
    assert app.submit(change("b", 5) | {"convoy.alias": "a"}) == applied("10")


def test_an_erasure_takes_the_outcome_and_the_entity(app):
    app.submit(change("a", 5))
    app.act(app.actions.erase(app.key("T")))
    assert app.submit(change("a", 5)).status == app.submit(change("a", 6)).status == "forgotten"
    assert app.submit(change("b", 5)) == Outcome("rejected", "the key was erased")
    assert app.get("tills", "T") is None


def test_retention_takes_the_outcome_but_still_knows_other_content():
    convoy = Convoy()

    @convoy.handler("erp")
    async def post(body, context):
        await context.respond(f"answer {body['n']}")

    with Harness(convoy, settings={"CONVOY_RETENTION_DAYS": "1"}) as app:
        assert app.submit({"id": "a", "key": "K", "n": 1}) == Outcome("applied", None, "answer 1")
        for n in range(300):
            app.submit({"id": str(n * 7919 % 300), "key": "K", "n": f"{n:0300}"})
        assert b"answer" in every_byte(app)
        app.advance(days=2)
        assert b"answer" not in every_byte(app)
        assert app.submit({"id": "a", "key": "K", "n": 1}).status == "forgotten"
        assert app.submit({"id": "a", "key": "K", "n": 2}).status == "rejected"
        with pytest.raises(Malformed, match="erp is a handler"):
            app.get("erp", "K")


@pytest.mark.parametrize("fault", [None, "before", "after"])
def test_submits_that_overlap_keep_the_order_of_their_calls(app, convoy, fault):
    async def submit(n):
        await asyncio.sleep(n / 100)
        return await convoy.submit(change(f"t{n}", 1))

    async def all_at_once():
        return await asyncio.gather(*map(submit, range(40)))

    if fault:
        app.faults.fail_next("send", after=fault == "after")
    assert app.run(all_at_once()) == [applied(str(n)) for n in range(1, 41)]


@pytest.mark.parametrize("after", [False, True])
def test_a_crash_of_the_consumer_changes_no_answer(app, convoy, after):
    app.faults.crash_at_next("commit", after=after)
    sound = replace(
        app.embedded.backend, store=LocalStore(app.embedded.database), bus=app.embedded.broker
    )
    elsewhere = convoy.admin(sound).client
    first = app.run(elsewhere.submit(change("a", 5), wait=1))
    assert first.status == ("applied" if after else "pending")
    assert app.submit(change("a", 5), wait=120) == applied("5")
    assert app.get("tills", "T").balance == 5


@pytest.mark.parametrize("of", ["bus", "store"])
def test_an_outage_before_the_send_is_confirmed_is_an_error(app, of):
    app.faults.outage(of, seconds=60)
    with pytest.raises(Unavailable, match="submit it again under the same id"):
        app.submit(change("a", 5))
    app.advance(minutes=2)
    assert app.submit(change("a", 5)) == applied("5")


def test_an_outage_of_the_table_after_that_leaves_it_pending(app, convoy):
    async def submit():
        asyncio.get_running_loop().call_later(0.001, lambda: app.faults.outage("store", seconds=60))
        return await convoy.submit(change("b", 1))

    assert app.run(submit()) == Outcome("pending")
    with pytest.raises(Unavailable):
        app.get("tills", "T")
    app.advance(minutes=2)
    assert app.submit(change("b", 1)) == applied("1")


def test_submits_keep_their_order_through_a_change_of_lanes(app, service):
    app.submit(change("a", 1))
    app.restart(tills(service, lanes=4))
    outcomes = [app.submit(change(id, 1), wait=60) for id in "bc"]
    assert outcomes == [applied("2"), applied("3")]


@pytest.mark.parametrize(
    ("transaction", "error"),
    [
        ([change("a", 1)], "a transaction is a dict or a JSON object"),
        (change(None, 1), "a submit needs an id"),
        (change("a", 1, tillId=None), "it has no tillId"),
        (change("a", "five"), "amount"),
        (change("a", float("nan")), "NaN"),
        (change("a", object()), "JSON cannot express"),
        (change("a", 1, op="chnage"), "op 'chnage' is not one of change"),
        (change("a", 1, op="adjust"), "op 'adjust' is not one of change"),
        (change("a", 1, op="Credit"), "send"),
        (change("!send:0123456789abcdef01234567.1", 1), "!send:"),
        (change("a", 1, workflow="other"), "workflow 'other' is not one of tills"),
    ],
)
def test_a_malformed_one_is_refused_and_holds_no_key(app, transaction, error):
    with pytest.raises(Malformed, match=error):
        app.submit(transaction)
    app.settle()
    assert (app.keys("tills"), app.unreadables()) == ([], [])


def test_limits(app, service):
    with pytest.raises(TooLarge, match="the limit is 250,000"):
        app.submit(change("a", 1, note="x" * 250_000))
    with pytest.raises(Malformed, match="wait is a number of seconds"):
        app.submit(change("a", 1), wait=float("nan"))
    service["note"] = "x" * 50_000
    assert app.submit(change("a", 1)).status == "pending"
    assert "response may have at most 50,000 bytes" in app.hold("T").reason


def test_one_that_cannot_be_ordered_is_refused(service):
    with Harness(tills(service, order_by="version", window=1)) as app:
        with pytest.raises(Malformed, match="version"):
            app.submit(change("a", 1))
        assert app.submit(change("a", 1, version=1), wait=30) == applied("1")


def test_get_and_keys_go_by_customer(app, convoy):
    workflow = convoy.workflows["tills"]
    app.submit(change("a", 1, customerId="acme"))

    assert (app.get(workflow, "T"), type(app.get(workflow, "T", "acme"))) == (None, Till)
    [found] = app.keys(workflow, state="open", prefix="T")
    assert (found.id, found.customer, found.last_active <= app.now) == ("T", "acme", True)
    with pytest.raises(Malformed, match="workflow 'til' is not one of tills"):
        app.keys("til")


def test_keys_that_ignore_case_are_found_in_any():
    convoy = Convoy()
    convoy.handler("erp", queue="postings")(lambda body, context: None)
    with Harness(convoy) as app:
        app.send_to("postings", b"{}", session="PO-1")
        for filter in ({"id": "PO-1"}, {"prefix": "PO"}):
            assert [key.id for key in app.keys("erp", **filter)] == ["po-1"]


def test_an_outcome_costs_little_more_than_one_read(app, convoy, monkeypatch):
    store, reads = app.engine.backend.store, []

    async def slow_commit(*arguments, commit=store.commit):
        await asyncio.sleep(0.04)
        return await commit(*arguments)

    async def read(partition, name, read=store.read):
        reads.append(name)
        return await read(partition, name)

    monkeypatch.setattr(store, "commit", slow_commit)
    monkeypatch.setattr(store, "read", read)
    started = app.now
    for n in range(100):
        app.submit(change(f"t{n}", 1))
    assert 100 <= reads.count("head") < 140
    assert app.now - started < timedelta(seconds=100 * 0.05)


def test_submits_that_wait_together_read_each_page_of_their_key_once(app, convoy, monkeypatch):
    store, reads = app.engine.backend.store, []

    async def read(partition, name, read=store.read):
        reads.append(name)
        return await read(partition, name)

    async def all_at_once():
        return await asyncio.gather(*(convoy.submit(change(f"t{n}", 1)) for n in range(600)))

    monkeypatch.setattr(store, "read", read)
    assert app.run(all_at_once()) == [applied(str(n)) for n in range(1, 601)]
    pages = [name for name in reads if name[1:].isdigit()]
    assert 0 < len(pages) == len({*pages})
