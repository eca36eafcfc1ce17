"""`context.send`: order, once, bounces, timers, erasure, operators and outsiders."""

from datetime import timedelta

import pytest

from convoy import NEW, Backoff, Convoy, Entity, Lifecycle, Op, Reject, State, Workflow
from convoy.core import jsontext
from convoy.core.errors import Malformed, Misconfigured
from convoy.core.keys import Key
from convoy.core.ordering import loops
from convoy.core.outgoing import sends
from convoy.operate.keys import Keys
from convoy.ports import Write
from convoy.runtime.wake_ups import WakeUp
from convoy.testing import Sent
from tests.engine.kit import judged, todo_types

HOUR = timedelta(hours=1)


class Box(Entity):
    got: list[str] = []  # noqa: RUF012


class Text(Op):
    text: str


class Post:
    """`plans[text]` is what a rule does with that text, after noting it."""

    def __init__(self, **options):
        self.plans = {}
        states = {"open": State(to=["shut"], resting=True), "shut": State(final=True)}
        options = {"retry": Backoff(attempts=1), **options}
        self.workflow = workflow = Workflow("boxes", "boxId", [Lifecycle(Box, states)], **options)

        @workflow.op(when=[NEW, "open"], name="take", internal=True)
        @workflow.op(when=[NEW, "open"], name="mend", operator=True)
        @workflow.op(when=[NEW, "open"])
        def do(box, op: Text, context):
            box.got.append(op.text)
            plan = self.plans.get(op.text)
            if isinstance(plan, Exception):
                raise plan
            return plan and plan(context)

    def sends(self, cause, to, *texts, after=None, back=False):
        def plan(context):
            for text in texts:
                bounce = {"op": "take", "text": f"{text} back"} if back else None
                context.send(take(to, text), after, bounce)

        self.plans[cause] = plan


def do(box, text, **fields):
    return {"id": text, "boxId": box, "op": "do", "text": text, **fields}


def take(box, text):
    return {"boxId": box, "op": "take", "text": text}


def got(app, box):
    return app.entity(box).got


def sent(app, box):
    return [it for it in app.history(box) if isinstance(it, Sent)]


def state(app, box):
    return app.run(app.admin.load(app.key(box)))


def rejection(app, box):
    [(position, _)] = app.run(state(app, box).peek("rejected"))
    return position


@pytest.fixture
def post():
    return Post()


@pytest.fixture
def lanes():
    return "0"


@pytest.fixture
def app(start, post, lanes):
    return start(post.workflow, settings={"CONVOY_LANES": lanes})


with_and_without_lanes = pytest.mark.parametrize("lanes", ["0", "3"])
"""For what rests on how sends and wake-ups travel. A key decides alike either way."""


def hold(app, post, box):
    post.plans["stuck"] = ValueError("stuck")
    app.send(do(box, "stuck"))


# Order, and once


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("call", ["commit", "send"])
@pytest.mark.parametrize("skip", [0, 1, 2])
@with_and_without_lanes
def test_sends_take_effect_once_and_in_order_through_a_crash(app, post, call, after, skip):
    post.sends("first", "B", "1", "2")
    post.sends("second", "B", "3")
    app.faults.crash_at_next(call, after=after, skip=skip)
    for ledger in ([do("A", "first")], [do("A", "first"), do("A", "second")]):
        app.send(*ledger)
    app.advance(minutes=1)
    assert not app.faults.pending
    assert got(app, "B") == ["1", "2", "3"]
    assert state(app, "A").head.outbox == {}


def test_a_rule_that_fails_sends_nothing(app, post):
    def plan(context):
        context.send(take("B", "1"))
        context.send(take("B", "2"), after=HOUR)
        raise Reject("no")

    post.plans["go"] = plan
    app.send(do("A", "go"))
    app.advance(hours=2)
    assert (sent(app, "A"), state(app, "B")) == ([], None)


@with_and_without_lanes
def test_more_sends_than_one_flush_takes_keep_their_order(app, post):
    texts = [str(n) for n in range(1200)]
    for n in range(6):
        post.sends(f"go {n}", "B", *texts[200 * n : 200 * n + 200])
    app.send(*(do("A", f"go {n}") for n in range(6)))
    assert got(app, "B") == texts


