"""Keys that share sessions: what they gain, and that none is the worse for its neighbours."""

import asyncio
import json
from functools import partial

import pytest

from convoy import Backoff, Context, Convoy
from convoy.core import jsontext
from convoy.core.errors import Misconfigured
from convoy.core.storage.messages import FORMAT, Action
from convoy.core.storage.pages import HEAD
from convoy.operate.overview import Overview
from convoy.operate.paging import every
from convoy.operate.trouble import find_trouble
from convoy.ports import Message, Write
from convoy.runtime.lanes import Dispatcher
from convoy.runtime.sidings import row_name
from convoy.testing import Harness
from tests.engine.kit import Script, add, create, notes, outcomes, todo_types

CALL_SECONDS = 0.01


def with_latency(app):
    perform = app.faults.perform

    async def slowly(call, work):
        if call.service != "outside":
            await asyncio.sleep(CALL_SECONDS)
        return await perform(call, work)

    app.faults.perform = slowly
    return app


def completed(app, queue="orders"):
    return sum(it.completed for it in app.embedded.host.listeners if it.path == queue)


class Erp:
    """A handler that takes its time, and notes how many calls run at once."""

    def __init__(self, seconds=0.2, **options):
        self.convoy, self.calls, self.running, self.most = Convoy(), [], 0, 0
        self.troubles = {}

        @self.convoy.handler("erp", **options)
        async def post(posting: dict, context: Context) -> None:
            self.calls.append((context.key.id, context.transaction_id, context.now))
            self.running += 1
            self.most = max(self.most, self.running)
            try:
                await self.troubles.get(context.key.id, lambda: asyncio.sleep(seconds))()
            finally:
                self.running -= 1

    def ids(self, key):
        return [id for of, id, _ in self.calls if of == key]


def postings(keys, each=1):
    return [{"id": f"t{n}", "key": str(key)} for n in range(each) for key in keys]


def test_one_message_carries_many_keys():
    with Harness(settings={"CONVOY_LANES": "4"}) as app:
        orders = [f"O-{n}" for n in range(200)]
        app.send(*(create(order=it) for it in orders), *(add("a", order=it) for it in orders))
        assert all(outcomes(app, it)[0] == ["create", "a"] for it in orders)
        assert completed(app) == 4


@pytest.mark.parametrize(("option", "messages"), [(None, 2), (0, 20), (1, 1)])
def test_the_setting_is_for_those_that_give_no_option(option, messages):
    with Harness(Script(lanes=option).workflow, settings={"CONVOY_LANES": "2"}) as app:
        app.send(*(it for n in range(20) for it in notes("n", order=str(n))))
        assert completed(app) == messages


@pytest.mark.parametrize(
    "options",
    [{"lanes": -1}, {"lanes": True}, {"lanes": 1001}, {"concurrency": 0}, {"concurrency": "5"}],
)
def test_a_wrong_number_is_refused(options):
    with pytest.raises(Misconfigured, match="must be a whole number from"):
        Erp(**options)


def test_concurrency_takes_the_place_of_lanes():
    with pytest.raises(Misconfigured, match="give only one"):
        Erp(lanes=2, concurrency=2)


def test_large_packs_go_in_messages_that_fit():
    with Harness(Script(lanes=1).workflow) as app:
        envelope = {"text": "x" * 100_000, "transactions": []}
        envelope["transactions"] = [it for key in "ABC" for it in notes("1", "2", order=key)]
        app.send(jsontext.write(envelope))
        assert [outcomes(app, key)[0] for key in "ABC"] == [["1", "2"]] * 3


# Speed


def test_a_lone_transaction_is_no_slower_in_a_lane():
    def latency(lanes):
        script = Script(lanes=lanes)
        with with_latency(Harness(script.workflow)) as app:
            app.send(*notes("first"))
            app.advance(minutes=1)  # so that nothing is trusted any more
            sent = app.now
            app.send(*notes("lone", order="B"))
            return (script.times("lone")[0] - sent).total_seconds()

    # A send, the pause switch and the key: the route is read beside them.
    assert latency(16) == latency(0) == pytest.approx(3 * CALL_SECONDS, abs=0.002)


def test_single_messages_on_many_ledgers_share_lane_messages_and_keep_their_order():
    erp = Erp(seconds=0, lanes=2)
    with with_latency(Harness(erp.convoy)) as app:
        singles = [
            Message(jsontext.write([it]), f"m{n}", it["key"])
            for n, it in enumerate(postings(range(30), each=10))
        ]
        app.run(app.embedded.broker.send("ledger", singles))
        app.settle()
        assert all(erp.ids(str(key)) == [f"t{n}" for n in range(10)] for key in range(30))
        assert completed(app, "erp") <= 40


