"""Deferred requests, polls, deadlines, and the monitor batch behind them."""

import asyncio
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest

from convoy import NEW, STOP, Backoff, Entity, Lifecycle, Op, State, Workflow, rules
from convoy.core.errors import Misconfigured
from convoy.runtime import monitor
from tests.engine.kit import Log, add, create, notes, outcomes, todo_types, tx
from tests.support.stored import stored

NO_BATCH = {"CONVOY_MONITOR_SCHEDULE": "0 0 0 31 12 *"}


class Job(Entity):
    notes: int = 0


class Jobs:
    """A job waits in one state until `ready` has its id. Looking takes a tenth of a second."""

    def __init__(self, **waiting):
        self.ready, self.looks, self.failing, self.committed = set(), [], False, []
        self.overlaps, self._looking = [], []
        waiting.setdefault("monitor", [self.look])
        states = {"waiting": State(to=["done"], **waiting), "done": State(final=True)}
        self.workflow = Workflow("orders", "orderId", [Lifecycle(Job, states)])

        @self.workflow.op(when=[NEW, "waiting"])
        def note(job, op: Op, context):
            job.notes += 1

        @self.workflow.op(when="waiting")
        def nudge(job, op: Op, context):
            context.defer(job)

    async def look(self, job, context):
        self.looks.append(context.now.timestamp())
        self._looking.append(job.id)
        self.overlaps.append(list(self._looking))
        await asyncio.sleep(0.1)
        self._looking.remove(job.id)
        if self.failing:
            raise ConnectionError("down")
        return "done" if job.id in self.ready else None

    @property
    def delays(self):
        return [round(later - earlier) for earlier, later in pairwise(self.looks)]


def tamper_with_wake_ups(app, monkeypatch, change):
    bus = app.embedded.backend.bus
    send = bus.send

    async def tampered(queue, messages):
        changed = [change(m) if b'"type":"wake"' in m.body else [m] for m in messages]
        await send(queue, [message for group in changed for message in group])

    monkeypatch.setattr(bus, "send", tampered)


@pytest.mark.parametrize(("deferred", "commits"), [(False, 1), (True, 2)])
def test_a_deferred_request_runs_at_once_but_after_the_commit(start, deferred, commits):
    jobs = Jobs(deferred=deferred)
    jobs.ready.add("A")
    app = start(jobs.workflow)
    began = app.now
    app.send(tx("1", "note"))
    assert (app.entity("A").state, stored(app).head.version) == ("done", commits)
    assert app.now - began < timedelta(seconds=1)


def test_requests_of_one_key_run_serially_and_those_of_different_keys_in_parallel(start):
    jobs = Jobs(deferred=True)
    app = start(jobs.workflow, settings={"CONVOY_PACK_SIZE": "1"})
    for round_, op in enumerate(["note", "nudge", "nudge"]):
        app.send(*[tx(f"{round_}-{n}", op, key) for n in range(2) for key in "ABC"])
    assert max(map(len, jobs.overlaps)) == 3
    assert all(len(keys) == len(set(keys)) for keys in jobs.overlaps)


def test_polling_grows_runs_out_quietly_and_leaves_the_rest_to_the_batch(start):
    jobs = Jobs(polling=Backoff(attempts=4, first=2))
    app = start(jobs.workflow)
    app.send(tx("1", "note"))
    app.advance(seconds=5)
    app.send(tx("2", "note"))  # polling never holds the key
    assert app.entity("A").notes == 2
    app.advance(minutes=14)
    assert (jobs.delays, app.todos("A"), app.hold("A")) == ([2, 4, 8, 16], [], None)
    jobs.ready.add("A")
    app.advance(minutes=1)
    assert (len(jobs.looks), app.entity("A").state) == (6, "done")
    assert stored(app).head.index == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda m: [m, m._replace(id=m.id + "again")],
        lambda m: [m, m._replace(id=m.id + "late", due=(m.due or 0) + 300)],
        lambda m: [m._replace(due=m.due and m.due - 15)],
    ],
    ids=["twice", "again later", "early"],
)
def test_one_chain_of_polls_goes_on_however_wake_ups_arrive(start, monkeypatch, change):
    jobs = Jobs(polling=Backoff(attempts=3, first=20))
    app = start(jobs.workflow, settings=NO_BATCH)
    tamper_with_wake_ups(app, monkeypatch, change)
    app.send(tx("1", "note"))
    app.advance(hours=1)
    assert jobs.delays == [20, 40, 80]
    assert stored(app).head.version <= 10


