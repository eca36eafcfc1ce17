"""What an operator does, singly and in bulk."""

from decimal import Decimal

import pytest

from convoy.core.errors import Malformed, Unavailable
from convoy.operate.actions import Refused
from convoy.operate.lookup import NotFound
from tests.operate.desk import Desk, order, tabs


@pytest.fixture
def app():
    with Desk() as app:
        yield app


@pytest.fixture
def service():
    return {"up": False}


@pytest.fixture
def bar(service):
    with Desk(tabs(service)) as app:
        yield app


def test_a_correction_as_text_keeps_every_digit(app):
    app.send(*order("A", "x"))
    actions = app.operations.actions

    ticket = app.do(actions.replace(app.key("A"), '{"op":"add","amount":0.10000000000000000001}'))

    assert app.run(actions.receipt(ticket)).status == "done"
    assert app.export("A")["total"] == "0.10000000000000000001"


def test_an_action_on_a_mistyped_key_stores_nothing(app):
    with pytest.raises(NotFound):
        app.do(app.operations.actions.skip(app.key("typo"), "1"))
    assert app.all(app.operations.control.sweep, "orders") == []


def test_bulk_retry_takes_only_the_keys_that_failed_with_this_error(bar, service):
    bar.send(*[{"tabId": n, "op": "call"} for n in range(5)], {"tabId": "odd", "op": "what"})
    service["up"] = True
    bulk = bar.operations.bulk

    previewed = bar.all(bulk.act, "retry", "tabs", error="bank is down", preview=True)
    assert len(previewed) == 5 and bar.hold("0")
    bar.all(bulk.act, "retry", "tabs", error="bank is down", limit=2)

    assert [held.key.id for held in bar.all(bar.operations.overview.held)] == ["odd"]


def test_an_interrupted_bulk_skip_run_again_skips_one_blocker_of_each_key(app, monkeypatch):
    app.send(*[each for id in "ABCD" for each in order(id, "x", "1", "x")])
    bus, sends = app.engine.backend.bus, iter([False])
    send = bus.send

    async def failing(queue, messages):
        if b'"action"' in messages[0].body and not next(sends, True):
            await send(queue, messages[:3])
            raise Unavailable("the answer was lost")
        await send(queue, messages)

    monkeypatch.setattr(bus, "send", failing)
    with pytest.raises(Unavailable):
        app.run(app.operations.bulk.act("skip", "orders", run="night"))
    app.settle()
    assert app.hold("A").transaction == "t3" and app.hold("D").transaction == "t1"
    app.all(app.operations.bulk.act, "skip", "orders", run="night")

    assert [app.export(id)["waiting"] for id in "ABCD"] == [["t3"]] * 4


def test_bulk_replace_lays_the_fields_over_each_blockers_own(app):
    for id, amount in (("A", Decimal("0.10000000000000000001")), ("B", "2")):
        app.send(*order(id), {"orderId": id, "OP": "append", "amount": amount})

    app.all(app.operations.bulk.act, "replace", "orders", error="append", fields={"op": "add"})

    assert [app.export(id)["total"] for id in "AB"] == ["0.10000000000000000001", "2"]


def test_a_bulk_correction_that_is_malformed_for_one_key_sends_nothing(app):
    app.send(*order("A"), {"orderId": "A", "op": "append", "amount": 1}, *order("B", "x"))

    with pytest.raises(Malformed, match="for orders 'B'"):
        app.all(app.operations.bulk.act, "replace", "orders", fields={"op": "add"})

    app.settle()
    assert app.hold("A")


def test_a_bulk_correction_that_names_one_of_its_keys_sends_nothing(app):
    app.send(*order("A", "x"), *order("B", "x"))

    with pytest.raises(Malformed, match="not meant for orders 'B'"):
        app.all(app.operations.bulk.act, "replace", "orders", fields={"orderId": "A", "amount": 1})

    app.settle()
    assert app.hold("A")


