"""The test kit: run an app's real functions in virtual time, and assert on what they did."""

from convoy.core.http import HttpReply
from convoy.core.keys import Key
from convoy.operate.results.keys import TransactionView
from convoy.testing.harness import Harness
from convoy.testing.simulation.foreign import Foreign
from convoy.testing.simulation.model import Model
from convoy.testing.simulation.run import Run
from convoy.testing.simulation.seeds import Simulation, SimulationFailed
from convoy.testing.simulation.storm import Fault
from convoy.testing.views import (
    Acted,
    Blocked,
    Entry,
    Hold,
    Judged,
    Moved,
    Polled,
    Sent,
    Stepped,
    Todo,
)

__all__ = [
    "Acted", "Blocked", "Entry", "Fault",
    "Foreign", "Harness", "Hold", "HttpReply", "Judged", "Key", "Model",
    "Moved", "Polled", "Run", "Sent", "Simulation", "SimulationFailed", "Stepped", "Todo",
    "TransactionView",
]  # fmt: skip
