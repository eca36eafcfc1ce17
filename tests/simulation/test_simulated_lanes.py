"""Lanes amid faults: on, and changed in mid-run. Every other scenario draws them too."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta

import pytest

from convoy.runtime import routing
from convoy.runtime.lanes import Dispatcher, _Run
from convoy.runtime.routes import RouteKeeper
from tests.simulation import scenarios, teeth


def changing(simulation):
    """Its ledger is spread out, or it would be over before the first change."""

    def ledger(random):
        for item in simulation.ledger(random):
            yield item
            yield timedelta(seconds=random.uniform(0, 20))

    return replace(simulation, lanes=["changing"], ledger=ledger)


ORDERS, HANDLER = changing(scenarios.orders), changing(scenarios.handler)


@pytest.mark.parametrize(("simulation", "kinds"), [(ORDERS, 2), (HANDLER, 3)])
def test_the_guarantees_hold_as_the_layout_changes(simulation, kinds):
    seen = set()
    for seed in range(12):
        routes = simulation.run(seed).witness.routes["orders"]
        seen |= {(bool(it.layout.lanes), it.layout.in_turns) for it in routes if it.epoch > 1}
    assert len(seen) == kinds


def the_drain(monkeypatch):
    async def empty(keeper):
        return 0

    monkeypatch.setattr(RouteKeeper, "_count", empty)


def the_check_after_a_send(monkeypatch):
    async def confirmed(keeper, route):
        return True

    monkeypatch.setattr(routing, "_is_confirmed", confirmed)
    monkeypatch.setattr(RouteKeeper, "prefetch", lambda keeper: None)  # which is its first half


def the_check_on_arrival(monkeypatch):
    """A message runs in whichever session it finds itself in."""
    take = Dispatcher.take

    async def blindly(dispatcher, bundle, *more):
        bundle.epoch = 10**6
        await take(dispatcher, bundle, *more)

    monkeypatch.setattr(Dispatcher, "take", blindly)


def the_turns(monkeypatch):
    """A lane runs its keys side by side, whatever the handler's `concurrency`."""
    run = _Run.run

    async def side_by_side(self, in_turns):
        self._owner.limit = nullcontext()
        await run(self, False)

    monkeypatch.setattr(_Run, "run", side_by_side)


@pytest.mark.parametrize(
    ("take_out", "simulation", "broken"),
    [
        (the_drain, ORDERS, "Nothing lost|Order"),
        (the_drain, HANDLER, "Nothing lost|Order"),
        (the_check_after_a_send, ORDERS, "Nothing lost|Order"),
        (the_check_after_a_send, HANDLER, "Nothing lost|Order"),
        (the_check_on_arrival, HANDLER, "Order|Effects in order|Concurrency"),
        (the_turns, replace(scenarios.handler, lanes=["on"]), "Concurrency"),
    ],
)
def test_it_fails_without(take_out, simulation, broken):
    teeth.fails_first_with(broken, take_out, simulation)


def test_a_suspect_that_was_put_off_is_not_guessed_at_when_it_runs_alone():
    """In this seed its invocation has lost the lock, and a guess would hide the rival's commit."""
    scenarios.mixed_ops.check([2453])
