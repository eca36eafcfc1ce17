"""Old and new code on one set of data."""

import asyncio
import json
from datetime import timedelta

import pytest

from convoy import NEW, Entity, Lifecycle, Op, State, Workflow, rules
from convoy.core import jsontext
from convoy.core.keys import Key
from convoy.core.storage.messages import FORMAT, Sweep
from convoy.ports import Message, Write
from convoy.testing import Harness
from tests.engine.kit import create, outcomes, todo_types, tx
from tests.support.stored import stored


class Old(Entity):
    cents: int = 0


class New(Entity):
    euros: float = 0
    gift: bool = False


def version(number, entity, waiting, **lifecycle):
    states = {
        waiting: State(monitor=[rules.time_out(timedelta(days=30), "lapsed")]),
        "lapsed": State(final=True),
    }
    lifecycles = [Lifecycle(entity, states, kind="basket", **lifecycle)]
    workflow = Workflow("orders", "orderId", lifecycles, version=number)

    @workflow.op(when=[NEW, waiting])
    def buy(basket, op: Op, context):
        if entity is Old:
            basket.cents += 150
        else:
            basket.euros += 1.5

    if entity is New:

        @workflow.op(when=waiting)
        def wrap(basket, op: Op, context):
            basket.gift = True

    return workflow


def to_euros(fields):
    return {"euros": fields.pop("cents") / 100, **fields}


OLD = version(1, Old, "open")
UPGRADED = version(2, New, "filling", migrations={2: to_euros}, renamed={"open": "filling"})


@pytest.fixture
def deploy(tmp_path):
    return lambda workflow: Harness(workflow, data=tmp_path)


def test_state_is_migrated_and_a_timer_set_by_the_old_version_fires_on_time(deploy):
    with deploy(OLD) as app:
        app.send(tx("1", "buy"))
        began = app.now
    with deploy(UPGRADED) as app:
        app.send(tx("2", "buy"))
        basket = app.entity("A")
        assert (basket.state, basket.euros, basket.model_extra) == ("filling", 3.0, {})
        app.advance(days=31)
        assert app.entity("A").entered - began == timedelta(days=30)


@pytest.mark.parametrize(("entity", "state"), [(Old, "stuck"), (New, "failed"), (New, "stuck")])
def test_retries_are_not_counted_afresh_after_a_renaming(deploy, entity, state):
    tries = []

    def failing(entity, state, times):
        states = {
            "trying": State(enter=[lambda *_: tries.append(state), rules.go(state)]),
            state: State(monitor=[rules.retry(times, timedelta(hours=1), "trying")], resting=True),
        }
        renamed = {} if state == "failed" else {"failed": state}
        lifecycle = Lifecycle(entity, states, kind="old", renamed=renamed)
        workflow = Workflow("orders", "orderId", [lifecycle], version=times)
        workflow.op(when=NEW)(begin)
        return workflow

    def begin(basket, op: Op, context):
        pass

    with deploy(failing(Old, "failed", times=2)) as app:
        app.send(tx("1", "begin"))
        app.advance(hours=5)
        assert len(tries) == 3
        app.restart(failing(entity, state, times=3))
        app.advance(hours=5)
        assert len(tries) == 4


@pytest.mark.parametrize("was", [True, False])
def test_a_changed_per_customer_is_refused_and_loses_nothing(deploy, caplog, was):
    def baskets(per_customer):
        workflow = Workflow("orders", "orderId", OLD.lifecycles, per_customer=per_customer)

        @workflow.op(when=[NEW, "open"])
        def buy(basket, op: Op, context):
            basket.cents += 1

        return workflow

    with deploy(baskets(was)) as app:
        app.send(tx("1", "buy", customerId="C"))
    with deploy(baskets(not was)) as app:
        message = Message(jsontext.write(tx("2", "buy", customerId="C")), "m", "C")
        app.run(app.embedded.broker.send("ledger", [message]))
        app.run(asyncio.sleep(5))
        assert f"per_customer={was}" in caplog.text
    with deploy(baskets(was)) as app:
        app.advance(minutes=2)
        assert app.entity(Key("orders", "A", "C" * was)).cents == 2


