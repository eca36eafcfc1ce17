"""Nothing wedges a source: bodies that no trigger takes, expiry, and others' dead letters."""

import asyncio
import json
from contextlib import closing

import pytest

from convoy import Convoy, errors
from convoy.local.bus import LocalBus
from convoy.local.database import Database
from convoy.local.embedded import DATABASE_FILE
from convoy.local.virtual_time import clock
from convoy.ports import DEAD, Depth, Message, QueueOptions
from convoy.testing import Harness
from tests.engine.kit import add, create, outcomes, todo_types, unreadables
from tests.local.virtual import in_virtual_time

SUBSCRIPTION = {"topic": "postings", "subscription": "erp"}
FEEDS = [{"queue": "postings"}, {"queue": "postings", "sessions": False}, SUBSCRIPTION]
EXHAUSTED = "MaxDeliveryCountExceeded"
QUICK_TO_GIVE_UP = {name: QueueOptions(max_deliveries=10) for name in ("ledger", "orders")}


class Erp:
    def __init__(self, **feed):
        self.posted = []
        self.convoy = Convoy()

        @self.convoy.handler("erp", key="account", **feed or FEEDS[0])
        async def post(posting: dict, context) -> None:
            self.posted.append(posting["n"])

        self.path = self.convoy.feeds["erp"].path


def posting(n, account="A", **fields):
    body = json.dumps({"account": account, "n": n}).encode()
    return Message(body, f"m{n}", account, **fields)


def send(app, queue, *messages):
    app.run(app.embedded.broker.send(queue, messages))


def depth(app, queue):
    return app.run(app.embedded.broker.depth(queue))


def release(app, key="A"):
    assert app.hold(key).kind == "recovered"
    app.act(app.actions.retry(app.key(key)))


def in_ledger(transaction, **fields):
    return Message(json.dumps(transaction).encode(), transaction["id"], "shop", **fields)


def test_with_the_shipped_limit_a_value_body_holds_up_its_ledger_for_about_a_minute(app):
    send(app, "ledger", in_ledger(create(), form="text"), in_ledger(create(order="B")))
    app.run(asyncio.sleep(60))
    assert outcomes(app) == outcomes(app, "B") == (["create"], [], [])
    assert depth(app, "ledger") == Depth(0, 0, 0)  # with no patrol, so it did not go round there


def test_a_dead_letter_that_is_not_text_is_kept_byte_for_byte(start):
    app = start(queues=QUICK_TO_GIVE_UP)
    app.settle()
    held = app.run(app.embedded.broker.accept("ledger", "shop"))
    send(app, "ledger", Message(b"\xff\xfe\x00", "m", "shop"))
    app.run(app.embedded.broker.dead_letter(app.run(app.embedded.broker.receive(held)), "Why"))
    app.run(app.embedded.broker.close(held))
    app.settle()
    assert [body for _, body in unreadables(app)] == [b"\xff\xfe\x00"]


@pytest.mark.parametrize("feed", FEEDS)
def test_a_sender_of_nothing_but_values_needs_no_operator(start, feed):
    erp = Erp(**feed)
    app = start(erp.convoy)
    app.settle()
    for first in (0, 10):
        forms = enumerate(["text", "value", "bytes", "text"] * 2, first)
        send(app, "postings", *(posting(n, form=form) for n, form in forms))
        app.advance(minutes=2)
    assert (erp.posted, app.todos("A")) == ([*range(8), *range(10, 18)], [])


@pytest.mark.parametrize("where", ["", DEAD])
def test_a_value_body_goes_behind_an_older_one_that_is_in_anothers_hands(start, where):
    erp = Erp(**FEEDS[1])
    app = start(erp.convoy)
    app.advance(seconds=1)
    send(app, "postings", posting(1, form="text"))
    if where:
        app.run(asyncio.sleep(30))
    assert app.run(app.embedded.broker.accept("postings" + where, wait=1))
    send(app, "postings", posting(2, form="text"))
    app.run(asyncio.sleep(2))
    app.run(app.embedded.host.fire_timers("dead_letter_patrol"))
    app.run(asyncio.sleep(2))
    assert erp.posted == [1, 2]
    app.advance(minutes=5)
    assert (erp.posted, app.todos("A"), depth(app, "postings")) == ([1, 2], [], Depth(0, 0, 0))


