"""What can be asked of a device, by whom, and under which settings."""

from collections import Counter

import pytest

from convoy import Context
from convoy.testing import Harness, Key
from tests.devices.meters import RESPONSE_WAIT, RETRY_WAIT, command, scripted

STATUS = {"commissioned": True, "connected": True}


@pytest.mark.parametrize(
    ("name", "before", "told", "after"),
    [
        ("commission", {"commissioned": False}, {}, {"commissioned": True}),
        ("decommission", {}, {}, {"commissioned": False}),
        ("remoteConnect", {"connected": False}, {}, {"connected": True}),
        ("remoteDisconnect", {}, {}, {"connected": False}),
        ("onDemandRead", {}, {"reading": 0.1}, {"reading": "0.1"}),
        ("deviceStatusCheck", {"connected": False}, STATUS, STATUS),
    ],
)
def test_each_command_updates_the_device(meter, name, before, told, after):
    meter.register(**before)
    meter.hears("succeeded", **told)
    meter.ask("c", name)
    assert meter["c"]["state"] == "completed"
    assert {field: meter.record[field] for field in after} == after


@pytest.mark.parametrize(
    ("name", "device", "reason"),
    [
        ("commission", {}, "the device is already commissioned"),
        *(
            (name, {"commissioned": False}, "the device is not commissioned")
            for name in ("decommission", "remoteConnect", "remoteDisconnect", "onDemandRead")
        ),
        ("remoteConnect", {"headEnd": "read-only"}, "the head-end 'read-only' does not support it"),
    ],
)
def test_a_command_that_does_not_suit_the_device_fails_validation(meter, name, device, reason):
    meter.register(**device)
    meter.ask("c", name)
    assert meter.path("c") == ["pending", "validate", "validation_error"]
    assert (meter["c"]["reason"], meter.sent) == (reason, [])


@pytest.mark.parametrize(
    ("connected", "overall"), [(True, "as recorded"), (False, "not as recorded")]
)
def test_a_status_check_says_whether_the_record_was_right(meter, connected, overall):
    meter.register()
    meter.hears("succeeded", commissioned=True, connected=connected)
    meter.ask("c", "deviceStatusCheck")
    assert meter["c"]["result"]["overall"] == overall


@pytest.mark.parametrize(
    ("name", "says", "reason"),
    [
        ("onDemandRead", {"status": "succeeded"}, "lacks reading"),
        ("deviceStatusCheck", {"status": "succeeded"}, "lacks commissioned and connected"),
        ("remoteDisconnect", {"status": "succeeded", "connected": True}, "as it was"),
        ("remoteDisconnect", {"status": "failed", "reason": "relay stuck"}, "relay stuck"),
    ],
)
def test_an_answer_that_does_not_confirm_the_command_leaves_it_in_doubt(meter, name, says, reason):
    meter.register()
    meter.hears(**says)
    meter.ask("c", name)
    assert meter.end("c") == ("communication_error", "outcome unknown")
    assert reason in meter["c"]["reason"]


def test_only_the_later_of_two_like_commands_is_a_duplicate(meter):
    meter.send(command("first", "remoteDisconnect"), command("second", "remoteDisconnect"))
    meter.register()
    meter.hears("accepted")
    meter.wait(RETRY_WAIT)
    assert meter.sent == ["first"]
    assert meter["second"]["reason"] == "it duplicates 'first', which was not finished"


