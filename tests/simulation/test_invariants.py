"""The scenarios' own invariants can fail: forge what a sound run has left, and each objects.

Those of files, tombstones and versions are shown to fail by breaking the engine.
"""

import re
from dataclasses import replace as changed
from inspect import isawaitable
from math import inf
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.simulation import head_end, postings, scenarios, submits, transfers


def records(change):
    def forge(run, monkeypatch):
        monkeypatch.setattr(run, "records", {key: change(it) for key, it in run.records.items()})

    return forge


def exports(**fields):
    return records(lambda it: it._replace(export=it.export | fields))


def heads(**fields):
    return records(lambda it: it._replace(head=replace(it.head, **fields)))


def events(change):
    def forge(run, monkeypatch):
        monkeypatch.setitem(run.received, "order-events", change(run.received["order-events"]))

    return forge


def posts(change):
    return lambda run, monkeypatch: monkeypatch.setattr(run, "posts", change(run.posts))


def each_post(**fields):
    return posts(lambda all: [it | fields for it in all])


def calls(change):
    def forge(run, monkeypatch):
        answered = [it for it in submits.calls_of[run] if it.outcome]
        monkeypatch.setitem(submits.calls_of, run, [*map(change, answered)])

    return forge


def always_paused(run, monkeypatch):
    monkeypatch.setattr(run, "pauses", [(0, inf)])


def booked_again(run, monkeypatch):
    again = [(f"{key} again", what) for key, what in run.http.booked]
    monkeypatch.setattr(run.http, "booked", [*run.http.booked, *again])


erased_in_name_only = records(lambda it: it._replace(head=replace(it.head, erased=1), history={}))
kept_for_ever = records(
    lambda it: it._replace(
        head=replace(it.head, erased=None),
        history={0: SimpleNamespace(at=0)},
    )
)

FORGERIES = {
    "events": [
        (scenarios.events_tell_each_orders_story, events(lambda it: it[:-1]), ""),
        (scenarios.events_tell_each_orders_story, events(lambda it: it[::-1]), ""),
        (scenarios.events_tell_each_orders_story, exports(total="none"), ""),
    ],
    "erasure": [
        (scenarios.nothing_erased_is_left_in_the_store, erased_in_name_only, "still holds"),
        (scenarios.retention_erases_finished_orders_and_no_others, heads(erased=1), "erased after"),
        (scenarios.retention_erases_finished_orders_and_no_others, kept_for_ever, "outlived"),
    ],
    "paused_handler": [
        (scenarios.no_rule_runs_and_no_attempt_is_spent_in_a_pause, always_paused, "was paused"),
        (scenarios.no_effect_starts_in_a_pause, always_paused, "started in a pause"),
    ],
    "stepping_handler": [(postings.each_booking_has_one_key_of_its_own, booked_again, "")],
    "transferring": [
        (transfers.money_is_conserved_and_no_balance_is_below_zero, exports(fees=1), "paid in"),
        (transfers.money_is_conserved_and_no_balance_is_below_zero, exports(balance=-1), "has -1"),
        (
            submits.each_answer_is_borne_out_by_the_history,
            calls(lambda it: changed(it, fields=it.fields | {"id": "never"})),
            "no trace",
        ),
        (
            submits.each_answer_is_borne_out_by_the_history,
            calls(lambda it: changed(it, ended=0)),
            "answered wrongly",
        ),
        (
            submits.a_submit_stands_behind_one_that_had_returned,
            calls(lambda it: changed(it, began=-it.ended, ended=-it.began)),
            "passed",
        ),
    ],
    "devices": [
        (head_end.safety_rules_hold, each_post(onRecord=False), "before its commit"),
        (head_end.safety_rules_hold, each_post(counter=1), "reuses a counter"),
        (head_end.safety_rules_hold, each_post(at=0), "is early"),
        (head_end.safety_rules_hold, each_post(at=inf), "out of date"),
        (head_end.safety_rules_hold, each_post(notAfter="2999-01-01T00:00Z"), "outlives"),
        (
            head_end.safety_rules_hold,
            posts(lambda all: [*all, *(it | {"command": "other"} for it in all)]),
            "differs",
        ),
    ],
}


@pytest.mark.parametrize("name", FORGERIES)
def test_each_objects_to_its_forgery(name):
    scenario, unnoticed = getattr(scenarios, name), [*FORGERIES[name]]
    assert {invariant for invariant, _, _ in unnoticed} <= {*scenario.invariants}

    async def try_each(run):
        for forgery in [*unnoticed]:
            invariant, forge, objection = forgery
            with pytest.MonkeyPatch.context() as monkeypatch:
                forge(run, monkeypatch)
                try:
                    if isawaitable(result := invariant(run)):
                        await result
                except AssertionError as error:
                    if re.search(objection, str(error)):
                        unnoticed.remove(forgery)

    simulation = changed(scenario, invariants=[*scenario.invariants, try_each])
    for seed in range(40):  # a forgery needs a run that has something for it to work on
        if unnoticed:
            simulation.run(seed)
    assert not unnoticed