def test_a_value_body_holds_its_key_if_a_later_one_was_rejected_for_want_of_it(start):
    app = start(queues=QUICK_TO_GIVE_UP)
    send(app, "ledger", in_ledger(create(), form="value"), in_ledger(add("A2")))
    app.advance(minutes=6)
    assert (app.hold("A").kind, outcomes(app)) == ("recovered", ([], ["A2"], ["create"]))


def test_a_value_body_that_expired_holds_its_key(start):
    erp = Erp()
    app = start(erp.convoy, queues={"postings": QueueOptions()})
    app.settle()
    held = app.run(app.embedded.broker.accept("postings", "A"))
    send(app, "postings", posting(1, form="text", time_to_live=5))
    app.run(asyncio.sleep(10))
    app.run(app.embedded.broker.close(held))
    app.advance(minutes=2)
    assert (erp.posted, todo_types(app)) == ([], ["recovered"])


def test_under_order_by_only_a_value_body_that_is_late_holds_its_key(start):
    erp = Erp(queue="postings", order_by="n", window=5, late="skip")
    app = start(erp.convoy)
    app.settle()
    send(app, "postings", posting(3, form="text"), posting(2, form="text"))
    app.advance(minutes=2)
    assert (erp.posted, app.todos("A")) == ([2, 3], [])
    send(app, "postings", posting(4, form="text"), posting(5))
    app.advance(minutes=2)
    assert (erp.posted, todo_types(app)) == ([2, 3, 5], ["recovered"])


@pytest.mark.parametrize("form", ["bytes", "value", "sequence"])
def test_a_value_body_in_the_ledger_is_read_and_says_that_it_was_overtaken(start, form):
    app = start(queues=QUICK_TO_GIVE_UP)
    app.advance(seconds=295)
    send(app, "ledger", in_ledger(create()), in_ledger(add("A2"), form=form), in_ledger(add("A3")))
    app.settle()
    assert "had already applied" in app.hold("A").reason
    release(app)
    assert outcomes(app) == (["create", "A3", "A2"], [], [])


@pytest.mark.parametrize("queue", ["ledger", "orders"])
def test_a_value_body_that_means_nothing_is_kept_and_its_session_moves(start, queue):
    app = start(queues=QUICK_TO_GIVE_UP)
    app.advance(seconds=295)
    send(app, queue, Message(b"hello", "odd", "A", form="text"))
    app.send(create(), ledger="A")
    assert [body for _, body in unreadables(app)] == [b"hello"]
    assert (outcomes(app), depth(app, queue)) == ((["create"], [], []), Depth(0, 0, 0))


def test_a_senders_time_to_live_costs_its_ledger_nothing_but_a_hold(app):
    app.settle()
    held = app.run(app.embedded.broker.accept("ledger", "shop"))
    send(app, "ledger", in_ledger(create()), in_ledger(add("A2"), time_to_live=5))
    send(app, "ledger", in_ledger(add("A3")))
    app.run(asyncio.sleep(10))
    app.run(app.embedded.broker.close(held))
    app.settle()
    assert outcomes(app) == ([], [], ["create", "A2", "A3"])
    release(app)
    assert (outcomes(app), app.todos("A")) == ((["create", "A2", "A3"], [], []), [])


@pytest.mark.parametrize("feed", [FEEDS[0], SUBSCRIPTION])
def test_a_foreign_value_body_is_recovered_within_a_minute(start, feed):
    erp = Erp(**feed)
    app = start(erp.convoy)
    app.advance(seconds=1)
    send(app, "postings", posting(1, form="text"), posting(2, "B")._replace(session="A"))
    app.run(asyncio.sleep(60))
    assert (erp.posted, depth(app, erp.path)) == ([2, 1], Depth(0, 0, 0))


