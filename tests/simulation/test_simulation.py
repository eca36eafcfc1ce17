"""The simulation as a tool: it replays exactly, says what failed, and runs from one command."""

import asyncio
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from convoy import Convoy
from convoy.testing import Simulation, SimulationFailed
from convoy.testing.instance import Instance
from tests.simulation import accounts, scenarios

ROOT = Path(__file__).parents[2]
DIGEST = """
from hashlib import sha256
from msgspec.json import encode
from convoy.testing.instance import Instance
from tests.simulation import scenarios
WITH_EFFECTS = scenarios.threaded_handler, scenarios.stepping_handler, scenarios.mixed_ops
PLAIN = scenarios.cramped, scenarios.upgrade, scenarios.devices, scenarios.order_files
for simulation in (*PLAIN, *WITH_EFFECTS):
    runs = [simulation.run(seed) for seed in SEEDS]
    print(sorted(sha256(encode([r.storm.trace, *r.records.values()])).hexdigest() for r in runs))
"""


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    environment = os.environ | environment
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_a_seed_does_the_same_in_another_process_whatever_ran_before_it():
    one = python("-c", DIGEST.replace("SEEDS", "range(8)"), PYTHONHASHSEED="1")
    other = python("-c", DIGEST.replace("SEEDS", "reversed(range(8))"), PYTHONHASHSEED="2")
    assert one.stdout == other.stdout != ""


def test_a_ledger_and_a_workflow_are_all_that_it_needs():
    run = Simulation(accounts.ledger, [accounts.new]).run(1)
    assert run.storm.injected
    assert all(record.export["applied"] for record in run.records.values())


def test_a_handler_needs_no_more_whether_alone_in_its_convoy_or_in_its_folder(tmp_path):
    (tmp_path / "host.json").write_bytes((ROOT / "host.json").read_bytes())
    (tmp_path / "function_app.py").write_text(
        "import azure.functions as func\n"
        "from convoy import Convoy\n"
        "convoy = Convoy()\n"
        "convoy.handler('orders', key='accountId')(lambda body, context: None)\n"
        "app = func.FunctionApp()\n"
        "app.register_functions(convoy.blueprint())\n"
    )
    convoy, threads = Convoy(), set()

    @convoy.handler("orders", key="accountId")
    def post(body, context):
        threads.add(threading.current_thread())

    for simulation in (
        Simulation(accounts.ledger, [convoy]),
        Simulation(accounts.ledger, [convoy.workflows["orders"]]),
        Simulation(accounts.ledger, root=tmp_path),
    ):
        run = simulation.run(1)
        assert run.witness.calls.keys() == run.ledger.sent.keys()
    assert threads and threading.main_thread() not in threads


def test_a_model_that_disagrees_with_the_rules_fails_a_seed():
    class Generous(accounts.AccountModel):
        def export(self):
            return {"euros": self.euros + 1}

    with pytest.raises(SimulationFailed, match=r"Seed 7 failed\. Outcome: accounts 'A'"):
        Simulation(accounts.ledger, [accounts.new], model=Generous).run(7)


def test_an_exception_in_a_function_fails_the_seed(monkeypatch):
    monkeypatch.setattr("convoy.runtime.engine.Engine.consume", lambda *arguments: 1 / 0)
    with pytest.raises(SimulationFailed, match="ZeroDivisionError"):
        replace(scenarios.orders, faults=()).run(0)


def test_a_loop_that_never_awaits_fails_the_seed_instead_of_hanging(monkeypatch):
    async def spin(engine, *arguments):
        while engine.backend.clock():
            pass

    monkeypatch.setattr("convoy.runtime.engine.Engine.consume", spin)
    with pytest.raises(SimulationFailed, match="spins"):
        replace(scenarios.orders, faults=()).run(0)


def test_queues_that_never_drain_fail_the_seed(monkeypatch):
    monkeypatch.setattr(Instance, "until_idle", lambda instance: asyncio.Event().wait())
    with pytest.raises(SimulationFailed, match="the queues do not drain"):
        replace(scenarios.orders, faults=()).run(0)


def test_the_command_names_each_failing_seed_and_replays_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from convoy.testing import Simulation\n"
        "def ledger(random):\n"
        "    yield {'id': 't1', 'orderId': random.choice('AB'), 'op': 'create'}\n"
        "def only_a(run):\n"
        "    assert all(key.id == 'A' for key in run.records), 'there is another order'\n"
        "picky = Simulation(ledger, invariants=[only_a])\n"
    )
    many = python("-m", "convoy.testing", "mine", "--seeds", "6", "--jobs", "2", cwd=tmp_path)
    assert many.returncode == 1
    problem, advice = many.stdout.splitlines()[:2]
    assert problem.endswith("failed. there is another order")
    replay = python(*advice.split("python ")[1].split(), cwd=tmp_path)
    assert replay.returncode == 1
    assert "receive ledger" in replay.stdout
    assert replay.stdout.splitlines()[-1] == problem


def test_the_command_refuses_a_module_with_no_simulation():
    result = python("-m", "convoy.testing", "json")
    assert result.returncode == 2
    assert "Simulation in json" in result.stderr