@pytest.mark.parametrize("fails", [False, True])
def test_keys_that_send_at_once_share_a_call_and_each_repeats_it_if_it_fails(start, post, fails):
    app, texts = start(post.workflow, settings={"CONVOY_LANES": "1"}), [*"123456"]
    for text in texts:
        post.sends(f"go {text}", "B", text)
    if fails:
        app.faults.fail_next("send", to="boxes", skip=1)
    app.send(*(do(f"A{text}", f"go {text}") for text in texts))
    if fails:
        assert state(app, "B") is None
        app.advance(minutes=1)
    else:
        assert state(app, "B").head.version == 1
    assert sorted(got(app, "B")) == texts


def test_both_ends_of_the_history_name_each_other(app, post):
    post.sends("go", "B", "1")
    app.send(do("A", "go"))
    [leaving], [arrived] = sent(app, "A"), judged(app, "B")
    assert (leaving.to, leaving.transaction) == (app.key("B"), arrived.transaction)
    sender = arrived.transaction.sender
    assert (sender.key.key, sender.transaction_id) == (app.key("A"), "go")
    events = app.run(Keys(app.admin).history(app.key("A"))).items
    [event] = [it for it in events if it.type == "send"]
    assert (event.subject, event.outcome, event.to.id) == (arrived.transaction.id, "sent", "B")


@with_and_without_lanes
def test_the_trace_follows_a_send(app, post, monkeypatch):
    trace, consumer, seen = f"00-{'1' * 32}-{'2' * 16}-01", app.engine.consumers["boxes"], {}
    handle = consumer.handle

    def noting(request, deliveries, traceparent, *more):
        seen[request.key.id] = traceparent
        return handle(request, deliveries, traceparent, *more)

    monkeypatch.setattr(consumer, "handle", noting)
    post.sends("go", "B", "1")
    app.send(do("A", "go"), properties={"traceparent": trace})
    assert "1" * 32 in seen["B"]


def test_a_send_stays_with_its_senders_customer_unless_it_says_otherwise(app, post):
    post.plans["go"] = lambda context: (
        context.send(take("B", "own")) or context.send(take("B", "none") | {"customerId": None})
    )
    app.send(do("A", "go", customerId="acme"))
    assert (got(app, Key("boxes", "B", "acme")), got(app, "B")) == (["own"], ["none"])


def test_the_ids_are_the_same_in_another_run_and_what_is_recorded_can_be_repeated(start, post):
    post.sends("go", "B", "1", "no", back=True)
    post.plans["no"] = Reject("no")
    first, second = start(post.workflow), start(post.workflow)
    second.advance(hours=1)
    for app in (first, second):
        app.send(do("A", "go"))

    def listed(app, function):
        return [it for box in "AB" for it in app._all(function(state(app, box)))]

    recorded = listed(first, sends.recorded)
    ids = {it.transaction.id for it in recorded}
    assert len(ids) == 3
    assert {it.id for it in listed(second, sends.received)} == ids
    second.run(second.admin.request([*sends.as_packs(recorded, 500)]))
    second.settle()
    assert (got(second, "A"), got(second, "B")) == (["go", "no back"], ["1"])
    assert todo_types(second, "B") == []


def test_another_content_under_a_sends_id_is_a_todo_and_does_not_bounce(start, post):
    """As when its sender was restored from a backup, and then decided otherwise."""
    first, second = start(post.workflow), start(post.workflow)
    for app, text in ((first, "1"), (second, "2")):
        post.sends("go", "B", text, back=True)
        app.send(do("A", "go"))
    other = second._all(sends.recorded(state(second, "A")))
    first.run(first.admin.request([*sends.as_packs(other, 500)]))
    first.settle()
    assert (got(first, "A"), got(first, "B"), todo_types(first, "B")) == (
        ["go"], ["1"], ["rejected"],
    )  # fmt: skip