@pytest.mark.parametrize("traces", ["11", "12"])
def test_a_shared_message_follows_a_trace_only_if_it_has_no_other(traces, monkeypatch):
    parents, seen = [f"00-{it * 32}-{'2' * 16}-01" for it in traces], []
    with Harness(Script(lanes=1).workflow) as app:
        app.send(*notes("1"))

        async def take(self, bundle, deliveries, trace):
            seen.append((len(bundle.requests), trace))

        monkeypatch.setattr(Dispatcher, "take", take)
        body = jsontext.write(notes("2"))
        singles = [
            Message(body, f"m{n}", f"ledger-{n}", properties={"traceparent": it})
            for n, it in enumerate(parents)
        ]
        app.run(app.embedded.broker.send("ledger", singles))
        app.settle()
        assert [(count, trace and trace[3:35]) for count, trace in seen] == [
            (2, "1" * 32 if traces == "11" else None)
        ]


def test_the_keys_of_a_lane_run_side_by_side():
    erp = Erp(lanes=1)
    with with_latency(Harness(erp.convoy)) as app:
        began = app.now
        app.send(*postings(range(50), each=2))
        assert (erp.most, completed(app, "erp")) == (50, 1)
        assert (app.now - began).total_seconds() < 0.6


@pytest.mark.parametrize("source", ["ledger", "queue"])
def test_500_calls_with_a_concurrency_of_5_take_little_more_than_the_ideal(source):
    """With a queue, this is the README's first example."""
    erp = Erp(concurrency=5, **({"queue": "postings"} if source == "queue" else {}))
    with with_latency(Harness(erp.convoy)) as app:
        began = app.now
        if source == "ledger":
            app.send(*postings(range(500)))
        else:
            messages = [Message(b"{}", f"m{n}", f"account-{n}") for n in range(500)]
            app.run(app.embedded.broker.send("postings", messages))
            app.settle()
        assert (len(erp.calls), erp.most) == (500, 5)
        assert (app.now - began).total_seconds() <= 1.5 * 500 * 0.2 / 5


# Neighbours


@pytest.mark.parametrize("options", [{"lanes": 1}, {"concurrency": 1}])
def test_a_failing_key_is_held_alone(options):
    async def fail():
        raise RuntimeError("no")

    erp = Erp(**options)
    erp.troubles["B"] = fail
    with Harness(erp.convoy) as app:
        app.send(*postings("ABC", each=2))
        assert erp.ids("A") == erp.ids("C") == ["t0", "t1"]
        assert (app.hold("B").kind, outcomes(app, "B")[2]) == ("retrying", ["t0", "t1"])
        del erp.troubles["B"]
        app.advance(minutes=1)
        assert outcomes(app, "B")[0] == ["t0", "t1"]


@pytest.mark.parametrize("options", [{"lanes": 1}, {"concurrency": 1}])
def test_a_key_that_kills_the_worker_spends_none_of_a_neighbours_attempts(options):
    erp = Erp(retry=Backoff(attempts=2), **options)
    with Harness(erp.convoy) as app:
        erp.troubles["B"] = lambda: app.engine.backend.bus.wire.crash()
        # More keep coming, so that the suspects meet in later messages too.
        later = [jsontext.write(postings("ABC", each=n)) for n in range(2, 9)]
        now = app.now.timestamp()
        more = [Message(it, f"m{n}", "test", now + 100 * n) for n, it in enumerate(later, 1)]
        app.run(app.embedded.broker.send("ledger", more))
        app.send(*postings("ABC"))
        app.advance(hours=1)
        assert app.hold("B").kind == "poison"
        for key in "AC":
            assert (len(outcomes(app, key)[0]), todo_types(app, key)) == (8, [])


def test_a_suspect_waits_until_it_can_run_alone():
    erp = Erp(lanes=1)
    with Harness(erp.convoy) as app:
        app.run(app.admin.pause("erp"))
        app.faults.crash_at_next("commit", times=3)
        app.send(*postings("ABC"))  # parked as suspects, at the fourth delivery
        app.run(app.engine.consumers["erp"].pause.set(False))
        app.send(*postings("ABC", each=2))
        assert ([erp.ids(key) for key in "ABC"], erp.most) == ([["t0", "t1"]] * 3, 1)


def timing_each_message(app, monkeypatch):
    consume, spans = app.engine.consume, []

    async def timed(queue, received):
        began = app.now
        await consume(queue, received)
        spans.append((app.now - began).total_seconds())

    monkeypatch.setattr(app.engine, "consume", timed)
    return spans


