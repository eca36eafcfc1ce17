"""Each way through each lifecycle. The last test checks that none is left out."""

from tests.devices.meters import RESEND_WAIT, RESPONSE_WAIT, RETRY_WAIT, command, scripted

VALIDATED = ["pending", "validate", "waiting_for_effective_date"]
EXCHANGE = ["connection_ready", "communication_in_progress"]
COMPLETION = ["execute_completion_events", "completed"]
DAY = 24 * 60 * 60


def test_a_command_completes_updates_the_device_and_tells_its_requester(meter):
    meter.register()
    meter.hears("succeeded", reading="12.50")
    meter.ask("c", "remoteDisconnect", responseQueue="replies")

    assert meter.path("c") == VALIDATED + EXCHANGE + COMPLETION
    assert (meter.record["connected"], meter.record["reading"]) == (False, "12.50")
    assert meter.states("completion_event") == ["executed", "executed"]
    assert meter.app.received("replies") == [
        {
            "deviceId": "M",
            "id": "c",
            "command": "remoteDisconnect",
            "state": "completed",
            "revision": 7,
            "outcome": "carried out",
            "reason": None,
            "result": {"connected": False, "reading": "12.50"},
        }
    ]


def test_a_command_for_an_unregistered_device_goes_ahead_once_it_is_registered(meter):
    meter.ask("c", "remoteDisconnect")
    assert (meter["c"]["state"], meter.sent) == ("validation_error", [])
    assert meter["c"]["reason"] == "the device is not registered"
    assert [(todo.type, todo.role) for todo in meter.todos] == [("validation_error", "metering")]

    meter.register()
    meter.wait(RETRY_WAIT)
    assert meter.path("c")[2:4] == ["validation_error", "validate"]
    assert (meter["c"]["state"], meter.todos) == ("completed", [])


def test_automatic_retries_run_out_and_leave_one_todo_for_an_operator(meter):
    meter.ask("c", "remoteDisconnect")
    meter.wait(DAY)
    assert meter.path("c").count("validate") == 1 + 5
    assert len(meter.todos) == 1

    meter.register()
    assert meter.operate("retry", "c").done
    assert meter["c"]["state"] == "completed"


def test_an_invalid_command_is_discarded_when_it_expires(meter):
    meter.ask("c", "remoteDisconnect", expiresAt=meter.after(hours=1), responseQueue="replies")
    meter.wait(3600)
    assert meter.path("c")[-2:] == ["validation_error", "discarded"]
    [told] = meter.app.received("replies")
    assert (told["state"], told["reason"], meter.todos) == ("discarded", "it expired", [])