@pytest.mark.parametrize(
    ("action", "given", "says"),
    [
        ("skip", {"source": "review"}, "skip takes no source"),
        ("skip", {"destination": "aside"}, "skip takes no destination"),
        ("skip", {"role": "finance"}, "skip takes no role"),
        ("skip", {"type": "posion"}, "no hold is of the type"),
        ("retry", {"fields": {"amount": 1}}, "retry takes no fields"),
        ("dismiss", {"source": "held"}, "dismiss takes no source"),
        ("dismiss", {"type": "poison"}, "dismiss takes no type"),
        ("replace", {}, "replace needs fields"),
        ("replace", {"fields": {}}, "replace needs fields"),
        ("move", {}, "needs a destination"),
        ("move", {"destination": "held"}, "the engine's own"),
        ("move", {"source": "empty", "destination": "a/b"}, "cannot be 'a/b'"),
        ("move", {"source": "rejected", "destination": "aside"}, "not moved"),
        ("move", {"source": "later", "type": "poison"}, "among blockers"),
    ],
)
def test_a_bulk_parameter_that_does_not_fit_its_action_is_refused(app, action, given, says):
    app.send(*order("A", "x"))
    before = app.history("A")

    with pytest.raises(Malformed, match=says):
        app.all(app.operations.bulk.act, action, "orders", **given)

    app.settle()
    assert app.history("A") == before


def test_a_bulk_run_that_met_a_pause_does_its_work_when_repeated_after_it(bar):
    bar.send({"tabId": 1, "op": "flag"}, {"tabId": 1, "op": "refuse"})
    ops, runs = bar.operations, {"apply": {"op": "credit", "amount": 2}, "correct": {"op": "stash"}}

    bar.do(ops.control.pause("tabs"))
    for action, fields in runs.items():
        assert len(bar.all(ops.bulk.act, action, "tabs", fields=fields, preview=True)) == 1
        with pytest.raises(Refused, match="tabs is paused"):
            bar.all(ops.bulk.act, action, "tabs", fields=fields, run="night")
    bar.do(ops.control.resume("tabs"))
    for action, fields in runs.items():
        bar.all(ops.bulk.act, action, "tabs", fields=fields, run="night")

    assert bar.entity("1").credit == 2
    assert bar.run(ops.keys.show(bar.key("1"))).subqueues == {"later": 1}


def test_rejected_transactions_are_corrected_or_dismissed_in_bulk(app):
    for id, target in (("A", "typo"), ("B", "typo"), ("C", "other")):
        app.send(*order(id, "1"), {"orderId": id, "op": "modify", "target": target, "amount": 5})
    bulk = app.operations.bulk

    app.all(bulk.act, "correct", "orders", error="typo", fields={"target": "t1"})
    app.all(bulk.act, "dismiss", "orders")

    assert [app.export(id)["total"] for id in "ABC"] == ["5", "5", "1"]
    assert app.all(app.operations.overview.todos) == []


def test_a_bulk_operator_op_applies_once_however_often_its_run_is_repeated(bar):
    bar.send({"tabId": 1, "op": "flag"}, {"tabId": 2, "op": "stash"})
    bulk, credit = bar.operations.bulk, '{"op": "credit", "amount": 2.50}'

    for _ in range(2):
        bar.all(bulk.act, "apply", "tabs", type="review", fields=credit, run="sorry")
    bar.all(bulk.act, "close", "tabs", role="finance")

    assert [bar.entity(id).credit for id in "12"] == [Decimal("2.50"), 0]
    assert bar.todos("1") == []


def test_transactions_move_between_subqueues_and_back_to_their_line(bar, service):
    bar.send(*[{"tabId": 1, "op": op} for op in ("stash", "stash", "call")])
    ops = bar.operations

    def subqueues():
        return {each.name: each.count for each in bar.all(ops.overview.subqueues, limit=1)}

    assert subqueues() == {"held": 1, "later": 2}
    bar.all(ops.bulk.act, "move", "tabs", destination="aside")
    bar.all(ops.bulk.act, "move", "tabs", source="later", destination="aside", limit=1)
    assert subqueues() == {"aside": 3}
    service["up"] = True
    bar.all(ops.bulk.act, "move", "tabs", source="aside")
    assert subqueues() == {"later": 2}