# Checked when it is called


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["text"], "is a dict"),
        ([{"op": "take", "text": "1"}], "it has no boxId"),
        ([{"boxId": "B", "op": "take"}], "text is missing"),
        ([{"boxId": "B", "op": "tkae"}], "'tkae' is not one of"),
        ([{"boxId": "B", "op": "mend", "text": "1"}], "'mend' is not one of"),
        ([take("B", "1") | {"workflow": "crates"}], "'crates' is not one of boxes"),
        ([take("B", "1") | {"more": object()}], "JSON cannot express"),
        ([take("B", "1") | {"more": float("nan")}], "holds NaN"),
        ([take("B", "x" * 50_000)], "is over 50,000"),
        ([take("B", "1"), 5], "must be a timedelta"),
        ([take("B", "1"), None, {"op": "take"}], "if_rejected is malformed: text is missing"),
        ([take("B", "1"), None, take("C", "1")], "is not meant for boxes 'A'"),
    ],
)
def test_a_flaw_fails_the_sender(start, post, arguments, reason):
    app, post.plans["go"] = start(post.workflow), lambda context: context.send(*arguments)
    app.send(do("A", "go"))
    assert reason in app.hold("A").reason
    assert state(app, "B") is None


def test_an_op_is_not_both_internal_and_an_operators(post):
    with pytest.raises(Misconfigured, match="not both"):
        post.workflow.op(when=NEW, name="x", operator=True, internal=True)(lambda a, b, c: None)


# Bounces


@with_and_without_lanes
def test_a_rejected_send_bounces_for_good_and_with_no_todo(app, post):
    post.sends("go", "B", "no", back=True)
    post.plans["no"] = Reject("it is full")
    app.send(do("A", "go"))
    assert got(app, "A") == ["go", "no back"]
    assert judged(app, "A")[-1].transaction.sender.refusal == "it is full"
    assert (todo_types(app, "B"), state(app, "B").head.subqueues) == ([], {})


def test_it_bounces_from_a_workflow_that_holds_on_rejections_too(start):
    post = Post(on_reject="hold")
    app, post.plans["no"] = start(post.workflow), Reject("it is full")
    post.sends("go", "B", "no", back=True)
    app.send(do("A", "go"))
    assert (got(app, "A"), app.hold("B"), app.todos("B")) == (["go", "no back"], None, [])


def test_one_without_a_bounce_is_a_todo_and_can_only_be_run_again_as_it_was_sent(app, post):
    post.sends("go", "B", "no")
    post.plans["no"] = Reject("it is full")
    app.send(do("A", "go"))
    assert "a send from boxes 'A'" in app.todos("B")[0].text
    del post.plans["no"]
    key, at = app.key("B"), rejection(app, "B")
    assert "cannot be changed" in app.act(app.actions.correct(key, at, take("B", "more"))).detail
    assert app.act(app.actions.correct(key, at, take("B", "no"))).done
    assert got(app, "B") == ["no"]


def test_a_blocking_send_cannot_be_changed_or_moved_and_bounces_when_skipped(app, post):
    post.sends("go", "B", "bad", back=True)
    post.plans["bad"] = ValueError("a bug")
    app.send(do("A", "go"))
    key, blocker = app.key("B"), app.hold("B").blocker
    assert not app.act(app.actions.replace(key, take("B", "more"))).done
    assert not app.act(app.actions.move(key, "held", blocker, "aside")).done
    assert app.act(app.actions.replace(key, take("B", "bad"))).done
    assert "bounces to boxes 'A'" in app.act(app.actions.skip(key)).detail
    assert got(app, "A") == ["go", "bad back"]


@pytest.mark.parametrize("trouble", [Reject("no", todo=False), ValueError("a bug")])
def test_a_bounce_that_is_rejected_or_skipped_is_kept_with_a_todo(app, post, trouble):
    post.sends("go", "B", "no", back=True)
    post.plans |= {"no": Reject("no"), "no back": trouble}
    app.send(do("A", "go"))
    if app.hold("A"):
        app.act(app.actions.skip(app.key("A")))
    assert todo_types(app, "A") == ["rejected"]
    del post.plans["no back"]
    app.act(app.actions.correct(app.key("A"), rejection(app, "A"), take("A", "no back")))
    assert got(app, "A") == ["go", "no back"]


