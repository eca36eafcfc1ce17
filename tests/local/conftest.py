import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from convoy.azure.host_json import HostJson
from convoy.local.loader import load_app

WORKFLOWS = """
from convoy import Convoy, Entity, Lifecycle, State, Workflow
class Job(Entity): ...
convoy = Convoy([Workflow("jobs", "jobId", [Lifecycle(Job, {"done": State(final=True)})])])
"""

FUNCTION_APP = """
import azure.functions as func
from functions import triggers, workflows
app = func.FunctionApp()
app.register_blueprint(triggers.blueprint)
app.register_functions(workflows.convoy.blueprint())
"""

TRIGGERS = """
import azure.functions as func
blueprint = func.Blueprint()
test = {}

@blueprint.service_bus_queue_trigger("message", "Bus", "work", is_sessions_enabled=True)
async def work(message):
    await test["handle"](message)

@blueprint.service_bus_queue_trigger("message", "Bus", "work/$DeadLetterQueue")
async def dead(message):
    await test["dead"](message)

@blueprint.timer_trigger("timer", "%SCHEDULE%")
async def tick(timer):
    await test["tick"]()

@blueprint.route("things/{name}/{number:int?}", methods=["GET", "POST"])
async def a_thing(req):
    return await test["answer"](req)

@blueprint.route("{*rest}", methods=["GET"])
def rest(req):
    return "rest:" + req.route_params.get("rest", "")
"""


@pytest.fixture(autouse=True)
def leave_no_app_imported(monkeypatch):
    def app_modules():
        return [name for name in sys.modules if name.split(".")[0] in ("functions", "function_app")]

    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in app_modules():
        monkeypatch.delitem(sys.modules, name)
    yield
    for name in app_modules():
        del sys.modules[name]


@pytest.fixture
def root(tmp_path):
    """A tiny app, with triggers of its own that hand everything to the test."""
    files = {
        "function_app.py": FUNCTION_APP,
        "host.json": "{}",
        "functions/__init__.py": "",
        "functions/workflows.py": WORKFLOWS,
        "functions/triggers.py": TRIGGERS,
        "local.settings.sample.json": json.dumps({"Values": {"SCHEDULE": "0 */15 * * * *"}}),
    }
    for name, text in files.items():
        path = tmp_path / "app" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "app"


@pytest.fixture
def make_app(root):
    def make(timeout="00:30:00", bus=None, settings=None, **handlers):
        bus = {"maxAutoLockRenewalDuration": "-00:00:00.0010000", **(bus or {})}
        host_json = {"functionTimeout": timeout, "extensions": {"serviceBus": bus}}
        app = load_app(root, settings=settings)
        own = tuple(function for function in app.functions if not function.owner)
        own[0].handler.__globals__["test"].update(handlers)
        return replace(app, functions=own, host_json=HostJson(host_json, {}))

    return make


@pytest.fixture
def child(tmp_path):
    """Starts Python on a script, with the data folder as its argument."""
    children = []

    def start(script, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-c", script, tmp_path / "data", *arguments],
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
        )
        children.append(process)
        return process

    yield start
    for process in children:
        process.kill()
        process.communicate()