def test_a_corrected_unreadable_goes_through_its_ledger_once(app, monkeypatch):
    app.send(*order("A"))
    app.send(b'{"orderId": "A", "op": "add", "amount": 5\xff', ledger="acme")
    unreadables = app.operations.unreadables
    [kept] = app.all(unreadables.open)
    shown = app.run(unreadables.show(kept.id))
    assert shown.body.endswith(b"\xff") and shown.text.endswith("5\\xff")
    text = shown.text.replace("\\xff", "}")

    with pytest.raises(Malformed, match="was not sent: not JSON"):
        app.do(unreadables.correct(kept.id, shown.text))
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(app.engine.unreadables, "close", None)  # it stops between sending and closing
        app.do(unreadables.correct(kept.id, text))
    corrected = app.do(unreadables.correct(kept.id, text))

    assert (corrected.status, corrected.ledger) == ("corrected", "acme")
    assert app.export("A")["total"] == "5"
    assert app.all(app.operations.overview.todos) == []
    with pytest.raises(Refused, match="already corrected"):
        app.do(unreadables.correct(kept.id, text))


def test_a_dismissed_unreadable_is_kept_until_it_is_erased(app):
    app.send(b"Ada Lovelace")
    unreadables = app.operations.unreadables
    [kept] = app.all(unreadables.open)

    app.do(unreadables.dismiss(kept.id))
    assert app.all(unreadables.open) == []
    assert app.run(unreadables.show(kept.id)).text == "Ada Lovelace"
    assert [each.status for each in app.all(unreadables.kept)] == ["dismissed"]
    app.do(unreadables.erase(kept.id))

    assert app.all(unreadables.kept) == []
    assert "Ada" not in repr(app.run(unreadables.show(kept.id)))


def test_resuming_releases_the_waiting_keys_at_once(app):
    control = app.operations.control
    app.do(control.pause("orders"))
    app.send(*order("A", "1", "2"))
    [held] = app.all(app.operations.overview.held)
    assert (held.hold, held.waiting) == (None, 3)
    assert app.run(app.operations.overview.status()).workflows[0].paused

    app.do(control.resume("orders"))

    assert app.export("A")["total"] == "3"


def test_erasing_a_customer_leaves_every_other_customers_keys(app):
    owners = ["acme", "acme", "acme", "acme2", "ACME", ""]
    for n, owner in enumerate(owners):
        app.send(*order(n, "1", "x", customerId=owner))
    bulk = app.operations.bulk

    with pytest.raises(Malformed, match="blank"):
        app.all(bulk.erase_customer, "orders", "")
    app.all(bulk.erase_customer, "orders", "acme", limit=2)

    states = [app.export(app.key(str(n), owner))["state"] for n, owner in enumerate(owners)]
    assert states == ["erased"] * 3 + ["open"] * 3


def test_a_sweep_brings_keys_that_finished_earlier_under_retention(tmp_path):
    with Desk(data=tmp_path) as app:
        app.send(*order("A", "1"), {"orderId": "A", "op": "delete"})
    with Desk(data=tmp_path, settings={"CONVOY_RETENTION_DAYS": "0.05"}) as app:

        async def listed():
            return sum([1 async for _ in app.admin.index("orders", "finished")])

        assert app.run(listed()) == 0
        app.all(app.operations.control.sweep, "orders")  # with no wait for a monitor batch
        assert app.run(listed()) == 1
        app.advance(hours=2)

        assert app.export("A")["state"] == "erased"


def test_a_confirmed_close_takes_its_own_to_do_from_among_a_keys_others(bar):
    bar.send(*[{"tabId": id, "op": op} for id in "AB" for op in ("refuse", "flag", "what")])
    bulk = bar.operations.bulk
    first, _ = bar.all(bulk.act, "close", "tabs", preview=True)

    bar.do(bulk.act("close", "tabs", only=[first.token]))

    assert [len(bar.todos(id)) for id in "AB"] == [2, 3]
