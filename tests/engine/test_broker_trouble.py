"""Dead letters, outages, killed workers and queues that were not made to Convoy's taste."""

import asyncio
from collections import Counter
from dataclasses import replace

import pytest

from convoy import Backoff
from convoy.core.errors import Unavailable
from convoy.core.storage import records
from convoy.core.storage.messages import FORMAT, Sweep
from convoy.ports import QueueOptions
from convoy.runtime import dead_letters
from convoy.runtime.consumer import Consumer
from convoy.runtime.memory import Memory
from convoy.testing import Polled
from tests.engine.kit import Script, add, create, notes, outcomes, todo_types, tx
from tests.support.stored import stored, stored_history

STRICT = {name: QueueOptions(max_deliveries=10) for name in ("ledger", "orders")}


@pytest.fixture
def app(start):
    return start(queues=STRICT)


def dead_letter(app, monkeypatch, queue, marker, *, after=False):
    """Fail the messages that hold `marker` until the broker gives up, and drain a while later."""
    name = "forward" if queue == "ledger" else "consume"
    handle, drain, drained = getattr(app.engine, name), dead_letters.drain, []

    async def failing(*arguments, **options):
        doomed = marker in arguments[-1].delivery.body and not drained
        if after or not doomed:
            await handle(*arguments, **options)
        if doomed:
            raise RuntimeError("the host failed")

    async def slow_drain(*arguments):
        await asyncio.sleep(60)
        drained.append(arguments)
        await drain(*arguments)

    monkeypatch.setattr(app.engine, name, failing)
    monkeypatch.setattr(dead_letters, "drain", slow_drain)
    return drained


def send_separately(app, *transactions):
    settle, app.settle = app.settle, lambda: None
    for transaction in transactions:
        app.send(transaction)
    app.settle = settle
    app.settle()


@pytest.mark.parametrize("queue", ["ledger", "orders"])
def test_a_dead_letter_holds_its_key_and_says_that_it_was_overtaken(app, monkeypatch, queue):
    dead_letter(app, monkeypatch, queue, b'"A2"')
    send_separately(app, create(), add("A2"), add("A3"))
    app.send(add("A4"))
    assert outcomes(app) == (["create", "A3"], [], ["A2", "A4"])
    [todo] = app.todos("A")
    assert todo.type == "recovered" and "later transactions had already applied" in todo.text

    app.act(app.actions.retry(app.key("A")))
    assert (outcomes(app), app.todos("A")) == ((["create", "A3", "A2", "A4"], [], []), [])
    turns = [e.transaction for e in stored_history(app) if isinstance(e, records.Judged)]
    assert [it.id for it in turns if it.overtaken] == ["A2"]


@pytest.mark.parametrize("numbered", [True, False])
def test_a_dead_letter_takes_its_old_place_among_those_that_wait(app, monkeypatch, numbered):
    dead_letter(app, monkeypatch, "orders", b'"A3"')
    ledger = [create(), add("A2", "?"), add("A3"), add("A4")]
    send_separately(
        app, *[{**t, "sequence": n if numbered else None} for n, t in enumerate(ledger, 1)]
    )
    assert outcomes(app)[2] == ["A2", "A3", "A4"]
    app.send(add("A2"))
    assert "nothing later has applied" in app.todos("A")[0].text
    app.act(app.actions.retry(app.key("A")))
    assert outcomes(app) == (["create", "A2", "A3", "A4"], [], [])


def test_a_dead_letter_that_was_already_applied_troubles_nobody(app, monkeypatch):
    drained = dead_letter(app, monkeypatch, "orders", b'"A2"', after=True)
    send_separately(app, create(), add("A2"), add("A3"))
    assert len(drained) == 1
    assert (outcomes(app), app.todos("A")) == ((["create", "A2", "A3"], [], []), [])


def test_a_dead_wake_up_is_sent_again(start, monkeypatch):
    app = start(queues=STRICT, settings={"CONVOY_MONITOR_SCHEDULE": "0 0 0 1 6 *"})
    drained = dead_letter(app, monkeypatch, "orders", b'"wake"')
    app.send(create(), tx("s", "submit"))
    assert (len(drained), app.export("A")["state"]) == (1, "paid")


