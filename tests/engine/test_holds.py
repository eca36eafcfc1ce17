"""Failures hold the key, never the queue, and order survives them."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import pytest

from convoy import NEW, Backoff, Entity, Lifecycle, NotYet, Reject, State, Workflow
from convoy.core.errors import Malformed
from convoy.operate.actions import Refused
from convoy.testing import Acted, Blocked
from tests.engine.kit import Script, add, create, judged, notes, outcomes, todo_types, tx


@pytest.fixture
def script():
    return Script()


def test_a_failing_transaction_holds_its_successors_and_no_other_key(start, script):
    app = start(script.workflow)
    script.troubles["A2"] = ConnectionError("the warehouse is down")
    app.send(*notes("A1", "A2", "A3"), *notes("B1", order="B"))
    app.advance(seconds=30)
    app.send(*notes("A4"))
    assert outcomes(app) == (["A1"], [], ["A2", "A3", "A4"])
    assert outcomes(app, "B") == (["B1"], [], [])
    hold = app.hold("A")
    assert (hold.kind, hold.transaction) == ("retrying", "A2")
    assert hold.reason.startswith("ConnectionError: the warehouse is down (in tests.engine.kit, ")

    script.troubles.clear()
    app.advance(minutes=1)
    assert app.entity("A").seen == ["A1", "A2", "A3", "A4"]  # so the failures left no trace
    assert app.hold("A") is None


def test_default_retries_are_spaced_and_ride_out_hours_unattended(start, script):
    app = start(script.workflow)
    script.troubles["A1"] = ConnectionError()
    app.send(*notes("A1", "A2"))
    app.advance(minutes=14)
    assert app.todos("A") == []
    app.advance(hours=6)
    assert todo_types(app) == ["retrying"]
    gaps = [(b - a).total_seconds() for a, b in pairwise(script.times("A1"))]
    assert all(2**n / 2 <= gap <= 2**n for n, gap in enumerate(gaps[:10]))
    assert {round(gap) for gap in gaps[11:]} == {900}

    script.troubles.clear()
    app.advance(minutes=15)
    assert (outcomes(app), app.todos("A")) == ((["A1", "A2"], [], []), [])


def test_out_of_retries_is_poison_until_an_operator_retries(start):
    script = Script(retry=Backoff(attempts=3))
    app = start(script.workflow)
    script.troubles["A1"] = ValueError("bad")
    app.send(*notes("A1", "A2"))
    app.advance(days=3)
    assert (len(script.times("A1")), app.hold("A").kind) == (3, "poison")
    assert todo_types(app) == ["poison"]

    script.troubles.clear()
    assert app.act(app.actions.retry(app.key("A"))).done
    assert (outcomes(app), app.todos("A")) == ((["A1", "A2"], [], []), [])
    assert [(e.kind, e.by) for e in app.history("A") if isinstance(e, Acted)] == [
        ("retry", "the test")
    ]


def test_not_yet_spends_no_attempt_and_does_not_grow_the_history(start):
    script = Script(retry=Backoff(attempts=2))
    app = start(script.workflow)
    script.troubles["A1"] = "not yet"
    app.send(*notes("A1"))
    app.advance(days=1)
    assert len(script.times("A1")) > 50
    assert (app.hold("A").kind, app.hold("A").attempts) == ("retrying", 0)
    assert sum(isinstance(entry, Blocked) for entry in app.history("A")) == 1


def test_a_rule_that_hangs_fails_at_the_time_limit(start):
    script = Script(rule_time_limit=timedelta(seconds=5), retry=Backoff(attempts=1))
    app = start(script.workflow)
    script.troubles["A1"] = "hang"
    began = app.now
    app.send(*notes("A1"))
    assert app.now - began == timedelta(seconds=5)
    assert (app.hold("A").kind, app.hold("A").reason) == ("poison", "timed out (rules have 5 s)")


@pytest.mark.parametrize("swallowed", [(), (asyncio.CancelledError,)])
def test_one_transactions_rules_share_the_time_limit_and_the_next_has_its_own(start, swallowed):
    async def slow(entity, context):
        with suppress(*swallowed):
            await asyncio.sleep(3)

    states = {"open": State(to=["far"], resting=True), "far": State(enter=[slow], final=True)}
    limits = {"rule_time_limit": timedelta(seconds=5), "retry": Backoff(attempts=1)}
    workflow = Workflow("orders", "orderId", [Lifecycle(Entity, states)], **limits)

    @workflow.op(when=[NEW, "open"])
    async def note(entity, op, context):
        await slow(entity, context)
        return "far" if context.transaction_id == "A3" else None

    app = start(workflow)
    app.send(*notes("A1", "A2", "A3"))
    assert outcomes(app) == (["A1", "A2"], [], ["A3"])
    assert app.hold("A").reason == "timed out (rules have 5 s)"


def test_a_task_that_outlives_its_rule_leaves_no_trace(start):
    workflow = Workflow("orders", "orderId", [Lifecycle(Entity, {"open": State(resting=True)})])
    recalled = []

    async def refuse():
        raise Reject("no")

    async def dawdle(context):
        await asyncio.sleep(1)
        context.remember("trace", True)

    @workflow.op(when=[NEW, "open"])
    async def note(entity, op, context):
        if context.transaction_id == "A1":
            await asyncio.gather(refuse(), dawdle(context))
        await asyncio.sleep(2)
        recalled.append(await context.recall("trace"))

    app = start(workflow)
    app.send(*notes("A1", "A2"))
    assert (outcomes(app), recalled) == ((["A2"], ["A1"], []), [None])


def test_a_workflow_may_hold_on_a_rejection(start):
    script = Script(on_reject="hold")
    app = start(script.workflow)
    script.troubles["A1"] = "reject"
    app.send(*notes("A1", "A2"))
    assert (outcomes(app), app.hold("A").kind) == (([], [], ["A1", "A2"]), "poison")


def test_a_long_error_is_cut_and_secrets_are_left_out(start, script):
    app = start(script.workflow, settings={"SHOP_API_KEY": "s3cr3t-value"})
    text = "s3cr3t-value https://me:pw@shop.example/x?sig=abc \ud800 " + "x" * 100_000
    script.troubles["A1"] = RuntimeError(text)
    app.send(*notes("A1"))
    reason = app.hold("A").reason
    assert reason.startswith("RuntimeError: *** https://***@shop.example/x?*** \\ud800 xxx")
    assert len(reason) == 1000


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("ERP_PWD", "open sesame", "open sesame"),
        ("ERP_LOGIN", "q7Vx2mPz9LkT4wRb8NcY", "q7Vx2mPz9LkT4wRb8NcY"),
        ("ERP_SIGNING", "a/b+C1d/e2F+g3h/I4j5k+L6=", "a/b+C1d/e2F+g3h/I4j5k+L6"),
        ("CHAT_URL", f"https://chat.example/hooks/{'0f' * 16}", "0f" * 16),
    ],
)
def test_a_secret_is_left_out_whatever_its_setting_is_called(start, script, name, value, secret):
    others = {"ERP_KEY": secret[:8], "ERP_QUEUE": "postings-of-the-2nd-shop"}
    app = start(script.workflow, settings={**others, name: value})
    script.troubles["A1"] = RuntimeError(f"{value} postings-of-the-2nd-shop")
    app.send(*notes("A1"))
    expected = f"RuntimeError: {value.replace(secret, '***')} $ERP_QUEUE"
    assert app.hold("A").reason.startswith(expected)


@pytest.mark.parametrize("password", ["sunshine", "Summer2024!", "back\\slash it's"])
def test_a_password_that_nothing_gives_away_is_left_out_of_an_exception(start, script, password):
    app = start(script.workflow, settings={"ERP_LOGIN": password, "ERP": "https://erp.example"})
    script.troubles["A1"] = RuntimeError(f"https://erp.example refused {password} {[password]}")
    app.send(*notes("A1"))
    assert "https://erp.example refused $ERP_LOGIN [" in app.hold("A").reason
    assert app.hold("A").reason.count("$ERP_LOGIN") == 2


@pytest.mark.parametrize("user", ["q7Vx2mPz9LkT4wRb8NcY", "open sesame"])
def test_a_password_is_left_out_beside_a_secret_in_the_same_setting(start, script, user):
    login = f"user={user} password=sunshine"
    app = start(script.workflow, settings={"ERP_LOGIN": login, "ERP_KEY": "open sesame"})
    script.troubles["A1"] = RuntimeError(f"{login} was refused")
    app.send(*notes("A1"))
    assert app.hold("A").reason.startswith("RuntimeError: $ERP_LOGIN was refused")


def test_a_settings_name_does_not_run_into_what_follows_its_value(start, script):
    app = start(script.workflow, settings={"LIMIT": "10000000"})
    script.troubles["A1"] = RuntimeError("100000002 is over 10000000.")
    app.send(*notes("A1"))
    assert app.hold("A").reason.startswith("RuntimeError: ${LIMIT}2 is over $LIMIT.")


def test_a_reason_that_a_rule_words_keeps_an_ordinary_setting(start, script):
    app = start(script.workflow, settings={"REGION": "Scandinavia"})
    script.troubles["A1"] = NotYet("Scandinavia is closed")
    app.send(*notes("A1"))
    assert app.hold("A").reason == "Scandinavia is closed"


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (add("bad", "ten"), "amount 'ten' is not a finite decimal number"),
        (tx("bad", "add"), "amount is missing"),
        (tx("bad", "refund"), "op 'refund' is not one of create, add, modify, submit, delete"),
        ({"id": "bad", "orderId": "A"}, "op is missing"),
    ],
)
def test_a_malformed_transaction_is_poison_until_its_producer_corrects_it(app, bad, why):
    app.send(create(), bad, add("next", 1))
    assert (app.hold("A").kind, app.hold("A").reason) == ("poison", why)
    app.send(add("later", 2))
    app.send(add("bad", 4))
    app.send(bad)  # a late redelivery of the original
    assert (outcomes(app), app.todos("A")) == ((["create", "bad", "next", "later"], [], []), [])
    assert [entry.outcome for entry in judged(app)][:3] == ["applied", "replaced", "applied"]


def test_a_correction_may_arrive_before_its_malformed_original_has_its_turn(app):
    app.send(create(), add("x", "?"), add("y", "?"), add("y", 2), add("x", 1))
    assert outcomes(app) == (["create", "x", "y"], [], [])


def test_an_operator_replaces_the_blocker_under_its_own_id(app):
    app.send(create(), add("bad", "1,5"), add("next"))
    assert app.act(app.actions.replace(app.key("A"), {"op": "add", "amount": "1.5"})).done
    assert outcomes(app) == (["create", "bad", "next"], [], [])
    assert app.export("A")["total"] == "2.5"


def test_a_repeated_or_late_skip_cannot_hit_the_next_blocker(app):
    app.send(create(), add("bad1", "?"), add("bad2", "?"), add("ok"))
    key, first = app.key("A"), app.hold("A").blocker
    assert app.act(app.actions.skip(key, first)).done
    late = app.act(app.actions.skip(key, first))
    assert not late.done and "something else" in late.detail
    assert outcomes(app) == (["create"], ["bad1"], ["bad2", "ok"])
    assert b'"?"' in bytes(judged(app)[-1].transaction.fields)  # set aside, and kept


@pytest.mark.parametrize("stray", [{"orderId": "B"}, {"customer_id": "acme"}])
def test_a_correction_that_names_another_key_is_refused(app, stray):
    app.send(create(), add("bad", "?"))
    with pytest.raises(Malformed, match="not meant for orders 'A'"):
        app.act(app.actions.replace(app.key("A"), {"op": "add", "amount": 1, **stray}))


def test_an_action_on_a_key_that_is_not_held_is_refused(app):
    app.send(create())
    with pytest.raises(Refused, match="is not held"):
        app.act(app.actions.skip(app.key("A")))


def test_a_correction_that_is_rejected_too_changes_nothing(app):
    app.send(create(), tx("m", "modify", target="nothing", amount=1))
    key = app.key("A")
    position = app.run(app.actions.position(key, "m"))
    again = {"op": "modify", "target": "still nothing", "amount": 1}
    assert not app.act(app.actions.correct(key, position, again)).done
    assert (outcomes(app), todo_types(app)) == ((["create"], ["m"], []), ["rejected"])


def test_a_rule_can_tell_that_later_transactions_overtook_a_correction(start, script):
    def latest_only(log, op, context):
        if not log.seen or context.overtaken:
            raise Reject("overtaken" if context.overtaken else "too early")

    script.workflow.op(when=[NEW, "open"])(latest_only)
    app = start(script.workflow)
    app.send(tx("A1", "latest_only"), *notes("A2"), tx("A3", "latest_only"))
    key = app.key("A")
    again = app.actions.correct(
        key, app.run(app.actions.position(key, "A1")), tx("A1", "latest_only")
    )
    assert (app.act(again).detail, outcomes(app)) == ("overtaken", (["A2", "A3"], ["A1"], []))


def test_the_correction_of_a_reused_id_gets_an_id_of_its_own(app):
    app.send(create(), add("a", 1), add("a", 2))
    key = app.key("A")
    app.act(app.actions.correct(key, app.run(app.actions.position(key, "a")), add("a", 2)))
    applied, rejected, _ = outcomes(app)
    assert (len(set(applied)), rejected, app.export("A")["total"]) == (3, [], "3")


@pytest.mark.parametrize(
    ("field", "value", "why"),
    [
        ("state", "closed", "to change state, return the new one"),
        ("sean", [], "Log has no field 'sean'"),
        ("seen", 7, "Input should be a valid array"),
    ],
)
def test_a_rule_that_would_spoil_its_entity_fails_instead(start, script, field, value, why):
    script.workflow.op(when="open", name="spoil")(lambda log, op, _: setattr(log, field, value))
    app = start(script.workflow)
    app.send(*notes("A1"), tx("A2", "spoil"))
    assert why in app.hold("A").reason
    assert (app.entity("A").state, app.entity("A").seen) == ("open", ["A1"])
