"""A handler that reads somebody else's queue, and is given each body as it was sent."""

import asyncio
import base64
from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict

from convoy import Convoy, Reject, errors
from convoy.core import jsontext
from convoy.core.storage.messages import FORMAT, Action, Pack, Sweep
from convoy.operate.operations import Operations
from convoy.ports import Message, QueueOptions
from convoy.testing import Harness
from tests.engine.kit import create, judged, outcomes, todo_types
from tests.support.stored import every_byte

LOADED = {
    **{"id": "same", "op": "convoy.test", "workflow": "other", "customer_id": "c", "key": "k"},
    **{"sequence": 7, "endOfSequence": True, "transactions": [{"id": "x"}], "eventId": "e"},
    **{"ack": "rubbish", "receiveBy": "2001-01-01T00:00:00Z", "responseQueue": "nowhere"},
    **{"convoy.body": {}, "convoy.flaw": "x", "convoy.alias": "y", "type": "pack", "format": 99},
    **{"net": Decimal("0.10"), "Net": None},
}


class Erp:
    def __init__(self, name="erp", **options):
        self.bodies, self.convoy = [], Convoy()

        @self.convoy.handler(name, **options)
        async def post(posting: dict, context):
            if posting.get("refused"):
                raise Reject("no")
            self.bodies.append(posting)


@pytest.mark.parametrize("name", ["erp", "postings"])
def test_no_field_of_a_body_means_anything_to_the_engine(start, name):
    erp = Erp(name, queue="postings")
    app = start(erp.convoy)
    bodies = [LOADED, LOADED | {"customer_id": "d"}, LOADED, {}]
    app.send_to("postings", *bodies, session="A")
    assert erp.bodies == bodies
    assert (len(outcomes(app)[0]), todo_types(app), app.unreadables()) == (4, [], [])


def test_a_model_is_given_every_field(start):
    class Posting(BaseModel):
        model_config = ConfigDict(extra="allow")

    convoy, bodies = Convoy(), []

    @convoy.handler("erp", queue="postings")
    async def post(posting: Posting, context):
        bodies.append(posting.model_dump())

    start(convoy).send_to("postings", LOADED, session="A")
    assert bodies == [LOADED]


@pytest.mark.parametrize("name", ["Acct-1", "Οδος-1"])
def test_a_session_id_in_any_case_is_one_key_through_every_door(start, name):
    erp = Erp(queue="postings")
    erp.convoy.source("hook")(lambda message: message.json())
    app = start(erp.convoy)
    app.send_to("postings", b"junk", session=name)
    app.send_to("postings", {"n": 1}, session=name.upper())
    app.send({"key": name.upper(), "n": 2}, {"id": "plain", "op": "x", "key": name, "n": 3})
    assert app.post("hook", {"key": name.swapcase(), "n": 4}).status_code == 202
    app.send_to("postings", {"n": 5}, session="".join(it.lower() for it in name.upper()))
    assert not erp.bodies

    key = app.run(Operations(app.admin, "me").find("erp", name))
    app.act(app.actions.skip(key))
    assert [it["n"] for it in erp.bodies] == [1, 2, 3, 4, 5]


def test_only_what_differs_in_case_alone_is_one_key(start):
    app = start(Erp(queue="postings").convoy)
    app.send_to("postings", b"junk", session="Maße")
    app.send_to("postings", {}, session="Masse")
    assert len(outcomes(app, "MASSE")[0]) == 1


def test_a_key_that_is_taken_from_the_body_keeps_its_case(start):
    app = start(Erp(queue="postings", key="account").convoy)
    app.send_to("postings", {"account": "A"}, {"account": "a"}, session="s")
    assert [len(outcomes(app, id)[0]) for id in "Aa"] == [1, 1]


@pytest.mark.parametrize("sessions", [True, False])
def test_the_key_and_the_id_can_be_paths(start, sessions):
    feed = {"topic": "t", "subscription": "s", "sessions": sessions}
    app = start(Erp(key="data.accounts.0", id="id", **feed).convoy)
    first, second = ({"id": id, "data": {"accounts": ["A"]}} for id in (7, "b"))
    app.send_to("t", first, second, first, second | {"sequence": 1}, session="any")
    assert outcomes(app) == (["7", "b"], ["b"], [])


@pytest.mark.parametrize(
    ("body", "cause", "kept"),
    [
        (b"<xml/>", "not JSON", {"text": "<xml/>"}),
        (b"\xff\x00\xfe", "not JSON", {"base64": base64.b64encode(b"\xff\x00\xfe").decode()}),
        (b"[1]", "a JSON object", {"text": "[1]"}),
        (b'{"n": 1}', "it has no meta.ref", {"n": 1}),
        (b'{"meta": {"ref": []}}', "not text or a whole number", {"meta": {"ref": []}}),
    ],
)
def test_a_flawed_message_holds_its_sessions_key_until_it_is_replaced(start, body, cause, kept):
    erp = Erp(queue="postings", id="meta.ref")
    app = start(erp.convoy)
    app.send_to("postings", body, {"meta": {"ref": "b"}}, session="A")
    assert cause in app.hold("A").reason
    assert not erp.bodies
    app.act(app.actions.replace(app.key("A"), LOADED))
    assert erp.bodies == [LOADED, {"meta": {"ref": "b"}}]
    assert jsontext.parse(bytes(judged(app)[0].transaction.fields)) == kept


