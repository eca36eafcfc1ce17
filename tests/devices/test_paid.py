"""An older order never cuts off a customer who has paid."""

import json
from unittest.mock import patch

import pytest

from convoy.operate.control import Control
from convoy.operate.unreadables import Unreadables
from tests.devices.meters import RESPONSE_WAIT, command

ON, OFF = "remoteConnect", "remoteDisconnect"
DAY = 24 * 3600


@pytest.fixture(autouse=True)
def registered(meter):
    meter.register()


def switch(meter, to):
    meter.app.run(getattr(Control(meter.app.admin), to)("devices"))
    meter.wait(10)


def overruled(meter):
    return [todo.text for todo in meter.todos if todo.type == "overruled"]


def correct_the_unreadable(meter, fields):
    unreadables = Unreadables(meter.app.admin, "the test")
    [kept] = meter.app.run(unreadables.open()).items
    meter.app.run(unreadables.correct(kept.id, json.dumps({"deviceId": "M", **fields})))
    meter.wait(1)


def test_a_connect_for_now_is_no_duplicate_of_a_scheduled_one(meter):
    meter.ask("off", OFF, effectiveAt=meter.after(days=2))
    meter.ask("later", ON, effectiveAt=meter.after(days=9))
    meter.wait(DAY)
    meter.ask("paid", ON)
    assert meter.sent == ["paid"]
    meter.wait(9 * DAY)
    assert (meter.sent, meter["off"]["reason"]) == (["paid", "later"], "'paid' overruled it")


def test_a_connect_is_no_duplicate_of_one_that_expires_sooner(meter):
    meter.register(headEnd="read-only")
    meter.ask("first", ON, expiresAt=meter.after(seconds=10))
    meter.register(headEnd="default")
    meter.ask("second", ON)
    assert meter.sent == ["second"]


def test_a_connect_is_no_duplicate_across_a_disconnect(meter):
    meter.send(*map(command, "abcde", [ON, OFF, ON, OFF, ON]))
    assert meter.sent == ["a", "c", "e"]


def test_the_same_connect_twice_is_still_a_duplicate(meter):
    meter.send(command("first", ON), command("second", ON))
    meter.wait(DAY)
    assert (meter.sent, meter["second"]["state"]) == (["first"], "validation_error")


@pytest.mark.parametrize("expires", [False, True])
@pytest.mark.parametrize("before_the_pause", [False, True])
def test_a_disconnect_that_falls_due_in_a_pause_gives_way(meter, before_the_pause, expires):
    meter.ask("off", OFF, effectiveAt=meter.after(days=1))
    expiry = meter.after(days=3) if expires else None
    if before_the_pause:
        meter.ask("on", ON, effectiveAt=meter.after(days=2), expiresAt=expiry)
    switch(meter, "pause")
    meter.wait(2 * DAY)
    if not before_the_pause:
        meter.ask("on", ON, expiresAt=expiry)
    meter.wait(2 * DAY)
    switch(meter, "resume")
    assert meter.sent == ([] if expires else ["on"])
    assert meter.end("off") == ("discarded", "not carried out")
    assert any("'off' was not carried out" in text for text in overruled(meter))


def test_so_does_one_that_falls_due_while_the_device_is_held(meter):
    meter.ask("off", OFF, effectiveAt=meter.after(hours=1))
    meter.hold()
    meter.wait(DAY)
    meter.ask("on", ON)
    meter.release()
    assert meter.sent == ["on"]


def test_so_does_one_that_waits_for_its_turn(meter):
    meter.hears("accepted")
    meter.ask("check", "deviceStatusCheck")
    meter.ask("off", OFF)
    meter.ask("on", ON)
    meter.cancel("check")
    assert meter.sent == ["check", "on"]


