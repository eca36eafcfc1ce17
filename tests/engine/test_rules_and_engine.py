"""A rule cannot be mistaken for the engine, nor the engine for a rule."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from convoy import NEW, Entity, Lifecycle, Op, Reject, State, Workflow, errors, rules
from convoy.operate.control import Control
from convoy.runtime.admin import Admin
from tests.engine.kit import Log, Script, notes, outcomes, tx

HOUR = timedelta(hours=1)


class Tally(Entity):
    count: int = 0


@pytest.mark.parametrize(
    "error", [errors.Unavailable("the ERP is down"), SystemExit(3), asyncio.CancelledError()]
)
def test_whatever_a_rule_raises_is_its_own_failure(start, error):
    script = Script()
    script.troubles["1"] = error
    app = start(script.workflow)
    began = app.now
    app.send(*notes("1"), *notes("2", order="a"))
    assert (app.hold("A").kind, app.hold("A").attempts, app.now) == ("retrying", 1, began)
    assert app.hold("A").reason.startswith(("the ERP is down", type(error).__name__))
    assert outcomes(app, "a")[0] == ["2"]


def cold(start, rule):
    """An app whose key is paged and not in memory, and has the op `do`."""
    open = {"open": State(resting=True)}
    workflow = Workflow("orders", "orderId", [Lifecycle(Log, open), Lifecycle(Tally, open)])
    workflow.op(when="open", name="do")(rule)

    @workflow.op(when=[NEW, "open"])
    async def fill(log, op: Op, context):
        context.remember(context.transaction_id, "x" * 3000)
        if context.transaction_id == "0":
            context.remember("count", 0)
            await context.start(Tally(), "t")
            context.park("first")

    app = start(workflow)
    for at in range(0, 400, 50):
        app.send(*(tx(str(n), "fill") for n in range(at, at + 50)))
    app.restart()
    perform = app.faults.perform

    async def slowly(call, work):
        await asyncio.sleep(0.01)
        return await perform(call, work)

    app.faults.perform = slowly
    return app


@pytest.mark.parametrize("reaction", [Reject("it is unknown"), None])
def test_a_rule_cannot_turn_a_failed_read_into_a_verdict(start, reaction):
    async def rule(log, op, context):
        if not log.seen and not struck:
            struck.append(app.faults.fail_next("read", to="orders::A"))
        try:
            log.seen.append((await context.recall("200"))[0])
        except Exception:
            if reaction:
                raise reaction from None

    struck, app = [], cold(start, rule)
    app.send(tx("d", "do"))
    assert (app.entity("A").seen, app.todos("A"), app.faults.pending) == (["x"], [], False)


def test_the_branches_of_a_gather_lose_no_update_on_a_cold_key(start):
    async def branch(log, context):
        (await context.get(Tally, "t")).count += 1
        context.remember("count", await context.recall("count") + 1)
        received = await context.receive("first", Op)
        log.seen += ["received"] * len(received)

    async def rule(log, op, context):
        await asyncio.gather(*(branch(log, context) for _ in range(3)))
        log.seen.append(f"{(await context.get(Tally, 't')).count} {await context.recall('count')}")

    app = cold(start, rule)
    app.send(tx("d", "do"))
    assert app.entity("A").seen == ["received", "3 3"]


def lifecycle():
    return [Lifecycle(Log, {"open": State(resting=True)})]


@pytest.mark.parametrize(
    ("define", "complaint"),
    [
        (lambda: State(enter=[rules.time_out(HOUR, "late")]), "list it in `monitor`"),
        (lambda: State(exit=[rules.wait_until(lambda it: None, "late")]), "list it in `monitor`"),
        (lambda: State(enter=[rules.retry(1, HOUR, "again")]), "list it in `monitor`"),
        (lambda: State(enter=[rules.raise_todo("a", "b", after=HOUR)]), "list it in `monitor`"),
        (lambda: State(exit=[rules.go("on")]), "cannot lead anywhere"),
        (lambda: State(enter=["paid"]), "must be a list of rules"),
        (lambda: State(polling=5), "must be a Backoff"),
        (lambda: rules.time_out(60, "late"), "is a timedelta"),
        (lambda: rules.raise_todo("a", "b", role=5), "role must be text"),
        (lambda: Workflow("orders", "id", lifecycle()), "key cannot be 'id'"),
        (lambda: Workflow("orders", "Correlation_ID", lifecycle()), "key cannot be"),
        (lambda: Workflow("orders", lifecycles=lifecycle()), "key cannot be ''"),
        (lambda: Workflow("orders", "a", lifecycle(), id_field="b"), "give only one"),
        (lambda: Workflow("orders", "orderId", lifecycle(), role=["a"]), "role must be text"),
        (lambda: Workflow("orders", "orderId", lifecycle(), on_reject="Hold"), "on_reject"),
        (lambda: Workflow("orders", "orderId", lifecycle(), todo_after=900), "todo_after"),
        (lambda: Workflow("orders", "orderId", lifecycle(), version="2"), "version"),
    ],
)
def test_a_definition_that_would_go_wrong_later_is_refused_where_it_is_given(define, complaint):
    with pytest.raises(errors.Misconfigured, match=complaint):
        define()


@pytest.mark.parametrize("todo", [("a", "b", 5), ("a", "b", ["x"]), (None, "b"), ("a", 5)])
def test_a_todo_that_is_not_text_fails_its_rule(start, todo):
    async def flag(log, op, context):
        await context.todo(log, *todo)

    script = Script()
    script.workflow.op(when=NEW)(flag)
    app = start(script.workflow)
    app.send(tx("f", "flag"))
    assert ("must be text" in app.hold("A").reason, app.todos("A")) == (True, [])


def monitored(rule):
    workflow = Workflow(
        "orders", "orderId", [Lifecycle(Tally, {"open": State(monitor=[rule], resting=True)})]
    )
    workflow.op(when=NEW, name="begin")(lambda tally, op, context: None)
    return workflow


@pytest.mark.parametrize(
    "again",
    [
        lambda tally, context: context.wake_at(tally, tally.entered - HOUR),
        lambda tally, context: context.wake_at(tally, context.now),
        lambda tally, context: context.defer(tally),
    ],
)
def test_a_rule_that_always_asks_to_run_again_at_once_is_slowed_down(start, again):
    def rule(tally, context):
        tally.count += 1
        assert tally.count < 500
        again(tally, context)

    app = start(monitored(rule))
    app.send(tx("b", "begin"))
    app.advance(hours=2)
    assert 15 < app.entity("A").count < 40


def test_a_rule_that_catches_up_on_missed_periods_is_not(start):
    def rule(tally, context):
        tally.count += 1
        context.wake_at(tally, tally.entered + (tally.count - 100) * HOUR)

    app = start(monitored(rule))
    app.send(tx("b", "begin"))
    assert app.entity("A").count == 101


def test_a_clock_that_is_set_back_does_not_defeat_a_pause(start):
    script = Script()
    app = start(script.workflow)
    app.send(*notes("1"))
    backend, clock = app.engine.backend, app.engine.backend.clock
    object.__setattr__(backend, "clock", lambda: clock() - 3600)
    elsewhere = app.embedded.app.convoy.engine(replace(backend))
    app.advance(seconds=app.run(Control(Admin(elsewhere)).pause("orders")).within_seconds)
    app.send(*notes("2"))
    assert outcomes(app) == (["1"], [], ["2"])


@pytest.mark.parametrize(
    ("slip", "call"),
    [
        (lambda log, context: context.todo(log, "look", "Look."), "todo"),
        (lambda log, context: context.http.request("POST", "https://erp.invalid"), "http.request"),
        (lambda log, context: context.recall("x"), "recall"),
    ],
)
@pytest.mark.parametrize("refuses", [False, True])
def test_a_forgotten_await_fails_the_rule(start, slip, call, refuses):
    def forgetful(log, op, context):
        if slip(log, context) and refuses:
            raise Reject("it is known already")

    script = Script()
    script.workflow.op(when=NEW)(forgetful)
    app = start(script.workflow)
    app.send(tx("f", "forgetful"))
    assert app.hold("A").reason == f"a rule called context.{call} without `await`"


def returning(states):
    class To(Op):
        state: str

    workflow = Workflow("orders", "orderId", [Lifecycle(Tally, states)])

    @workflow.op(when=[NEW, "open"])
    def go(tally, op: To, context):
        return op.state

    return workflow


def count(tally, context):
    tally.count += 1


@pytest.mark.parametrize(("to", "entries"), [([], 1), (["open"], 3)])
def test_to_return_the_present_state_is_to_stay_unless_it_leads_to_itself(start, to, entries):
    stay = [] if to else [lambda tally, context: tally.state, count]
    app = start(returning({"open": State(to=to, enter=[count], monitor=stay, resting=True)}))
    app.send(tx("1", "go", state="open"), tx("2", "go", state="open"))
    assert (outcomes(app)[0], app.entity("A").count) == (["1", "2"], entries)


@pytest.mark.parametrize(("state", "why"), [("opne", "is no state"), ("shut", "state's `to`")])
def test_a_state_that_cannot_be_reached_is_poison_at_once(start, state, why):
    states = {"open": State(to=["half"]), "half": State(to=["shut"]), "shut": State(final=True)}
    app = start(returning(states))
    app.send(tx("1", "go", state=state))
    assert (app.hold("A").kind, app.hold("A").reason.endswith(why)) == ("poison", True)
    assert [todo.type for todo in app.todos("A")] == ["poison"]


@pytest.mark.parametrize("name", ["key", "id_field"])
def test_the_key_field_goes_by_its_present_name_and_by_the_first_releases(start, name):
    workflow = Workflow("boxes", lifecycles=lifecycle(), **{name: "boxId"})
    app = start(workflow)
    app.send({"id": "1", "boxId": "A", "op": "unknown"})
    assert app.export("A")["boxId"] == "A"
