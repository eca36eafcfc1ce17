"""A handler: a plain function, called for each transaction of a key, in order."""

import asyncio
import json
import threading
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from convoy import Backoff, Convoy, NotYet, Reject, errors
from convoy.core.storage.messages import FORMAT, Sweep
from convoy.local.embedded import open_embedded
from convoy.operate.control import Control
from convoy.ports import Message
from tests.engine.kit import outcomes, todo_types
from tests.support.stored import stored


class Erp:
    """A handler whose calls are noted. `troubles[id]` is what that transaction's call raises."""

    def __init__(self, **options):
        self.calls, self.bodies, self.troubles = [], [], {}
        convoy = Convoy()

        @convoy.handler("erp", key="account", **options)
        async def post(posting: dict, context):
            self.calls.append((context.transaction_id, context.number, context.idempotency_key))
            self.bodies.append(posting)
            if trouble := self.troubles.get(context.transaction_id):
                raise trouble

        self.handler = convoy.workflows["erp"]

    @property
    def ids(self):
        return [id for id, *_ in self.calls]


def postings(*ids, account="A", **fields):
    return [{"id": id, "account": account, **fields} for id in ids]


def handling(function, **options):
    convoy = Convoy()
    assert convoy.handler("erp", key="account", **options)(function) is function
    return convoy.workflows["erp"]


@pytest.fixture
def erp():
    return Erp()


@pytest.fixture
def app(start, erp):
    return start(erp.handler)


def test_each_transaction_is_called_once_in_order_with_its_whole_body(app, erp):
    ledger = postings(*"123", amount=Decimal("1.10"))
    app.send(*ledger)
    app.send(*ledger, *postings("1", account="B", op="anything"))
    assert erp.bodies[:3] == ledger
    assert [(id, number) for id, number, _ in erp.calls] == [("1", 1), ("2", 2), ("3", 3), ("1", 1)]
    assert len({key for *_, key in erp.calls}) == 4
    assert app.export("A") == {
        "account": "A", "customerId": None, "state": "active",
        "applied": ["1", "2", "3"], "rejected": [], "waiting": [],
    }  # fmt: skip


def test_all_of_a_dict_is_its_content_but_how_it_is_addressed(app):
    app.send(
        *postings("1", memo="a"), *postings("1", memo="a", sequence=1), *postings("1", memo="b")
    )
    assert outcomes(app) == (["1"], ["1"], [])


def test_it_costs_one_read_and_then_one_write_for_each_transaction(app, monkeypatch):
    calls, perform = [], app.faults.perform
    once = ("!paused", "!routes", "!installation", "!timing")

    async def noting(call, work):
        if call.service != "bus" and call.target not in once:
            calls.append(call.name)
        return await perform(call, work)

    monkeypatch.setattr(app.faults, "perform", noting)
    for ids in ("123", "45"):
        calls.clear()
        app.send(*postings(*ids))
        assert calls == ["read", *["effect", "commit"] * len(ids)]


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(
    ("call", "after", "repeats"),
    [("effect", False, ""), ("effect", True, "3"), ("commit", False, "3"), ("commit", True, "")],
)
def test_a_crash_repeats_only_the_call_in_flight_under_its_key(
    app, erp, held, call, after, repeats
):
    if held:
        erp.troubles["1"] = RuntimeError("down")
        app.send(*postings(*"12345"))
        erp.troubles.clear(), erp.calls.clear()
    app.faults.crash_at_next(call, after=after, skip=2)
    app.advance(seconds=2) if held else app.send(*postings(*"12345"))
    assert (erp.ids, app.faults.pending) == (sorted("12345" + repeats), False)
    assert len(set(erp.calls)) == 5


@pytest.mark.parametrize("after", [False, True])
def test_a_commit_that_fails_is_made_again_without_the_call(app, erp, after):
    app.faults.fail_next("commit", after=after, skip=1, times=3)
    app.send(*postings(*"123"))
    assert (erp.ids, outcomes(app)[0]) == ([*"123"], [*"123"])


def test_a_failing_call_holds_its_key_alone_until_an_operator_acts(start):
    erp = Erp(retry=Backoff(attempts=3))
    erp.troubles = {"2": RuntimeError("500"), "4": RuntimeError("500")}
    app = start(erp.handler)
    app.send(*postings(*"12345"), *postings("b", account="B"))
    app.advance(minutes=1)
    key = app.key("A")
    assert (app.hold("A").kind, todo_types(app), outcomes(app, "B")[0]) == (
        "poison",
        ["poison"],
        ["b"],
    )

    del erp.troubles["2"]
    app.act(app.actions.replace(key, {"amount": 5}))
    assert {"id": "2", "account": "A", "amount": 5} in erp.bodies
    assert len({call for call in erp.calls if call[0] == "2"}) == 1
    app.act(app.actions.skip(key))
    assert outcomes(app) == (["1", "2", "3", "5"], ["4"], [])
    numbers = [number for id, number, _ in erp.calls if id != "b"]
    assert (numbers == sorted(numbers), numbers[-1]) == (True, 5)


