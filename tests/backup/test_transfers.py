"""Wallets that were copied at different moments keep their money."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from convoy import NEW, Lifecycle, Op, State, Workflow
from convoy.core.jsontext import write
from convoy.core.keys import Key
from convoy.core.outgoing import sends
from convoy.local.store import LocalStore
from convoy.ports import Message, Scan
from convoy.runtime.backup import saving
from examples.wallets.function_app import Wallet, wallets
from tests.backup.vault import from_afar, quietly
from tests.support.stored import stored


def op(id, wallet, op, **fields):
    return {"id": id, "walletId": wallet, "op": op, **fields}


def transfer(id, sender, receiver, amount):
    return op(id, sender, "transfer", to=receiver, amount=amount)


OPENING = [op(it, wallet, it, amount=100) for wallet in "abz" for it in ("open", "deposit")]


def balances(app):
    return [app.entity(it).balance for it in "abz"]


@pytest.fixture
def across(start, tmp_path):
    """Restores a backup that has `a` and `b` from before some messages, and `z` from after."""

    def restore(*messages, before=(), lanes="0"):
        app, copy = (start(wallets, settings={"CONVOY_LANES": lanes}) for _ in range(2))
        app.send(*OPENING)
        for message in before:
            message(app)
        store = LocalStore(app.embedded.database)
        early = app.run(store.scan_table()).rows
        for message in messages:
            message(app) if callable(message) else app.send(*message)
        late = app.run(store.scan_table()).rows

        async def scan_table(**_):
            rows = [it for it in early if it.partition < "wallets::z"]
            return Scan(rows + [it for it in late if it.partition >= "wallets::z"], None)

        store.scan_table = scan_table
        admin = app.embedded.app.convoy.admin(replace(app.embedded.backend, store=store))
        app.run(admin.back_up(tmp_path / "file", "", quietly))
        copy.advance(seconds=(app.now - copy.now).total_seconds() + 60)
        restored = copy.restore(tmp_path / "file")
        copy.resume()
        return copy, restored

    return restore


@pytest.mark.parametrize("lanes", ["0", "2"])
def test_only_what_the_receivers_copy_lacks_is_sent_again_and_in_order(across, lanes):
    many = [transfer(f"t{n}", "z", "a", "0.01") for n in range(600)]
    first = [lambda app: app.send(transfer("early", "z", "a", 10))]
    app, restored = across(many[:300], many[300:], before=first, lanes=lanes)

    assert (restored.repeated, restored.unmatched, balances(app)) == (600, [], [116, 100, 84])
    causes = [it.origin.cause for it in app._all(sends.received(stored(app, "a")))]
    assert causes == ["early", *(it["id"] for it in many)]


def test_a_sender_is_copied_again_with_whoever_had_paid_it(across):
    opening = [op("o", "c", "open"), op("d", "c", "deposit", amount=50)]
    ledger = [*opening, transfer("t0", "c", "a", 50)], [transfer("t1", "a", "z", 150)]
    app, restored = across(*ledger)
    saved = restored.backup
    assert (restored.unmatched, saved.outdated, saved.keys) == ([], [], 4)

    app.send(*ledger[1], *ledger[0])  # in this order, `a` could not have paid
    assert (balances(app), app.entity("c").balance) == ([0, 100, 250], 0)
    assert app.verify().damaged == []


@pytest.mark.parametrize("wait", ["in line", "damaged"])
def test_so_is_the_sender_of_what_only_waits(across, wait):
    def hold_up(app):
        if wait == "in line":
            app.send(op("bad", "z", "deposit", amount="much"))
            return
        app.send(*(op(f"w{n}", "z", "withdraw", amount=999) for n in range(600)))
        for partition, name in app.rows("wallets::z"):
            if name != "head":
                app.write(partition, name, None)
        app.restart()
        app.send(op("w1", "z", "withdraw", amount=999))

    app, _ = across([transfer("t1", "a", "z", 30)], before=[hold_up])
    assert (app.entity("a").balance, app.hold("z") is not None) == (70, True)


def test_a_send_survives_the_erasure_of_its_sender_between_the_two_copies(across):
    def erase(app):
        app.act(app.actions.erase(app.key("z")))

    app, _ = across([transfer("t1", "z", "a", 30)], erase)
    assert (app.entity("a").balance, app.export("z")["state"]) == (130, "erased")


@pytest.mark.parametrize("seed", range(3))
def test_wallets_that_never_stop_paying_are_copied_with_all_their_money(start, tmp_path, seed):
    app, copy, random = start(wallets), start(wallets), Random(seed)
    names = [f"w{n}" for n in range(60)]
    app.send(*(op(it, name, it, amount=10) for name in names for it in ("open", "deposit")))

    async def pay():
        for number in range(2000):
            body = write(transfer(f"t{number}", *random.sample(names, 2), 7))
            await app.embedded.broker.send("ledger", [Message(body, f"m{number}", "test")])
            await asyncio.sleep(0.02)

    async def back_up():
        paying = asyncio.create_task(pay())
        admin = from_afar(app, lambda *_: asyncio.sleep(random.uniform(0.01, 0.05)), limit=2)
        saved = await admin.back_up(tmp_path / "file", "", quietly)
        assert paying.cancel(), "the backup must not wait for the load to end"
        return saved

    assert app.do(back_up()).outdated == []
    restored = copy.restore(tmp_path / "file")
    copy.resume()
    assert (restored.unmatched, sum(copy.entity(it).balance for it in names)) == ([], 600)


@pytest.fixture
def outrun(monkeypatch):
    """The backup never catches up with the senders."""
    monkeypatch.setattr(saving, "ROUNDS", 0)


def test_what_an_outdated_copy_lacks_is_named_and_a_replay_makes_it_good(across, outrun):
    ledger = [transfer("t1", "a", "z", 30)]
    app, restored = across(ledger)
    assert [it.partition for it in restored.backup.outdated] == ["wallets::a"]
    [it] = restored.unmatched
    assert (it.sender.id, it.cause, it.op, it.receiver.id) == ("a", "t1", "credit", "z")
    assert (it.settled, balances(app)) == (False, [100, 100, 130])

    app.send(*OPENING, *ledger)
    assert (balances(app), app.todos("z")) == ([70, 100, 130], [])


def test_a_bounce_that_was_lost_is_sent_again(across, outrun):
    ledger = [op("c", "z", "close")], [transfer("t1", "a", "z", 30)]
    app, restored = across(*ledger)
    assert (restored.repeated, [it.op for it in restored.unmatched]) == (1, ["credit"])
    app.send(*ledger[0], *ledger[1])
    assert balances(app) == [100, 100, 100]


def test_a_send_that_has_bounced_is_not_offered_to_a_copy_that_would_take_it(across, outrun):
    ledger = [op("c", "a", "close")], [transfer("t1", "z", "a", 30)]
    app, restored = across(*ledger)
    [it] = restored.unmatched
    assert (restored.repeated, it.op, it.settled) == (0, "refund", True)
    app.send(*ledger[0], *ledger[1])
    assert balances(app) == [100, 100, 100]


def test_a_sender_that_was_erased_is_not_named_and_timers_go_on(across):
    def pay_and_vanish(app):
        app.send(op("o", "c", "open"), op("d", "c", "deposit", amount=5))
        app.send(transfer("t", "c", "z", 5))
        app.act(app.actions.erase(app.key("c")))

    app, restored = across(before=[pay_and_vanish])
    assert (restored.repeated, restored.unmatched) == (0, [])
    app.advance(days=61)
    assert balances(app) == [98, 98, 103]


def test_an_erasure_under_way_still_owes_its_delayed_sends(start):
    later = Workflow("later", "laterId", [Lifecycle(Wallet, {"open": State(resting=True)})])

    @later.op(when=[NEW, "open"])
    def promise(wallet, op: Op, context):
        for _ in range(250):
            credit = {"walletId": "z", "op": "credit", "amount": 1}
            context.send(credit, after=timedelta(hours=1))

    app, copy = start(wallets, later), start(wallets, later)
    app.send(*OPENING)
    for id in range(4):
        app.send({"id": id, "laterId": "p", "op": "promise"})
    app.faults.crash_at_next("commit", after=True)
    app.run(app.actions.erase(Key("later", "p")))
    app.run(asyncio.sleep(1))
    assert stored(app, Key("later", "p")).head.former_payloads

    copy.take_over(app)
    copy.advance(hours=2)
    assert balances(copy) == [100, 100, 1100]
