"""JSON has no NaN and no infinity, and neither may quietly become null."""

import re
from dataclasses import dataclass
from decimal import Decimal
from math import inf, nan

import pytest

from convoy import Convoy, errors
from tests.engine.kit import outcomes


@dataclass
class Reading:
    value: float | None


USES = {
    "remember": lambda context, value: context.remember("last", value),
    "publish": lambda context, value: context.publish("events", "read", value),
    "respond": lambda context, value: context.respond(value),
    "request": lambda context, value: context.http.request("PUT", "https://a.example", json=value),
    "send": lambda context, value: context.send({"key": "B", "value": value}),
}


def using(start, use, value):
    convoy = Convoy()

    @convoy.handler("meter")
    async def read(reading: dict, context):
        if context.key.id == "A" and (pending := USES[use](context, value)):
            await pending

    settings = {"CONVOY_REPLY_QUEUES": "replies,events"}
    return start(convoy, settings=settings, http=lambda *request: {})


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "value", [nan, {"at": [-inf]}, Reading(inf), {nan}, Decimal("NaN")], ids=str
)
def test_a_rule_that_gives_one_fails_and_holds_its_key(start, use, value):
    app = using(start, use, value)
    app.send({"id": "a", "key": "A", "responseQueue": "replies"})
    assert re.search("NaN|cannot express", app.hold("A").reason)
    assert (app.received("events"), app.received("replies")) == ([], [])


@pytest.mark.parametrize("use", USES)
def test_a_real_null_passes(start, use):
    app = using(start, use, [Reading(None), 1.5, "NaN"])
    app.send({"id": "a", "key": "A", "responseQueue": "replies"})
    assert outcomes(app) == (["a"], [], [])


def test_a_submit_gets_no_such_response(start):
    app = using(start, "respond", nan)
    assert app.submit({"id": "a", "key": "A"}).status == "pending"
    assert "holds NaN" in app.hold("A").reason


def test_the_harness_does_not_send_one(app):
    with pytest.raises(errors.Malformed, match="holds NaN"):
        app.send({"orderId": "A", "op": "add", "amount": nan})