def test_a_command_waits_months_for_its_time_and_holds_nothing_up(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect", effectiveAt=meter.after(days=60))
    meter.ask("other", "decommission", effectiveAt="9999-12-31T23:59:59Z")
    meter.wait(60 * DAY - 1)
    assert (meter["c"]["state"], meter.sent) == ("waiting_for_effective_date", [])
    meter.wait(1)
    assert (meter["c"]["state"], meter.sent) == ("completed", ["c"])


def test_a_command_that_is_cancelled_before_its_time_is_never_sent(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect", effectiveAt=meter.after(hours=1))
    meter.cancel("c")
    meter.wait(3600)
    assert meter.path("c") == [*VALIDATED, "discarded"]
    assert (meter["c"]["outcome"], meter.sent) == ("not carried out", [])


def test_a_device_that_became_ineligible_meanwhile_is_not_sent_the_command(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect", effectiveAt=meter.after(hours=1))
    meter.ask("off", "decommission")
    meter.wait(3600)
    assert (meter["c"]["reason"], meter.sent) == ("the device is not commissioned", ["off"])

    meter.ask("on", "commission")
    meter.wait(RETRY_WAIT)
    assert meter.path("c")[3:] == ["connection_ready", "validation_error", *EXCHANGE, *COMPLETION]


def test_a_cancellation_in_the_same_message_leaves_no_doubt(meter):
    meter.register()
    meter.send(command("c", "remoteDisconnect"), {"op": "cancel", "target": "c"})
    assert meter.path("c") == [*VALIDATED, "connection_ready", "discarded"]
    assert (meter["c"]["outcome"], meter.sent) == ("not carried out", [])


def test_a_cancellation_that_comes_first_stops_its_command_and_no_other(meter):
    meter.cancel("c")
    meter.register()
    meter.ask("c", "remoteDisconnect", responseQueue="replies")
    assert meter.path("c") == ["pending", "discarded"]
    [told] = meter.app.received("replies")
    assert (told["outcome"], told["reason"]) == ("not carried out", "it was cancelled")
    meter.ask("other", "remoteDisconnect")
    assert (meter.sent, meter.todos) == (["other"], [])


def test_a_read_takes_two_exchanges_and_a_retry_repeats_only_the_second(meter):
    meter.register()
    meter.hears("accepted")
    meter.ask("c", "onDemandRead")
    meter.answer(0)
    meter.wait(RESPONSE_WAIT + RESEND_WAIT)
    meter.answer(2, reading=7)

    first, second, third = meter.head_end.requests
    assert (first["exchange"], first["follows"]) == ("command", None)
    for request in (second, third):
        assert (request["exchange"], request["follows"]) == ("result", first["communicationId"])
    retried = ["communication_error", "retry", *EXCHANGE]
    assert meter.path("c") == VALIDATED + EXCHANGE + EXCHANGE + retried + COMPLETION
    assert meter.states("outbound") == ["completed", "discarded", "completed"]
    assert meter["c"]["result"] == {"reading": "7"}


def test_a_pending_request_is_polled_with_growing_delays_and_not_sent_again(meter):
    meter.register()
    meter.hears("pending")
    meter.ask("c", "remoteDisconnect")
    meter.wait(1 + 2 + 4)
    assert meter.head_end.polls == 4
    meter.hears("succeeded")
    meter.wait(8)
    assert (meter["c"]["state"], meter.sent) == ("completed", ["c"])


def test_polling_stops_when_the_wait_is_over(meter):
    meter.register()
    meter.hears("pending")
    meter.ask("c", "remoteDisconnect")
    meter.wait(RESPONSE_WAIT)
    assert meter.end("c") == ("communication_error", "outcome unknown")
    polls = meter.head_end.polls
    meter.wait(RESEND_WAIT - 1)
    assert (meter.head_end.polls, meter.states("outbound")) == (polls, ["response_error"])


def test_a_silent_head_end_is_retried_then_given_up_with_the_outcome_unknown(meter):
    meter.register()
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect", responseQueue="replies")
    meter.wait(DAY)
    assert [request["counter"] for request in meter.head_end.requests] == [1, 2, 3, 4, 5, 6]
    [todo] = meter.todos
    assert todo.type == "communication_error"
    assert "did not answer in time (outcome unknown)" in todo.text

    meter.wait(3600)
    assert meter.path("c")[-2:] == ["communication_error", "discarded"]
    assert [told["outcome"] for told in meter.app.received("replies")] == ["outcome unknown"]
    assert (meter.todos, meter.states("outbound")) == ([], ["discarded"] * 6)


def test_a_refusal_is_an_error_that_leaves_no_doubt(meter):
    meter.register()
    meter.hears("refused", reason="life support")
    meter.ask("c", "remoteDisconnect")
    assert meter.end("c") == ("communication_error", "not carried out")
    assert meter["c"]["reason"] == "the head-end says 'refused': life support"
    assert meter.record["connected"] is True


def test_an_operator_can_retry_without_waiting_for_the_answer(meter):
    meter.register()
    meter.hears("pending")
    meter.ask("c", "remoteDisconnect")
    meter.hears("succeeded")
    assert meter.operate("retry", "c").done
    assert meter.path("c") == [*VALIDATED, *EXCHANGE, "retry", *EXCHANGE, *COMPLETION]
    assert meter.states("outbound") == ["discarded", "completed"]


def test_a_cancelled_command_is_not_repeated_and_its_outcome_is_unknown(meter):
    meter.register()
    meter.hears(None)
    meter.ask("c", "remoteDisconnect")
    meter.cancel("c")
    meter.wait(DAY)
    assert (meter.end("c"), meter.sent) == (("discarded", "outcome unknown"), ["c"])


def test_an_answer_after_a_cancellation_corrects_the_record_and_calls_a_person(meter):
    meter.register()
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect")
    meter.cancel("c")
    meter.answer(0)
    assert (meter.end("c"), meter.states("inbound")) == (("discarded", "carried out"), ["late"])
    assert meter.record["connected"] is False
    assert [todo.type for todo in meter.todos] == ["carried_out_after_all"]


def test_a_late_success_completes_a_command_that_waits_to_be_retried(meter):
    meter.register()
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect")
    meter.wait(RESPONSE_WAIT)
    meter.answer(0, reading=7)
    meter.cancel("c")
    meter.wait(DAY)
    assert meter.path("c")[-3:] == ["communication_error", *COMPLETION]
    assert (meter.end("c"), meter.sent) == (("completed", "carried out"), ["c"])
    assert (meter.record["reading"], len(meter.record["rejected"])) == ("7", 1)
    assert meter.states("outbound") == ["discarded"]


def test_a_late_success_completes_a_command_that_waits_for_its_turn(meter):
    meter.register()
    meter.hears("accepted")
    meter.send(command("c", "remoteDisconnect"), command("read", "onDemandRead"))
    meter.wait(RESPONSE_WAIT + RESEND_WAIT)
    meter.answer(0)
    assert meter.path("c")[-3:] == ["connection_ready", *COMPLETION]
    assert meter.sent == ["c", "read"]


def test_a_late_success_completes_a_command_whose_retry_failed_validation(meter):
    meter.register()
    meter.hears("accepted")
    meter.ask("c", "remoteDisconnect")
    meter.register(headEnd="read-only")
    meter.wait(RESPONSE_WAIT + RESEND_WAIT)
    meter.answer(0)
    assert (meter.path("c")[-3:], meter.todos) == (["validation_error", *COMPLETION], [])


def test_a_repeated_answer_is_kept_and_a_contradicting_one_raises_a_todo(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect")
    meter.answer(0)
    assert meter.todos == []
    meter.answer(0, "refused")
    assert meter.states("inbound") == ["matched", "repeated", "unmatched"]
    assert [todo.type for todo in meter.todos] == ["unmatched_answer"]
    assert meter.end("c") == ("completed", "carried out")


def test_retrying_completion_runs_only_what_failed_and_sends_nothing(meter):
    meter.register(reading=500)
    meter.hears("succeeded", reading=1)
    meter.ask("c", "remoteDisconnect")
    assert meter.end("c") == ("completion_event_error", "carried out")
    assert meter.states("completion_event") == ["executed", "pending"]
    meter.wait(RETRY_WAIT)
    [todo] = meter.todos
    assert (todo.type, meter["c"]["reason"]) == (
        "completion_event_error",
        "the reading 1 is below 500",
    )

    meter.register(reading=0)
    assert meter.operate("retry", "c").done
    assert meter.path("c").count("execute_completion_events") == 3
    assert meter.states("completion_event") == ["executed", "executed"]
    assert (meter["c"]["state"], meter.record["reading"], meter.sent) == ("completed", "1", ["c"])


def test_an_old_completion_event_does_not_overwrite_newer_news(meter):
    meter.register(reading=500)
    meter.hears("succeeded", reading=1)
    meter.ask("old", "remoteDisconnect")
    meter.hears("succeeded", reading=600)
    meter.ask("new", "remoteConnect")
    meter.wait(RETRY_WAIT)
    assert (meter["old"]["state"], meter.states("completion_event")[1]) == (
        "completed",
        "superseded",
    )
    assert (meter.record["connected"], meter.record["reading"]) == (True, "600")


def test_a_command_that_was_carried_out_cannot_be_cancelled_but_can_be_discarded(meter):
    meter.register(reading=500)
    meter.hears("succeeded", reading=1)
    meter.ask("c", "remoteDisconnect")
    meter.cancel("c")
    assert (meter["c"]["state"], len(meter.record["rejected"])) == ("completion_event_error", 1)
    assert meter.operate("discard", "c").done
    assert meter.end("c") == ("discarded", "carried out")
    assert meter.states("completion_event") == ["executed", "discarded"]


JOURNEYS = [test for name, test in list(globals().items()) if name.startswith("test_")]


def test_the_tests_above_take_every_transition_of_every_lifecycle():
    taken = set()
    for journey in JOURNEYS:
        with scripted() as meter:
            journey(meter)
            taken |= {(move.kind, move.source, move.target) for move in meter.moves if move.source}
            lifecycles = meter.app.engine.workflows["devices"].lifecycles
    assert taken == {
        (lifecycle.kind, source, target)
        for lifecycle in lifecycles
        for source, targets in lifecycle.targets.items()
        for target in targets
    }