def test_a_failing_monitor_rule_is_retried_spends_no_poll_and_raises_a_todo_if_it_lasts(start):
    jobs = Jobs(polling=Backoff(attempts=1))
    app = start(jobs.workflow, settings=NO_BATCH)
    jobs.failing = True
    app.send(tx("1", "note"))
    app.advance(hours=1)
    assert (todo_types(app), app.hold("A")) == (["monitor_failed"], None)
    jobs.failing, jobs.looks = False, []
    app.advance(hours=1)
    assert (jobs.delays, app.todos("A")) == ([1], [])


def test_a_todo_that_is_the_only_sign_of_a_wait_cannot_be_closed_until_the_wait_ends(start):
    jobs = Jobs(enter=[rules.raise_todo("stuck", "Look at it.")])
    app = start(jobs.workflow)
    app.send(tx("1", "note"))
    cause = "rule/1/e/job/A/stuck"
    assert "deal with the cause" in app.act(app.actions.close(app.key("A"), cause)).detail
    jobs.ready.add("A")
    app.advance(minutes=16)
    assert app.act(app.actions.close(app.key("A"), cause)).done
    assert app.todos("A") == []


def test_a_rule_can_stop_those_after_it(start):
    jobs = Jobs(monitor=[lambda job, context: STOP, lambda job, context: "done"])
    app = start(jobs.workflow)
    app.send(tx("1", "note"))
    assert app.entity("A").state == "waiting"


def test_a_deadline_months_away_is_one_scheduled_message_and_costs_the_batch_nothing(start):
    app = start(Jobs(monitor=[rules.time_out(timedelta(days=90), "done")]).workflow)
    app.advance(hours=2)  # the batch looks at every key after a deployment
    began = app.now
    app.send(tx("1", "note"))
    app.advance(days=89, hours=23)
    assert app.run(app.embedded.broker.depth("orders")).scheduled == 1
    assert stored(app).head.version == 1
    app.advance(hours=2)
    assert app.entity("A").entered - began == timedelta(days=90)


def test_with_every_wake_up_lost_the_batch_alone_brings_everything_to_its_end(app, monkeypatch):
    tamper_with_wake_ups(app, monkeypatch, lambda message: [])
    app.send(create(), tx("s", "submit"), add("2", order="gap", sequence=2))
    for at in range(2, 1200, 400):
        app.send(*[add(str(n), order="long", sequence=n) for n in range(at, at + 400)])
    app.send(create(order="long", sequence=1))
    assert (app.export("A")["state"], len(outcomes(app, "long")[0])) == ("awaiting_payment", 500)
    app.advance(hours=1)
    assert (app.export("A")["state"], len(outcomes(app, "long")[0])) == ("paid", 1201)
    assert todo_types(app, "gap") == ["gap"]


def batch_cost(app, monkeypatch):
    store, cost = app.embedded.backend.store, Counter()
    with monkeypatch.context() as patch:
        for name in ("read", "commit", "scan", "scan_partitions"):

            async def counted(*arguments, call=getattr(store, name), name=name, **options):  # noqa: B008
                result = await call(*arguments, **options)
                cost.update({name: 1, "rows": len(getattr(result, "rows", ()))})
                return result

            patch.setattr(store, name, counted)
        app.advance(minutes=15)
    return cost


