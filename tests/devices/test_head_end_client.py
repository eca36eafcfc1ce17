"""The client, in the real app, against a server on a loopback socket."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web

from convoy.core.execution.view import KeyView
from convoy.core.http import HttpReply
from convoy.core.keys import Key
from convoy.local.embedded import open_embedded
from convoy.local.loader import load_app
from convoy.ports import Message
from tests.devices.meters import DEFAULTS, RESPONSE_WAIT, command, scripted
from tests.support.web import serving

ROOT = Path(__file__).parents[2]
KEY = "not-a-real-key"


@asynccontextmanager
async def app_calling(handler):
    async with serving(handler) as port:
        url = f"http://127.0.0.1:{port}/requests?tenant=7"
        settings = {**DEFAULTS, "HEAD_END_URL": url, "HEAD_END_API_KEY": KEY}
        async with open_embedded(load_app(ROOT, settings=settings), timers=False) as embedded:
            yield embedded


async def test_a_request_is_repeated_then_polled_over_a_real_socket():
    calls = []

    async def head_end(request):
        body = await request.json() if request.method == "POST" else None
        calls.append((request.method, dict(request.query), dict(request.headers), body))
        said = {"communicationId": request.headers["Idempotency-Key"]}
        if len(calls) == 1:
            return web.Response(status=503)
        if body:
            return web.json_response({**said, "status": "pending"}, status=202)
        return web.json_response({**said, "status": "succeeded", "reading": 0.1})

    key = Key("devices", "M/1")
    transactions = [{"op": "register"}, command("c", "remoteDisconnect")]
    ledger = json.dumps({"deviceId": key.id, "transactions": transactions}).encode()
    async with app_calling(head_end) as embedded:
        await embedded.broker.send("ledger", [Message(ledger, "m", "test")])
        await embedded.drain(horizon_seconds=2)
        engine = embedded.app.convoy.engine(embedded.backend)
        state = (await engine.repository.load(key)).state
        record = await KeyView(state, engine.workflows["devices"]).export()

    assert (record["activities"][0]["state"], record["reading"]) == ("completed", "0.1")
    first, repeat, (method, query, poll_headers, _) = calls
    _, _, headers, body = first
    assert first == repeat
    assert (body["deviceId"], body["command"], body["counter"]) == ("M/1", "remoteDisconnect", 1)
    assert headers["Idempotency-Key"] == body["communicationId"]
    assert headers["Authorization"] == poll_headers["Authorization"] == f"Bearer {KEY}"
    assert method == "GET"
    assert query == {"tenant": "7", "deviceId": "M/1", "communicationId": body["communicationId"]}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (HttpReply(401, KEY.encode()), "status 401"),
        (HttpReply(302, b""), "status 302"),
        (HttpReply(200, b"<html>"), "breaks the contract"),
        (HttpReply(200, b"[]"), "breaks the contract"),
        (HttpReply(202, b'{"communicationId": "x", "status": "succeeded"}'), "breaks the contract"),
        (HttpReply(200, b'{"communicationId": "x", "status": "succeeded"}'), "another"),
    ],
)
def test_an_unsound_reply_is_never_taken_for_an_answer(meter, reply, reason):
    meter.register()
    meter.head_end.says = reply
    meter.ask("c", "remoteDisconnect")
    meter.wait(RESPONSE_WAIT)
    assert meter.end("c") == ("communication_error", "outcome unknown")
    assert reason in meter["c"]["reason"] and KEY not in meter["c"]["reason"]
    assert meter.record["connected"] is True


def test_a_reason_is_kept_short_and_without_the_api_key():
    with scripted(HEAD_END_API_KEY=KEY) as meter:
        meter.register()
        meter.hears("refused", reason=f"{KEY} may not do that" + "!" * 100_000)
        meter.ask("c", "remoteDisconnect")
        assert "*** may not do that" in meter["c"]["reason"] and len(meter["c"]["reason"]) < 300