def test_a_send_that_misses_its_deadline_bounces(app, post):
    hold(app, post, "B")
    post.plans["go"] = lambda context: context.send(
        take("B", "1") | {"receiveBy": context.now + HOUR}, if_rejected=take("A", "too late")
    )
    app.send(do("A", "go"))
    app.advance(minutes=61)
    assert got(app, "A") == ["go", "too late"]


def test_a_late_send_that_has_bounced_is_not_brought_back_by_a_rewind(start):
    post = Post(order_by="version", window=1, late="skip")
    post.plans["go"] = lambda context: context.send(
        take("B", "1") | {"version": 2}, if_rejected=take("A", "back") | {"version": 1}
    )
    app = start(post.workflow)
    for transaction in (do("B", "wild", version=99), do("A", "go", version=1)):
        app.send(transaction)
        app.advance(minutes=1)
    assert app.act(app.actions.rewind(app.key("B"), "wild")).done
    app.advance(minutes=1)
    assert (got(app, "A"), got(app, "B")) == (["go", "back"], ["wild"])


# A rule that runs twice under one id


def test_each_use_of_an_operator_op_sends_anew(app, post):
    post.sends("go", "B", "1")
    app.send(do("A", "start"))
    for _ in range(2):
        app.act(app.actions.apply(app.key("A"), {"id": "same", "op": "mend", "text": "go"}))
    assert got(app, "B") == ["1", "1"]


def test_a_parked_send_that_is_let_back_in_sends_anew_and_cannot_bounce(app, post):
    post.sends("go", "B", "park", back=True)
    post.plans["park"] = lambda context: context.send(take("C", "1")) or context.park("later")
    app.send(do("A", "go"))
    for _ in range(2):
        [(position, _)] = app.run(state(app, "B").peek("later"))
        app.act(app.actions.move(app.key("B"), "later", position, None))
        post.plans["park"] = Reject("no")
    assert (got(app, "A"), got(app, "C")) == (["go"], ["1", "1"])


# Outsiders


@pytest.mark.parametrize(
    "fields", [{"text": "1"}, {}, {"text": "1", "origin": {"key": ["a", "b"]}}]
)
def test_an_internal_op_from_outside_is_rejected_and_no_correction_lets_it_in(app, fields):
    app.send({"id": "x", "boxId": "A", "op": "Take", **fields}, do("A", "next"))
    assert "is internal" in judged(app, "A")[0].reason
    correction = app.actions.correct(app.key("A"), rejection(app, "A"), take("A", "1"))
    assert "is internal" in app.act(correction).detail
    assert got(app, "A") == ["next"]


@pytest.mark.parametrize("field", ["id", "convoy.alias"])
def test_no_producer_can_take_a_sends_id(start, post, field):
    post.sends("go", "B", "1")
    rehearsal, app = start(post.workflow), start(post.workflow)
    rehearsal.send(do("A", "go"))
    app.send(do("B", "mine", **{field: sent(rehearsal, "A")[0].transaction.id}), do("A", "go"))
    assert "reserved" in app.hold("B").reason
    app.act(app.actions.skip(app.key("B")))
    assert got(app, "B") == ["1"]


# Timers and loops


@with_and_without_lanes
def test_delayed_sends_go_when_due_though_their_wake_ups_are_lost(app, post):
    def plan(context):
        for hours in (3, 1, 0, 2):
            context.send(take("B", str(hours)), after=hours * HOUR)

    post.plans["go"] = plan
    app.send(do("A", "go"))
    app.advance(minutes=59)
    assert got(app, "B") == ["0"]
    app.advance(minutes=2)
    assert got(app, "B") == ["0", "1"]
    assert app.lose_scheduled_messages()
    app.advance(hours=2)
    assert got(app, "B") == ["0", "1", "2", "3"]
    assert state(app, "A").head.index == {}


