"""What comes for a key whose head is ruined waits, until the head is put back or it is erased."""

import asyncio

import pytest

from convoy import Convoy
from convoy.core import jsontext
from convoy.ports import Message, Write
from convoy.testing import Harness


@pytest.fixture(params=["0", "1"], ids=["sessions", "lanes"])
def lanes(request):
    return request.param


@pytest.fixture(params=[b"?", b'{"format":2}'])
def ruin(request, lanes):
    """The app, the ids that it has applied, and the head as it was. `2` and `3` have come since."""
    convoy, applied = Convoy(), []

    @convoy.handler("erp")
    async def post(posting: dict, context):
        applied.append(posting["id"])

    with Harness(convoy, settings={"CONVOY_LANES": lanes}) as app:
        app.send({"id": "1", "key": "A"})
        store = app.embedded.backend.store
        sound = app.run(store.read("erp::A", "head")).data
        app.run(store.commit("erp::A", [Write("head", request.param)]))
        for id, key in ("2", "A"), ("3", "A"), ("other", "B"):
            message = Message(jsontext.write({"id": id, "key": key}), id, "ledger")
            app.run(app.embedded.broker.send("ledger", [message]))
            app.run(asyncio.sleep(1))
        app.run(asyncio.sleep(300))
        assert applied == ["1", "other"]
        yield app, applied, sound


def test_all_applies_in_order_once_the_head_is_back(ruin):
    app, applied, sound = ruin
    app.run(app.embedded.backend.store.commit("erp::A", [Write("head", sound)]))
    app.advance(minutes=2)
    while hold := app.hold("A"):  # a lane has gone on without them
        assert hold.type == "recovered"
        app.act(app.actions.retry(app.key("A")))
    assert applied == ["1", "other", "2", "3"]


def test_an_erasure_ends_the_wait_and_applies_none(ruin):
    app, applied, _ = ruin
    app.act(app.actions.erase(app.key("A")))
    app.advance(minutes=20)
    assert (applied, app.export("A")["state"]) == (["1", "other"], "erased")
    assert app.run(app.embedded.broker.depth("erp")).active == 0
    assert "lost_sends" in [it.type for it in app.todos("A")]