def test_a_store_that_is_out_for_half_an_hour_dead_letters_nothing(app, monkeypatch):
    app.advance(hours=2)  # the batch looks at every key after a deployment
    app.send(create(order="earlier"))
    store, calls = app.embedded.backend.store, []
    commit, back_at = store.commit, app.now.timestamp() + 30 * 60

    async def out(partition, writes):
        calls.append(now := app.embedded.backend.clock())
        if now < back_at:
            raise Unavailable("out")
        return await commit(partition, writes)

    monkeypatch.setattr(store, "commit", out)
    send_separately(app, create(), add("A2"), add("A3"))
    assert (outcomes(app), app.todos("A")) == ((["create", "A2", "A3"], [], []), [])
    assert 60 < len(calls) < 150  # of which the counts of the work make one a minute


def test_a_commit_whose_response_is_lost_applies_once_and_still_sends(app, monkeypatch):
    store, lost = app.embedded.backend.store, []
    commit = store.commit

    async def forgetful(partition, writes):
        etag = await commit(partition, writes)
        if partition.startswith("orders:") and not lost:
            lost.append(etag)
            raise Unavailable("no response")
        return etag

    monkeypatch.setattr(store, "commit", forgetful)
    app.send(create(), add("a", 5), tx("s", "submit", ack="fullReceive", ackQueue="replies"))
    app.advance(seconds=10)
    assert lost and (app.export("A")["total"], app.export("A")["state"]) == ("5", "paid")
    assert len(app.messages("replies")) == 1


def test_a_wide_ledger_message_gets_through_a_throttled_namespace(app, monkeypatch):
    bus, spent = app.embedded.backend.bus, Counter()
    send = bus.send

    async def throttled(queue, messages):
        for at in range(0, len(messages), 100):
            batch, second = messages[at : at + 100], int(app.embedded.backend.clock())
            if spent[second] + len(batch) > 1000:
                raise Unavailable("throttled")
            spent[second] += len(batch)
            await send(queue, batch)

    monkeypatch.setattr(bus, "send", throttled)
    app.send(*[create(order=str(n)) for n in range(3000)])
    assert app.engine.consumers["orders"].tally["applied"] == 3000
    assert spent.total() < 3500


def test_what_a_consumer_commits_after_losing_its_lock_is_sent_although_it_dies(start):
    answer = {"status": "pending"}
    settings = {"ORDER_EVENTS_DESTINATION": "events", "PAYMENTS_URL": "http://payments.test/"}
    app = start(settings=settings, http=lambda *request: answer)
    app.send(create(), tx("s", "submit"))
    app.advance(hours=2)
    app.messages("events")

    class DyingBus:
        async def send(self, queue, messages):
            raise Killed

    # Its successor has handled and completed this same message, so none will come again.
    backend = replace(app.engine.backend, bus=DyingBus())
    stalled = Consumer(
        app.engine.workflows["orders"],
        backend,
        app.engine.settings,
        app.engine.router,
        backend,
        Memory(app.engine.repository),
        app.engine.ledger,
        app.engine.logbook,
    )
    sweep = Sweep("due", stored(app).head.index["due"], format=FORMAT, key=app.key("A"))
    answer["status"] = "paid"
    with pytest.raises(Killed):
        app.run(stalled.handle(sweep, 1, None))
    app.advance(minutes=16)
    assert [event["type"] for event in app.received("events")] == ["order.paid"]


class Killed(BaseException):
    pass


def test_a_transaction_that_kills_the_worker_ends_as_poison_and_its_neighbours_apply(
    start, monkeypatch
):
    script = Script(retry=Backoff(attempts=5))
    app = start(script.workflow, queues=STRICT)
    consume = app.engine.consume

    async def host(*arguments):
        try:
            await consume(*arguments)
        except Killed:
            raise RuntimeError("the worker is gone") from None

    monkeypatch.setattr(app.engine, "consume", host)
    script.troubles["A2"] = Killed()
    app.send(*notes("A1", "A2", "A3"))
    app.advance(hours=1)
    assert (outcomes(app), todo_types(app)) == ((["A1"], [], ["A2", "A3"]), ["poison"])
    assert app.hold("A").reason == "the worker stopped while its rules ran"
    assert len(script.times("A2")) == 3 + 5

    app.act(app.actions.skip(app.key("A")))
    assert outcomes(app) == (["A1", "A3"], ["A2"], [])


def test_a_queue_that_detects_duplicates_drops_no_poll_and_no_replay(start):
    app = start(queues={"orders": QueueOptions(detects_duplicates=True)})
    ledger = create(), add("bad", "?"), tx("s", "submit")
    app.send(*ledger, id="m")
    app.send(*ledger, id="m")
    app.send(add("bad"))
    app.advance(seconds=5)
    assert app.engine.consumers["orders"].tally["duplicate"] == 3
    assert sum(isinstance(entry, Polled) for entry in app.history("A")) == 3
    assert app.export("A")["state"] == "paid"