@with_and_without_lanes
def test_a_timer_is_not_scheduled_again_by_each_instance_that_meets_it(app, post):
    post.sends("go", "A", "tick", after=HOUR)
    app.send(do("A", "go"))
    for text in "1234":
        app.restart()
        app.send(do("A", text))
    assert app.run(app.admin.depth("boxes")).scheduled == 2
    app.advance(minutes=61)
    assert got(app, "A") == ["go", *"1234", "tick"]


def test_a_retry_does_not_wait_for_its_lane_past_a_delayed_send(start):
    post = Post(retry=Backoff(first=100, longest=100))
    app = start(post.workflow)
    post.sends("go", "B", "1", after=timedelta(seconds=101))
    app.send(do("A", "go"))
    hold(app, post, "A")
    head = state(app, "A").head
    assert head.alarm.due < WakeUp.of(head, app.now.timestamp()).latest == head.delayed.due


@pytest.fixture
def short_chains(monkeypatch):
    monkeypatch.setattr(loops, "MAX_HOPS", 20)


def test_a_timer_is_no_loop(app, post, short_chains):
    post.sends("tick", "A", "tick", after=timedelta(seconds=1))
    app.send(do("A", "tick"))
    app.advance(seconds=60)
    assert len(got(app, "A")) > 40
    assert app.hold("A") is None


@with_and_without_lanes
def test_a_loop_is_held_with_a_todo_and_a_retry_allows_as_many_again(app, post, short_chains):
    post.sends("ping", "A", "ping")
    app.send(do("A", "ping"))
    assert (len(got(app, "A")), todo_types(app, "A")) == (20, ["poison"])
    assert "in circles" in app.hold("A").reason
    app.act(app.actions.retry(app.key("A")))
    assert len(got(app, "A")) == 40
    app.act(app.actions.skip(app.key("A")))
    assert (len(got(app, "A")), app.hold("A")) == (40, None)


def test_a_loop_that_doubles_is_held_long_before_its_last_hop(app, post, short_chains):
    post.sends("ping", "A", "ping", "ping")
    app.send(do("A", "ping"))
    assert "in circles" in app.hold("A").reason
    assert len(got(app, "A")) < 600


def test_a_loop_through_bounces_is_held(app, post, short_chains):
    post.sends("no back", "B", "no", back=True)
    post.plans["no"] = Reject("no")
    app.send(do("A", "no back"))
    assert "in circles" in app.hold("A").reason


def test_a_loop_through_monitor_rules_is_held(start, short_chains):
    def answer(box, context):
        context.send(take("A", "ping"))
        return "open"

    states = {
        "open": State(to=["busy"], resting=True),
        "busy": State(to=["open"], monitor=[answer], deferred=True),
    }
    workflow = Workflow("boxes", "boxId", [Lifecycle(Box, states)])
    workflow.op(when=[NEW, "open"], name="take")(lambda box, op, context: "busy")
    app = start(workflow)
    app.send(take("A", "ping"))
    assert "in circles" in app.hold("A").reason


def test_a_timer_that_doubles_meets_a_limit(app, post, monkeypatch):
    monkeypatch.setattr(sends, "MAX_DELAYED", 10)
    post.sends("tick", "A", "tick", "tick", after=HOUR)
    app.send(do("A", "tick"))
    app.advance(hours=6)
    assert "at most 10 delayed sends" in app.hold("A").reason


# Erasure and retention


@with_and_without_lanes
def test_an_erasure_keeps_delayed_sends_to_others_and_cancels_those_to_itself(app, post):
    post.sends("out", "B", "1", after=HOUR)
    post.sends("own", "A", "secret", after=HOUR)
    app.send(do("A", "out"), do("A", "own"))
    app.act(app.actions.erase(app.key("A")))
    assert b"secret" not in jsontext.encode(state(app, "A").head)
    app.advance(hours=2)
    assert (got(app, "B"), len(app.history("A")), app.todos("A")) == (["1"], 1, [])


