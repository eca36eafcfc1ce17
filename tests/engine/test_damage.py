"""A key that has lost a page is held alone, and loses nothing more."""

import pytest

from convoy.operate.operations import Operations
from convoy.ports import Write
from tests.engine.kit import add, create, outcomes, todo_types

LINES = [add(f"a{n}", description="SECRET " * 10) for n in range(2000)]


@pytest.fixture
def app(start):
    app = start()
    app.send(create())
    for at in range(0, len(LINES), 500):
        app.send(*LINES[at : at + 500])
    return app


def rows(app, prefix=""):
    found = app.run(app.embedded.backend.store.scan("orders::A")).rows
    return [row for row in found if row.name.startswith(prefix)]


def write(app, *writes):
    for each in writes:
        app.run(app.embedded.backend.store.commit("orders::A", [each]))
    app.restart()


def damage(app, prefix, data=None):
    pages = rows(app, prefix)
    write(app, *(Write(page.name, data) for page in pages))
    return [Write(page.name, page.data) for page in pages]


@pytest.mark.parametrize("data", [None, b"\xff garbage", b'{"format":2,"version":0,"node":{}}'])
@pytest.mark.parametrize("tree", ["i", "p"])
def test_it_holds_that_key_alone_and_all_applies_in_order_once_the_page_is_back(app, tree, data):
    backup, began = damage(app, tree, data), app.now
    later = [add(f"b{n}", description="x" * 500) for n in range(300)]
    app.send(LINES[3], *later[:200])
    app.send(*later[200:], create(order="a"))  # which shares its session

    operations = Operations(app.admin, "the test")
    [held] = app.run(operations.overview.held()).items
    assert (held.hold.kind, f"row {tree}0" in held.hold.reason) == ("damaged", True)
    assert app.run(operations.overview.status()).todo_types == {"damaged": 1}
    assert app.run(operations.keys.show(app.key("A"))).hold == held.hold
    assert app.export("A") == {"orderId": "A", "customerId": None, "state": "damaged"}
    assert (app.export("a")["state"], (app.now - began).seconds) == ("open", 0)
    assert "damaged" in app.act(app.actions.skip(app.key("A"))).detail
    assert not app.act(app.actions.retry(app.key("A"))).done

    write(app, *backup)
    assert app.act(app.actions.retry(app.key("A"))).done
    ids = [each["id"] for each in (create(), *LINES, *later)]
    assert (outcomes(app), app.export("A")["total"]) == ((ids, [], []), "2300")
    assert (app.todos("A"), app.hold("A"), rows(app, "w")) == ([], None, [])
    assert app.run(Operations(app.admin, "the test").overview.held()).items == []


@pytest.mark.parametrize("skip", range(6))
def test_the_monitor_batch_finds_the_page_and_a_crash_meanwhile_loses_nothing(app, skip):
    app.send(add("bad", "1,5"))
    backup = damage(app, "i")
    for transaction in (LINES[3], add("bad", 5), add("next", 10)):
        app.send(transaction)
    app.advance(hours=1)
    assert todo_types(app) == ["damaged", "poison"]

    write(app, *backup)
    app.faults.crash_at_next("commit", after=True, skip=skip)
    app.advance(minutes=20)
    assert (outcomes(app)[0][-2:], app.export("A")["total"]) == (["bad", "next"], "2015")
    assert (app.todos("A"), app.faults.pending) == ([], False)


def test_a_damaged_key_can_be_erased(app):
    damage(app, "i")
    app.send(LINES[3])
    assert app.act(app.actions.erase(app.key("A"))).done
    assert (app.export("A")["state"], app.hold("A"), app.todos("A")) == ("erased", None, [])
    assert not any(b"SECRET" in row.data for row in rows(app))