def test_without_sessions_a_value_body_that_a_peek_has_shown_applies_in_its_turn(start):
    erp = Erp(**FEEDS[1])
    app = start(erp.convoy)
    app.settle()
    send(app, "postings", posting(1, form="text"))
    elsewhere = app.run(app.embedded.broker.accept("postings", wait=1))  # as by another instance
    send(app, "postings", posting(2))
    app.run(asyncio.sleep(5))
    app.run(app.embedded.broker.close(elsewhere))
    app.settle()
    assert (erp.posted, app.todos("A"), app.embedded.broker.deaths) == ([1, 2], [], {"postings": 1})


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize(("minutes", "dies"), [(80, False), (300, True)])
def test_an_outage_beyond_the_delivery_limit_loses_nothing(start, feed, minutes, dies):
    erp = Erp(**feed)
    app = start(erp.convoy)
    app.faults.outage("erp", minutes=minutes)
    send(app, "postings", *map(posting, range(6)))
    app.advance(minutes=minutes + 15)

    assert bool(app.embedded.broker.deaths) == dies
    if dies:
        assert todo_types(app) == ["recovered"]
        release(app)
    assert (sorted(erp.posted) if dies else erp.posted) == [*range(6)]
    assert depth(app, erp.path) == Depth(0, 0, 0)


@in_virtual_time
async def with_old_letters(folder, count):
    """As another reader left it: a value body still in the queue, and dead letters after that."""
    with closing(Database(folder / DATABASE_FILE)) as database:
        bus = LocalBus(database, clock, {"postings": QueueOptions()})
        await bus.send("postings", [posting(-1, "Z", form="text")])
        await bus.send("postings", [posting(n, "OLD") for n in range(100, 100 + count)])
        lock = await bus.accept("postings", "OLD")
        while delivery := await bus.receive(lock):
            await bus.dead_letter(delivery, "Poison")


def old_letters(app):
    found = app.run(app.embedded.broker.browse("postings" + DEAD, 0, 1000))
    return [(it.message, it.failures) for _, it in found if it.message.session == "OLD"]


def test_old_dead_letters_are_never_received_and_new_ones_are_recovered_once(tmp_path, monkeypatch):
    with_old_letters(tmp_path, 250)
    erp, asked = Erp(), []
    with Harness(erp.convoy, data=tmp_path) as app:
        before = old_letters(app)
        monkeypatch.setattr(app.embedded.broker, "take_dead_letters", noting(asked, app))
        send(app, "postings", posting(1, form="text"))
        app.advance(minutes=5)
        release(app)  # behind old ones, nothing shows that no older one is yet to come
        release(app, "Z")  # it lies before all the old ones, and died after them
        app.restart()
        app.advance(minutes=10)

        assert (erp.posted, app.todos("A"), app.todos("Z")) == ([1, -1], [], [])
        assert (len(before), old_letters(app)) == (250, before)
        assert "postings" not in asked
        assert app.admin.tallies()["erp"]["duplicate"] == 0

        app.run(app.embedded.broker.take("postings" + DEAD, 251))  # its owner clears out the old
        app.advance(minutes=1)
        assert (depth(app, "postings"), app.admin.tallies()["erp"]["duplicate"]) == ((0, 0, 0), 0)


def test_an_erasure_does_not_take_a_feeds_messages_for_what_the_key_has_sent(tmp_path):
    with_old_letters(tmp_path, 3)
    with Harness(Erp().convoy, data=tmp_path) as app:
        send(app, "postings", posting(1, "OLD"))
        app.settle()
        app.run(app.embedded.sent.forget(app.key("OLD")))
        assert (len(old_letters(app)), app.embedded.sent.counts()) == (3, {})


def noting(asked, app):
    take = app.embedded.broker.take_dead_letters

    async def noted(queue, recover):
        asked.append(queue)
        await take(queue, recover)

    return noted


def test_a_patrol_peeks_at_little_however_many_old_letters_there_are(tmp_path, monkeypatch):
    with_old_letters(tmp_path, 900)
    with Harness(Erp().convoy, data=tmp_path) as app:
        app.settle()
        peek, seen = app.embedded.broker.peek, []

        async def counted(*arguments):
            seen.extend(page := await peek(*arguments))
            return page

        monkeypatch.setattr(app.embedded.broker, "peek", counted)
        app.run(app.embedded.host.fire_timers("dead_letter_patrol"))
        assert 0 < len(seen) <= 120


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("skip", range(4))
def test_a_first_start_that_crashes_as_it_notes_the_old_letters_goes_on(tmp_path, skip, after):
    with_old_letters(tmp_path, 150)
    erp = Erp()

    class Crashing(Harness):
        async def _start(self, app):
            self.faults.crash_at_next("write", skip=skip, after=after)
            return await super()._start(app)

    with Crashing(erp.convoy, data=tmp_path) as app:
        app.settle()
        app.advance(minutes=5)
        assert not app.faults.pending
        assert (erp.posted, len(old_letters(app)), todo_types(app, "Z")) == ([], 150, ["recovered"])
        assert app.run(app.admin.load(app.key("OLD"))) is None