@pytest.mark.parametrize("hours", [0, 1])
def test_so_does_one_that_is_due_together_with_the_connect(meter, hours):
    at = meter.after(hours=hours)
    meter.send(command("off", OFF, effectiveAt=at), command("on", ON, effectiveAt=at))
    meter.wait(DAY)
    assert (meter.sent, len(overruled(meter))) == (["on"], 1)


def test_a_disconnect_that_has_not_got_through_is_not_repeated(meter):
    meter.hears(None)
    meter.ask("off", OFF)
    meter.ask("on", ON)
    meter.hears("succeeded")
    meter.wait(1)
    assert (meter.sent, meter.end("off")) == (["off", "on"], ("discarded", "outcome unknown"))


@pytest.mark.parametrize("hurried", [False, True])
def test_a_connect_that_cannot_be_sent_stops_the_disconnect_all_the_same(meter, hurried):
    meter.ask("off", OFF, effectiveAt=meter.after(days=2))
    meter.register(headEnd="read-only")
    meter.ask("on", ON)
    meter.wait(DAY)  # and its retries are spent
    meter.register(headEnd="default")
    assert not hurried or meter.operate("sendNow", "off").done
    meter.wait(DAY)
    assert (meter.sent, meter["off"]["reason"]) == ([], "'on' overruled it")


def test_an_operators_retry_does_not_bring_the_disconnect_back(meter):
    meter.hears("accepted")
    meter.ask("off", OFF)
    meter.ask("on", ON)
    assert meter.operate("retry", "off").done
    meter.wait(RESPONSE_WAIT - 1)
    assert meter.sent == ["off", "on"]


def test_a_connect_that_is_withdrawn_before_it_goes_stops_nothing(meter):
    meter.send(command("off", OFF), command("on", ON), {"op": "cancel", "target": "on"})
    assert (meter.sent, meter.todos) == (["off"], [])


def test_an_unreadable_disconnect_that_is_corrected_after_a_connect_is_rejected(meter):
    meter.app.send(command("off", OFF))
    meter.ask("on", ON)
    correct_the_unreadable(meter, command("off", OFF))
    assert (meter.sent, meter.record["rejected"]) == (["on"], ["off"])


def test_one_that_is_corrected_while_the_connect_waits_gives_way_to_it(meter):
    switch(meter, "pause")
    meter.app.send(command("off", OFF))
    meter.ask("on", ON)
    correct_the_unreadable(meter, command("off", OFF))
    switch(meter, "resume")
    assert meter.sent == ["on"]


def test_one_that_was_cancelled_meanwhile_needs_nobody(meter):
    meter.app.send(command("off", OFF))
    meter.cancel("off")
    correct_the_unreadable(meter, command("off", OFF))
    assert (meter.sent, meter["off"]["reason"], meter.todos) == ([], "it was cancelled", [])


def test_a_connect_that_is_corrected_too_late_to_be_sent_still_stops_the_disconnect(meter):
    meter.ask("off", OFF, effectiveAt=meter.after(days=1))
    meter.app.send(command("on", ON))
    meter.register(headEnd="north")
    correct_the_unreadable(meter, command("on", ON))
    meter.wait(DAY)
    assert (meter.sent, meter["on"]["reason"]) == ([], "it could undo later commands")
    assert len(overruled(meter)) == 2


@pytest.mark.parametrize("connect_waits", [False, True])
def test_a_disconnect_that_is_moved_back_does_not_follow_a_later_connect(meter, connect_waits):
    app, actions = meter.app, meter.app.actions
    with patch.object(type(app.entity(meter.key)), "tick", side_effect=RuntimeError):
        meter.ask("off", OFF)
    assert app.act(actions.move(meter.key, "held", app.hold(meter.key).blocker, "aside")).done
    if connect_waits:
        switch(meter, "pause")
    meter.ask("on", ON)
    position = app.run(actions.position(meter.key, "off", "aside"))
    assert app.act(actions.move(meter.key, "aside", position, None)).done
    switch(meter, "resume")
    assert meter.sent == ["on"]