@pytest.mark.parametrize("options", [{"lanes": 1}, {"concurrency": 1}])
def test_slow_keys_keep_a_message_no_longer_than_the_bound(options, monkeypatch):
    erp = Erp(seconds=19, **options)
    with Harness(erp.convoy) as app:
        spans = timing_each_message(app, monkeypatch)
        app.send(*postings(range(10), each=5))
        assert all(erp.ids(str(key)) == [f"t{n}" for n in range(5)] for key in range(10))
        assert max(spans) <= 40 + 19


def test_keys_whose_service_hangs_are_retried_together_and_leave_their_lane_mostly_free():
    erp = Erp(lanes=1)
    erp.troubles = dict.fromkeys(map(str, range(50)), lambda: asyncio.sleep(60))
    with Harness(erp.convoy) as app:
        app.send(*postings(range(50)))
        app.advance(minutes=10)
        attempts = [len(erp.ids(str(key))) for key in range(50)]
        assert min(attempts) >= 8 and completed(app, "erp") <= 2 * max(attempts)
        app.send(*postings(range(50), each=2))
        assert app.run(app.admin.depth("erp")).scheduled <= 2


def test_after_a_conflict_no_further_key_of_the_message_is_called_on_that_delivery():
    async def meet_a_rival():
        del erp.troubles["A"]
        store, partition = app.embedded.backend.store, app.key("A").partition
        await store.commit(partition, [Write(HEAD, (await store.read(partition, HEAD)).data)])

    erp = Erp(concurrency=1)
    with Harness(erp.convoy) as app:
        app.send(*postings("A"))
        erp.troubles["A"] = meet_a_rival
        app.send({"id": "t1", "key": "A"}, *postings("B"))
        assert [key for key, _, _ in erp.calls] == ["A", "A", "A", "B"]
        assert sum(it.failed for it in app.embedded.host.listeners) == 1


def rewrite_head(app, key, change):
    store, partition = app.embedded.backend.store, app.key(key).partition
    before = app.run(store.read(partition, HEAD)).data
    app.run(store.commit(partition, [Write(HEAD, change(before))]))
    return before


def in_format(number):
    return lambda data: json.dumps({**json.loads(data), "format": number}).encode()


@pytest.mark.parametrize("wake_ups", ["come", "are lost"])
def test_a_key_in_a_newer_format_is_set_aside_in_order_and_its_lane_goes_on(wake_ups):
    with Harness(Script(lanes=1).workflow) as app:
        app.send(*notes("1"), *notes("1", order="B"))
        before = json.loads(rewrite_head(app, "A", in_format(FORMAT + 1)))
        for id in "234":
            app.send(*notes(id), *notes(id, order="B"))
        assert outcomes(app, "B")[0] == ["1", "2", "3", "4"]
        app.advance(hours=1)
        # To a later release, it is as that wrote it, with a note of what waits.
        waiting = json.loads(rewrite_head(app, "A", in_format(FORMAT)))
        assert waiting == before | {"format": FORMAT + 1, "siding": [0, 3]}
        assert app.run(app.admin.depth("orders")).scheduled == 1
        if wake_ups == "are lost":
            app.lose_scheduled_messages()
        app.advance(minutes=17 if wake_ups == "are lost" else 2)
        assert outcomes(app)[0] == ["1", "2", "3", "4"]
        rows = app.run(app.embedded.backend.store.scan(app.key("A").partition)).rows
        assert [row.name for row in rows] == [HEAD]


@pytest.mark.parametrize("change", [in_format(FORMAT + 1), lambda data: b"?"])
def test_a_key_that_is_set_aside_is_held_with_a_todo_until_it_goes_on(change):
    def found():
        lists = (every(partial(it, limit=1)) for it in (overview.held, overview.todos))
        held, todos = (app.run(all_of(it)) for it in lists)
        status, trouble = app.run(overview.status()), app.run(find_trouble(app.admin, None, ""))
        assert status.workflows[0].held_keys == trouble.counts["held"] == len(held)
        assert status.todos == len(todos)
        kinds = [(it.key.id, it.hold.kind, it.waiting) for it in held]
        return kinds, [(it.key.id, it.type) for it in todos]

    async def all_of(items):
        return [it async for it in items]

    with Harness(Script(lanes=1).workflow) as app:
        overview = Overview(app.admin)
        app.send(*notes("1"), *notes("1", order="B"))
        before = {key: json.loads(rewrite_head(app, key, change)) for key in "AB"}
        app.send(*notes("2", "3"), *notes("2", order="B"))
        app.advance(minutes=20)
        assert found() == ([("A", "aside", 2), ("B", "aside", 1)], [("A", "aside"), ("B", "aside")])
        for key in "AB":
            rewrite_head(
                app,
                key,
                lambda data, key=key: (
                    json.dumps(before[key]).encode() if data == b"?" else in_format(FORMAT)(data)
                ),
            )
        app.advance(minutes=2)
        assert "aside" not in str(found())