@in_virtual_time
async def taken_over(folder, backlog, stuck=()):
    """Its former reader gave up on three in all the ways, completed one, and gave up on a last."""
    with closing(Database(folder / DATABASE_FILE)) as database:
        bus = LocalBus(database, clock, {"postings": QueueOptions()})
        forms = ["text", "data", "data", "data", "data"]
        old = [posting(n, "OLD", form=form) for n, form in enumerate(forms, 100)]
        await bus.send("postings", [*stuck, *old])
        lock = await bus.accept("postings", "OLD")
        for reason in (EXHAUSTED, "TTLExpiredException", EXHAUSTED, None, EXHAUSTED):
            delivery = await bus.receive(lock)
            await (bus.dead_letter(delivery, reason) if reason else bus.complete(delivery))
        await bus.send("postings", backlog)


def late_to_patrol(erp, folder, /, **outages):
    class Late(Harness):
        async def _start(self, app):
            await asyncio.sleep(10)
            for of, minutes in outages.items():
                self.faults.outage(of, minutes=minutes)
            return await super()._start(app)

    return Late(erp.convoy, data=folder, queues={"postings": QueueOptions(max_deliveries=10)})


@pytest.mark.parametrize(
    "dying",
    [
        [posting(1, form="text")],
        [posting(1, time_to_live=5), *map(posting, range(2, 220))],
    ],
    ids=["a value", "an expired session"],
)
@pytest.mark.parametrize("place", ["first", "last", "alone"])
def test_a_backlog_that_dies_before_the_first_patrol_is_recovered(tmp_path, dying, place):
    erp, sound = Erp(), posting(0, "B")
    taken_over(tmp_path, {"first": [*dying, sound], "last": [sound, *dying], "alone": dying}[place])
    with late_to_patrol(erp, tmp_path, store=0.3) as app:
        app.advance(minutes=2)
        if place == "alone":
            send(app, "postings", sound)
        app.advance(minutes=2)
        release(app)
        app.restart()
        app.advance(minutes=5)
        assert erp.posted == [*range(len(dying) + 1)]
        assert (len(old_letters(app)), app.run(app.admin.load(app.key("OLD")))) == (4, None)
        assert app.admin.tallies()["erp"]["duplicate"] == 0


def test_a_backlog_that_dies_in_an_outage_from_the_first_start_is_recovered(tmp_path):
    erp = Erp()
    taken_over(tmp_path, [posting(1), posting(2)])
    with late_to_patrol(erp, tmp_path, store=100, erp=100) as app:
        app.advance(minutes=120)
        release(app)
        assert (sorted(erp.posted), app.run(app.admin.load(app.key("OLD")))) == ([1, 2], None)


@pytest.mark.parametrize("trouble", ["an outage", "a wrong setting"])
@pytest.mark.parametrize("behind", [[], [posting(3)]], ids=["alone", "with one that lives"])
def test_so_is_one_whose_instance_never_reached_the_table(tmp_path, monkeypatch, trouble, behind):
    def refuse(*arguments):
        raise errors.Misconfigured("Set TablesConnection")

    erp = Erp()
    taken_over(tmp_path, [posting(1), *behind, posting(2, "B")])
    with late_to_patrol(erp, tmp_path, store=200) as app:
        if trouble == "a wrong setting":
            monkeypatch.setattr(Convoy, "engine", refuse)
        app.run(asyncio.sleep(100 * 60))
        assert app.embedded.broker.deaths == {"postings": 2}
        monkeypatch.undo()
        app.faults.clear()
        app.restart()
        app.advance(minutes=5)
        release(app)
        release(app, "B")
        assert sorted(erp.posted) == [1, 2, 3][: 2 + len(behind)]
        assert (app.run(app.admin.load(app.key("OLD"))), app.unreadables()) == (None, [])


def test_a_session_that_the_former_reader_never_took_does_not_revive_its_failures(tmp_path):
    erp = Erp()
    taken_over(tmp_path, [], stuck=[posting(1)])
    with Harness(erp.convoy, data=tmp_path) as app:
        app.advance(minutes=5)
        # Only the value and the expired one may have died as the app started.
        assert (erp.posted, len(outcomes(app, "OLD")[2])) == ([1], 2)
