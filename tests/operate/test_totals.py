"""A count is the length of its list, wherever its stretches end."""

from functools import partial
from itertools import count

import pytest

from convoy import NEW, Backoff, Entity, Lifecycle, Op, State, Workflow
from convoy.operate import history, paging, summaries
from convoy.operate.actions import Refused
from convoy.operate.lookup import NotFound
from convoy.operate.paging import total
from tests.operate.desk import Desk, reminders


class Parcel(Entity):
    pass


class Scan(Entity):
    pass


def parcels():
    polling = Backoff(first=1, attempts=7)
    sent = State(monitor=[lambda parcel, context: None], polling=polling, resting=True)
    scans = Lifecycle(Scan, {"open": State(resting=True)})
    workflow = Workflow("parcels", "parcelId", [Lifecycle(Parcel, {"sent": sent}), scans])

    @workflow.op(when=(NEW, "sent"))
    async def scan(parcel, op: Op, context):
        await context.start(Scan(), context.transaction_id)

    return workflow


@pytest.mark.parametrize("stretch", [1, 3, 10_000])
def test_histories_and_entities_are_counted_as_they_are_listed(stretch, monkeypatch):
    monkeypatch.setattr(paging, "COUNTED_AT_ONCE", stretch)
    monkeypatch.setattr(history, "_LONGEST_FOLD", 3)
    with Desk(parcels()) as app:
        for _ in range(4):
            app.send({"parcelId": "P", "op": "scan"})
            app.advance(minutes=10)
        keys, key = app.operations.keys, app.key("P")

        def length(fetch, counter, **filters):
            listed = len(app.all(fetch, key, limit=4, **filters))
            assert app.run(total(partial(counter, key, **filters))) == listed
            return listed

        events = partial(length, keys.history, keys.count_history)
        entities = partial(length, keys.entities, keys.count_entities)
        assert events() > events(fold=True) > 9
        assert (entities(), entities(kind="scan"), entities(kind="none")) == (5, 4, 0)
        assert entities(kind="scan", unfinished=True) == 4


def test_a_keys_sends_are_counted_as_they_are_listed():
    with Desk(reminders()) as app:
        app.send(*[{"name": name, "op": "remind", "count": n} for name, n in [("A", 23), ("C", 2)]])
        keys, key = app.operations.keys, app.key("A")
        detail = app.run(keys.show(key))

        assert (len(detail.sends.items), detail.waiting_sends) == (20, 23)
        assert len(app.all(keys.sends, key, limit=7)) == 23
        assert app.run(total(app.operations.overview.count_sends)) == 25


def test_a_summarys_table_is_counted_at_once_or_when_asked_unless_it_never_ends(monkeypatch):
    monkeypatch.setattr(summaries, "MOST_COUNTED", 500)

    async def rows(numbers):
        for number in numbers:
            yield number

    async def summary(view):
        made = {"Short": rows(range(100)), "Long": rows(range(101)), "Endless": rows(count())}
        return {"Fact": 1, "Listed": [*range(150)], **made}

    with Desk(reminders(summary=summary)) as app:
        app.send({"name": "A", "op": "remind", "count": 0})
        tables = app.run(app.operations.keys.show(app.key("A"))).summary.tables
        counted = partial(app.operations.keys.count_table, app.key("A"))

        assert [(len(it.rows), it.total) for it in tables] == [
            (100, total) for total in (150, 100, None, None)
        ]
        assert app.run(counted("Long")).count == 101
        with pytest.raises(Refused, match="'Endless' has more than 500"):
            app.run(counted("Endless"))
        with pytest.raises(NotFound, match="has no table 'Fact'"):
            app.run(counted("Fact"))