def test_a_migration_that_gives_nan_holds_the_key(deploy):
    def to_nan(fields):
        return to_euros(fields) | {"rate": float("nan")}

    with deploy(OLD) as app:
        app.send(tx("1", "buy"))
    with deploy(version(2, New, "open", migrations={2: to_nan})) as app:
        app.send(tx("2", "buy"))
        assert "holds NaN" in app.hold("A").reason


def test_old_code_that_meets_newer_state_holds_the_key_until_new_code_is_back(deploy):
    with deploy(UPGRADED) as app:
        app.send(tx("1", "buy"))
    with deploy(OLD) as app:
        app.send(tx("2", "buy"), tx("1", "buy"), tx("1", "buy", "B"))
        app.advance(minutes=14)
        assert app.todos("A") == []
        app.advance(hours=5)
        assert "waits for version 2" in app.todos("A")[0].text
        assert stored(app).head.version < 60
        assert (stored(app).count("held"), outcomes(app, "B")[0]) == (1, ["1"])
    with deploy(UPGRADED) as app:
        app.advance(hours=6)  # each deployment's virtual clock starts afresh
        assert app.todos("A") == []
        assert (outcomes(app), app.entity("A").euros) == ((["1", "2"], [], []), 3.0)


def test_a_new_op_that_reached_old_code_applies_without_an_operator(deploy):
    with deploy(OLD) as app:
        app.send(tx("1", "buy"), tx("2", "wrap"), tx("3", "buy"))
        assert app.hold("A").kind == "poison"
    with deploy(UPGRADED) as app:
        app.advance(minutes=16)
        app.send(tx("2", "wrap", sentAt="later"))
        assert (outcomes(app), app.todos("A")) == ((["1", "2", "3"], [], []), [])
        assert app.entity("A").gift


def test_a_sweep_brings_a_new_time_out_to_entities_that_were_resting(deploy):
    resting = Workflow(
        "orders", "orderId", [Lifecycle(Old, {"open": State(resting=True)}, kind="basket")]
    )
    resting.op(when=NEW, name="buy")(lambda basket, op, context: None)
    with deploy(resting) as app:
        app.send(tx("1", "buy"))
    with deploy(OLD) as app:
        app.run(app.engine.send(Sweep(format=FORMAT, key=app.key("A"))))
        app.advance(days=30)
        assert app.entity("A").state == "lapsed"


def test_a_replay_brings_no_erased_payload_back_under_a_version_that_reads_it_otherwise(deploy):
    with deploy(OLD) as app:
        app.send(tx("1", "buy"), tx("2", "wrap"))
        app.act(app.actions.erase(app.key("A")))
    with deploy(UPGRADED) as app:
        app.send(tx("1", "buy"), tx("2", "wrap"))
        assert (outcomes(app), todo_types(app)) == (([], [], []), ["dropped"])


def test_fields_that_old_code_does_not_know_survive_it(deploy):
    unversioned = version(1, New, "open")
    with deploy(unversioned) as app:
        app.send(tx("1", "buy"), tx("2", "wrap"))
    with deploy(OLD) as app:
        app.send(tx("3", "buy"))
    with deploy(unversioned) as app:
        assert (app.entity("A").gift, app.entity("A").euros) == (True, 1.5)


def test_a_row_in_a_later_format_is_waited_on_and_never_rewritten(app):
    store, partition = app.embedded.backend.store, app.key("A").partition
    later = b'{"format":99,"anything":"else"}'
    app.run(store.commit(partition, [Write("head", later)]))
    ledger = json.dumps([create(), create(order="B")]).encode()
    app.run(app.embedded.broker.send("ledger", [Message(ledger, "m", "shop")]))
    app.run(asyncio.sleep(3600))
    assert app.run(store.read(partition, "head")).data == later
    assert app.run(app.embedded.broker.depth("orders")).active == 1
    assert app.export("B")["state"] == "open"


def test_a_message_in_a_later_format_stays_on_its_queue(app):
    app.run(app.embedded.broker.send("orders", [Message(b'{"format":99}', "m", "A")]))
    app.run(asyncio.sleep(3600))
    assert app.run(app.embedded.broker.depth("orders")) == (1, 0, 0)
