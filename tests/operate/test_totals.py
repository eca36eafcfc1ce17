"""A count is the length of its list, wherever its stretches end."""

from functools import partial

import pytest

from convoy import NEW, Backoff, Entity, Lifecycle, Op, State, Workflow
from convoy.operate import history, paging
from convoy.operate.paging import total
from tests.operate.desk import Desk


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

        def length(fetch, count, **filters):
            listed = len(app.all(fetch, key, limit=4, **filters))
            assert app.run(total(partial(count, key, **filters))) == listed
            return listed

        events = partial(length, keys.history, keys.count_history)
        entities = partial(length, keys.entities, keys.count_entities)
        assert events() > events(fold=True) > 9
        assert (entities(), entities(kind="scan"), entities(kind="none")) == (5, 4, 0)
        assert entities(kind="scan", unfinished=True) == 4
