"""Subqueues: a workflow's own use of them, and operators' moves."""

from datetime import timedelta

import pytest

from convoy import NEW, Entity, Lifecycle, Moment, Op, State, Workflow, rules
from tests.engine.kit import outcomes, tx
from tests.support.stored import stored


class Run(Entity):
    batches: list[list[str]] = []  # noqa: RUF012


class Item(Op):
    name: str
    at: Moment


async def process(run, context):
    items = sorted(await context.receive("items", Item), key=lambda item: item.at)
    run.batches.append([item.name for item in items])


runs = Workflow(
    "orders",
    "orderId",
    [
        Lifecycle(
            Run,
            {
                "collecting": State(monitor=[rules.time_out(timedelta(minutes=10), "idle")]),
                "idle": State(enter=[process], to=["collecting"], resting=True),
            },
        )
    ],
)


@runs.op(when=[NEW, "idle"], name="start")
def begin(run, op, context):
    return "collecting" if run.state == "idle" else None


@runs.op(when="collecting")
def item(run, op: Item, context):
    context.park("items")


@runs.op(when="collecting")
def end(run, op, context):
    return "idle"


def line(name, minute):
    return tx(name, "item", name=name, at=f"2027-01-01T09:{minute:02d}:00Z")


def counts(app):
    return {name: subqueue.count for name, subqueue in stored(app).head.subqueues.items()}


@pytest.fixture
def app(start):
    app = start(runs)
    app.send(tx("start", "start"), line("b", 2), line("c", 3), line("a", 1))
    return app


def move(app, id, source, destination):
    key = app.key("A")
    position = app.run(app.actions.position(key, id, source))
    return app.act(app.actions.move(key, source, position, destination))


def test_a_run_is_received_as_one_sorted_batch_at_its_end_message(app):
    assert counts(app) == {"items": 3}
    app.send(tx("end", "end"))
    assert (app.entity("A").batches, counts(app)) == ([["a", "b", "c"]], {})


def test_a_run_without_an_end_is_received_at_its_deadline(app):
    app.advance(minutes=10)
    assert app.entity("A").batches == [["a", "b", "c"]]


def test_the_next_run_holds_nothing_of_the_last(app):
    app.send(tx("end", "end"), tx("again", "start"), line("d", 0), tx("end again", "end"))
    assert app.entity("A").batches == [["a", "b", "c"], ["d"]]


def test_a_subqueue_appears_with_its_first_message_and_vanishes_with_its_last(app):
    move(app, "c", "items", "doubtful")
    assert counts(app) == {"items": 2, "doubtful": 1}
    move(app, "c", "doubtful", None)  # back to the parent queue, where its rule parks it again
    assert counts(app) == {"items": 3}
    assert outcomes(app) == (["start", "b", "a", "c"], [], [])


@pytest.mark.parametrize("destination", ["held", "rejected", "items/inner", "../devices"])
def test_subqueues_do_not_nest_and_the_engines_own_take_no_moves(app, destination):
    assert not move(app, "c", "items", destination).done
    assert counts(app) == {"items": 3}


def test_only_the_blocker_can_be_moved_out_of_a_held_keys_line(app):
    app.send(tx("bad", "item"), line("d", 4))
    assert not move(app, "d", "held", "later").done
    app.act(app.actions.move(app.key("A"), "held", app.hold("A").blocker, "later"))
    assert counts(app) == {"items": 4, "later": 1}


def test_parked_transactions_count_toward_their_queues_backlog(app):
    app.send(tx("bad", "item"), line("d", 4))
    census = app.run(app.engine.monitors["orders"].census())
    assert (census["parked"], census["held_keys"]) == (5, 1)