def test_a_cold_instance_calls_nothing_past_a_hold(app, erp):
    erp.troubles["1"] = NotYet("closed", after=3600)
    app.send(*postings("1"))
    app.restart()
    app.send(*postings("2"))
    assert (erp.ids, app.hold("A").attempts) == (["1"], 0)


def test_a_rejection_goes_on_and_its_correction_has_the_same_key_and_a_higher_number(app, erp):
    erp.troubles["1"] = Reject("no such ledger account")
    app.send(*postings(*"12", ack="fullReceive", ackQueue="replies"))
    erp.troubles.clear()
    key = app.key("A")
    app.act(app.actions.correct(key, app.run(app.actions.position(key, "1")), {"amount": 1}))
    first, _, corrected = erp.calls
    assert corrected == ("1", 3, first[2])
    classes = [(ack["transactionId"], ack["class"]) for ack in app.received("replies")]
    assert classes == [("1", "not_received"), ("2", "received"), ("1", "received")]


def test_a_deadline_does_not_quietly_reject_what_may_have_landed(app, erp):
    deadline = (app.now + timedelta(seconds=20)).isoformat()
    app.faults.crash_at_next("effect", after=True)
    app.send(*postings(*"12", receiveBy=deadline))
    assert (app.hold("A").kind, erp.ids) == ("poison", ["1"])
    assert app.hold("A").reason.endswith("but its effects have begun")

    app.act(app.actions.retry(app.key("A")))
    assert (outcomes(app), erp.ids) == ((["1"], ["2"], []), ["1", "1"])


@pytest.mark.parametrize("way", ["skip", "correct"])
def test_no_other_gets_the_number_of_a_call_that_only_ever_crashed(start, way):
    erp = Erp(retry=Backoff(attempts=1))
    app, erp.troubles["0"] = start(erp.handler), Reject("no")
    app.send(*postings("0"))
    erp.troubles.clear()
    app.faults.crash_at_next("effect", after=True, times=4)
    app.send(*postings(*"12"))
    app.advance(minutes=20)
    key = app.key("A")
    if way == "skip":
        app.act(app.actions.skip(key))
    else:
        app.act(app.actions.correct(key, app.run(app.actions.position(key, "0")), {"amount": 1}))
    assert [number for _, number, _ in erp.calls] == [1, 2, 2, 2, 2, 3]


def test_a_correction_that_crashed_and_was_then_refused_has_spent_its_number(app, erp):
    erp.troubles["1"] = Reject("no")
    app.send(*postings(*"12"))
    erp.troubles.clear()
    app.faults.crash_at_next("effect", after=True, times=3)
    key = app.key("A")
    position = app.run(app.actions.position(key, "1"))
    assert not app.act(app.actions.correct(key, position, {"amount": 1})).done
    app.send(*postings("3"))
    assert [number for _, number, _ in erp.calls] == [1, 2, 3, 3, 3, 4]


def test_a_pause_stops_the_calls_within_its_delay_and_a_long_pack_goes_on_in_order(start):
    called = []

    async def slow(posting, context):
        called.append(int(context.transaction_id))
        await asyncio.sleep(1)

    app = start(handling(slow))
    message = Message(json.dumps(postings(*range(60))).encode(), "m", "ledger")
    app.run(app.embedded.broker.send("ledger", [message]))
    app.run(asyncio.sleep(2.5))
    delay = app.run(Control(app.admin).pause("erp")).within_seconds
    app.advance(minutes=5)
    assert 3 <= len(called) <= 3 + delay
    app.run(Control(app.admin).resume("erp"))
    app.settle()
    assert called == [*range(60)]


def test_an_instance_that_lost_its_lock_does_not_go_on_beside_the_holder(start):
    calls = []

    async def post(posting, context):
        calls.append(context.transaction_id)
        if len(calls) == 2:
            app.embedded.broker.lapse(
                next(it for it in app.embedded.broker.locks() if it.key == "a")
            )
            await asyncio.sleep(2.5)
        await asyncio.sleep(1)

    app = start(handling(post))
    app.send(*postings(*"12345678"))
    app.advance(seconds=20)
    assert calls == [*"122345678"]


