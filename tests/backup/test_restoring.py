"""A restored app carries on as the original would have."""

import asyncio
import gzip
import json
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from convoy import Convoy, NotYet
from convoy.core.errors import Malformed, Unavailable
from convoy.core.keys import Key
from convoy.core.storage.messages import FORMAT
from convoy.core.storage.records import Judged
from convoy.local.embedded import DATABASE_FILE
from convoy.local.store import LocalStore
from convoy.runtime.backup import waking, writing
from functions.orders import orders
from tests.engine.kit import (
    Script,
    add,
    create,
    notes,
    outcomes,
    todo_types,
    tx,
    unreadables,
)
from tests.stored.record import LONG, SETTINGS, fill
from tests.support.stored import stored_history


class Ended(Exception):
    pass


def dying(app, calls, after):
    """An operator whose process ends at a write or a send, once it has made so many."""
    made = count()

    def mortal(call):
        async def maybe_end(*arguments):
            if (number := next(made)) < calls or (after and number == calls):
                result = await call(*arguments)
            if number >= calls:
                raise Ended
            return result

        return maybe_end

    store, bus = LocalStore(app.embedded.database), app.embedded.broker
    store.commit = mortal(store.commit)
    bus = SimpleNamespace(send=mortal(bus.send), depth=bus.depth)
    return app.embedded.app.convoy.admin(replace(app.embedded.backend, store=store, bus=bus))


def copied(app):
    return {at: row for at, row in app.rows().items() if at[0] not in ("!paused", "!restore")}


def test_every_row_is_as_it_was_and_the_index_is_rebuilt(start):
    app, copy = start(settings=SETTINGS), start(settings=SETTINGS)
    fill(app)
    app.write("!a-later-feature", "row", b"\xff\n\0 whatever it is")
    app.write("orders::gap", "a-later-row", b"")
    app.run(app.operations.control.pause("devices"))
    file, saved = app.back_up()
    assert (saved.keys, saved.unreadables, saved.paused) == (7, 1, ["devices"])
    assert b"!due" not in gzip.decompress(file.read_bytes())

    copy.stop()  # so that no key moves on
    with copy.opening(file) as checked:
        copy.run(copy.admin.restore(checked, "", keep_queued=False))

    assert copied(copy) == copied(app)
    assert [name for _, name in copy.rows("!paused")] == ["devices", "orders"]


@pytest.mark.parametrize("lanes", ["0", "4"])
def test_what_the_first_release_stored_is_restored_and_carries_on(start, tmp_path, lanes):
    stored = Path(__file__).parents[1] / "stored/format-1.db.gz"
    (tmp_path / DATABASE_FILE).write_bytes(gzip.decompress(stored.read_bytes()))
    old = start(settings=SETTINGS, data=tmp_path)
    old.stop()
    file, saved = old.back_up()
    assert (saved.damaged, old.verify().damaged) == ([], [])
    assert json.loads(old.rows()["orders::long", "head"][0])["format"] == 1

    app = start(settings=SETTINGS | {"CONVOY_LANES": lanes})
    app.advance(minutes=1)
    app.restore(file)
    app.resume()
    app.advance(minutes=1)

    assert app.export(app.key("PO/7 é", "acme"))["state"] == "paid"
    events = [it["type"] for it in app.received("events") if it["subject"] == "PO/7 é"]
    assert events == ["order.open", "order.awaiting_payment", "order.paid"]
    app.send(LONG[0], LONG[700], add("new", 1, "long"), create(order="erased"))
    assert outcomes(app, "long") == (["create", *(it["id"] for it in LONG), "new"], [], [])
    assert (app.export("erased")["state"], todo_types(app, "erased")) == ("erased", ["dropped"])
    assert b"not JSON" in [body for _, body in unreadables(app)]
    held = app.all(app.operations.overview.held)
    assert sorted(it.key.id for it in held) == ["gap", "poison", "rejected"]
    # The dismissal was still in its queue, and so is made again.
    rejected = app.key("rejected")
    app.act(app.actions.dismiss(rejected, app.run(app.actions.position(rejected, "m"))))
    app.send(add("bad", "1.5", "poison"), add("2", 2, "gap", sequence=2))
    app.advance(minutes=1)
    assert app.all(app.operations.overview.held) == []
    app.advance(days=58)
    assert app.export(Key("devices", "M-1"))["connected"] is True
    app.advance(days=1)
    assert app.export(Key("devices", "M-1"))["connected"] is False


