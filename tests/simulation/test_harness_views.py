"""What a `Harness` shows, by the attributes that docs/reference/testing.md lists."""

import json
from datetime import timedelta

import pytest

from convoy import NEW, Backoff, Entity, Lifecycle, Op, State, Workflow, rules
from convoy.testing import Acted, Blocked, Harness, Judged, Moved, Polled


class Job(Entity):
    pass


def look(job, context):
    raise OSError("the probe is down")


noted = rules.raise_todo("new", "Have a look.", role="desk")
states = {
    "open": State(enter=[noted], to=["watched"], resting=True),
    "watched": State(monitor=[look], deferred=True, resting=True),
}
jobs = Workflow("jobs", "jobId", [Lifecycle(Job, states)], retry=Backoff(first=60))
jobs.op(when=NEW, name="open")(lambda job, op, context: None)
jobs.op(when="open", name="watch")(lambda job, op, context: "watched")


@jobs.op(when="open")
def fail(job, op: Op, context):
    raise OSError("the ERP is down")


OPEN = {"id": "t1", "jobId": "J", "op": "open", "sequence": 1}


@pytest.fixture
def app():
    with Harness(jobs) as app:
        app.send(OPEN)
        yield app


def last(app, kind):
    return [entry for entry in app.history("J") if isinstance(entry, kind)][-1]


def test_a_transaction_and_the_move_that_it_made(app):
    judged = last(app, Judged)
    it = judged.transaction
    assert (judged.at, judged.outcome, judged.reason) == (app.now, "applied", None)
    assert (it.id, it.op, it.sequence, it.received_at) == ("t1", "open", 1, app.now)
    assert json.loads(bytes(it.fields)) == OPEN
    assert last(app, Moved) == Moved(at=app.now, kind="job", id="J", source=None, target="open")


def test_a_hold_and_its_entry(app):
    app.send({"id": "t2", "jobId": "J", "op": "fail", "sequence": 2})
    hold = app.hold("J")
    assert (hold.kind, hold.transaction, hold.attempts) == ("retrying", "t2", 1)
    assert hold.since == app.now < hold.retry_at <= app.now + timedelta(minutes=1)
    assert "the ERP is down" in hold.reason
    assert last(app, Blocked) == Blocked(
        at=app.now, type="retrying", transaction="t2", reason=hold.reason, attempts=1
    )
    assert app.act(app.actions.skip(app.key("J"), hold.blocker)).done
    assert app.hold("J") is None


def test_a_todo_is_closed_by_its_cause(app):
    [todo] = app.todos("J")
    assert (todo.type, todo.role, todo.text) == ("new", "desk", "Have a look.")
    assert (todo.opened, todo.transaction, todo.closable) == (app.now, None, True)

    acted = app.act(app.actions.close(app.key("J"), todo.cause))
    assert (acted.at, acted.kind, acted.by, acted.done) == (app.now, "close", "the test", True)
    assert (last(app, Acted), app.todos("J")) == (acted, [])


def test_a_monitor_run_that_fails_shows_its_error(app):
    app.send({"id": "t2", "jobId": "J", "op": "watch", "sequence": 2})
    polled = last(app, Polled)
    assert (polled.at, polled.kind, polled.id) == (app.now, "job", "J")
    assert "the probe is down" in polled.error
