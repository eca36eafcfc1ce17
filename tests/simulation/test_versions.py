"""Seeds of the fault simulation for a workflow that is ordered by a field."""

from collections import Counter
from unittest.mock import patch

import pytest

from convoy.core.ordering import window
from convoy.core.storage.records import LATE, Acted, Blocked, Judged
from convoy.testing import SimulationFailed
from tests.simulation.scenarios import versioned, versioned_handler


def test_versions_keep_their_order_and_the_seeds_reach_lateness_and_rewinds():
    seen = Counter()
    for seed in range(60):
        for record in versioned.run(seed).records.values():
            for entry in record.history.values():
                match entry:
                    case Judged(reason=reason, supersedes=earlier):
                        seen.update(late=(reason or "").startswith(LATE), back=bool(earlier))
                    case Blocked(kind=kind) | Acted(kind=kind, done=True):
                        seen[kind] += 1
    assert set(+seen) >= {"late", "back", "rewind", "retrying", "recovered"}


def test_a_handlers_effects_keep_that_order_too():
    versioned_handler.check(range(30))


def test_an_engine_that_lets_the_late_in_is_caught():
    careless = patch.object(window, "lateness", lambda draft, found: None)
    with careless, pytest.raises(SimulationFailed, match="came after"):
        versioned.check(range(60))
