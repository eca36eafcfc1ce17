"""The order workflow's table of ops, and what makes two transactions the same."""

import pytest

from convoy.testing import Polled
from tests.engine.kit import add, create, judged, outcomes, todo_types, tx


def test_interleaved_orders_each_apply_in_ledger_order(app):
    app.send(
        create(currency="EUR"),
        create(order="B"),
        add("a1", "19.99"),
        add("b1", 5, order="B"),
        tx("a2", "modify", target="a1", amount="17.99"),
        tx("b2", "delete", "B"),
        add("a3", "-0.99"),
    )
    assert app.export("A") == {
        "orderId": "A",
        "customerId": None,
        "state": "open",
        "total": "17.00",
        "applied": ["create", "a1", "a2", "a3"],
        "rejected": [],
        "waiting": [],
    }
    assert app.export("B")["state"] == "deleted"
    assert outcomes(app, "B") == (["create", "b1", "b2"], [], [])


@pytest.mark.parametrize(
    ("before", "refused", "why"),
    [
        ([], add("x"), "add is not allowed, as the order does not exist"),
        ([create()], create("x"), "create is not allowed, as the order is open"),
        ([create()], tx("x", "modify", target="create", amount=1), "is not an applied add"),
        ([create(), tx("d", "delete")], add("x"), "the order is deleted"),
        ([create(), tx("s", "submit")], tx("x", "delete"), "the order is awaiting_payment"),
    ],
)
def test_an_op_out_of_place_is_rejected_with_a_todo(app, before, refused, why):
    app.send(*before, refused)
    assert outcomes(app) == ([t["id"] for t in before], ["x"], [])
    [todo] = app.todos("A")
    assert (todo.type, todo.role, todo.transaction) == ("rejected", "operations", "x")
    assert why in todo.text


def test_an_order_that_was_never_created_has_no_state(app):
    app.send(add("x"))
    assert (app.export("A")["state"], app.export("A")["total"]) == (None, "0")


def test_keys_that_share_a_session_or_an_id_are_different_orders(app):
    keys = [("abc", ""), ("ABC", ""), ("PO/1", ""), ("PO#1", ""), ("abc", "c1"), ("abc", "c2")]
    for amount, (order, customer) in enumerate(keys):
        app.send(
            create(order=order, customerId=customer), add("a", amount, order, customerId=customer)
        )
    assert [app.export(app.key(*key))["total"] for key in keys] == list("012345")


def test_a_repeat_is_judged_by_declared_content_alone(app):
    app.send(create(), add("a", "1.50", sentAt="monday"))
    app.advance(days=40)
    app.send(create(), {"ID": "a", "order_id": "A", "OP": "Add", "amount": 1.5, "sentAt": "friday"})
    assert outcomes(app) == (["create", "a"], [], [])
    assert app.export("A")["total"] == "1.50"


def test_a_reused_id_is_rejected_once_and_the_first_outcome_stands(app):
    app.send(create(), add("a", 1), add("a", 2), add("a", 2), add("a", 1))
    assert outcomes(app) == (["create", "a"], ["a"], [])
    assert app.export("A")["total"] == "1"


def test_a_rejection_stands_when_its_repeat_could_apply(app):
    app.send(add("early"), create(), add("early"))
    assert outcomes(app) == (["create"], ["early"], [])


def test_equal_transactions_without_ids_stay_two_and_their_redelivery_is_safe(app):
    ledger = [{"orderId": "A", "op": "create"}, *[{"orderId": "A", "op": "add", "amount": 1}] * 2]
    app.send(*ledger, id="m1")
    app.send(*ledger, id="m1")
    assert app.export("A")["total"] == "2"
    app.send(*ledger[1:], id="m2")
    assert app.export("A")["total"] == "4"


def test_other_fields_are_kept_in_the_history(app):
    app.send(b'{"id": "c", "orderId": "A", "op": "create", "till": {"float": 0.10}}')
    assert b'"till":{"float":0.10}' in bytes(judged(app)[0].transaction.fields)


def test_submit_polls_with_growing_delays_until_paid(app):
    app.send(create(), add("a"), tx("s", "submit"))
    assert app.export("A")["state"] == "awaiting_payment"
    app.advance(minutes=5)
    polls = [entry.at for entry in app.history("A") if isinstance(entry, Polled)]
    assert [round((at - polls[0]).total_seconds(), 3) for at in polls] == [0, 1, 3]
    assert app.export("A")["state"] == "paid"


def test_a_declined_payment_ends_the_order(app):
    app.send(create(), tx("s", "submit", paymentMethod="test-declined"))
    app.advance(seconds=5)
    assert app.export("A")["state"] == "declined"


def test_an_overdue_payment_raises_a_todo_that_closes_when_it_is_paid(app):
    app.send(create(), tx("s", "submit", paymentMethod="test-slow"))
    app.advance(minutes=59)
    assert app.todos("A") == []
    app.advance(minutes=2)
    assert [(todo.type, todo.role) for todo in app.todos("A")] == [("payment_overdue", "finance")]
    app.advance(minutes=80)
    assert (app.export("A")["state"], app.todos("A")) == ("paid", [])


def test_a_missing_payments_url_is_named_and_never_passes_for_success(start):
    app = start(settings={"PAYMENTS_URL": ""})
    app.send(create(), tx("s", "submit"))
    app.advance(minutes=30)
    assert app.export("A")["state"] == "awaiting_payment"
    assert "PAYMENTS_URL is missing" in app.todos("A")[0].text


@pytest.mark.parametrize("settled_by", ["correct", "dismiss"])
def test_submit_holds_until_a_rejected_line_is_settled(app, settled_by):
    app.send(create(), add("a", 10), tx("m", "modify", target="typo", amount=7), tx("s", "submit"))
    app.advance(days=2)
    assert outcomes(app) == (["create", "a"], ["m"], ["s"])
    assert sorted(todo_types(app)) == ["rejected", "retrying"]

    key = app.key("A")
    position = app.run(app.actions.position(key, "m"))
    if settled_by == "correct":
        app.act(app.actions.correct(key, position, {"op": "modify", "target": "a", "amount": 7}))
        assert outcomes(app) == (["create", "a", "m", "s"], [], [])
    else:
        app.act(app.actions.dismiss(key, position))
        assert outcomes(app) == (["create", "a", "s"], ["m"], [])
    assert app.export("A")["total"] == {"correct": "7", "dismiss": "10"}[settled_by]
    assert app.todos("A") == []
