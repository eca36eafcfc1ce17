"""Each key is copied as it stood at one commit, however busy it is meanwhile."""

import asyncio
from random import Random
from uuid import UUID

import pytest

from convoy.core.intake.source import Delivery, unreadable_message
from convoy.core.jsontext import write
from convoy.ports import Message
from convoy.runtime.backup import capture
from tests.backup.vault import from_afar, quietly
from tests.engine.kit import add, create, outcomes, unreadables


def back_up_under_load(app, file, per_commit, commit_seconds, call_seconds, seed=0):
    """Returns the report, and the ids that were sent."""
    random, sent = Random(seed), ["create"]

    async def feed(count):
        ids = [str(UUID(int=random.getrandbits(128))) for _ in range(count)]
        sent.extend(ids)
        message = Message(write([add(id) for id in ids]), ids[0], "test")
        await app.embedded.broker.send("ledger", [message])

    async def load():
        for _ in range(round(10 / commit_seconds)):
            await feed(per_commit)
            await asyncio.sleep(commit_seconds)

    async def back_up():
        busy = asyncio.create_task(load())
        admin = from_afar(app, lambda *_: asyncio.sleep(call_seconds * random.uniform(0.8, 1.2)))
        saved = await admin.back_up(file, "", quietly)
        assert busy.cancel(), "the backup must not wait for the load to end"
        return saved

    app.send(create(), create(order="Z"))
    for _ in range(10):
        app.do(feed(500))
    return app.do(back_up()), sent


@pytest.mark.parametrize(("per_commit", "commit_seconds"), [(200, 0.1), (100, 0.04)])
def test_a_large_key_that_commits_between_any_two_reads_is_captured(
    start, tmp_path, per_commit, commit_seconds
):
    saved, sent = back_up_under_load(start(), tmp_path / "file", per_commit, commit_seconds, 0.1)
    assert (saved.keys, saved.damaged, saved.missed) == (2, [], [])

    copy = start()
    copy.restore(tmp_path / "file")
    applied = outcomes(copy)[0]
    assert len(applied) > 5001
    assert (applied, copy.export("A")["total"]) == (sent[: len(applied)], str(len(applied) - 1))
    assert copy.verify().damaged == []
    [listed, _] = copy.all(copy.operations.keys.find, "orders")
    _, properties = copy.rows()["orders::A", "head"]
    assert properties["transactions"] == listed.transactions == len(applied)


def test_a_key_that_cannot_be_captured_is_named_and_left_out(start, tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "ROUNDS", 1)
    saved, _ = back_up_under_load(start(), tmp_path / "file", 200, 0.1, 0.1)
    assert [*map(str, saved.missed)] == ["orders 'A': it changed faster than it could be read"]

    copy = start()
    assert copy.restore(tmp_path / "file").backup == saved
    assert [*copy.rows("orders")] == [("orders::Z", "head")]


def test_a_lost_page_is_told_from_a_changed_one_in_a_key_that_never_rests(app, tmp_path):
    app.grow("A", 2000)
    lost = next(name for (_, name), (data, _) in app.rows().items() if b'"h/000000000009"' in data)
    app.write("orders::A", lost, None)
    numbers = iter(range(1000))

    async def commit(*_):
        id = f"b{next(numbers)}"
        await app.embedded.broker.send("ledger", [Message(write([add(id)]), id, "test")])
        await asyncio.sleep(1)

    saved = app.do(from_afar(app, commit).back_up(tmp_path / "file", "", quietly))
    assert (saved.missed, app.hold("A")) == ([], None)
    assert [f"row {lost} is missing" in it.reason for it in saved.damaged] == [True]


@pytest.mark.parametrize("call", range(1, 7))
def test_unreadables_that_come_and_go_meanwhile_are_whole_or_closed(start, tmp_path, call):
    app, calls = start(), iter(range(100))
    for number in range(12):
        app.send(b"bad %d" % number)
    kept = app.engine.unreadables

    async def meddle(*_):
        if next(calls) == call:
            await kept.erase_all("0", "the test")
            for record in [it async for it in kept.open()][::2]:
                await kept.close(record.id, "erased", "the test")
            for number in range(5):
                delivery = Delivery(b"bad, new", f"new-{number}", "test", 100 + number, 0)
                await kept.keep(unreadable_message(delivery, "no"), "ledger", delivery)

    app.run(from_afar(app, meddle, limit=10).back_up(tmp_path / "file", "", quietly))

    copy = start()
    copy.restore(tmp_path / "file")
    still_open = [it.id for it in copy._all(copy.engine.unreadables.all()) if it.status == "open"]
    found = {it.id: body[:3] for it, body in unreadables(copy)}
    assert still_open
    assert found == dict.fromkeys(still_open, b"bad")