def test_nothing_runs_until_it_is_resumed_and_alarms_then_need_no_monitor_batch(start):
    script = Script()
    app, copy = start(script.workflow), start(script.workflow)
    script.troubles = {"soon": NotYet("wait", after=30), "later": NotYet("wait", after=4000)}
    app.send(*notes("soon"), *notes("later", order="B"))
    began, script.troubles, script.runs = app.now, {}, []

    copy.restore(app.back_up()[0])
    copy.advance(minutes=2)
    assert script.runs == []
    copy.resume()
    assert [id for id, _ in script.runs] == ["soon"]
    copy.advance(hours=2)
    [ran] = script.times("later")
    assert (ran - began).total_seconds() == pytest.approx(4000, abs=1)


def test_the_new_queues_numbers_do_not_pass_for_older_ones(start):
    app, copy = start(), start()
    for number in range(9):
        app.send(create(order=f"other-{number}"))
    app.send(create(), create(order="B"), add("bad", "1,5"))
    app.send(b"for B")
    app.send(add("old"))
    copy.take_over(app)

    copy.send(b"for A")
    copy.send(add("new"), add("new", order="B"))
    for kept, body in unreadables(copy):
        correction = json.dumps(add("mended", order=body.decode()[-1]))
        copy.do(copy.operations.unreadables.correct(kept.id, correction))
    copy.act(copy.actions.skip(copy.key("A")))

    assert outcomes(copy)[0] == ["create", "old", "mended", "new"]
    history = [it for it in stored_history(copy, "B") if isinstance(it, Judged)]
    assert [it.transaction.overtaken for it in history] == [False, False, True]


def test_a_damaged_key_is_copied_as_it_is_and_can_be_mended_in_the_copy(start):
    app, copy = start(), start()
    lines = app.grow("A", 2000)
    pages = {at: data for at, (data, _) in app.rows("orders").items() if at[1][0] == "i"}
    for at in pages:
        app.write(*at, None)
    app.restart()
    app.send(lines[3], add("kept"))

    [flaw] = copy.take_over(app).backup.damaged
    assert (flaw.partition, copy.hold("A").kind) == ("orders::A", "damaged")
    for at, data in pages.items():
        copy.write(*at, data)
    copy.advance(minutes=20)
    assert outcomes(copy)[0] == [*(it["id"] for it in lines), "kept"]


def test_what_waits_in_a_siding_is_taken_in_and_the_route_goes_on(start):
    app, copy = start(Script(lanes=1).workflow), start(Script(lanes=2).workflow)
    app.send(*notes("1"))
    head = app.rows()["orders::A", "head"][0]
    app.write("orders::A", "head", head.replace(b'"format":%d' % FORMAT, b'"format":99', 1))
    app.send(*notes("2", "3"))
    assert "a later release" in app.back_up()[1].damaged[0].reason
    head = app.rows()["orders::A", "head"][0]
    app.write("orders::A", "head", head.replace(b'"format":99', b'"format":%d' % FORMAT, 1))

    assert copy.take_over(app).backup.damaged == []
    copy.advance(minutes=1)
    copy.send(*notes("4"))
    assert outcomes(copy)[0] == ["1", "2", "3", "4"]
    route = copy.run(copy.engine.router.routes["orders"].stored())
    assert (route.epoch, route.layout.lanes) == (2, 2)


