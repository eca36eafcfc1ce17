"""Taking a safeguard out of the engine, to see that the simulation notices."""

import re

import pytest

from convoy.testing import SimulationFailed


def fails_first_with(broken, take_out, simulation):
    """The first seed that fails names this promise, and passes with the safeguard back."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        take_out(monkeypatch)
        with pytest.raises(SimulationFailed, match=f"failed. ({broken})") as failure:
            simulation.check(range(100))
    print(failure.value)  # `pytest -s` shows the seed
    simulation.run(failure.value.seed)


def fails_some_time_with(harm, take_out, simulation):
    """One safeguard prevents several harms, so this looks on for the one that is named."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        take_out(monkeypatch)
        failure = next((it for it in _failures(simulation) if re.search(harm, str(it))), None)
    assert failure, f"no seed says {harm!r}"
    print(failure)
    simulation.run(failure.seed)


def _failures(simulation):
    for seed in range(500):
        try:
            simulation.run(seed)
        except SimulationFailed as failure:
            yield failure
