"""What comes for a key whose head is ruined waits, until the head is put back or it is erased."""

import asyncio

import pytest

from convoy import Convoy
from convoy.core import jsontext
from convoy.core.outgoing import sends
from convoy.core.storage.messages import FORMAT
from convoy.operate.keys import Keys
from convoy.ports import Message, Write
from convoy.testing import Harness
from tests.engine.test_sends import Post, do, got, state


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


def test_a_replay_after_the_erasure_is_rejected_and_does_not_apply_again(ruin):
    app, applied, _ = ruin
    app.act(app.actions.erase(app.key("A")))
    app.advance(minutes=20)
    app.send({"id": "1", "key": "A"})
    assert applied == ["1", "other"]
    assert "1" in app.export("A")["rejected"]


@pytest.mark.parametrize("head", [b"?", b'{"format":%d}' % (FORMAT + 1)])
def test_a_page_of_the_export_has_a_key_that_cannot_be_opened_as_damaged(head):
    convoy = Convoy()

    @convoy.handler("erp")
    async def post(posting: dict, context): ...

    with Harness(convoy) as app:
        app.send(*({"id": "1", "key": it, "customerId": "C"} for it in "AB"))
        app.run(app.embedded.backend.store.commit("erp:C:A", [Write("head", head)]))
        unopened, sound = app.run(Keys(app.admin).export_page("erp")).items
    assert unopened == {"key": "A", "customerId": "C", "state": "damaged"}
    assert (sound["key"], sound["applied"]) == ("B", ["1"])


@pytest.mark.parametrize("comes", ["before", "after"])
def test_a_repeat_of_a_send_that_had_applied_does_not_bounce(start, lanes, comes):
    post = Post()
    post.sends("pay", "B", "money", back=True)
    post.sends("pay again", "B", "more", back=True)
    app = start(post.workflow, settings={"CONVOY_LANES": lanes})
    app.send(do("A", "pay"))
    assert got(app, "B") == ["money"]
    app.run(app.embedded.backend.store.commit("boxes::B", [Write("head", b"?")]))

    async def repeat(sender):
        made = [it async for it in sends.recorded(sender)]
        await app.admin._engine.router.send([*sends.as_packs(made, 1)])
        await asyncio.sleep(1)

    if comes == "before":
        app.run(repeat(state(app, "A")))
    app.act(app.actions.erase(app.key("B")))
    app.advance(minutes=20)
    if comes == "after":
        app.run(repeat(state(app, "A")))
    app.send(do("A", "pay again"))

    assert got(app, "A") == ["pay", "pay again", "more back"]
    assert any("may have applied before" in it.text for it in app.todos("B"))
