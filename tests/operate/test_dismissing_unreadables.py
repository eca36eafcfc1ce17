"""Unreadable messages, dismissed in bulk."""

from functools import partial

import pytest

from convoy.core.errors import Malformed
from convoy.operate.operations import Operations
from tests.operate.desk import Desk


@pytest.fixture
def app():
    with Desk() as app:
        app.send(*[{"op": "create", "note": n} for n in range(5)], 7)
        yield app


def dismissal(app, **filters):
    return partial(app.operations.bulk.act, "dismiss", type="unreadable", **filters)


def statuses(app):
    return sorted((it.status, it.by) for it in app.all(app.operations.unreadables.kept))


def test_a_group_is_dismissed_page_by_page_and_its_text_is_kept(app):
    large, small = app.run(app.operations.overview.causes("todos")).items
    assert (large.count, small.count, large.actions) == (5, 1, ["dismiss"])

    done = app.all(dismissal(app, group=large.group), limit=2)

    assert [it.receipt.status for it in done] == ["done"] * 5
    assert statuses(app) == [("dismissed", "the test")] * 5 + [("open", None)]
    assert "create" in app.run(app.operations.unreadables.show(done[0].id)).text
    assert app.all(dismissal(app, group=large.group)) == []


def test_a_previews_tokens_leave_out_what_is_new_and_what_was_settled_meanwhile(app):
    tokens = [it.token for it in app.all(dismissal(app), preview=True)]
    first = app.all(app.operations.unreadables.open)[0]
    app.send(8)
    app.do(
        Operations(app.admin, "Bo").unreadables.correct(first.id, '{"orderId": 1, "op": "create"}')
    )

    assert len(app.run(dismissal(app)(only=tokens * 2)).items) == 5
    assert statuses(app) == [("corrected", "Bo"), *[("dismissed", "the test")] * 5, ("open", None)]


def test_one_that_is_settled_during_the_call_is_refused(app, monkeypatch):
    close = app.admin.unreadables.close

    async def overtaken(id, *rest):
        await close(id, "corrected", "Bo")
        await close(id, *rest)

    monkeypatch.setattr(app.admin.unreadables, "close", overtaken)

    [target] = app.run(dismissal(app)(limit=1)).items

    assert target.receipt.status == "refused"
    assert "already corrected by Bo" in target.receipt.detail


@pytest.mark.parametrize(
    ("action", "given", "says"),
    [
        ("dismiss", {}, "give a workflow"),
        ("close", {"type": "unreadable"}, "give a workflow"),
        ("dismiss", {"type": "unreadable", "workflow": "orders"}, "belong to no workflow"),
        ("dismiss", {"type": "unreadable", "customer": "c"}, "not by customer"),
        ("dismiss", {"type": "unreadable", "only": ["x"]}, "tokens that a preview gave"),
    ],
)
def test_what_does_not_say_plainly_that_it_means_them_is_refused(app, action, given, says):
    with pytest.raises(Malformed, match=says):
        app.run(app.operations.bulk.act(action, **given))
    assert statuses(app) == [("open", None)] * 6