def test_retention_does_the_same(start, post):
    post.sends("out", "B", "1", after=72 * HOUR)
    post.sends("own", "A", "2", after=72 * HOUR)
    post.plans["shut"] = lambda context: "shut"
    app = start(post.workflow, settings={"CONVOY_RETENTION_DAYS": "1"})
    app.send(do("A", "out"), do("A", "own"), do("A", "shut"))
    app.advance(hours=25)
    assert app.export("A")["state"] == "erased"
    app.advance(hours=48)
    assert (got(app, "B"), app.history("A"), app.todos("A")) == (["1"], [], [])


def test_an_erasure_keeps_what_could_not_be_sent_yet(start, post):
    convoy, calls = Convoy([post.workflow]), []
    convoy.handler("mail", key="to")(lambda body, context: calls.append(body["n"]))
    post.plans["go"] = lambda context: (
        context.send({"to": "x", "n": 1}) or context.send({"to": "x", "n": 2})
    )
    app = start(convoy)
    app.faults.outage("mail", minutes=30)
    app.send(do("A", "go"))
    app.advance(minutes=21)
    assert todo_types(app, "A") == ["unsent"]
    app.act(app.actions.erase(app.key("A")))
    app.advance(minutes=20)
    assert calls == [1, 2]


@pytest.mark.parametrize("crash", [0, 2])
def test_all_that_waits_in_an_erased_key_bounces_once_however_much_it_is(start, post, crash):
    app, texts = start(post.workflow), [f"{n} {'.' * 2000}" for n in range(120)]
    hold(app, post, "B")
    for n in range(4):
        post.sends(f"go {n}", "B", *texts[30 * n : 30 * n + 30], back=True)
    app.send(*(do("A", f"go {n}") for n in range(4)))
    recorded = app._all(sends.recorded(state(app, "A")))
    app.faults.crash_at_next("commit", after=True, skip=crash)
    app.act(app.actions.erase(app.key("B")))
    app.run(app.admin.request([*sends.as_packs(recorded, 500)]))
    app.settle()
    assert got(app, "A")[4:] == [f"{text} back" for text in texts]
    assert (app.faults.pending, app.todos("B")) == (False, [])


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("end", ["sender", "receiver"])
def test_an_erased_key_keeps_nothing_of_the_sends_that_it_has_let_go(start, post, end, count):
    app, texts = start(post.workflow), [f"secret {n} {'.' * 2000}" for n in range(count)]
    hold(app, post, "B")
    erased, after = ("A", HOUR) if end == "sender" else ("B", None)
    post.sends("go", "B", *texts, after=after, back=end == "receiver")
    app.send(do("A", "go"))
    app.act(app.actions.erase(app.key(erased)))
    app.advance(hours=2)
    assert (state(app, "B").waiting if end == "sender" else len(got(app, "A"))) == 1 + count
    rows = app.run(app.embedded.backend.store.scan(app.key(erased).partition)).rows
    assert not any(b"secret" in row.data for row in rows)


def test_a_send_to_an_erased_key_bounces_and_a_bounce_to_one_is_a_todo(app, post):
    post.sends("go", "B", "1", back=True)
    post.sends("later", "B", "2", after=HOUR, back=True)
    app.send(do("B", "start"))
    app.act(app.actions.erase(app.key("B")))
    app.send(do("A", "go"), do("A", "later"))
    assert got(app, "A") == ["go", "later", "1 back"]
    app.act(app.actions.erase(app.key("A")))
    app.advance(hours=2)
    assert "a bounce from boxes 'B'" in app.todos("A")[0].text


@with_and_without_lanes
def test_erasing_a_damaged_key_bounces_the_sends_that_it_had_set_aside(app, post):
    app.send(*(do("B", f"{n} {'.' * 90}") for n in range(600)))
    store, partition = app.embedded.backend.store, app.key("B").partition
    pages = app.run(store.scan(partition, "i", "q", limit=100)).rows
    app.run(store.commit(partition, [Write(row.name, None) for row in pages]))
    app.restart()
    app.advance(minutes=2)
    post.sends("go", "B", "1", back=True)
    app.send(do("B", f"1 {'.' * 90}"), do("B", "secret"))
    app.send(do("A", "go"))
    assert app.hold("B").kind == "damaged"
    app.act(app.actions.erase(app.key("B")))
    assert got(app, "A") == ["go", "1 back"]
    rows = app.run(app.embedded.backend.store.scan(partition, "", "~", limit=100)).rows
    assert not any(b"secret" in row.data for row in rows)


