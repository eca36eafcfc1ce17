"""The simulation can fail: take a safeguard out of the engine, and an early seed says so."""

import pytest

from convoy.core.ordering import holds, turns
from convoy.core.outgoing import outbox
from convoy.core.storage.key_state import KeyState
from convoy.local.store import LocalStore
from convoy.ports import ANY
from convoy.runtime.consumer import Consumer
from convoy.runtime.monitor import Monitor
from convoy.testing import SimulationFailed
from tests.simulation import scenarios


def the_etag_check(monkeypatch):
    """A key's first write still insists on being the first, so only a true race can tell."""
    commit = LocalStore.commit

    async def blindly(store, partition, writes):
        return await commit(store, partition, [w._replace(etag=w.etag and ANY) for w in writes])

    monkeypatch.setattr(LocalStore, "commit", blindly)


def the_duplicate_check(monkeypatch):
    async def forgetful(state, id):
        return None

    monkeypatch.setattr(KeyState, "seen_transaction", forgetful)


def the_hold(monkeypatch):
    """What arrives goes ahead of what is parked, as with a bare session and a retry queue."""
    join = turns.join

    async def jump_the_line(step, queued, parsed, fingerprint):
        jumps = queued.transaction.sequence is None and step.state.waiting and step.may_run
        if not jumps or await turns._judge(step, queued, parsed, fingerprint, held=False):
            await join(step, queued, parsed, fingerprint)

    monkeypatch.setattr(turns, "join", jump_the_line)


def the_resend_after_a_crash(monkeypatch):
    """Whatever a key had in its outbox when it was read is taken to have been sent."""
    load = Consumer._load

    async def trusting(consumer, request, may_guess):
        loaded = await load(consumer, request, may_guess)
        state = loaded.state
        for queue, route in state.head.outbox.items():
            if route.retry_at is None:
                for name in await outbox.oldest(state, queue, 1000):
                    state.payloads.delete(name)
        state.head.outbox = {q: r for q, r in state.head.outbox.items() if r.retry_at is not None}
        return loaded

    monkeypatch.setattr(Consumer, "_load", trusting)


def the_monitor_batch(monkeypatch):
    async def nothing(*arguments):
        pass

    monkeypatch.setattr(Monitor, "sweep", nothing)


def the_todo_for_a_hold(monkeypatch):
    raise_todo = holds.raise_todo

    async def silently(step, **options):
        await raise_todo(step, **options)
        await step.state.close_todo("hold")

    monkeypatch.setattr(holds, "raise_todo", silently)


@pytest.mark.parametrize(
    ("take_out", "simulation", "broken"),
    [
        (the_etag_check, scenarios.orders, "Nothing lost|Once|Order|Outgoing"),
        (the_duplicate_check, scenarios.orders, "Once"),
        (the_hold, scenarios.orders, "Order"),
        (the_resend_after_a_crash, scenarios.events, "Outgoing messages"),
        (the_monitor_batch, scenarios.orders, "No key is stranded|No key blocks another|Outcome"),
        (the_todo_for_a_hold, scenarios.orders, "No key is stranded"),
    ],
)
def test_it_fails_without(take_out, simulation, broken, monkeypatch):
    take_out(monkeypatch)
    with pytest.raises(SimulationFailed, match=f"failed. ({broken})") as failure:
        simulation.check(range(100))
    print(failure.value)  # `pytest -s` shows the seed
    monkeypatch.undo()
    simulation.run(failure.value.seed)
