"""Transfers under every fault, and the simulation's eye for a send that goes wrong."""

import asyncio
import shutil
from contextlib import suppress
from dataclasses import replace

import pytest

from convoy.core.errors import Interrupted
from convoy.core.ordering import actions, outcomes
from convoy.core.outgoing import outbox, sends
from convoy.core.storage.records import Acted, Judged, Sent
from convoy.ports import current_backend
from convoy.testing import Fault, Key, Simulation
from tests.docs.pages import ROOT
from tests.simulation import scenarios, submits, teeth, transfers

FATES = {"credit applied", "credit rejected", "refund applied", "fee applied", "transfer applied"}
FATES |= {"delayed", "a change refused", "told applied", "told rejected", "told pending"}


def test_money_is_conserved_and_the_seeds_reach_every_fault_and_fate():
    unseen = {*Fault, *FATES}
    for seed in range(100):
        run = replace(scenarios.transferring, lanes=[("off", "on", "changing")[seed % 3]]).run(seed)
        unseen -= {*run.storm.injected, *_fates(run)}
        if not unseen and seed >= 5:
            break
    assert not unseen


def _fates(run):
    yield from (f"told {it.outcome.status}" for it in submits.calls_of[run] if it.outcome)
    for entry in (it for record in run.records.values() for it in record.history.values()):
        match entry:
            case Judged(transaction=it) if it.origin:
                yield f"{it.op} {entry.outcome}"
            case Acted(done=False) if "cannot be changed" in entry.detail:
                yield "a change refused"
            case Sent(due=float()):
                yield "delayed"


def test_sends_outlast_erasures():
    scenarios.transferring_and_erasing.check(range(5))


def the_commit(monkeypatch):
    """A send goes straight to the bus, as it would from a client of the rule's own."""

    def post(state, send):
        async def at_once():
            engine = transfers.app.engine(backend)
            with suppress(Interrupted):
                await engine.router.send([*sends.as_packs([send], 1)])

        backend = current_backend.get()
        tasks.append(asyncio.ensure_future(at_once()))

    tasks = []
    monkeypatch.setattr(sends, "post", post)


def the_bounce(monkeypatch):
    monkeypatch.setattr(sends, "bounce", lambda *arguments: None)


def the_order_of_the_outbox(monkeypatch):
    oldest = outbox.oldest

    async def newest_first(*arguments):
        return dict(reversed((await oldest(*arguments)).items()))

    monkeypatch.setattr(outbox, "oldest", newest_first)


def the_check_of_corrections(monkeypatch):
    monkeypatch.setattr(actions, "_check_origin", lambda *arguments: None)


def the_content_of_a_submit(monkeypatch):
    monkeypatch.setattr(outcomes, "_is_same", lambda *arguments: True)


@pytest.mark.parametrize(
    ("take_out", "harm", "faults"),
    [
        (the_commit, "which was never committed there", []),
        (the_commit, "has no trace of the credit", [Fault.THROTTLING]),
        (the_bounce, "was refused, and did not bounce", []),
        (the_order_of_the_outbox, "Order: ", []),
        (the_check_of_corrections, "was paid in, and", [Fault.OPERATOR]),
        (the_content_of_a_submit, "was answered wrongly", []),
    ],
)
def test_it_fails_without(take_out, harm, faults):
    """With only the faults that the harm needs, as others make a seed slower and no likelier."""
    teeth.fails_some_time_with(harm, take_out, replace(scenarios.transferring, faults=faults))


RELAY = """
import json

import azure.functions as func

from convoy import NEW, Convoy, Entity, Lifecycle, State, Workflow
from convoy.ports import Message, current_backend

boxes = Workflow("boxes", "boxId", [Lifecycle(Entity, {"open": State(resting=True)})])
boxes.op(when=[NEW, "open"], name="copy")(lambda box, op, context: None)


@boxes.op(when=[NEW, "open"])
def put(box, op, context):
    context.publish("relay", "put", {"id": f"copy of {context.transaction_id}"})


app = func.FunctionApp()
app.register_functions(Convoy([boxes]).blueprint())


@app.service_bus_queue_trigger("event", "ServiceBus", "relay", is_sessions_enabled=%s)
async def relay(event):
    copy = json.loads(event.get_body())["data"] | {"boxId": "copies", "op": "copy"}
    message = Message(json.dumps(copy).encode(), copy["id"], "relay")
    await current_backend.get().bus.send("ledger", [message])
"""


@pytest.mark.parametrize("sessions", [False, True])
def test_an_apps_own_queue_function_runs_in_the_storm(tmp_path, sessions):
    (tmp_path / "function_app.py").write_text(RELAY % sessions)
    shutil.copy(ROOT / "host.json", tmp_path)

    def ledger(random):
        return [{"id": str(n), "boxId": random.choice("AB"), "op": "put"} for n in range(6)]

    copies = 0
    for seed in range(4):
        run = Simulation(ledger, root=tmp_path).run(seed)
        record = run.records.get(Key("boxes", "copies"))
        copied = record.export["applied"] if record else []
        assert {*copied} <= {event["data"]["id"] for event in run.received["relay"]}
        copies += len(copied)
    assert copies > 16