@pytest.mark.parametrize("commits", range(4))
def test_an_erasure_that_is_under_way_is_finished_in_the_copy(start, commits):
    app, copy = start(), start()
    app.grow("A", 6000, size=40)
    app.faults.crash_at_next("commit", after=True, skip=commits)
    app.run(app.actions.erase(app.key("A")))
    app.run(asyncio.sleep(1))
    assert not app.faults.pending

    copy.take_over(app)
    assert not any(b"x" * 40 in data for data, _ in copy.rows().values())
    copy.send(add("a5999"))
    assert (todo_types(copy), copy.verify().damaged) == (["dropped"], [])


@pytest.mark.parametrize(("namespace", "kept"), [("a.example", 2), ("b.example", 0), ("", 0)])
def test_notes_on_others_queues_hold_only_in_their_namespace(start, namespace, kept):
    convoy = Convoy([orders])
    convoy.source("shop", queue="shop", sessions=False)(lambda message: message.json())
    app, copy = start(convoy), start()
    app.advance(minutes=2)
    app.send_to("shop", create())
    app.restart()  # an instance that starts in the middle of the queue shares its mark
    app.send_to("shop", add("a"), add("b"))
    notes = app.rows("!dead-letters") | app.rows("!takeovers")
    assert (len(notes), len(app.rows("!marks"))) == (2, 1)

    copy.restore(app.back_up("a.example")[0], namespace)
    assert (len(notes.keys() & copy.rows().keys()), copy.rows("!marks")) == (kept, {})


@pytest.mark.parametrize("after", [False, True])
def test_a_restore_that_is_interrupted_at_any_call_can_be_run_again(start, monkeypatch, after):
    monkeypatch.setattr(writing, "_BATCH", 2)
    monkeypatch.setattr(waking, "_BATCH", 2)
    monkeypatch.setattr(writing, "MAX_COMMIT_ROWS", 2)
    app = start()
    app.grow("long", 400)
    app.send(create(), add("bad", "1,5"), create(order="B"), tx("s", "submit", "B"))
    app.send(create(order="C"), add("a", 1, "C"), tx("s", "submit", "C"), "no transaction")
    file, _ = app.back_up()

    for calls in count():
        copy = start()
        copy.stop()
        with copy.opening(file) as checked:
            try:
                copy.run(dying(copy, calls, after).restore(checked, "", keep_queued=False))
                break
            except Ended:
                pass
            if copy.rows("orders") and b"done" not in copy.rows()["!restore", "progress"][0]:
                with pytest.raises(Malformed, match="has not finished"):
                    copy.run(copy.admin.resume("orders"))
                with pytest.raises(Malformed, match="has not finished"):
                    copy.back_up()
            try:
                copy.run(copy.admin.restore(checked, "", keep_queued=False))
            except Malformed as error:
                assert (after, "already" in str(error)) == (True, True)
        assert copied(copy) == copied(app)
        assert copy.run(copy.admin.depth("orders")).scheduled >= 2
    assert calls > 15


def test_calls_that_fail_or_lose_their_answers_are_made_again(start):
    app, copy = start(), start()
    app.grow("A", 400)
    app.send(create(order="B"), add("bad", "1,5", "B"))
    app.faults.fail_next("scan", times=2)
    file, _ = app.back_up()
    for call in ("commit", "write"):
        copy.faults.fail_next(call, after=True, times=2)

    copy.restore(file)
    assert (copied(copy), app.faults.pending, copy.faults.pending) == (copied(app), False, False)


def test_a_key_that_the_app_writes_meanwhile_is_not_overwritten(start):
    app, copy = start(), start()
    app.send(create(), add("old"))
    file, _ = app.back_up()
    copy.faults.fail_next("commit", times=1000)
    with pytest.raises(Unavailable):
        copy.restore(file)
    copy.faults.clear()
    copy.send(add("new"))

    with pytest.raises(Malformed, match="the app has written 'orders::A' during the restore"):
        copy.restore(file)
    assert outcomes(copy) == ([], [], ["new"])
    app.send(add("more"))
    with pytest.raises(Malformed, match="another file is half restored"):
        copy.restore(app.back_up()[0])
