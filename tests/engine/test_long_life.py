"""Events for other systems, pauses, erasure and retention."""

import pytest

from convoy import NEW, Lifecycle, State, Workflow
from convoy.core.errors import Misconfigured
from convoy.runtime.pauses import PAUSE_DELAY_SECONDS
from tests.engine.kit import Log, Script, add, create, notes, outcomes, todo_types, tx
from tests.support.stored import stored

EVENTS = {"ORDER_EVENTS_DESTINATION": "order-events"}


def test_state_changes_go_out_as_numbered_cloud_events_in_the_keys_session(start):
    app = start(settings=EVENTS)
    app.send(create(customerId="acme", currency="EUR"), add("a", "2.50", customerId="acme"))
    app.send(tx("s", "submit", customerId="acme"))
    app.advance(seconds=5)
    messages = app.messages("order-events")
    assert {(m.session, m.content_type) for m in messages} == {
        ("A", "application/cloudevents+json")
    }
    assert len({m.id for m in messages}) == 3
    assert messages[2].body.decode() == (
        f'{{"specversion":"1.0","id":"{messages[2].id}","source":"/convoy/orders",'
        '"type":"order.paid","subject":"A","time":"2026-01-01T00:00:03Z",'
        '"datacontenttype":"application/json","eventnumber":3,"schemaversion":1,'
        '"customerid":"acme","data":{"orderId":"A","customerId":"acme","state":"paid",'
        '"total":"2.50","currency":"EUR"}}'
    )


def test_events_are_kept_in_order_while_their_destination_is_down(start):
    app = start(settings=EVENTS)
    app.embedded.broker.quotas["order-events"] = 0
    app.send(create(), tx("s", "submit"))
    app.advance(hours=5)
    assert (app.export("A")["state"], todo_types(app)) == ("paid", ["unsent"])
    del app.embedded.broker.quotas["order-events"]
    app.advance(minutes=5)
    events = [(event["eventnumber"], event["type"]) for event in app.received("order-events")]
    assert events == [(1, "order.open"), (2, "order.awaiting_payment"), (3, "order.paid")]
    assert stored(app).head.index == {}


def test_a_key_that_went_back_to_a_backup_does_not_reuse_its_message_ids(start):
    before, restored = start(settings=EVENTS), start(settings=EVENTS)
    before.send(create(), tx("s", "submit"))
    restored.advance(hours=1)
    restored.send(create(), tx("d", "delete"))
    ids = [message.id for app in (before, restored) for message in app.messages("order-events")]
    assert len(set(ids)) == len(ids) == 4


def test_events_cannot_be_aimed_at_convoys_own_queues(start):
    app = start(settings={"ORDER_EVENTS_DESTINATION": "Ledger"})
    app.send(create())
    assert "one of Convoy's own queues" in app.hold("A").reason


def test_a_paused_workflow_accepts_in_order_and_spends_no_attempts(start):
    script = Script()
    app = start(script.workflow)
    script.troubles["A1"] = ConnectionError()
    app.send(*notes("A1"))
    switch = app.engine.consumers["orders"].pause
    app.run(switch.set(True))
    app.advance(seconds=PAUSE_DELAY_SECONDS)
    app.send(*notes("A2"), *notes("B1", "B2", order="B"))
    app.advance(hours=12)
    assert (len(script.runs), app.hold("A").attempts) == (1, 1)
    assert outcomes(app, "B") == ([], [], ["B1", "B2"])

    script.troubles.clear()
    app.run(switch.set(False))
    app.advance(minutes=15)
    assert (outcomes(app)[0], outcomes(app, "B")[0]) == (["A1", "A2"], ["B1", "B2"])


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_erasure_leaves_no_payload_anywhere_and_a_replay_brings_nothing_back(start, tmp_path):
    app = start(data=tmp_path, settings=EVENTS)
    app.embedded.broker.quotas["order-events"] = 0
    lines = [add(f"a{n}", description=f"SECRET {n} " * 20) for n in range(900)]
    ledger = [create(currency="SECRET"), tx("m", "modify", target="SECRET", amount=1), *lines]
    ledger += [add("bad", "SECRET"), add("behind", description="SECRET")]
    for at in range(0, len(ledger), 400):
        app.send(*ledger[at : at + 400])
    oversize = '{"id": "big", "orderId": "A", "op": "add", "x": "SECRET%s"}' % ("語" * 100_000)
    app.send(oversize.encode("utf-16"))
    app.send(create(order="B", currency="BYSTANDER"))
    app.embedded.database.scrub()
    assert b"SECRET" in stored_bytes(tmp_path)

    assert app.act(app.actions.erase(app.key("A"))).done
    app.send(*ledger[:400])
    app.send(oversize.encode("utf-16"))
    app.embedded.database.scrub()
    assert b"SECRET" not in stored_bytes(tmp_path) and b"BYSTANDER" in stored_bytes(tmp_path)
    assert (app.export("A")["state"], outcomes(app)) == ("erased", ([], [], []))
    assert todo_types(app) == ["dropped"]


def test_something_new_for_an_erased_key_is_rejected_and_kept(app):
    app.send(create())
    app.act(app.actions.erase(app.key("A")))
    app.send(create("anew"))
    assert outcomes(app) == ([], ["anew"], [])
    assert "erased" in app.todos("A")[0].text


def test_retention_erases_finished_keys_only_and_by_default_nothing(start):
    for days, expected in [("", "deleted"), ("0", "deleted"), ("2", "erased")]:
        app = start(settings={"CONVOY_RETENTION_DAYS": days})
        app.send(create(), tx("d", "delete"), create(order="open"))
        app.send(create(order="todo"), tx("d", "delete", "todo"), add("late", order="todo"))
        app.advance(days=1, hours=23)
        assert app.export("A")["state"] == "deleted"
        app.advance(hours=2)
        states = [app.export(key)["state"] for key in ("A", "open", "todo")]
        assert states == [expected, "open", "deleted"]


def test_retention_counts_from_the_last_thing_that_happened(start):
    workflow = Workflow("orders", "orderId", [Lifecycle(Log, {"done": State(final=True)})])
    workflow.op(when=[NEW, "done"], name="note")(lambda log, op, context: None)
    app = start(workflow, settings={"CONVOY_RETENTION_DAYS": "2"})
    app.send(*notes("sale"))
    app.advance(hours=47)
    app.send(*notes("refund"))
    app.advance(hours=47)
    assert app.export("A")["state"] == "done"
    app.advance(hours=2)
    assert app.export("A")["state"] == "erased"


def test_retention_leaves_a_key_that_never_started_free_to_start(start):
    app = start(settings={"CONVOY_RETENTION_DAYS": "1"})
    app.send(add("early"))
    app.act(app.actions.dismiss(app.key("A"), app.run(app.actions.position(app.key("A"), "early"))))
    app.advance(days=3)
    app.send(create())
    assert app.export("A")["state"] == "open"


@pytest.mark.parametrize(
    ("name", "value"), [("CONVOY_PACK_SIZE", "0"), ("CONVOY_RETENTION_DAYS", "soon")]
)
def test_a_bad_setting_is_named(start, name, value):
    with pytest.raises(Misconfigured, match=f"{name} is '{value}'"):
        start(settings={name: value})
