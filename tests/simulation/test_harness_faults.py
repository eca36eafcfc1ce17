"""The faults that a test can ask of the Harness really strike, and the engine rides them out."""

from dataclasses import replace
from datetime import timedelta

import pytest

from convoy.core.errors import Misconfigured
from convoy.core.http import HttpReply
from convoy.testing import Harness
from tests.support.stored import stored

CREATE = {"id": "t1", "orderId": "A", "op": "create"}
ADD = {"id": "t2", "orderId": "A", "op": "add", "amount": 5}
ACKED = {**ADD, "ack": "fullReceive", "ackQueue": "replies"}
SUBMIT = {"id": "t3", "orderId": "A", "op": "submit"}


@pytest.fixture
def app():
    with Harness() as app:
        yield app


@pytest.mark.parametrize(("after", "repeats"), [(False, 0), (True, 1)])
def test_a_commit_fails_before_or_after_it_takes_effect(app, after, repeats):
    app.faults.fail_next("commit", after=after)
    app.send(CREATE)
    assert not app.faults.pending
    assert app.export("A")["applied"] == ["t1"]
    assert app.engine.consumers["orders"].tally["duplicate"] == repeats


@pytest.mark.parametrize("after", [False, True])
def test_a_crash_at_any_call_loses_nothing(after):
    for step in range(100):
        with Harness() as app:
            first_life = app.engine
            app.faults.crash_at_next("any", after=after, skip=step)
            app.send(CREATE, ACKED)
            assert app.export("A")["total"] == "5"
            assert len({message.id for message in app.messages("replies")}) == 1
            if app.faults.pending:
                break
            assert app.engine is not first_life
    assert 5 < step < 99


def test_a_send_fails_only_to_the_queue_named(app):
    app.faults.fail_next("send", to="replies")
    app.send(CREATE, ACKED)
    assert app.export("A")["total"] == "5"
    assert app.received("replies") == []
    app.advance(seconds=10)
    assert len(app.received("replies")) == 1


@pytest.mark.parametrize("service", ["store", "bus", "orders", "ledger"])
def test_sending_into_an_outage_returns_once_it_is_over(app, service):
    began = app.now
    app.faults.outage(service, minutes=30)
    app.send(CREATE, ADD)
    assert app.now - began >= timedelta(minutes=30)
    assert app.export("A")["applied"] == ["t1", "t2"]


def test_a_test_can_look_at_a_key_while_the_store_is_out(app):
    app.send(CREATE)
    app.faults.outage("store", hours=1)
    assert app.export("A")["state"] == "open"


def test_an_outage_of_outside_services_ends_when_cleared(app):
    app.faults.outage("http", days=1)
    app.send(CREATE, SUBMIT)
    app.advance(minutes=5)
    assert app.export("A")["state"] == "awaiting_payment"
    app.faults.clear()
    app.advance(minutes=10)
    assert app.export("A")["state"] == "paid"


def test_with_its_wake_ups_lost_an_order_waits_for_the_monitor_batch(app):
    app.send(CREATE, SUBMIT)
    assert app.lose_scheduled_messages() == 1
    app.advance(minutes=10)
    assert app.export("A")["state"] == "awaiting_payment"
    app.advance(minutes=10)
    assert app.export("A")["state"] == "paid"


def test_a_restart_forgets_what_was_in_memory_and_can_deploy_a_new_version(app):
    app.send(CREATE)
    app.restart(replace_version(app.engine.workflows["orders"], 2))
    assert not app.engine.consumers["orders"].tally
    app.send(ADD)
    assert stored(app).head.workflow_version == 2


def replace_version(workflow, version):
    newer = replace(workflow, version=version)
    newer.ops = workflow.ops
    return newer


def test_a_mistyped_fault_is_refused_and_the_choices_are_named(app):
    with pytest.raises(Misconfigured, match="commit"):
        app.faults.fail_next("comit")
    with pytest.raises(Misconfigured, match="replies"):
        app.faults.outage("replys", minutes=1)


@pytest.mark.parametrize(
    ("answer", "state"),
    [({"status": "declined"}, "declined"), (HttpReply(503, b""), "awaiting_payment")],
)
def test_a_plain_function_can_play_an_outside_service(answer, state):
    settings = {"PAYMENTS_URL": "https://payments.example/status"}
    with Harness(settings=settings, http=lambda method, url, json: answer) as app:
        app.send(CREATE, SUBMIT)
        assert app.export("A")["state"] == state
