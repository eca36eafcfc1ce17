"""What an operator sees."""

import pytest

from convoy.core.errors import Malformed, Unavailable
from convoy.operate import paging
from convoy.operate.lookup import NotFound
from tests.operate.desk import Desk, order, tabs


@pytest.fixture
def app():
    with Desk() as app:
        yield app


def test_status_counts_parked_transactions_in_their_queues_backlog(app):
    app.send(*order("old", "1,5", "2"), *order("fine", "1"))
    began = app.now
    app.advance(minutes=5)
    app.send(*order("new", "x"), {"op": "create"})

    status = app.run(app.operations.overview.status())

    queue = next(queue for queue in status.queues if queue.name == "orders")
    assert (queue.active, queue.parked, queue.backlog, queue.dead_letters) == (0, 3, 3, 0)
    orders = status.workflows[0]
    assert (orders.held_keys, orders.todos, orders.paused) == (2, 2, False)
    assert (orders.oldest.key.id, orders.oldest.since) == ("old", began)
    assert (status.todos, status.todo_types) == (3, {"poison": 2, "unreadable": 1})
    assert status.complete


def test_status_still_tells_what_waits_when_the_broker_gives_no_depths(app, monkeypatch):
    async def depth(queue):
        raise Unavailable("no right to manage queues")

    app.send(*order("A", "x"))
    monkeypatch.setattr(app.engine.backend.bus, "depth", depth)

    status = app.run(app.operations.overview.status())

    queue = status.queues[1]
    assert (queue.active, queue.backlog, queue.parked) == (None, None, 1)
    assert queue.error == "no right to manage queues"


@pytest.mark.parametrize("limit", [1, 2, 3, 50])
def test_pages_of_any_size_give_each_item_once(app, limit):
    modify = {"op": "modify", "target": "nothing", "amount": 1}
    for id in "ABC":
        app.send(*order(id), *[{"orderId": id, **modify}] * 3, {"orderId": id, "op": "what"})
    app.send({"a": 1}, {"b": 2})
    ops, key = app.operations, app.key("A")

    todos = app.all(ops.overview.todos, limit=limit)

    assert len({(todo.key, todo.cause) for todo in todos}) == len(todos) == 14
    assert [held.key.id for held in app.all(ops.overview.held, limit=limit)] == ["A", "B", "C"]
    assert len(app.all(ops.unreadables.open, limit=limit)) == 2
    assert len(app.all(ops.unreadables.kept, limit=limit)) == 2
    assert len(app.all(ops.keys.todos, key, limit=limit)) == 4
    assert len(app.all(ops.keys.subqueue, key, "rejected", limit=limit)) == 3
    assert len(app.all(ops.keys.export_page, "orders", limit=limit)) == 3
    numbers = [event.number for event in app.all(ops.keys.history, key, limit=limit)]
    assert numbers == sorted(set(numbers), reverse=True)
    assert len(numbers) == len(app.history("A"))


def test_a_filter_that_matches_little_ends_its_page_early_and_goes_on(app, monkeypatch):
    monkeypatch.setattr(paging, "_MAX_LOOKS", 2)
    app.send(*[each for n in range(9) for each in order(n, "x")], *order("z", "1,5"))
    held = app.operations.overview.held

    first = app.run(held(error="COMMA", limit=1))

    assert first.items == [] and first.cursor
    assert [each.key.id for each in app.all(held, error="COMMA", limit=1)] == ["z"]


def test_todos_are_chosen_by_type_role_and_customer():
    with Desk(tabs({"up": True})) as app:
        app.send({"tabId": 1, "op": "flag", "customerId": "c"}, {"tabId": 2, "op": "refuse"}, 7)

        def types(**wanted):
            return [todo.type for todo in app.all(app.operations.overview.todos, **wanted)]

        assert types(role="finance") == types(customer="c") == ["review"]
        assert types(role="operations") == ["rejected", "unreadable"]
        assert types(type="unreadable") == ["unreadable"]
        assert types(workflow="tabs", type="rejected") == ["rejected"]


def test_a_key_shows_what_blocks_it_and_what_waits_behind(app):
    app.send(*order("PO/1#?", "1.10", "1,5", "3", customerId="acme"))

    detail = app.run(app.operations.keys.show(app.operations.key("orders", "PO/1#?", "acme")))

    assert (detail.state, detail.hold.type, detail.blocking.id) == ("open", "poison", "t2")
    assert b'"1,5"' in bytes(detail.blocking.fields)
    assert [each.transaction.id for each in detail.waiting.items] == ["t2", "t3"]
    assert b'"total":"1.10"' in bytes(detail.entities[0].fields)
    assert [todo.type for todo in detail.todos.items] == ["poison"]


def test_a_long_history_is_read_back_whole_across_its_stored_pages(app):
    app.send(*order("A", *["1"] * 1500))

    events = app.all(app.operations.keys.history, app.key("A"), limit=400)

    ids = [event.subject for event in events if event.type == "transaction"]
    assert ids == [f"t{n}" for n in reversed(range(1501))]


def test_a_key_offers_its_workflows_operator_ops_with_their_schemas():
    with Desk(tabs({"up": True})) as app:
        app.send({"tabId": 1, "op": "call"})

        [op] = app.run(app.operations.keys.show(app.key("1"))).operator_ops

        assert (op.name, op.description) == ("credit", "Give the customer something back.")
        assert op.schema["required"] == ["amount"]


def test_a_test_message_is_traced_and_left_out_of_the_export(app):
    app.send(*order("A", "1"))
    control = app.operations.control

    sent = app.run(control.send_test("orders"))
    app.settle()
    trace = app.run(control.trace(sent.key.key))

    assert (sent.arrived, trace.arrived) == (False, True)
    assert [hop.place for hop in trace.hops] == ["operator", "ledger queue", "orders consumer"]
    assert app._all(app.operations.keys.export("orders")) == [app.export("A")]
    assert app.all(app.operations.keys.export_page, "orders") == [app.export("A")]


def test_mistakes_get_errors_that_name_the_next_step(app):
    ops = app.operations
    with pytest.raises(NotFound, match="this app has orders"):
        ops.key("order", "A")
    with pytest.raises(NotFound, match="check its spelling and its customer"):
        app.run(ops.keys.show(app.key("A")))
    with pytest.raises(Malformed, match="start again without it"):
        app.run(ops.overview.held(cursor="nonsense"))
    with pytest.raises(Malformed, match="from 1 to 1,000"):
        app.run(ops.overview.todos(limit=0))