def test_the_batch_costs_the_same_beside_any_number_of_finished_keys(start, monkeypatch):
    jobs = Jobs()
    app = start(jobs.workflow)
    app.advance(hours=2)  # the batch looks at every key after a deployment
    app.send(*[tx("1", "note", f"waiting {n}") for n in range(100)])
    costs = []
    for finished in (range(100), range(100, 3000)):
        jobs.ready.update(map(str, finished))
        app.send(*[tx("1", "note", str(n)) for n in finished])
        app.advance(minutes=2)
        costs.append(batch_cost(app, monkeypatch))
    assert costs[0] == costs[1] and costs[0]["rows"] == 100


def test_a_batch_that_is_cut_short_carries_on_where_it_stopped(start, monkeypatch):
    monkeypatch.setattr(monitor, "_PAGE_ROWS", 4)
    monkeypatch.setattr(monitor, "_RUN_SECONDS", 0)
    jobs = Jobs()
    app = start(jobs.workflow)
    app.send(*[tx("1", "note", str(n)) for n in range(10)])
    jobs.overlaps.clear()
    app.advance(minutes=16)
    assert len(jobs.overlaps) == 4
    app.advance(minutes=30)
    assert {key for keys in jobs.overlaps for key in keys} == set(map(str, range(10)))


@pytest.mark.parametrize(
    ("states", "problem"),
    [
        ({"a": State(to=["typo"])}, "leads from 'a' to 'typo'"),
        ({"a": State(monitor=[rules.time_out(timedelta(1), "typo")])}, "to 'typo'"),
        ({"a": State(final=True), "b": State(final=True)}, "never reaches 'b'"),
        ({"a": State(to=["b", "c"]), "b": State(), "c": State(final=True)}, "no way out of 'b'"),
        ({"a": State(to=["b"]), "b": State(to=["a"])}, "no way out of 'a'"),
        ({"a": State(to=["a"], final=True)}, "goes on after 'a'"),
        ({"a": State(resting=True, polling=Backoff())}, "which has none"),
    ],
)
def test_a_lifecycle_is_checked_as_it_is_defined(states, problem):
    with pytest.raises(Misconfigured, match=problem):
        Lifecycle(Job, states)


def test_exit_enter_and_monitor_rules_run_in_that_order_and_circles_fail(start):
    ran = []

    def says(word, then=None):
        return [lambda job, context: ran.append(word) or then]

    states = {
        "a": State(
            enter=says("enter a"), monitor=says("watch a", "b"), exit=says("exit a"), to=["b"]
        ),
        "b": State(enter=says("enter b"), monitor=says("watch b", "a"), to=["a"], resting=True),
    }
    workflow = Workflow("orders", "orderId", [Lifecycle(Job, states)])
    workflow.op(when=NEW, name="note")(lambda job, op, context: None)
    app = start(workflow)
    app.send(tx("1", "note"))
    assert ran[:5] == ["enter a", "watch a", "exit a", "enter b", "watch b"]
    assert "circles" in app.hold("A").reason and app.entity("A") is None


def test_idle_time_runs_no_monitor_batches_and_misses_no_lost_alarm(start, monkeypatch):
    states = {"open": State(monitor=[rules.time_out(timedelta(days=300), "done")])}
    lifecycle = Lifecycle(Log, states | {"done": State(final=True)})
    workflow = Workflow("orders", "orderId", [lifecycle])
    workflow.op(when=NEW, name="note")(lambda log, op, context: None)
    app, batches = start(workflow), []
    monitor = app.engine.monitor
    monkeypatch.setattr(app.engine, "monitor", lambda: batches.append(app.now) or monitor())
    app.send(*notes("n"))
    due = app.now + timedelta(days=300)
    assert app.lose_scheduled_messages() == 1
    app.advance(days=365)
    assert timedelta(0) < app.entity("A").entered - due <= timedelta(minutes=16)
    assert len(batches) < 10
