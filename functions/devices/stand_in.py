"""A stand-in for the head-end. It keeps the contract, and behaves as the head-end's name says.

Its memory is in the back end's store: a partition for each device, and a row for each request.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import azure.functions as func

from convoy import Convoy, Id, Moment, Op, errors
from convoy.core import jsontext
from convoy.core.errors import Conflict
from convoy.core.keys import digest, session_for
from convoy.ports import Backend, Message, Store, Write
from convoy.runtime.repository import every_row
from functions.devices.commands import COMMANDS, CommandName, Exchange


class Manner(NamedTuple):
    receipt: Literal["pending", "accepted"] | None = None
    """None answers at once."""
    delays: tuple[float, ...] = ()
    """In seconds: until a poll gets the answer, or until each copy of it joins the ledger."""


SILENT = Manner("accepted")
MANNERS = {
    "test-polled": Manner("pending", (2,)),
    "test-ledger": Manner("accepted", (1,)),
    "test-slow": Manner("accepted", (90,)),
    "test-twice": Manner("accepted", (1, 2)),
    "test-silent": SILENT,
}
_NEW_METER = {"counter": 0, "commissioned": True, "connected": True}


class Poll(Op):
    device_id: Id
    communication_id: Id


class Request(Poll):
    head_end: Id
    command_id: Id
    command: CommandName
    exchange: Exchange
    follows: Id | None = None
    counter: int
    not_after: Moment


async def answer(call: func.HttpRequest, backend: Backend) -> func.HttpResponse:
    try:
        if call.method == "GET":
            poll = Poll.read(dict(call.params))
            case = await _case(backend.store, poll.device_id, poll.communication_id)
        else:
            request = Request.read(jsontext.parse(call.get_body()))
            if call.headers.get("Idempotency-Key") != request.communication_id:
                raise errors.Malformed("the Idempotency-Key header must be the communicationId")
            case = await _take(request, backend)
            await _answer_by_ledger(case, backend)
    except errors.Malformed as error:
        return func.HttpResponse(str(error), status_code=400)
    if case is None:
        return func.HttpResponse("There is no such request.", status_code=404)
    receipt, delays = case["manner"]
    ready = receipt is None or (receipt == "pending" and backend.clock() >= case["at"] + delays[0])
    said = case["answer"] if ready else {"status": receipt}
    body = jsontext.encode({"communicationId": case["request"]["communication_id"], **said})
    return func.HttpResponse(body, status_code=200 if ready else 202, mimetype="application/json")


async def cases(store: Store, device: str) -> list[dict[str, Any]]:
    """For tests: each `request` for a device, when it came (`at`) and its `answer`, in turn."""
    rows = every_row(partial(store.scan, _partition(device), "case-", "case."))
    return sorted([jsontext.decode(row.data) async for row in rows], key=lambda case: case["turn"])


async def _take(request: Request, backend: Backend) -> dict[str, Any]:
    """Act on a request once. A repeat gets the first one's case, however late it comes."""
    store, partition = backend.store, _partition(request.device_id)
    while (case := await _case(store, request.device_id, request.communication_id)) is None:
        row = await store.read(partition, "meter")
        meter = jsontext.decode(row.data) if row else {**_NEW_METER, "turn": 0}
        meter["turn"] += 1
        manner = MANNERS.get(request.head_end, Manner())
        if request.head_end == "test-silent-once" and meter["turn"] == 1:
            manner = SILENT
        new = {
            "request": request.model_dump(mode="json"),
            "turn": meter["turn"],
            "at": (now := backend.clock()),
            "manner": manner,
            "answer": _carry_out(request, meter, now),
        }
        writes = [
            Write("meter", jsontext.encode(meter), row.etag if row else None),
            Write(_row(request.communication_id), jsontext.encode(new), None),
        ]
        try:
            await store.commit(partition, writes)
        except Conflict:
            continue
        return new
    return case


def _carry_out(request: Request, meter: dict[str, Any], now: float) -> dict[str, Any]:
    if now >= request.not_after.timestamp():
        return {"status": "refused", "reason": "its notAfter time has passed"}
    if request.counter <= meter["counter"]:
        return {"status": "refused", "reason": "its counter is not above the last one"}
    if request.head_end == "test-refuse":
        return {"status": "refused", "reason": "this head-end refuses everything"}
    meter["counter"] = request.counter
    command = COMMANDS[request.command]
    if command.switch:
        meter[command.switch] = command.to
    facts = {**meter, "reading": f"{1000 + request.counter}.5"}
    told = ("reading",) if command.switch == "connected" else command.reports
    is_last = request.exchange == command.exchanges[-1]
    return {"status": "succeeded", **{fact: facts[fact] for fact in told if is_last}}


async def _answer_by_ledger(case: dict[str, Any], backend: Backend) -> None:
    receipt, delays = case["manner"]
    if receipt != "accepted":
        return
    device, communication = case["request"]["device_id"], case["request"]["communication_id"]
    for copy, delay in enumerate(delays, 1):
        id = f"answer-{digest(communication.encode(), 8)}-{copy}"
        about = {"id": id, "deviceId": device, "op": "answer", "communicationId": communication}
        body = jsontext.encode(about | case["answer"])
        message = Message(body, id, session_for("head-end"), due=case["at"] + delay)
        await backend.bus.send(Convoy.ledger_queue, [message])


async def _case(store: Store, device: str, communication: str) -> dict[str, Any] | None:
    row = await store.read(_partition(device), _row(communication))
    return jsontext.decode(row.data) if row else None


def _partition(device: str) -> str:
    return f"!head-end-stand-in:{digest(device.encode())}"


def _row(communication: str) -> str:
    return f"case-{digest(communication.encode())}"
