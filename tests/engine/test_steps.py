"""Effects in ops: steps, whose results are kept, and requests that change something outside."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import pytest

from convoy import NEW, Lifecycle, NotYet, Op, Reject, State, Workflow, rules
from convoy.testing import HttpReply, Stepped
from tests.engine.kit import Log, outcomes, tx
from tests.support.stored import stored

URL = "https://erp.invalid/postings"


def running(rule):
    """`note` has no effect, and `do` runs the rule. An order closes after ten minutes."""
    states = {
        "open": State(monitor=[rules.time_out(timedelta(minutes=10), "closed")]),
        "closed": State(final=True),
    }
    workflow = Workflow("orders", "orderId", [Lifecycle(Log, states)])

    @workflow.op(when=[NEW, "open"])
    def note(log, op: Op, context):
        log.seen.append(context.transaction_id)

    @workflow.op(when=[NEW, "open"])
    async def do(log, op: Op, context):
        log.seen.append(context.transaction_id)
        await rule(context)

    return workflow


class Service:
    """Notes each call, and what the key had committed just then."""

    def __init__(self):
        self.calls, self.keys, self.down, self.app = [], [], set(), None

    def step(self, context, name):
        return context.step(
            name or "only", lambda key: self.call(f"{context.transaction_id}{name}", key)
        )

    async def call(self, what, key):
        state = await self.app.admin.load(self.app.key("A"))
        done = (
            [
                entry.transaction.id
                async for _, entry in state.history()
                if hasattr(entry, "outcome")
            ]
            if state
            else []
        )
        self.calls.append((what, "".join(done)))
        self.keys.append(key)
        await asyncio.sleep(0.1)
        if what in self.down:
            raise ConnectionError("it is down")
        return what

    async def request(self, method, url, *, json=None, headers=None, timeout=10):
        await self.call(json or method, (headers or {}).get("Idempotency-Key"))
        return HttpReply(200, b"{}")

    @property
    def names(self):
        return [what for what, _ in self.calls]


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def serve(start, service):
    def serve(rule):
        service.app = start(running(rule), http=service)
        return service.app

    return serve


def steps(app):
    return [(it.name, it.done) for it in app.history("A") if isinstance(it, Stepped)]


@pytest.mark.parametrize("kind", ["step", "request"])
def test_an_effect_starts_only_once_all_before_it_is_committed(serve, service, kind):
    async def rule(context):
        try:
            if kind == "step":
                await service.step(context, "")
            else:
                await context.http.request("POST", URL, json=context.transaction_id)
        except Exception as error:
            raise Reject("it failed") from error

    app = serve(rule)
    for ids in ("abCDeF", "gHiJ"):
        app.send(*(tx(id, "do" if id.isupper() else "note") for id in ids))
    whole = "abCDeFgHiJ"
    assert service.calls == [(id, whole[: whole.index(id)]) for id in "CDFHJ"]
    assert ("".join(app.entity("A").seen), len(set(service.keys))) == (whole, 5)


def test_an_effect_never_runs_on_a_stale_cache(serve, service):
    app = serve(lambda context: service.step(context, ""))
    app.send(tx("1", "note"))
    stale = app.engine.consumers["orders"]._cache
    app.restart()
    app.send(tx("2", "nonsense"))
    app.engine.consumers["orders"]._cache = stale
    app.send(tx("3", "do"))
    assert (service.calls, outcomes(app)[2]) == ([], ["2", "3"])


def test_reads_and_rules_without_effects_still_share_a_commit(serve, service):
    app = serve(lambda context: context.http.request("GET", URL))
    app.send(*(tx(str(n), "do") for n in range(20)))
    assert (stored(app).head.version, service.keys) == (1, [None] * 20)


async def three_steps(service, context):
    return [await service.step(context, name) for name in "abc"]


@pytest.mark.parametrize(("after", "expected"), [(False, "abc"), (True, "abbc")])
def test_after_a_crash_only_the_step_in_flight_is_repeated(serve, service, after, expected):
    app = serve(lambda context: three_steps(service, context))
    app.faults.crash_at_next("effect", to="b", after=after)
    app.send(tx("1", "do"))
    assert (service.names, len(set(service.keys))) == ([f"1{name}" for name in expected], 3)
    assert (app.entity("A").seen, steps(app)) == (["1"], [(name, True) for name in "abc"])


def test_a_number_is_spent_though_only_an_attempt_that_crashed_read_it(serve):
    numbers = []
    app = serve(lambda context: context.step("a", lambda key: numbers.append(context.number)))
    app.faults.crash_at_next("commit", skip=2)  # the step's result is kept, and no more
    app.send(tx("1", "do"))
    app.send(tx("2", "do"))
    assert (numbers, app.faults.pending) == ([1, 2], False)


def test_a_step_waits_for_the_checkpoint_of_one_that_the_rule_gave_up_on(serve, service):
    async def rule(context):
        with suppress(TimeoutError):
            await asyncio.wait_for(service.step(context, "a"), 0.2)
        await service.step(context, "b")

    app = serve(rule)
    app.faults.fail_next("commit", skip=1, times=2)
    app.faults.crash_at_next("effect", to="b")
    app.send(tx("1", "do"))
    assert (service.names, app.faults.pending) == (["1a", "1b"], False)


def test_a_checkpoint_stores_nothing_of_the_rule_itself(serve, service):
    async def rule(context):
        context.remember("count", (await context.recall("count") or 0) + 1)
        await three_steps(service, context)
        counts.append(await context.recall("count"))

    counts, app = [], serve(rule)
    app.faults.crash_at_next("effect", to="c")
    app.send(tx("1", "do"))
    assert (counts, app.entity("A").seen) == ([1], ["1"])


def test_a_later_attempt_and_a_correction_get_the_result_without_the_call(serve, service):
    async def rule(context):
        results.append(await three_steps(service, context))
        if not context.overtaken:
            raise Reject("on second thoughts")

    results, app, service.down = [], serve(rule), {"1b"}
    app.send(tx("1", "do"), tx("2", "note"))
    assert (steps(app), "it is down" in app.hold("A").reason) == ([("a", True), ("b", False)], True)
    service.down = set()
    app.advance(seconds=2)
    key = app.key("A")
    app.act(app.actions.correct(key, app.run(app.actions.position(key, "1")), {"op": "do"}))
    assert (service.names, results) == (["1a", "1b", "1b", "1c"], [["1a", "1b", "1c"]] * 2)
    assert app.run(stored(app).payloads.first_under("s/")) == []


def test_a_steps_error_reaches_its_caller_who_may_try_it_again(serve, service):
    async def rule(context):
        try:
            await service.step(context, "a")
        except ConnectionError:
            service.down.clear()
            await service.step(context, "a")

    app, service.down = serve(rule), {"1a"}
    app.send(tx("1", "do"))
    assert (service.names, len(set(service.keys)), outcomes(app)[0]) == (["1a"] * 2, 1, ["1"])


def test_a_request_that_a_rule_tries_again_keeps_its_key_and_another_has_its_own(serve, service):
    async def rule(context):
        with pytest.raises(ConnectionError):
            await context.http.request("POST", URL, json="x")
        service.down.clear()
        for body in "xx":
            await context.http.request("POST", URL, json=body)
        await context.http.request("PUT", URL, json="y", headers={"Idempotency-Key": "own"})

    app, service.down = serve(rule), {"x"}
    app.send(tx("1", "do"))
    first, again, other, own = service.keys
    assert (first == again != other, own) == (True, "own")


def test_a_result_comes_back_as_it_was_given(serve):
    value = {
        "a": [1, 0.1, Decimal("1.10"), Decimal("1E+3"), Decimal(100), "é", None, True],
        "b": 1e300,
    }

    async def rule(context):
        results.append(await context.step("a", lambda key: value))
        assert len(results) == 2

    results, app = [], serve(rule)
    app.send(tx("1", "do"))
    app.advance(seconds=2)
    assert [*map(repr, results)] == [repr(value)] * 2


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (datetime(2027, 1, 1, tzinfo=UTC), "is not JSON: it holds a datetime"),
        ({1: 2}, "keys are not all text"),
        ([float("nan")], "is not JSON: it holds nan"),
        ("\ud800", "is not JSON"),
        ("x" * 200_001, "the limit is 200,000"),
    ],
    ids=range(5),
)
def test_a_result_that_cannot_be_kept_is_poison_at_once(serve, result, why):
    app = serve(lambda context: context.step("a", lambda key: result))
    app.send(tx("1", "do"))
    assert (app.hold("A").kind, why in app.hold("A").reason) == ("poison", True)


def test_two_steps_of_one_name_are_refused(serve, service):
    async def rule(context):
        for _ in range(2):
            await service.step(context, "line")

    app = serve(rule)
    app.send(tx("1", "do"))
    assert app.hold("A").reason == "two steps are called 'line'; give each a name of its own"


def test_the_branches_of_a_gather_take_turns_and_one_in_flight_is_waited_for(serve, service):
    async def fail():
        await asyncio.sleep(0.15)
        assert len(service.calls) > 2

    async def rule(context):
        await asyncio.gather(*(service.step(context, name) for name in "abc"), fail())

    app = serve(rule)
    began = app.now
    app.send(tx("1", "do"))
    assert (service.names, app.now - began) == (["1a", "1b"], timedelta(seconds=0.2))
    app.advance(seconds=2)
    assert (service.names, outcomes(app)[0]) == (["1a", "1b", "1c"], ["1"])


def test_a_step_may_make_requests_and_other_steps(serve, service):
    async def inner(context):
        await context.http.request("POST", URL, json="posted")
        return await service.step(context, "b")

    app = serve(lambda context: context.step("a", lambda key: inner(context)))
    app.send(tx("1", "do"))
    assert (service.names, outcomes(app)[0]) == (["posted", "1b"], ["1"])


def test_a_step_that_is_tried_again_repeats_its_request_and_not_its_steps(serve, service):
    async def inner(context):
        await context.http.request("POST", URL, json="posted")
        return [await service.step(context, name) for name in "bc"]

    async def rule(context):
        with suppress(ConnectionError):
            await context.step("a", lambda key: inner(context))
        service.down.clear()
        await context.step("a", lambda key: inner(context))

    app, service.down = serve(rule), {"1c"}
    app.send(tx("1", "do"))
    assert (service.names, outcomes(app)[0]) == (["posted", "1b", "1c", "posted", "1c"], ["1"])
    assert len(set(service.keys)) == 3


def test_steps_within_a_step_take_turns_and_end_with_it(serve, service):
    async def rule(context):
        def inner(key):
            return asyncio.gather(*(service.step(context, name) for name in "bcd"))

        with suppress(ConnectionError):
            await context.step("a", inner)
        await service.step(context, "e")

    app, service.down = serve(rule), {"1b"}
    began = app.now
    app.send(tx("1", "do"))
    assert (service.names, app.now - began) == (["1b", "1c", "1e"], timedelta(seconds=0.3))


@pytest.mark.parametrize("ask", [{}, {"receiveBy": "2026-01-01T00:05:00Z"}])
def test_once_a_step_has_started_nothing_rejects_its_transaction_quietly(serve, service, ask):
    app, service.down = serve(lambda context: three_steps(service, context)), {"1b"}
    app.send(tx("0", "note"), tx("1", "do", **ask), tx("2", "note"))
    app.advance(minutes=40)
    assert (app.hold("A").kind, outcomes(app)) == ("poison", (["0"], [], ["1", "2"]))
    assert app.hold("A").reason.endswith("its effects have begun, with the steps 'a', 'b'")
    assert steps(app) == [("a", True), ("b", False)]


def test_one_whose_number_was_given_up_on_meanwhile_says_which_steps_have_run(
    serve, service, monkeypatch
):
    app, packs = serve(lambda context: three_steps(service, context)), []

    async def losing_the_second_delivery(delivery):
        if delivery.delivery_count == 2:
            packs.append(delivery.message)
            await app.embedded.broker.complete(delivery)
        return delivery.delivery_count != 2

    monkeypatch.setattr(app.faults, "delivers", losing_the_second_delivery)
    app.faults.crash_at_next("effect", to="b")
    app.send(tx("1", "do", sequence=1))
    app.send(tx("2", "note", sequence=2))
    app.act(app.actions.skip(app.key("A")))
    app.run(app.embedded.broker.send("orders", packs))
    app.settle()
    assert app.todos("A")[0].text.endswith("its effects have begun, with the steps 'a'")
    assert steps(app) == [("a", True)]


def test_other_content_under_its_id_is_not_refused_as_if_it_had_run_the_steps(serve, service):
    app, service.down = serve(lambda context: three_steps(service, context)), {"1b"}
    app.send(tx("1", "do"), tx("1", "note", sequence=5, receiveBy="2026-01-01T00:01:00Z"))
    app.advance(minutes=2)
    assert "already used with other content" in app.todos("A")[0].text


def test_a_monitor_rule_has_no_steps(start):
    async def look(log, context):
        await context.step("a", print)

    states = {"open": State(monitor=[look], deferred=True, resting=True)}
    workflow = Workflow("orders", "orderId", [Lifecycle(Log, states)])
    workflow.op(when=NEW, name="begin")(lambda log, op, context: None)
    app = start(workflow)
    app.send(tx("1", "begin"))
    app.advance(minutes=20)
    assert "no present transaction" in app.todos("A")[0].text


@pytest.mark.parametrize("second", [(URL, "y"), (f"{URL}?line=2", "x")])
@pytest.mark.parametrize("first_fails", [False, True])
def test_no_request_can_go_under_the_key_of_a_different_one(serve, service, second, first_fails):
    async def rule(context):
        for url, body in [(URL, "x"), second]:
            with suppress(Exception):
                await context.http.request("POST", url, json=body)

    app, service.down = serve(rule), {"x"} if first_fails else set()
    app.send(tx("1", "do"))
    assert (service.names, app.hold("A").kind) == (["x"], "poison")
    assert "put each in a step" in app.hold("A").reason


def test_different_requests_to_one_url_go_in_steps_or_under_keys_of_their_own(serve, service):
    async def rule(context):
        async def post(body, key=None, **more):
            await context.http.request("POST", URL, json=body, **more)

        for body in "ab":
            await context.step(body, partial(post, body))
        for body in "cd":
            await post(body, headers={"Idempotency-Key": body})

    app = serve(rule)
    app.send(tx("1", "do"))
    assert (service.names, len(set(service.keys)), outcomes(app)[0]) == ([*"abcd"], 4, ["1"])


def test_a_rule_cannot_take_a_result_that_was_not_kept_for_a_failed_call(serve, service):
    async def rule(context):
        try:
            await context.step("charge", lambda key: datetime.now(UTC))
        except Exception:
            await service.step(context, "apologise")

    app = serve(rule)
    app.send(tx("1", "do"))
    assert (service.calls, app.hold("A").kind) == ([], "poison")
    assert "is not JSON" in app.hold("A").reason


def test_a_request_that_landed_before_a_crash_is_not_rejected_for_a_time_out(serve, service):
    async def rule(context):
        if waits:
            raise NotYet("soon", after=waits.pop())
        await context.http.request("POST", URL, json="x")

    waits, app = [570], serve(rule)
    app.send(tx("0", "note"), tx("1", "do"))
    app.faults.crash_at_next("effect", after=True)
    app.advance(minutes=30)
    assert (service.names, app.entity("A").state, outcomes(app)[1]) == (["x"], "closed", [])
    assert "its effects have begun" in app.hold("A").reason


def test_a_parked_transaction_that_is_moved_back_keeps_its_results(serve, service):
    async def rule(context):
        await service.step(context, "a")
        if parks:
            context.park(parks.pop())

    parks, app = ["review"], serve(rule)
    app.send(tx("1", "do"))
    position = app.run(app.actions.position(app.key("A"), "1", "review"))
    app.act(app.actions.move(app.key("A"), "review", position, None))
    assert (service.names, outcomes(app)[0][-1:], parks) == (["1a"], ["1"], [])


def test_a_loop_that_catches_everything_still_runs_out_of_time(serve, service):
    async def rule(context):
        while len(rounds) < 1000 and not asyncio.current_task().cancelling():
            rounds.append(None)
            with suppress(BaseException):
                await context.step("a", str)
                break

    rounds, app = [], serve(rule)
    app.send(tx("1", "note"), tx("2", "do"))
    assert (outcomes(app)[0], len(rounds) < 1000) == (["1", "2"], True)


@pytest.mark.parametrize(
    ("errors", "rejected", "reason"),
    [
        ([Reject("no")], ["1"], None),
        ([Reject("no"), NotYet("soon", after=5), NotYet("late", after=3600)], [], "late"),
        ([NotYet("soon"), KeyError("it")], [], "KeyError: 'it'"),
    ],
)
def test_a_group_of_errors_counts_as_its_gravest(serve, errors, rejected, reason):
    async def fail(error):
        raise error

    async def rule(context):
        async with asyncio.TaskGroup() as tasks:
            for error in errors:
                tasks.create_task(fail(error))

    app = serve(rule)
    app.send(tx("1", "do"))
    assert outcomes(app)[1] == rejected
    assert rejected or app.hold("A").reason.startswith(reason)


def test_a_request_that_is_moved_into_a_step_keeps_its_key(serve, service):
    async def post(context, body, key=None):
        await context.http.request("POST", URL, json=body)

    async def before(context):
        for body in "aab":
            await post(context, body)

    async def after(context):
        for number, body in enumerate("aaab"):
            await context.step(str(number), partial(post, context, body))

    app = serve(before)
    app.send(tx("1", "do"))
    app.restart(running(after))
    app.act(app.actions.retry(app.key("A")))
    assert (service.names, outcomes(app)[0]) == ([*"aaaaab"], ["1"])
    assert (service.keys[2:4], len(set(service.keys))) == (service.keys[:2], 4)


def test_an_operator_is_told_which_steps_a_correction_does_not_repeat(serve, service):
    app, service.down = serve(lambda context: three_steps(service, context)), {"1b"}
    app.send(tx("1", "do"))
    acted = app.act(app.actions.replace(app.key("A"), {"op": "do"}))
    assert acted.detail == "replaced '1', without repeating the steps 'a'"
