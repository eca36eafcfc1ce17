"""The device simulation repeats itself, and notices when a paid customer is cut off."""

import pytest

from convoy.testing import SimulationFailed
from functions.devices import ordering
from tests.simulation import scenarios


def test_a_seed_sends_the_same_requests_each_time():
    first, again = ([scenarios.devices.run(seed).posts for seed in range(8)] for _ in range(2))
    assert first == again and any(first)


def test_a_disconnect_that_does_not_look_for_a_later_connect_fails_a_seed(monkeypatch):
    async def heedless(activity, context):
        return activity.overruled_by is not None

    monkeypatch.setattr(ordering, "gives_way", heedless)
    with pytest.raises(SimulationFailed, match="the older order"):
        scenarios.devices.check(range(200))
