"""The races that could switch someone's power wrongly."""

import pytest

from tests.devices.meters import RESEND_WAIT, RESPONSE_WAIT, command


@pytest.fixture(autouse=True)
def registered(meter):
    meter.register()


def test_a_repeat_is_the_same_request(meter):
    meter.hears(None)
    meter.ask("c", "remoteDisconnect")
    meter.wait(3)
    meter.hears("succeeded")
    meter.wait(4)
    assert meter.head_end.requests == [meter.head_end.requests[0]] * 4
    assert meter["c"]["state"] == "completed"


def test_repeats_stop_at_the_expiry_which_the_request_carries(meter):
    meter.hears(None)
    meter.ask("c", "remoteDisconnect", expiresAt=(expiry := meter.after(seconds=7)))
    meter.wait(3600)
    assert [request["notAfter"] for request in meter.head_end.requests] == [expiry] * 3
    assert meter.end("c") == ("discarded", "outcome unknown")


def test_a_request_is_good_only_for_as_long_as_its_answer_is_awaited(meter):
    meter.ask("c", "remoteDisconnect", expiresAt=meter.after(days=1))
    assert meter.head_end.requests[0]["notAfter"] == meter.after(seconds=RESPONSE_WAIT)


def test_an_answer_just_after_the_expiry_still_counts(meter):
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect", expiresAt=meter.after(seconds=5))
    meter.wait(10)
    meter.answer(0)
    assert meter["c"]["state"] == "completed"


def test_an_expired_command_is_not_retried(meter):
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect", expiresAt=meter.after(seconds=RESPONSE_WAIT + 1))
    meter.wait(3600)
    assert (meter.end("c"), meter.sent) == (("discarded", "outcome unknown"), ["c"])


def test_a_command_whose_wake_up_comes_after_its_expiry_is_not_sent(meter):
    times = {"effectiveAt": meter.after(seconds=10), "expiresAt": meter.after(seconds=20)}
    meter.ask("c", "remoteDisconnect", **times)
    assert meter.app.lose_scheduled_messages()
    meter.wait(3600)
    assert (meter.end("c"), meter.sent) == (("discarded", "not carried out"), [])


def test_a_held_device_starts_nothing_until_it_is_released(meter):
    meter.ask("c", "remoteDisconnect", effectiveAt=meter.after(seconds=10))
    meter.hold()
    meter.wait(3600)
    assert (meter["c"]["state"], meter.states("outbound")) == ("connection_ready", [])
    meter.release()
    assert meter["c"]["state"] == "completed"


def test_a_cancellation_that_was_held_up_wins(meter):
    meter.ask("c", "remoteDisconnect", effectiveAt=meter.after(seconds=10))
    meter.hold()
    meter.cancel("c")
    meter.wait(3600)
    meter.release()
    assert (meter.end("c"), meter.sent) == (("discarded", "not carried out"), [])


def test_a_held_device_repeats_nothing(meter):
    meter.hears(None)
    meter.ask("c", "remoteDisconnect")
    meter.hold()
    meter.hears("succeeded")
    meter.wait(60)
    assert meter.sent == ["c"]
    meter.release()
    assert (meter["c"]["state"], meter.sent) == ("completed", ["c", "c"])


def test_a_command_that_expires_while_the_device_is_held_is_not_sent(meter):
    times = {"effectiveAt": meter.after(minutes=30), "expiresAt": meter.after(hours=1)}
    meter.ask("c", "remoteDisconnect", **times)
    meter.hold()
    assert meter.operate("sendNow", "c").done
    meter.wait(3600)
    meter.release()
    assert (meter["c"]["reason"], meter.sent) == ("it expired", [])


def test_a_late_answer_is_recorded_and_does_not_complete_the_next_attempt(meter):
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect")
    meter.wait(RESPONSE_WAIT + RESEND_WAIT)
    meter.answer(0)
    assert (meter["c"]["state"], meter.states("inbound")) == ("communication_in_progress", ["late"])
    meter.answer(1)
    assert meter["c"]["state"] == "completed"


def test_a_late_success_during_the_next_attempt_makes_that_attempt_the_last(meter):
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect")
    meter.wait(RESPONSE_WAIT + RESEND_WAIT)
    meter.answer(0)
    meter.cancel("c")
    assert meter.end("c") == ("communication_in_progress", "carried out")
    assert meter.states("outbound") == ["discarded", "awaiting_response"]
    meter.wait(3600)
    assert (meter["c"]["state"], meter.sent) == ("completed", ["c", "c"])
    assert meter.states("outbound") == ["discarded", "discarded"]
    assert [todo.type for todo in meter.todos] == ["rejected"]


def test_a_read_whose_head_end_is_always_late_makes_each_exchange_once(meter):
    meter.hears("accepted")
    meter.ask("c", "onDemandRead")
    for request in range(2):
        meter.wait(RESPONSE_WAIT)
        meter.answer(request, reading=7)
        meter.wait(RESEND_WAIT)
    assert [request["exchange"] for request in meter.head_end.requests] == ["command", "result"]
    assert (meter["c"]["state"], meter["c"]["result"]) == ("completed", {"reading": "7"})


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("name", ["remoteDisconnect", "deviceStatusCheck"])
def test_a_late_success_whose_facts_do_not_bear_it_out_confirms_nothing(meter, name, cancelled):
    meter.hears("accepted")
    meter.ask("c", name)
    meter.wait(RESPONSE_WAIT)
    if cancelled:
        meter.cancel("c")
    meter.answer(0, connected=True)
    assert meter["c"]["outcome"] == "outcome unknown"
    assert "carried_out_after_all" not in [todo.type for todo in meter.todos]