@pytest.mark.parametrize("erasures", [1, 2])
def test_a_repeat_does_not_bounce_off_an_erased_key_that_had_lost_its_id(start, post, erasures):
    app = start(post.workflow)
    post.sends("go", "B", "1", back=True)
    post.sends("later", "B", "2", back=True)
    app.send(do("A", "go"))
    app.send(*(do("B", f"{n} {'.' * 90}") for n in range(600)))
    store, partition = app.embedded.backend.store, app.key("B").partition
    [page] = [it for it in app.run(store.scan(partition, "i", "j")).rows if b"!send" in it.data]
    app.run(store.commit(partition, [Write(page.name, None)]))
    app.restart()
    app.advance(minutes=2)
    for _ in range(erasures):
        app.act(app.actions.erase(app.key("B")))

    repeats = sends.as_packs(app._all(sends.recorded(state(app, "A"))), 1)
    app.run(app.engine.send(*repeats))
    app.send(do("A", "later"))
    assert got(app, "A") == ["go", "later", "2 back"]
    assert ["may have applied" in it.text for it in app.todos("B")] == [True]


def test_erasing_a_key_that_has_lost_a_page_of_sends_raises_a_todo(start, post):
    app = start(post.workflow)
    post.sends("go", "B", *(f"{n} {'.' * 2000}" for n in range(40)), after=HOUR)
    app.send(do("A", "go"))
    store, partition = app.embedded.backend.store, app.key("A").partition
    pages = app.run(store.scan(partition, "p", "q")).rows
    app.run(store.commit(partition, [Write(row.name, None) for row in pages]))
    app.restart()
    app.act(app.actions.erase(app.key("A")))
    assert todo_types(app, "A") == ["lost_sends"]


# Handlers


@pytest.mark.parametrize("threaded", [False, True])
def test_a_handler_sends_and_gets_its_bounce(start, post, threaded):
    convoy, calls = Convoy([post.workflow]), []
    post.plans["no"] = Reject("no")

    def relay(body, context):
        calls.append(body["op"])
        if body["op"] == "relay":
            context.send(take("B", body["id"]), if_rejected={"op": "undo"})

    async def relay_async(body, context):
        relay(body, context)

    convoy.handler("relays", key="to")(relay if threaded else relay_async)
    app = start(convoy)
    app.send(*({"id": id, "to": "x", "op": "relay"} for id in ("yes", "no")))
    assert (got(app, "B"), calls) == (["yes"], ["relay", "relay", "undo"])


def test_the_test_op_cannot_be_sent_as_it_would_neither_apply_nor_bounce(start, post):
    convoy = Convoy([post.workflow])
    convoy.handler("mail", key="to")(lambda body, context: None)
    post.plans["go"] = lambda context: context.send({"to": "x", "op": "convoy.test"})
    app = start(convoy)
    app.send(do("A", "go"))
    assert "Convoy's own" in app.hold("A").reason
    with pytest.raises(Malformed, match="Convoy's own"):
        app.submit({"id": "1", "to": "x", "op": "convoy.test"})


def test_a_send_within_a_step_is_refused_as_a_retry_would_lose_it(app, post):
    post.plans["go"] = lambda context: context.step("s", lambda _: context.send(take("B", "1")))
    app.send(do("A", "go"))
    assert "within a step" in app.hold("A").reason


def test_a_send_waits_while_the_app_lacks_its_workflow(start, post):
    convoy, calls = Convoy([post.workflow]), []
    convoy.handler("mail", key="to")(lambda body, context: calls.append(body["n"]))
    post.plans["go"] = lambda context: context.send({"to": "x", "n": 1}, after=HOUR)
    app = start(convoy)
    app.send(do("A", "go"))
    app.restart(post.workflow)
    app.advance(hours=2)
    assert "no such workflow" in app.todos("A")[0].text
    app.restart(convoy)
    app.advance(minutes=10)
    assert (calls, app.todos("A")) == ([1], [])
