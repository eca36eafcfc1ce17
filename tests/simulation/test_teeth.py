"""The simulation can fail: take a safeguard out of the engine, and an early seed says so."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest

from convoy.core.execution import handler_executor, journal, numbers
from convoy.core.execution.draft import Draft
from convoy.core.execution.effects import Effects
from convoy.core.execution.environment import Environment
from convoy.core.execution.scope import Scope
from convoy.core.ordering import holds, retention, turns
from convoy.core.outgoing import outbox
from convoy.core.storage import erasure
from convoy.core.storage.key_state import KeyState
from convoy.local.store import LocalStore
from convoy.operate import reruns
from convoy.ports import ANY
from convoy.runtime.checkpoints import KeyCheckpoints
from convoy.runtime.consumer import Consumer
from convoy.runtime.monitor import Monitor
from convoy.runtime.sources.foreign_letters import ForeignLetters
from convoy.runtime.sources.whole_queue import Mark
from tests.simulation import files, scenarios, teeth

PIPED_COMMANDS = replace(
    scenarios.device_files,
    meanwhile=partial(files.run_files, files.meter, [files.Clerk.pipe_lines]),
)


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

    async def jump_the_line(draft, queued, parsed, fingerprint):
        jumps = queued.transaction.sequence is None and draft.state.waiting and draft.may_run
        if not jumps or await turns._judge(draft, queued, parsed, fingerprint, held=False):
            await join(draft, queued, parsed, fingerprint)

    monkeypatch.setattr(turns, "join", jump_the_line)


def the_resend_after_a_crash(monkeypatch):
    """Whatever a key had in its outbox when it was read is taken to have been sent."""
    load = Consumer._load

    async def trusting(consumer, *arguments):
        loaded = await load(consumer, *arguments)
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

    async def silently(draft, **options):
        await raise_todo(draft, **options)
        await draft.state.close_todo("hold")

    monkeypatch.setattr(holds, "raise_todo", silently)


def the_rerun_check(monkeypatch):
    """Lines get their ids as ever, and no file is refused."""
    monkeypatch.setattr(reruns, "_doubt", lambda *arguments: None)


def the_check_of_a_batch(monkeypatch):
    async def none(*arguments):
        return None

    monkeypatch.setattr(reruns, "_doubt_of_batch", none)


def the_look_at_what_is_in_transit(monkeypatch):
    name_and_check = reruns.name_and_check

    async def nothing():
        for each in ():
            yield each

    monkeypatch.setattr(reruns, "name_and_check", lambda *it: name_and_check(*it[:3], nothing()))


def the_fingerprints_that_retention_keeps(monkeypatch):
    apply = retention.apply

    async def as_an_erasure(draft):
        erased, more = draft.head.erased, await apply(draft)
        if draft.head.erased != erased:
            await erasure.drop_fingerprints(draft.state)
        return more

    monkeypatch.setattr(retention, "apply", as_an_erasure)


def the_todo_for_what_is_dropped(monkeypatch):
    open_todo = KeyState.open_todo

    async def unless_dropped(state, cause, todo):
        if todo.type != "dropped":
            await open_todo(state, cause, todo)

    monkeypatch.setattr(KeyState, "open_todo", unless_dropped)


def the_catching_up(monkeypatch):
    """Each instance sends on just what it is given, as a plain trigger would."""
    monkeypatch.setattr(Mark, "clears", lambda mark, delivery: True)


def the_look_behind_old_dead_letters(monkeypatch):
    async def nothing(*arguments):
        pass

    monkeypatch.setattr(ForeignLetters, "_browse", nothing)


def the_commit_between_effects(monkeypatch):
    """Effects run many to a commit, as other rules do."""
    monkeypatch.setattr(Draft, "is_clean", property(lambda draft: draft.checkpoints.is_current))


def the_checkpoint_of_a_step(monkeypatch):
    """Results are stored only with the verdict."""

    async def nothing(checkpoints, change):
        pass

    monkeypatch.setattr(KeyCheckpoints, "write", nothing)


def the_fresh_read(monkeypatch):
    """Effects run on a cached key, as other rules do."""
    monkeypatch.setattr(Environment, "expects_effect", lambda environment, transaction: False)
    monkeypatch.setattr(KeyCheckpoints, "is_current", True)


def giving_up_after_a_conflict(monkeypatch):
    never = property(lambda checkpoints: False, lambda checkpoints, contested: None)
    monkeypatch.setattr(KeyCheckpoints, "contested", never, raising=False)


def the_doubt_about_a_refusal(monkeypatch):
    async def none(state, id, refusal):
        return None

    monkeypatch.setattr(journal, "doubt", none)


def the_turns_of_a_gather(monkeypatch):
    monkeypatch.setattr(Scope, "turn", lambda scope: nullcontext())


def the_handlers_call(monkeypatch):
    async def nothing(*arguments):
        pass

    monkeypatch.setattr(handler_executor, "_call", nothing)


def the_storing_of_numbers(monkeypatch):
    monkeypatch.setattr(numbers, "give", lambda head, id: None)


def the_id_in_an_idempotency_key(monkeypatch):
    monkeypatch.setattr(Effects, "idempotency_key", property(lambda it: str(it._draft.head.key)))


@pytest.mark.parametrize(
    ("take_out", "simulation", "broken"),
    [
        (the_etag_check, scenarios.orders, "Nothing lost|Once|Order|Outgoing"),
        (the_duplicate_check, scenarios.orders, "Once"),
        (the_hold, scenarios.orders, "Order"),
        (the_resend_after_a_crash, scenarios.events, "Outgoing messages"),
        (the_monitor_batch, scenarios.orders, "No key is stranded|No key blocks another|Outcome"),
        (the_todo_for_a_hold, scenarios.orders, "No key is stranded"),
        (the_rerun_check, scenarios.order_files, "Once: .* more often than was meant|.* never had"),
        (the_rerun_check, PIPED_COMMANDS, "Nothing lost: .* never had .*remoteConnect"),
        (the_check_of_a_batch, PIPED_COMMANDS, "Nothing lost: .* never had"),
        (the_look_at_what_is_in_transit, scenarios.order_files, "Once|Nothing lost"),
        (the_fingerprints_that_retention_keeps, scenarios.erasure, "Nothing lost.*after retention"),
        (the_todo_for_what_is_dropped, scenarios.erasure, "Nothing lost.*after an erasure"),
        (the_catching_up, scenarios.sessionless, "Order"),
        (the_catching_up, scenarios.sessionless_handler, "Order"),
        (the_look_behind_old_dead_letters, scenarios.subscription, "Nothing lost"),
    ],
)
def test_it_fails_without(take_out, simulation, broken):
    teeth.fails_first_with(broken, take_out, simulation)


@pytest.mark.parametrize(
    ("take_out", "simulation", "harm"),
    [
        (the_commit_between_effects, scenarios.handler, "before this was committed"),
        (the_commit_between_effects, scenarios.mixed_ops, "before this was committed"),
        (the_checkpoint_of_a_step, scenarios.stepping_handler, "again, after it had returned"),
        (the_fresh_read, scenarios.handler, "past a hold"),
        (the_fresh_read, scenarios.mixed_ops, "cached or guessed"),
        (giving_up_after_a_conflict, scenarios.handler, "a lost lock and a conflict"),
        (the_doubt_about_a_refusal, scenarios.mixed_ops, "refused quietly"),
        (the_turns_of_a_gather, scenarios.stepping_handler, "ran beside"),
        (the_handlers_call, scenarios.threaded_handler, "applied without its call"),
        (the_storing_of_numbers, scenarios.handler, "has the number"),
        (the_id_in_an_idempotency_key, scenarios.handler, "idempotency key of another"),
    ],
)
def test_effects_go_wrong_without(take_out, simulation, harm):
    teeth.fails_some_time_with(f"failed. Effects in order: .*{harm}", take_out, simulation)
