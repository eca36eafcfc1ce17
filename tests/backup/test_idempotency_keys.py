"""An app's idempotency keys are its own, and go with its backup."""

import pytest

from convoy import Convoy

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
