"""Lists and pages cost the same however many keys are stored."""

from collections import Counter
from functools import partial

import pytest

from convoy.core.jsontext import encode
from convoy.core.storage.pages import HEAD
from convoy.ports import Write
from tests.operate.desk import Desk, order, tabs


def store_orders(app, numbers):
    for start in range(0, len(numbers), 500):
        app.send(*[{"orderId": f"done-{n}", "op": "create"} for n in numbers[start : start + 500]])


async def copy_an_order(app, numbers):
    """Far quicker than sending them, and the same in the store."""
    head = (await app.engine.repository.load(app.key("done-0"))).state.head
    for n in numbers:
        head.key = app.key(f"done-{n}")
        await app.embedded.backend.store.commit(head.key.partition, [Write(HEAD, encode(head))])


def make_trouble(app):
    app.send(*[each for n in range(70) for each in order(f"held-{n}", "x", "1")], "unreadable")


def reads(app):
    ops, key = app.operations, app.key("held-1")
    return {
        "status": ops.overview.status,
        "causes": lambda: ops.overview.causes("todos"),
        "held": ops.overview.held,
        "held, no match": lambda: ops.overview.held(error="nothing like it"),
        "todos": ops.overview.todos,
        "subqueues": ops.overview.subqueues,
        "unreadables": ops.unreadables.open,
        "key": lambda: ops.keys.show(key),
        "history": lambda: ops.keys.history(key),
        "bulk preview": lambda: ops.bulk.act("retry", "orders", preview=True),
        "export page": lambda: ops.keys.export_page("orders"),
    }


def costs(app, monkeypatch):
    store, counts, found = app.engine.backend.store, Counter(), {}

    def counting(name, call):
        async def counted(*arguments, **options):
            result = await call(*arguments, **options)
            counts.update({name: 1, "rows": len(getattr(result, "rows", ()))})
            return result

        return counted

    with monkeypatch.context() as patch:
        for name in ("read", "scan", "scan_partitions"):
            patch.setattr(store, name, counting(name, getattr(store, name)))
        for name, read in reads(app).items():
            app.run(read())
            found[name] = counts.copy()
            counts.clear()
    return found


def test_store_calls_and_rows_do_not_grow_with_the_stored_orders(monkeypatch):
    with Desk() as app:
        make_trouble(app)
        store_orders(app, range(1000))
        before = costs(app, monkeypatch)

        store_orders(app, range(1000, 1500))
        app.run(copy_an_order(app, range(1500, 100_000)))

        assert costs(app, monkeypatch) == before
        assert all(0 < cost.total() < 400 for cost in before.values())
        assert [name for name in before if before[name]["scan_partitions"]] == ["export page"]


@pytest.mark.parametrize("lanes", ["0", "4"])
def test_a_page_of_a_bulk_action_is_one_send_with_a_message_for_each(monkeypatch, lanes):
    with Desk(settings={"CONVOY_LANES": lanes}) as app:
        app.send(*[each for n in range(70) for each in order(f"held-{n}", "x", "1")])
        bus, sent = app.engine.backend.bus, []

        async def send(queue, messages, send=bus.send):
            sent.append(len(messages))
            await send(queue, messages)

        monkeypatch.setattr(bus, "send", send)
        app.do(app.operations.bulk.act("skip", "orders"))

        assert (sent, app.all(app.operations.overview.held)) == ([70], [])


@pytest.mark.parametrize(("action", "op"), [("dismiss", "refuse"), ("move", "stash")])
def test_a_confirmed_page_reads_only_its_own_stretch_of_a_long_key(monkeypatch, action, op):
    with Desk(tabs({})) as app:
        for at in range(0, 2000, 500):
            app.send(
                *[{"id": n, "tabId": "T", "op": op, "note": "x" * 400} for n in range(at, at + 500)]
            )
        act = partial(app.operations.bulk.act, action, "tabs", preview=True)
        act = partial(act, source="later") if action == "move" else act
        tokens = [it.token for it in app.all(act)][1000:1020:2]
        store, reads = app.engine.backend.store, []

        async def read(partition, name, read=store.read):
            reads.append(name)
            return await read(partition, name)

        monkeypatch.setattr(store, "read", read)

        assert [it.token for it in app.run(act(only=tokens)).items] == tokens
        assert len(reads) < 8