@pytest.mark.parametrize(
    ("options", "body", "cause"),
    [
        ({"key": "data.account"}, {"data": 1}, "it has no data.account"),
        ({"key": "account"}, {"account": True}, "not text or a whole number"),
        ({"key": "account"}, b"junk", "not JSON"),
        ({}, {}, "no session ID"),
    ],
)
def test_a_message_with_no_key_is_kept(start, options, body, cause):
    app = start(Erp(queue="postings", **options).convoy)
    app.send_to("postings", body, session="")
    [kept] = app.unreadables()
    assert (kept.source, cause in kept.reason) == ("erp", True)


@pytest.mark.parametrize(("key", "status"), [("account", 202), (None, 404)])
def test_it_takes_posts_only_if_it_can_find_their_keys(start, key, status):
    app = start(Erp(queue="postings", key=key).convoy)
    assert app.post("erp", {"account": "A"}).status_code == status
    assert not app.unreadables()


def test_a_correction_is_given_as_it_is_written_unless_it_names_another_key(start):
    erp = Erp(queue="postings", key="data.account")
    app = start(erp.convoy)
    app.send_to("postings", {"data": {"account": "A"}, "refused": True}, session="s")
    key, [id] = app.key("A"), outcomes(app)[1]
    position = app.run(app.actions.position(key, id))
    with pytest.raises(errors.Malformed, match="not meant for"):
        app.act(app.actions.correct(key, position, {"data": {"account": "B"}}))
    app.act(app.actions.correct(key, position, LOADED))
    assert (erp.bodies, outcomes(app)) == ([LOADED], ([id], [], []))


def test_it_can_be_ordered_by_a_field_of_the_body(start):
    erp = Erp(queue="postings", order_by="sequence", window=10)
    app = start(erp.convoy)
    app.send_to("postings", {"sequence": 30}, {"sequence": 7}, session="A")
    app.advance(seconds=11)
    assert erp.bodies == [{"sequence": 7}, {"sequence": 30}]


def test_erasure_removes_its_bodies(start):
    app = start(Erp(queue="postings").convoy)
    app.send_to("postings", {"name": "Ann-1"}, b"Ann-2", {"name": "Ann-3" * 50_100}, session="A")
    assert b"Ann-3" in every_byte(app)
    app.act(app.actions.erase(app.key("A")))
    assert b"Ann-" not in every_byte(app)


def test_erasure_leaves_what_others_have_queued(start):
    app = start(Erp(queue="postings", key="account").convoy)
    app.send_to("postings", {"account": "A"}, session="A")
    app.faults.outage("postings", minutes=5)
    app.run(app.embedded.broker.send("postings", [Message(b'{"account": "B"}', "m", "A")]))
    app.run(app.embedded.sent.forget(app.key("A")))
    app.settle()
    assert len(outcomes(app, "B")[0]) == 1


def test_its_own_queue_has_another_name_only_where_the_two_would_collide():
    assert Erp("erp", queue="postings").convoy.queues == ("ledger", "erp")
    assert Erp("erp", queue="ERP").convoy.queues == ("ledger", "erp.convoy")
    assert Erp("erp", topic="erp", subscription="s").convoy.queues == ("ledger", "erp.convoy")


def test_adding_a_queue_strands_nothing(start, tmp_path):
    with Harness(Erp().convoy, data=tmp_path) as before:
        before.faults.fail_next("read", to="!paused", times=1000)  # which stops the consumer
        old = jsontext.write({"id": "old", "key": "A"})
        before.run(before.embedded.broker.send("ledger", [Message(old, "m", "s")]))
        before.run(asyncio.sleep(1))
        assert before.run(before.admin.depth("erp")).active == 1
    erp = Erp(queue="postings", ignore_case=False)
    app = start(erp.convoy, data=tmp_path)
    app.send_to("postings", {"n": 1}, session="A")
    app.send({"id": "new", "key": "A"})
    assert [it.get("id") for it in erp.bodies] == ["old", None, "new"]
    assert len(outcomes(app, "A")[0]) == 3


BY_SESSION, BY_FIELD = {"queue": "postings"}, {"queue": "postings", "key": "key"}