@pytest.mark.parametrize(
    ("status", "outcome"), [("succeeded", "carried out"), ("refused", "not carried out")]
)
def test_the_requester_hears_again_when_a_late_answer_ends_the_doubt(meter, status, outcome):
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect", responseQueue="replies")
    meter.cancel("c")
    meter.answer(0, status)
    told = [response["outcome"] for response in meter.app.received("replies")]
    assert (told, meter["c"]["outcome"]) == (["outcome unknown", outcome], outcome)


def test_refusing_a_retry_does_not_clear_the_doubt_about_the_first_attempt(meter):
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect")
    meter.hears("refused")
    meter.wait(RESPONSE_WAIT + RESEND_WAIT)
    assert (meter.sent, meter["c"]["outcome"]) == (["c", "c"], "outcome unknown")
    meter.answer(0, "refused")
    assert meter["c"]["outcome"] == "not carried out"


def test_a_late_answer_about_an_old_disconnect_does_not_overwrite_a_connect(meter):
    meter.hears("accepted")
    meter.ask("off", "remoteDisconnect")
    meter.cancel("off")
    meter.hears("succeeded")
    meter.ask("on", "remoteConnect")
    meter.answer(0)
    assert (meter.record["connected"], meter.todos) == (True, [])
    assert meter.states("inbound") == ["matched", "late"]


@pytest.mark.parametrize("connect_is", ["succeeded", "accepted", None])
def test_an_old_disconnect_is_not_retried_once_a_later_connect_may_have_been_sent(
    meter, connect_is
):
    meter.hears("accepted")
    meter.ask("off", "remoteDisconnect")
    meter.wait(RESPONSE_WAIT)
    seen = meter["off"]["revision"]
    meter.hears(connect_is)
    meter.ask("on", "remoteConnect")
    meter.cancel("on")

    assert not meter.operate("retry", "off", seen).done
    assert not meter.operate("retry", "off").done
    meter.wait(3600)
    assert meter.sent == ["off", "on"]
    assert meter.end("off") == ("discarded", "outcome unknown")


def test_a_connect_overrules_a_disconnect_that_had_failed_validation(meter):
    meter.register(headEnd="read-only")
    meter.ask("off", "remoteDisconnect")
    meter.register(headEnd="default")
    meter.ask("on", "remoteConnect")
    meter.wait(3600)
    assert (meter["off"]["state"], meter.sent) == ("discarded", ["on"])


def test_commands_that_are_scheduled_in_order_all_happen(meter):
    meter.ask("off", "remoteDisconnect", effectiveAt=meter.after(hours=1))
    meter.ask("on", "remoteConnect", effectiveAt=meter.after(hours=2))
    meter.wait(2 * 3600)
    assert (meter.sent, meter.record["connected"]) == (["off", "on"], True)


def test_commands_go_one_at_a_time_in_the_order_that_they_were_asked_for(meter):
    meter.hears("accepted")
    names = {"z": "remoteConnect", "a": "remoteDisconnect", "m": "decommission"}
    meter.send(*(command(id, name) for id, name in names.items()))
    for turn in range(3):
        assert meter.sent == list(names)[: turn + 1]
        meter.answer(turn)
    activities = meter.record["activities"]
    assert [(each["id"], each["state"]) for each in activities] == [
        (id, "completed") for id in names
    ]


def test_a_connect_goes_as_soon_as_a_silent_disconnect_has_timed_out(meter):
    meter.hears("accepted")
    meter.ask("off", "remoteDisconnect")
    meter.ask("on", "remoteConnect")
    meter.hears("succeeded")
    meter.wait(RESPONSE_WAIT)
    assert (meter["on"]["state"], meter["off"]["state"]) == ("completed", "discarded")


def test_the_last_of_three_switchings_stands(meter):
    names = ["remoteDisconnect", "remoteConnect", "remoteDisconnect"]
    meter.send(*(command(str(n), name) for n, name in enumerate(names)))
    assert (meter.sent, meter.record["connected"]) == (["1", "2"], False)


def test_a_late_answer_does_not_make_a_decommission_ineligible_for_its_own_retry(meter):
    meter.hears("accepted")
    meter.ask("c", "decommission")
    meter.wait(RESPONSE_WAIT)
    meter.answer(0)
    meter.hears("succeeded")
    meter.wait(RESEND_WAIT)
    assert meter["c"]["state"] == "completed"


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("commit", range(3))
def test_a_crash_at_any_commit_makes_no_second_request(meter, commit, after):
    meter.app.faults.crash_at_next("commit", skip=commit, after=after)
    meter.ask("c", "remoteDisconnect")
    meter.wait(RESPONSE_WAIT - 1)
    assert not meter.app.faults.pending
    assert meter["c"]["state"] == "completed"
    assert all(request == meter.head_end.requests[0] for request in meter.head_end.requests)


def test_a_request_is_on_record_before_it_is_sent(meter):
    stored, request = [], meter.head_end.request

    async def look_first(method, url, *, json, **options):
        loaded = await meter.app.engine.repository.load(meter.key)
        stored.append(await loaded.state.snapshot(f"e/outbound/{json['communicationId']}"))
        return await request(method, url, json=json, **options)

    meter.head_end.request = look_first
    meter.hears("succeeded", reading=1)
    meter.ask("c", "onDemandRead")
    assert len(stored) == 2 and None not in stored


def test_the_monitor_batch_alone_brings_a_silent_command_to_its_retry(meter):
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect")
    meter.hears("succeeded")
    for _ in range(60):
        meter.app.lose_scheduled_messages()
        meter.wait(RESEND_WAIT - 1)
    assert (meter["c"]["state"], meter.sent) == ("completed", ["c", "c"])
