"""Acknowledgments, responses and trace reports."""

from datetime import timedelta

import pytest

from convoy.core.errors import Misconfigured
from tests.engine.kit import add, create, outcomes, todo_types, tx
from tests.support.stored import stored


def acks(app):
    return [(m["transactionId"], m["class"], m["cause"]) for m in app.received("replies")]


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("none", ""),
        ("fullReachQueue", "ok:reached no:reached lost:not_reached"),
        ("nackReachQueue", "lost:not_reached"),
        ("fullReceive", "ok:received no:not_received lost:not_reached"),
        ("nack_receive", "no:not_received lost:not_reached"),
        (
            ["fullReachQueue", "fullReceive"],
            "ok:reached ok:received no:reached no:not_received lost:not_reached",
        ),
    ],
)
def test_each_level_gets_its_acknowledgments_once(app, level, expected):
    asks = {"ack": level, "ackQueue": "replies"}
    ledger = [create("ok", **asks), create("no", **asks), {"id": "lost", "op": "create", **asks}]
    app.send(*ledger, id="m1")
    app.send(*ledger, id="m1")
    assert sorted(f"{id}:{kind}" for id, kind, _ in acks(app)) == sorted(expected.split())


def test_a_negative_acknowledgment_gives_its_cause_and_returns_the_original(app):
    sent = add("early", ack="nackReceive", ackQueue="replies", correlationId="mine")
    app.send(sent)
    [message] = app.messages("replies")
    assert message.correlation_id == "mine"
    app.send({**sent, "id": "again"})
    [ack] = app.received("replies")
    assert (ack["positive"], ack["cause"], ack["key"]) == (False, "rejected", "A")
    assert ack["original"] == {**sent, "id": "again"} and "does not exist" in ack["reason"]


def test_a_deadline_passes_on_time_while_the_key_is_held_and_the_rest_keep_their_order(app):
    by = (app.now + timedelta(minutes=5)).isoformat()
    urgent = add("3", sequence=3, ack="fullReceive", ackQueue="replies", receiveBy=by)
    app.send(create(sequence=1), urgent, add("4", sequence=4))
    app.advance(minutes=4)
    assert acks(app) == []
    app.advance(minutes=1)
    assert acks(app) == [("3", "not_received", "receive_timeout")]
    app.send(add("2", sequence=2))
    assert outcomes(app) == (["create", "2", "4"], ["3"], [])


def test_a_transaction_that_arrives_after_its_deadline_is_rejected(app):
    app.send(create(), add("late", receiveBy="2001-01-01T00:00:00Z"))
    assert outcomes(app) == (["create"], ["late"], [])


def test_the_messages_own_reply_to_and_correlation_id_serve_for_both_kinds_of_reply(app):
    app.send(create(ack="fullReceive"), reply_to="replies", correlation_id="call-7")
    messages = app.messages("replies")
    assert [m.correlation_id for m in messages] == ["call-7", "call-7"]
    assert b'"state":"open"' in messages[0].body and b'"class":"received"' in messages[1].body


def test_the_requester_hears_the_end_of_what_it_asked_for(app):
    app.send(create(), add("a", "2.50"), tx("s", "submit", responseQueue="replies"))
    app.advance(seconds=10)
    answers = [(m["state"], m["total"]) for m in app.received("replies")]
    assert answers == [("awaiting_payment", "2.50"), ("paid", "2.50")]


@pytest.mark.parametrize("queue", ["orders", "ledger", "somewhere-else"])
def test_a_queue_off_the_allow_list_gets_nothing_and_holds_nothing_up(app, queue):
    app.send(create(ack="fullReceive", ackQueue=queue), add("a", responseQueue=queue))
    assert (outcomes(app), todo_types(app)) == ((["create", "a"], [], []), ["reply_refused"])
    assert stored(app).head.outbox == {}


def test_a_stray_reply_to_is_ignored(app):
    app.send(create(), reply_to="some-frameworks-own-queue")
    assert (outcomes(app), app.todos("A")) == ((["create"], [], []), [])


@pytest.mark.parametrize("setting", ["CONVOY_REPLY_QUEUES", "CONVOY_REPORT_QUEUE"])
@pytest.mark.parametrize("queue", ["Ledger", "orders", "orders/", "orders/$deadletterqueue"])
def test_the_allow_list_can_never_include_convoys_own_queues(start, setting, queue):
    with pytest.raises(Misconfigured, match=setting):
        start(settings={setting: queue})


def test_a_full_reply_queue_holds_up_no_order_and_gets_everything_later_in_order(app):
    asks = {"ack": "fullReceive", "ackQueue": "replies"}
    app.embedded.broker.quotas["replies"] = 0
    app.send(create(**asks), add("a", **asks))
    app.advance(minutes=30)
    app.send(add("b", **asks))
    assert (outcomes(app), todo_types(app)) == ((["create", "a", "b"], [], []), ["unsent"])
    assert app.run(app.engine.monitors["orders"].census())["unsent_keys"] == 1

    del app.embedded.broker.quotas["replies"]
    app.advance(minutes=5)
    assert ([id for id, _, _ in acks(app)], app.todos("A")) == (["create", "a", "b"], [])


def test_tracing_reports_each_hop(app):
    app.send(create(traceRoute=True), add("quiet"))
    hops = [(m["hop"], m["at"], m["event"], m["next"]) for m in app.received("reports")]
    assert hops == [
        (1, "ledger", "arrived", "orders"),
        (2, "orders", "arrived", "consumer"),
        (3, "consumer", "applied", None),
    ]


def test_a_test_message_shows_the_route_and_changes_nothing_even_on_a_held_key(app):
    app.send(create(), add("bad", "?"))
    app.send(tx("probe", "convoy.test"))
    assert [m["event"] for m in app.received("reports")] == ["arrived", "arrived", "tested"]
    assert outcomes(app) == (["create"], [], ["bad"])