def test_a_lost_row_of_a_siding_stops_no_neighbour():
    with Harness(Script(lanes=1).workflow) as app:
        app.send(*notes("1"))
        rewrite_head(app, "A", in_format(FORMAT + 1))
        app.send(*notes("2"))
        rewrite_head(app, "A", in_format(FORMAT))
        app.run(
            app.embedded.backend.store.commit(app.key("A").partition, [Write(row_name(0), None)])
        )
        app.send(*notes("3"))
        app.send(*notes("1", order="B"))
        assert (outcomes(app)[0], outcomes(app, "B")[0]) == (["1"], ["1"])
        [todo] = app.run(Overview(app.admin).todos()).items
        assert f"{row_name(0)} is missing" in todo.text


def test_a_long_siding_keeps_its_lane_no_longer_than_the_bound(monkeypatch):
    erp = Erp(seconds=19, lanes=1)
    with Harness(erp.convoy) as app:
        app.send(*postings("A"))
        rewrite_head(app, "A", in_format(FORMAT + 1))
        for n in range(1, 9):
            app.send({"id": f"t{n}", "key": "A"})
        rewrite_head(app, "A", in_format(FORMAT))
        spans = timing_each_message(app, monkeypatch)
        app.advance(minutes=9)
        assert erp.ids("A") == [f"t{n}" for n in range(9)] and max(spans) <= 40 + 19


def test_what_was_set_aside_goes_ahead_of_what_comes_next():
    with Harness(Script(lanes=1).workflow) as app:
        app.send(*notes("1"))
        rewrite_head(app, "A", in_format(FORMAT + 1))
        app.send(*notes("2"))
        rewrite_head(app, "A", in_format(FORMAT))
        app.send(*notes("3"))
        assert outcomes(app)[0] == ["1", "2", "3"]


def test_an_erasure_that_was_set_aside_loses_nothing_that_came_after_it():
    with Harness(Script(lanes=1).workflow) as app:
        app.send(*notes("1"))
        erasure = Action("e", "erase", "an operator", format=FORMAT, key=app.key("A"))
        rewrite_head(app, "A", in_format(FORMAT + 1))
        app.run(app.admin.request([erasure]))
        app.send(*notes("2"))
        rewrite_head(app, "A", in_format(FORMAT))
        app.advance(minutes=2)
        assert [it.type for it in app.todos("A")] == ["rejected"]
        rows = app.run(app.embedded.backend.store.scan(app.key("A").partition)).rows
        assert [row.name for row in rows] == [HEAD]


def test_a_key_that_is_set_aside_is_still_listed():
    with Harness(Script(lanes=1).workflow) as app:
        app.send(*notes("1"))
        store, partition = app.embedded.backend.store, app.key("A").partition
        [row] = [it for it in app.run(store.scan_table()).rows if it.partition == partition]
        newer = Write(HEAD, in_format(FORMAT + 1)(row.data), properties=row.properties)
        app.run(store.commit(partition, [newer]))
        app.send(*notes("2"))
        assert b"siding" in app.run(store.read(partition, HEAD)).data
        assert [key.id for key in app.keys("orders")] == ["A"]


def test_a_key_whose_head_is_ruined_loses_nothing_and_stops_no_neighbour():
    with Harness(Script(lanes=1).workflow) as app:
        app.send(*notes("1"))
        before = rewrite_head(app, "A", lambda data: b"?")
        app.send(*notes("2"), *notes("2", order="B"))
        assert outcomes(app, "B")[0] == ["2"]
        rewrite_head(app, "A", lambda data: before)
        app.advance(minutes=2)
        assert (outcomes(app), todo_types(app)) == ((["1"], [], ["2"]), ["recovered"])


def test_a_dead_letter_of_a_lane_is_put_back_for_each_of_its_keys(monkeypatch):
    with Harness(Script(lanes=1).workflow) as app:

        async def bury_one(delivery):
            if delivery.lock.queue.path != "orders":
                return True
            monkeypatch.undo()
            await app.embedded.broker.dead_letter(delivery, "MaxDeliveryCountExceeded")
            return False

        monkeypatch.setattr(app.faults, "delivers", bury_one)
        app.send(*notes("1"), *notes("1", order="B"))
        for key in "AB":
            assert todo_types(app, key) == ["recovered"]
            app.act(app.actions.retry(app.key(key)))
            assert outcomes(app, key)[0] == ["1"]
