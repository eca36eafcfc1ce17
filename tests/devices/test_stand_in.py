"""The stand-in's manners, and the duties that the contract gives a head-end."""

import pytest

from convoy.core.keys import Key
from functions.devices import stand_in
from tests.devices.meters import RESEND_WAIT, RESPONSE_WAIT, with_stand_in

URL = "http://localhost:7071/api/stand-in/head-end"


@pytest.fixture
def meter():
    with with_stand_in() as meter:
        yield meter


def post(meter, id, counter, name="remoteDisconnect", *, key=None, **fields):
    request = {
        "communicationId": id,
        "deviceId": "M",
        "headEnd": "default",
        "commandId": id,
        "command": name,
        "exchange": "command",
        "counter": counter,
        "notAfter": meter.after(minutes=1),
        **fields,
    }
    headers = {"Idempotency-Key": key or id}
    return meter.app.run(
        meter.app.embedded.http.request("POST", URL, json=request, headers=headers)
    )


def cases(meter):
    return meter.app.run(stand_in.cases(meter.app.embedded.backend.store, "M"))


@pytest.mark.parametrize(
    ("head_end", "seconds", "answers"),
    [
        ("default", 0, ["matched"]),
        ("test-polled", 3, ["matched"]),
        ("test-ledger", 1, ["matched"]),
        ("test-slow", 90, ["matched"]),
        ("test-twice", 1, ["matched", "repeated"]),
        ("test-silent-once", RESPONSE_WAIT + RESEND_WAIT, ["matched"]),
    ],
)
def test_it_succeeds_in_its_own_time(meter, head_end, seconds, answers):
    meter.register(headEnd=head_end)
    meter.ask("c", "remoteDisconnect")
    if seconds:
        meter.wait(seconds - 0.5)
        assert meter["c"]["state"] != "completed"
        meter.wait(0.5)
    assert meter["c"]["state"] == "completed"
    meter.wait(600)
    assert (meter.states("inbound"), meter.todos) == (answers, [])


@pytest.mark.parametrize(
    ("head_end", "outcome"),
    [("test-refuse", "not carried out"), ("test-silent", "outcome unknown")],
)
def test_it_can_refuse_or_stay_silent(meter, head_end, outcome):
    meter.register(headEnd=head_end)
    meter.ask("c", "remoteDisconnect")
    meter.wait(3600)
    assert meter.end("c") == ("communication_error", outcome)


def test_a_status_check_finds_out_what_a_silent_command_did(meter):
    meter.register(headEnd="test-silent-once")
    meter.ask("c", "remoteDisconnect")
    meter.cancel("c")
    meter.ask("check", "deviceStatusCheck")
    assert (meter["check"]["result"]["overall"], meter.record["connected"]) == (
        "not as recorded",
        False,
    )


def test_a_lost_reply_is_repeated_and_carried_out_once(meter):
    meter.register()
    meter.app.faults.fail_next("request", after=True)
    meter.ask("c", "remoteDisconnect")
    meter.wait(1)
    assert not meter.app.faults.pending
    assert (meter["c"]["state"], len(cases(meter))) == ("completed", 1)


def test_a_repeat_gets_the_first_answer_however_late(meter):
    not_after = meter.after(minutes=1)
    first = post(meter, "a", 1, notAfter=not_after)
    post(meter, "b", 2, "remoteConnect")
    meter.wait(3600)
    assert post(meter, "a", 1, notAfter=not_after) == first
    assert [case["answer"]["status"] for case in cases(meter)] == ["succeeded"] * 2


@pytest.mark.parametrize(("counter", "minutes", "cause"), [(1, 1, "counter"), (3, 0, "notAfter")])
def test_a_stalled_disconnect_is_refused_and_changes_nothing(meter, counter, minutes, cause):
    post(meter, "on", 2, "remoteConnect")
    answer = post(meter, "off", counter, notAfter=meter.after(minutes=minutes)).json()
    assert answer["status"] == "refused" and cause in answer["reason"]
    assert post(meter, "check", 4, "deviceStatusCheck").json()["connected"] is True


def test_each_device_and_each_back_end_has_its_own_counter(meter):
    post(meter, "a", 9)
    assert post(meter, "b", 1, deviceId="m").json()["status"] == "succeeded"
    with with_stand_in() as elsewhere:
        assert post(elsewhere, "c", 1).json()["status"] == "succeeded"


def test_a_request_that_breaks_the_contract_is_told_why(meter):
    assert post(meter, "a", 1, key="b").status == 400
    incomplete = post(meter, "a", 1, notAfter=None)
    assert (incomplete.status, incomplete.body) == (400, b"notAfter is missing")
    unknown = meter.app.embedded.http.request("GET", URL + "?deviceId=M&communicationId=a")
    assert (meter.app.run(unknown).status, cases(meter)) == (404, [])


@pytest.mark.parametrize("id", ["PO/1 #é&x=1", "M" * 128])
def test_any_device_id_survives_the_trip(meter, id):
    meter.key = Key("devices", id)
    meter.register(headEnd="test-polled")
    meter.ask(id, "onDemandRead")
    meter.wait(6)
    assert meter[id]["state"] == "completed"
