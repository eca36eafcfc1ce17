"""Replies, reports and events in embedded queues: they can be read, and erasure reaches them."""

import signal
import time
from contextlib import closing
from http.client import HTTPConnection
from json import dumps
from urllib.parse import urlsplit

import pytest

from convoy.runtime import courier

QUEUES = ("replies", "reports", "events")
ASKS = {"ack": "fullReceive", "ackQueue": "replies", "responseQueue": "replies", "traceRoute": True}
ECHOES = """
from convoy import NEW, Convoy, Entity, Lifecycle, Op, State, Workflow

class Echo(Entity): ...

class Say(Op):
    text: str

echoes = Workflow("echoes", "echoId", [Lifecycle(Echo, {"on": State(resting=True)})],
                  per_customer=True)

@echoes.op(when=NEW)
def start(echo, op: Op, context): ...

@echoes.op(when="on")
async def say(echo, op: Say, context):
    await context.respond(op.text)

convoy = Convoy([echoes])
"""


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("ORDER_EVENTS_DESTINATION", "events")
    monkeypatch.setenv("CONVOY_REPLY_QUEUES", "replies")


@pytest.fixture(params=["marked", "as format 1 sent them"])
def fill(request, convoy, monkeypatch):
    def run(*transactions):
        with monkeypatch.context() as patch:
            if request.param != "marked":
                patch.setattr(courier, "SENDER", "unrelated")
            convoy("run", convoy.file(*transactions))

    return run


def order(customer, amount):
    """It is paid, with one rejection. All such orders share a session, and their ids."""
    steps = [
        {"op": "create", "paymentMethod": "test-instant"},
        {"op": "add", "amount": amount},
        {"op": "submit"},
        {"op": "modify", "target": f"no line {amount}", "amount": 1},
    ]
    key = {"orderId": "A", "customerId": customer}
    return [{"id": f"t{n}", **key, **ASKS, **step} for n, step in enumerate(steps)]


def queued(convoy):
    return [it for queue in QUEUES for it in convoy("messages", queue, "--json").lines]


def is_on_disk(convoy, text):
    return any(text.encode() in path.read_bytes() for path in convoy.data.iterdir())


def by_command(convoy, monkeypatch):
    assert convoy("erase", "orders", "A", "--customer", "gone", "--yes").code == 0


def by_customer(convoy, monkeypatch):
    monkeypatch.delenv("ORDER_EVENTS_DESTINATION")  # its queue is still in the folder
    assert convoy("erase", "orders", "--customer", "gone", "--all", "--yes").code == 0


def by_retention(convoy, monkeypatch):
    monkeypatch.setenv("CONVOY_RETENTION_DAYS", "0.000000001")
    assert convoy("sweep", "orders").code == 0
    convoy("run")


def by_api(convoy, monkeypatch):
    with convoy.start("serve", "--port", 0) as server:
        try:
            address = urlsplit(server.stdout.readline().split()[-1])
            token = address.fragment.removeprefix("token=")
            headers = {"x-functions-key": token, "Content-Type": "application/json"}
            key = dumps({"workflow": "orders", "key": "A", "customer": "gone"})
            with closing(HTTPConnection(address.netloc, timeout=30)) as api:
                api.request("POST", "/api/convoy/key/erase", key, headers)
                assert api.getresponse().status == 200
            deadline = time.monotonic() + 20
            while is_on_disk(convoy, "7777.77"):
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            server.send_signal(signal.SIGINT)


@pytest.mark.parametrize("erase", [by_command, by_customer, by_retention, by_api])
def test_erasure_takes_a_keys_messages_and_no_others(convoy, fill, monkeypatch, erase):
    fill(*order("kept", "5555.55"))  # its open rejection keeps it from retention
    others = queued(convoy)
    fill(*order("gone", "7777.77"))
    assert convoy("dismiss", "orders", "A", "t3", "--customer", "gone").code == 0
    own = [it["body"] for it in queued(convoy) if it not in others]
    assert {"acknowledgment", "report"} < {it.get("type") for it in own}
    assert "no line 7777.77" in str(own)
    assert any(it.get("state") == "paid" for it in own)  # a response, which names no workflow

    erase(convoy, monkeypatch)

    assert not is_on_disk(convoy, "7777.77")
    assert queued(convoy) == others


def test_responses_that_name_nobody_are_told_apart(convoy, fill):
    convoy.enter_app(ECHOES)
    for customer in ("gone", "kept"):
        key = {"echoId": "E", "customerId": customer, "responseQueue": "replies"}
        said = {"id": f"by-{customer}", "op": "say", "text": f"said by {customer}"}
        fill({**key, "id": "1", "op": "start"}, {**key, **said})
    assert is_on_disk(convoy, "said by gone")

    assert convoy("erase", "echoes", "E", "--customer", "gone", "--yes").code == 0

    assert [it["body"] for it in convoy("messages", "replies", "--json").lines] == ["said by kept"]
    assert not is_on_disk(convoy, "said by gone")


def test_messages_are_shown_in_order_until_they_are_taken(convoy):
    asks = {"ack": "fullReachQueue", "ackQueue": "replies"}
    ids = [f"t{n}\x1b" for n in range(150)]
    convoy("run", convoy.file(*({"id": id, "orderId": "A", "op": "create", **asks} for id in ids)))
    assert {"queue": "replies", "messages": 150} in convoy("messages", "--json").lines

    shown = convoy("messages", "Replies").out
    taken = convoy("messages", "replies", "--take", "--json").lines

    assert shown.count("\n") == 150 and "\x1b" not in shown
    assert [it["body"]["transactionId"] for it in taken] == ids
    assert convoy("messages", "replies").out == "There are no messages in replies.\n"


@pytest.mark.parametrize("queue", [["ledger"], ["orders"], ["ledger/$scheduled"], ["nope"], []])
def test_only_a_receivers_queue_can_be_taken(convoy, queue):
    convoy("send", convoy.file(*order("C", "1")))

    assert convoy("messages", *queue, "--take").code == 2

    convoy("run")
    assert "t0" in convoy.orders()["A"]["applied"]