def test_it_does_not_take_the_holders_checkpoint_for_its_own(app, erp, monkeypatch):
    stalls, perform = [5], app.faults.perform

    async def stalling(call, work):
        if call.name == "commit" and stalls:
            [lock] = (it for it in app.embedded.broker.locks() if it.key == "a")
            seconds = stalls.pop()
            await asyncio.sleep(1)
            app.embedded.broker.lapse(lock)
            await asyncio.sleep(seconds)
        elif call.name == "effect":
            await asyncio.sleep(10)
        return await perform(call, work)

    monkeypatch.setattr(app.faults, "perform", stalling)
    app.send(*postings("1", receiveBy=(app.now + timedelta(hours=1)).isoformat()))
    assert (erp.ids, outcomes(app)[0]) == (["1"], ["1"])


def test_of_two_instances_in_lockstep_only_one_goes_on(start):
    calls = []

    async def post(posting, context):
        calls.append(context.transaction_id)
        if is_first := len(calls) == 1:
            [lock] = (it for it in app.embedded.broker.locks() if it.key == "a")
            app.embedded.broker.lapse(lock)
        await asyncio.sleep(1)  # both come to write the very same head
        for _ in range(20 * is_first):  # at the same time, but the holder gets there first
            await asyncio.sleep(0)

    app = start(handling(post))
    app.send(*postings(*"12345"))
    assert calls == [*"112345"]


class Posting(BaseModel):
    amount: Decimal


@dataclass
class Entry:
    amount: int


@pytest.mark.parametrize("kind", [Posting, Entry])
def test_the_body_is_validated_by_what_annotates_it(start, kind):
    seen = []

    async def post(posting: kind, context):
        seen.append(posting)

    app = start(handling(post))
    app.send(*postings("1", amount="5"), *postings("2", amount="five"))
    assert (seen, app.hold("A").kind) == ([kind(amount=5)], "poison")
    assert app.hold("A").reason.startswith("amount 'five' is not valid")


def test_a_body_with_a_list_of_transactions_is_not_taken_for_an_envelope(app, erp):
    app.send(b'{"id": "1", "account": "A", "transactions": []}')
    app.send(b'{"id": "2", "account": "A", "transactions": [{"amount": 1}]}')
    app.send(b'{"batch": 7, "transactions": [{"id": "3", "account": "B"}]}')
    assert (erp.ids, "list of transactions" in app.hold("A").reason) == (["1", "3"], True)


def test_a_plain_function_runs_in_a_thread(start):
    threads = []

    def post(posting, context):
        threads.append((threading.current_thread(), context.number))
        next(iter(posting["lines"]))

    app = start(handling(post))
    app.send(*postings("1", lines=[1]), *postings("2", lines=[]))
    assert [number for thread, number in threads if thread is not threading.main_thread()] == [1, 2]
    assert "StopIteration" in app.hold("A").reason


async def test_a_thread_that_outlasts_its_time_keeps_its_key_and_no_other(start):
    events, gate = [], threading.Event()

    def post(posting, context):
        if context.transaction_id == "slow":
            gate.wait(10)
        events.append(context.transaction_id)

    handler = handling(post, rule_time_limit=timedelta(milliseconds=10))
    app = await asyncio.to_thread(lambda: start(handler).embedded.app)
    others = [it for n in range(20) for it in postings("slow", account=n)]
    ledger = json.dumps([*postings("slow", "next"), *others, *postings("other", account="B")])
    async with open_embedded(app) as embedded, embedded.host.running() as host, asyncio.timeout(10):
        await embedded.broker.send("ledger", [Message(ledger.encode(), "m", "ledger")])
        while not events:
            await asyncio.sleep(0.05)
        assert events == ["other"]
        gate.set()
        await host.until_idle()
    assert sorted(events) == ["next", "other", *["slow"] * 21]


def test_retention_trims_its_history_from_the_store_and_leaves_it_usable(start, erp):
    app = start(erp.handler, settings={"CONVOY_RETENTION_DAYS": "2"})
    old = postings(*map(str, range(1500)), memo="SECRET " * 20)
    for at in range(0, 1500, 500):
        app.send(*old[at : at + 500])
    for day in "abc":
        app.advance(days=1)
        app.send(*postings(day))
    rows = app.run(app.embedded.backend.store.scan("erp::A")).rows
    assert not any(b"SECRET" in row.data for row in rows)
    app.send(old[0], *postings("d"))
    assert (erp.ids[1500:], outcomes(app)[0][-3:], app.todos("A")) == ([*"abcd"], [*"bcd"], [])
    app.advance(days=3)
    assert (app.history("A"), stored(app).head.index) == ([], {})


