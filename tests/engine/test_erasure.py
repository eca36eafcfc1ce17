"""An erasure leaves nothing against which a guess could be checked."""

import re

import pytest

from tests.engine.kit import add, create, outcomes, todo_types

NO_ID = {"orderId": "A", "op": "add", "amount": 7}


def hashes(app):
    rows = app.run(app.embedded.backend.store.scan("orders::A")).rows
    return {it for row in rows for it in re.findall(rb"\b[0-9a-f]{20,24}\b", row.data)}


def fill(app, lines):
    app.send(create(), NO_ID, id="first")
    for at in range(0, lines, 500):
        app.send(*(add(f"line-{n}", n) for n in range(at, min(at + 500, lines))))
    app.send(add("line-0", 99))
    assert len(hashes(app)) > lines


@pytest.mark.parametrize(("lines", "crash"), [(1, None), *((12_000, n) for n in (None, 0, 1, 2))])
def test_no_fingerprint_or_hash_of_content_is_left_and_every_id_is_still_known(app, lines, crash):
    fill(app, lines)
    if crash is not None:
        app.faults.crash_at_next("commit", after=True, skip=crash)
    assert app.act(app.actions.erase(app.key("A"))).done
    assert (hashes(app), app.faults.pending) == (set(), False)

    app.send(create(), NO_ID, id="first")
    app.send(*(add(f"line-{n}", 123456) for n in range(0, lines, 37)))
    [todo] = app.todos("A")
    assert (outcomes(app), todo.type, hashes(app)) == (([], [], []), "dropped", set())
    assert app.act(app.actions.close(app.key("A"), "dropped")).done


def test_an_erasure_takes_the_fingerprints_that_retention_keeps(start):
    app = start(settings={"CONVOY_RETENTION_DAYS": "1"})
    app.send(create(), add("a", 5), {"id": "d", "orderId": "A", "op": "delete"})
    app.advance(days=2)
    assert (app.export("A")["state"], len(hashes(app))) == ("erased", 3)
    app.act(app.actions.erase(app.key("A")))
    app.send(add("a", 6), add("new", 6))
    assert todo_types(app) == ["dropped", "rejected"]
