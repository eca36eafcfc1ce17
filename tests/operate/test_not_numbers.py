"""NaN or infinity from a workflow's `export` or `summary` is an error of that key alone."""

from decimal import Decimal

import pytest

from tests.operate.desk import Desk, reminders


@pytest.mark.parametrize(
    "value", [float("nan"), Decimal("-Infinity"), [{"a": 1}, {"a": (float("inf"),)}]], ids=str
)
def test_the_field_is_named_and_all_else_is_shown(value):
    async def fields(view):
        return {"ratio": value if view.key.id == "A" else 0.5, "note": "NaN", "none": None}

    with Desk(reminders(export=fields, summary=fields)) as app:
        app.send(*[{"id": "t", "name": name, "op": "remind", "count": 0} for name in "AC"])
        keys = app.operations.keys
        flawed, sound = app.all(keys.export_page, "reminders")

        assert flawed.pop("exportError") == "its export gave NaN or infinity in 'ratio'"
        assert sound == flawed | {"name": "C", "ratio": 0.5}
        assert ("ratio" in flawed, flawed["applied"]) == (False, ["t"])
        first, second = (app.run(keys.show(app.key(name))).summary for name in "AC")
        assert first.error.startswith("it gave NaN or infinity in ")
        assert (second.error, second.facts) == (None, {"ratio": "0.5", "note": "NaN"})