def test_a_command_that_is_delivered_twice_is_one_activity_whatever_the_customer(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect", customerId="a")
    meter.ask("c", "remoteDisconnect", customerId="b")
    assert (len(meter.record["activities"]), meter.sent) == (1, ["c"])


def test_registering_again_keeps_what_it_does_not_name(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect")
    meter.register(headEnd="north")
    assert (meter.record["headEnd"], meter.record["connected"]) == ("north", False)


def test_a_second_cancellation_is_harmless(meter):
    meter.ask("c", "remoteDisconnect")
    meter.cancel("c")
    meter.cancel("c")
    assert (meter["c"]["state"], meter.record["rejected"], meter.todos) == ("discarded", [], [])


def test_a_cancellation_of_no_known_command_calls_a_person_and_stands_once_they_have_looked(meter):
    meter.register()
    meter.cancel("c")
    meter.cancel("c")
    [todo] = meter.todos
    assert (todo.type, todo.role) == ("unmatched_cancel", "metering") and "'c'" in todo.text

    [cause] = [todo.cause for todo in meter.todos]
    assert meter.app.act(meter.app.actions.close(meter.key, cause)).done
    meter.wait(90 * 24 * 3600)
    meter.ask("c", "remoteDisconnect")
    assert (meter["c"]["reason"], meter.sent, meter.todos) == ("it was cancelled", [], [])


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(("asked", "named"), [(str.upper, str.lower), (str.lower, str.upper)])
def test_a_cancellation_may_spell_a_uuid_in_the_other_case(meter, asked, named, early):
    id = "3f2a9c1e-7b4d-4e8a-9f60-5d1c2b3a4e5f"
    meter.register()
    both = [command(asked(id), "remoteDisconnect"), {"op": "cancel", "target": named(id)}]
    meter.send(*(reversed(both) if early else both))
    [activity] = meter.record["activities"]
    assert (activity["reason"], meter.sent, meter.todos) == ("it was cancelled", [], [])


def test_an_answer_for_a_device_that_nobody_knows_is_kept(meter):
    meter.send({"op": "answer", "communicationId": "x", "status": "succeeded"})
    assert (meter.record["state"], meter.states("inbound")) == ("unregistered", ["unmatched"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": "explode"}, "command 'explode' is not valid"),
        ({"command": "remoteConnect", "expiresAt": "2030-01-01T00:00"}, "has no time zone"),
        ({"command": "remoteDisconnect", "effectiveDate": "2030-01-01"}, "effectiveDate"),
        *(
            ({"command": "remoteDisconnect", name: "2030-01-01T00:00Z"}, name)
            for name in ("efectiveAt", "scheduledAt", "expiry")
        ),
        ({"command": "remoteDisconnect", "schedule": {"at": "2030-01-01T00:00Z"}}, "schedule"),
    ],
)
def test_a_malformed_command_holds_the_device_and_says_why(meter, fields, cause):
    meter.register()
    meter.send({"op": "command", **fields})
    assert cause in meter.app.hold(meter.key).reason
    assert meter.sent == []


@pytest.mark.parametrize("name", ["RemoteDisconnect", "remote_disconnect", "REMOTE_DISCONNECT"])
def test_commands_and_their_fields_match_in_any_case_and_in_snake_case(meter, name):
    meter.register()
    meter.ask("c", name, Effective_At=meter.after(hours=1), expiryDate=None, note="unpaid")
    assert (meter["c"]["command"], meter.sent) == ("remoteDisconnect", [])
    meter.wait(3600)
    assert meter["c"]["state"] == "completed"


def test_a_command_may_be_repeated_with_another_note_and_time_of_sending(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect", note={"ticket": 7}, sentAt=meter.after(seconds=0))
    meter.ask("c", "remoteDisconnect", note="again", sentAt=1767225601)
    assert (meter.sent, meter.record["rejected"], meter.todos) == (["c"], [], [])


@pytest.mark.parametrize("hours", [1, 2])
def test_an_expiry_that_is_not_after_the_effective_time_is_rejected(meter, hours):
    meter.register()
    times = {"effectiveAt": meter.after(hours=2), "expiresAt": meter.after(hours=hours)}
    meter.ask("c", "remoteConnect", **times)
    assert (meter.record["rejected"], meter.record["activities"]) == (["c"], [])
    assert "expiresAt is not after effectiveAt" in meter.todos[0].text


def test_a_flood_of_one_command_is_refused_and_leaves_room_for_its_opposite(meter):
    meter.register()
    later = meter.after(days=1)
    meter.send(*(command(f"c{n}", "remoteDisconnect", effectiveAt=later) for n in range(101)))
    assert meter.record["rejected"] == ["c100"]
    meter.ask("on", "remoteConnect")
    states = Counter(each["state"] for each in meter.record["activities"])
    assert states == {"discarded": 100, "completed": 1}


def test_finished_activities_do_not_slow_a_device_down(meter, monkeypatch):
    store, calls = meter.app.embedded.backend.store, Counter()

    def counted(name, call):
        async def count(*arguments, **options):
            calls[name] += 1
            return await call(*arguments, **options)

        return count

    def cost(commands, *, cold=False):
        calls.clear()
        for _ in range(commands):
            if cold:
                meter.app.restart()
            meter.ask(f"c{len(meter.head_end.requests)}", "remoteDisconnect")
        return calls.total() / commands

    for name in ("read", "scan", "commit"):
        monkeypatch.setattr(type(store), name, counted(name, getattr(type(store), name)))
    meter.register()
    first, first_cold = cost(100), cost(20, cold=True)
    cost(1000)
    assert 0 < cost(100) <= first + 0.5
    # With nothing cached, a look-up reads a row for each level of a tree.
    assert cost(20, cold=True) < 2 * first_cold
    assert Counter(each["state"] for each in meter.record["activities"]) == {"completed": 1240}


# Operators


def test_send_now_skips_the_wait(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect", effectiveAt=meter.after(days=30))
    assert meter.operate("sendNow", "c").done
    assert meter["c"]["state"] == "completed"


def test_a_repeated_retry_does_not_hit_the_next_failure(meter):
    meter.register()
    meter.hears("refused")
    meter.ask("c", "remoteDisconnect")
    seen = meter["c"]["revision"]
    assert f"revision {seen}" in meter.todos[0].text
    assert meter.operate("retry", "c", seen).done
    again = meter.operate("retry", "c", seen)
    assert (again.done, meter.sent) == (False, ["c", "c"])
    assert "look again" in again.detail


def test_retry_all_sends_what_an_outage_stopped_and_nothing_else(meter):
    meter.register()
    meter.hears(None)
    meter.ask("on", "remoteConnect")
    meter.ask("duplicate", "remoteConnect")
    meter.ask("check", "deviceStatusCheck")
    meter.ask("later", "decommission", effectiveAt=meter.after(days=30))
    meter.wait(3 * 3600)
    meter.head_end.requests.clear()
    meter.hears("succeeded", **STATUS)
    for _ in range(2):
        assert meter.app.act(meter.app.actions.apply(meter.key, {"op": "retryAll"})).done
        assert meter.sent == ["on", "check"]
    assert meter["duplicate"]["revision"] == 3


@pytest.mark.parametrize("op", ["retry", "discard", "sendNow"])
def test_operators_cannot_touch_a_finished_or_unknown_command(meter, op):
    meter.register()
    meter.ask("c", "remoteDisconnect")
    assert "completed" in meter.operate(op, "c").detail
    assert "no command 'd'" in meter.operate(op, "d", 1).detail
    assert (meter["c"]["state"], meter.sent) == ("completed", ["c"])


def test_operator_ops_cannot_come_through_the_ledger(meter):
    meter.register()
    meter.ask("c", "remoteDisconnect", effectiveAt=meter.after(days=30))
    meter.send({"op": "sendNow", "activity": "c", "revision": meter["c"]["revision"]})
    assert (meter.app.hold(meter.key).kind, meter.sent) == ("poison", [])


# Settings


def test_receipt_is_acknowledged_if_so_configured():
    with scripted(DEVICE_ACKNOWLEDGE_RECEIPT="true") as meter:
        meter.register()
        meter.ask("c", "remoteDisconnect", responseQueue="replies")
        told = [response["state"] for response in meter.app.received("replies")]
        assert told == ["waiting_for_effective_date", "completed"]


def test_a_todo_of_an_exempt_type_stays_open_until_the_activity_ends():
    with scripted(DEVICE_TODO_EXEMPT_TYPES="validation_error", DEVICE_TODO_ROLE="field") as meter:
        meter.ask("c", "remoteDisconnect")
        meter.register()
        meter.hears("accepted")
        meter.wait(RETRY_WAIT + RESPONSE_WAIT)
        assert {(todo.type, todo.role) for todo in meter.todos} == {
            ("validation_error", "field"),
            ("communication_error", "field"),
        }
        meter.cancel("c")
        assert meter.todos == []


def test_retries_and_patience_can_be_configured():
    with scripted(DEVICE_RETRIES="0", DEVICE_GIVE_UP_SECONDS="600") as meter:
        meter.register()
        meter.hears("refused")
        meter.ask("c", "remoteDisconnect")
        meter.wait(600)
        assert (meter["c"]["state"], meter.sent) == ("discarded", ["c"])


def test_a_missing_url_is_an_error_that_names_the_setting():
    with scripted(HEAD_END_URL="") as meter:
        meter.register()
        meter.ask("c", "remoteDisconnect")
        assert meter.end("c") == ("validation_error", "not carried out")
        assert "HEAD_END_URL" in meter.todos[0].text


def test_a_bad_setting_is_named_and_nothing_is_sent():
    with scripted(DEVICE_RESPONSE_SECONDS="soon") as meter:
        meter.register()
        meter.ask("c", "remoteDisconnect")
        assert "DEVICE_RESPONSE_SECONDS" in meter.app.hold(meter.key).reason
        assert meter.sent == []


@pytest.mark.parametrize("enabled", ["", "false"])
def test_devices_and_their_stand_in_exist_only_when_asked_for(enabled):
    with Harness(settings={"DEVICES_ENABLED": enabled}) as app:
        assert list(app.engine.workflows) == ["orders"]
        assert app.embedded.host.route("POST", "/api/stand-in/head-end") is None


def test_a_command_that_ends_wakes_only_the_next_in_line(monkeypatch):
    looks, unfinished = [], Context.unfinished
    monkeypatch.setattr(Context, "unfinished", lambda *given: looks.append(0) or unfinished(*given))

    def looks_for(count):
        looks.clear()
        kinds = ("remoteDisconnect", "remoteConnect") * (count // 2)
        steps = [{"op": "register"}, *({"op": "command", "command": kind} for kind in kinds)]
        with Harness() as app:
            app.send(*({"deviceId": "M", **step} for step in steps))
            app.advance(minutes=5)
            outcomes = [each["outcome"] for each in app.export(Key("devices", "M"))["activities"]]
        assert outcomes.count("carried out") == count // 2
        return len(looks)

    assert looks_for(60) < 3.5 * looks_for(20)
