"""Only the head-end can answer for the head-end."""

import json

import pytest

from tests.devices.meters import RESEND_WAIT, RESPONSE_WAIT, scripted

TO_HEAR_ALL = {
    "responseQueue": "replies",
    "ack": ["fullReachQueue", "fullReceive"],
    "ackQueue": "replies",
}


def test_the_same_ledger_never_gives_the_same_communication_id():
    ids = []
    for _ in range(2):
        with scripted() as meter:
            meter.register()
            meter.ask("c", "remoteDisconnect")
            ids.append(meter.head_end.requests[0]["communicationId"])
    assert ids[0] != ids[1] and all(len(bytes.fromhex(id)) == 16 for id in ids)


def test_an_answer_that_does_not_know_the_id_completes_nothing(meter):
    meter.register()
    meter.hears("accepted")
    meter.ask("c", "remoteConnect")
    meter.send({"op": "answer", "communicationId": "0" * 32, "status": "succeeded"})
    assert meter.end("c") == ("communication_in_progress", "outcome unknown")
    assert [todo.type for todo in meter.todos] == ["unmatched_answer"]


@pytest.mark.parametrize("padding", [0, 160])
def test_no_sender_hears_an_id_even_if_the_head_end_quotes_it(padding):
    with scripted(DEVICE_ACKNOWLEDGE_RECEIPT="true", DEVICE_RETRIES="1") as meter:
        meter.register()
        meter.hears("accepted")
        meter.ask("c", "remoteDisconnect", **TO_HEAR_ALL)
        meter.wait(RESPONSE_WAIT + RESEND_WAIT)
        first, second = (request["communicationId"] for request in meter.head_end.requests)
        meter.answer(1, "failed", reason=f"{'.' * padding}{second.upper()} clashes with {first}")
        meter.wait(24 * 3600)
        heard = json.dumps([meter.app.received("replies"), meter.record]).lower()
    assert "*** clashes with ***" in heard
    assert first[:8] not in heard and second[:8] not in heard
