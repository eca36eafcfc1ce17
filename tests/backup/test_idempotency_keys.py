"""An app's idempotency keys are its own, and go with its backup."""

import asyncio

import pytest

from convoy import Convoy, errors
from convoy.ports import Message
from convoy.runtime.backup import restoring

POSTING = {"id": "1", "key": "A"}


def noting(keys):
    convoy = Convoy()

    @convoy.handler("erp")
    async def post(posting: dict, context):
        keys.append((context.idempotency_key, await context.step("book", lambda key: key)))

    return convoy


def test_two_apps_with_one_handler_name_share_none(start):
    keys = []
    for _ in range(2):
        start(noting(keys)).send(POSTING)
    assert len({key for pair in keys for key in pair}) == 4


@pytest.mark.parametrize("from_the_first_release", [False, True])
def test_a_replay_after_a_restore_has_the_same(start, from_the_first_release):
    keys = []
    app, copy = start(noting(keys)), start(noting(keys))
    app.send({"id": "1", "key": "B"})
    if from_the_first_release:
        app.write("!installation", "app", None)
    file, _ = app.back_up()
    app.restart()
    app.send(POSTING)

    copy.restore(file)
    copy.resume()
    copy.send(POSTING)
    _, original, replayed = keys
    assert replayed == original


@pytest.mark.parametrize("during", [False, True])
def test_no_restore_changes_them_under_an_app_that_was_left_running(start, monkeypatch, during):
    app, copy = start(noting([])), start(noting([]))
    app.send(POSTING)
    file, _ = app.back_up()
    write_rows = restoring.write_rows

    async def take_a_message():
        await copy.embedded.broker.send("ledger", [Message(b"[]", "m", "s")])
        await asyncio.sleep(1)

    async def write_rows_later(*arguments):
        await take_a_message()
        await write_rows(*arguments)

    if during:
        monkeypatch.setattr(restoring, "write_rows", write_rows_later)
    else:
        copy.run(take_a_message())
    with pytest.raises(errors.Malformed, match="!installation"):
        copy.restore(file)