def test_retention_takes_the_results_of_a_settled_transaction_and_not_of_one_in_flight(start):
    calls = []

    async def post(posting, context):
        await context.step("a", lambda key: calls.append(posting["id"]) or posting["memo"])
        if posting["id"] == "1":
            raise Reject("no")
        if sweeps:  # by an instance that had stalled, and has lost its lock
            await app.engine.consumers["erp"].handle(sweeps.pop(), 1, None)

    app = start(handling(post), settings={"CONVOY_RETENTION_DAYS": "0.001"})
    key = app.key("A")
    sweeps = [Sweep("finished", format=FORMAT, key=key)]
    app.send(*postings("1", memo="SECRET"))
    app.act(app.actions.dismiss(key, app.run(app.actions.position(key, "1"))))
    app.advance(minutes=2)
    app.send(*postings("2", memo=""))
    [row] = app.run(app.embedded.backend.store.scan("erp::A")).rows
    assert (calls, outcomes(app)[0], b"SECRET" in row.data) == (["1", "2"], ["2"], False)


def test_after_retention_a_possible_resend_is_still_kept_and_a_redelivery_is_not(
    start, erp, monkeypatch
):
    app, packs = start(erp.handler, settings={"CONVOY_RETENTION_DAYS": "1"}), []
    send = app.faults.send

    async def noting(queue, messages):
        packs.extend(messages)
        await send(queue, messages)

    monkeypatch.setattr(app.faults, "send", noting)
    app.send({"account": "A", "amount": 5}, id="the same")
    app.advance(days=2)
    app.run(send("erp", packs[:1]))
    app.settle()
    assert app.history("A") == []
    app.send({"account": "A", "amount": 5}, id="the same")
    assert (len(erp.calls), "may be a resend" in app.todos("A")[0].text) == (1, True)


def test_it_can_be_erased(app, erp):
    app.send(*postings("1", memo="SECRET"))
    app.act(app.actions.erase(app.key("A")))
    app.send(*postings("1", memo="SECRET"))
    assert (app.export("A")["state"], erp.ids) == ("erased", ["1"])


@pytest.mark.parametrize(
    ("define", "complaint"),
    [
        (lambda: Convoy().handler(lambda body, context: None), "needs a name"),
        (lambda: handling(lambda body: None), "must take the message's body and the context"),
        (lambda: handling(lambda body, context: None, retries=3), "no option 'retries'"),
        (lambda: Convoy([Erp().handler]).handler("erp")(print), "already"),
    ],
)
def test_a_wrong_definition_is_refused(define, complaint):
    with pytest.raises(errors.Misconfigured, match=complaint):
        define()


@pytest.mark.parametrize("waiting", [70, 100, 150, 250, 2000])
def test_retention_removes_what_once_waited_in_line(start, erp, waiting):
    app = start(erp.handler, settings={"CONVOY_RETENTION_DAYS": "1"})
    erp.troubles["first"] = RuntimeError("down")
    app.send(*postings("first"))
    line = postings(*map(str, range(waiting)), memo="SECRET" + "x" * 500)
    for at in range(0, waiting, 10):
        app.send(*line[at : at + 10])
    erp.troubles.clear()
    app.advance(days=3)
    rows = app.run(app.embedded.backend.store.scan("erp::A", limit=1000)).rows
    assert (erp.ids[-1], [it.name for it in rows if b"SECRET" in it.data]) == (line[-1]["id"], [])


def yielding(posting, context):
    yield


async def yielding_async(posting, context):
    yield


def with_a_loop_of_its_own(posting, context):
    asyncio.run(context.http.request("GET", "https://erp.invalid"))


@pytest.mark.parametrize(
    ("function", "why"),
    [(yielding, "generator"), (yielding_async, "generator"), (with_a_loop_of_its_own, "async def")],
)
def test_a_function_that_cannot_do_its_work_is_poison(start, function, why):
    app = start(handling(function))
    app.send(*postings("1"))
    assert app.hold("A").kind == "poison"
    assert why in app.hold("A").reason


@pytest.mark.parametrize("first", [0, 1])
def test_two_rejections_under_one_id_cannot_both_be_corrected_alike(app, erp, first):
    erp.troubles["1"] = Reject("no")
    app.send(*postings("1", amount=0), *postings("1", amount=5))
    erp.troubles.clear(), erp.calls.clear()
    positions = [todo.cause.removeprefix("rejected/") for todo in app.todos("A")]
    for position in (positions[first], positions[1 - first]):
        acted = app.act(app.actions.correct(app.key("A"), position, {"amount": 5}))
    assert (len(erp.calls), todo_types(app)) == (1, ["rejected"])
    assert "already applied with this content" in acted.detail