@pytest.mark.parametrize(
    ("old", "new", "ignored"),
    [({}, BY_SESSION, False), (BY_SESSION, BY_FIELD, True), (BY_SESSION, {}, True)],
)
def test_no_deployment_lets_a_key_with_capitals_overtake_its_hold(
    start, tmp_path, caplog, old, new, ignored
):
    with Harness(Erp(on_reject="hold", **old).convoy, data=tmp_path) as app:
        app.send({"id": "first", "key": "Acct", "refused": True})
    erp, second = Erp(**new), {"id": "second", "key": "Acct"}
    with Harness(erp.convoy, data=tmp_path) as app:
        message = Message(jsontext.write(second), "m", "Acct")
        app.run(app.embedded.broker.send(new.get("queue", "ledger"), [message]))
        app.run(asyncio.sleep(5))
        assert (erp.bodies, f"ignore_case={ignored}" in caplog.text) == ([], True)
        with pytest.raises(errors.Misconfigured, match=f"ignore_case={ignored}"):
            app.submit({"id": "third", "key": "Acct"})

    mended = Erp(ignore_case=ignored, **new)
    app = start(mended.convoy, data=tmp_path)
    app.advance(minutes=2)
    assert mended.bodies == []
    app.act(app.actions.skip(app.key("Acct")))
    assert mended.bodies == [second]


def test_an_operators_draft_of_a_handler_does_not_bind_its_deployment(start, tmp_path):
    with Harness(data=tmp_path) as app:
        app.send(create())
        draft = Convoy([*app.admin.workflows.values()])
        draft.handler("erp", queue="postings")(lambda body, context: None)
        app.run(Operations(draft.admin(app.embedded.backend), "me").control.sweep("orders"))
    erp = Erp(**BY_FIELD)
    app = start(erp.convoy, data=tmp_path)
    app.run(app.embedded.broker.send("postings", [Message(b'{"key": "A"}', "m", "A")]))
    app.run(asyncio.sleep(5))
    assert erp.bodies == [{"key": "A"}]


@pytest.mark.parametrize(("old", "new"), [("postings", "erp"), ("erp", "postings")])
def test_no_deployment_makes_one_queue_both_convoys_and_others(start, tmp_path, caplog, old, new):
    with Harness(Erp(queue=old).convoy, data=tmp_path) as app:
        app.send_to(old, {"n": 1}, session="A")
    erp = Erp(queue=new)
    app = start(erp.convoy, data=tmp_path)
    app.run(app.embedded.broker.send("erp", [Message(b"{}", "left behind", "A")]))
    app.run(asyncio.sleep(5))
    assert (erp.bodies, app.unreadables()) == ([], [])
    assert app.run(app.embedded.broker.depth("erp")).active == 1
    assert "would move Convoy's own queue" in caplog.text


def test_what_looks_like_convoys_own_request_is_a_body_like_any_other(start):
    erp = Erp(queue="erp")
    app = start(erp.convoy)
    to = {"format": FORMAT, "key": app.key("other")}
    transaction = {"id": "1", "op": "", "fields": {}, "at": 0, "place": [1, 0]}
    requests = [Pack([transaction], **to), Action("x", "erase", "me", **to), Sweep(**to)]
    bodies = [*map(jsontext.encode, requests)]
    app.send_to("erp", *bodies, session="A")
    assert erp.bodies == [*map(jsontext.parse, bodies)]
    assert [it.id for it in app.keys("erp")] == ["a"]


@pytest.mark.parametrize("sessions", [True, False])
@pytest.mark.parametrize("stop", ["pause", "hold"])
def test_nothing_expires_in_its_queue_while_it_stands_still(start, sessions, stop):
    erp = Erp(queue="postings", key="key", sessions=sessions, on_reject="hold")
    discarding = QueueOptions(sessions, time_to_live=60, dead_letters_on_expiry=False)
    app = start(erp.convoy, queues={"postings": discarding})
    control = Operations(app.admin, "me").control
    if stop == "pause":
        app.run(control.pause("erp"))
    else:
        app.send({"id": "first", "key": "A", "refused": True})
    app.send_to("postings", {"key": "A"}, session="A")
    app.advance(hours=1)
    assert not erp.bodies
    app.run(control.resume("erp") if stop == "pause" else app.actions.skip(app.key("A")))
    app.settle()
    assert erp.bodies == [{"key": "A"}]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"id": "ref"}, "reads no queue"),
        ({"queue": "q", "sessions": False}, "needs a `key`"),
        ({"queue": "q", "key": "data..id"}, "must be a path"),
        ({"queue": "q", "key": "$.data.id"}, "must be a path"),
        ({"queue": "q", "id": "lines[0].id"}, "must be a path"),
        ({"queue": "q", "id": 3}, "must be a path"),
        ({"ignore_case": "no"}, "True or False"),
        ({"queue": "ledger"}, "Convoy's own queue"),
    ],
)
def test_a_wrong_definition_is_refused(options, complaint):
    with pytest.raises(errors.Misconfigured, match=complaint):
        Erp(**options)
