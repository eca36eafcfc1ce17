"""A setting that ends in a newline, as one read from a file does, means the same without it."""

import json
import os
import subprocess
import sys

import pytest

from convoy import NEW, Entity, Lifecycle, Op, State, Workflow
from convoy.testing import Harness
from tests.commands.conftest import ROOT

SAMPLE = json.loads((ROOT / "local.settings.sample.json").read_bytes())["Values"]
SETTINGS = SAMPLE | {
    "CONVOY_PACK_SIZE": "2",
    "CONVOY_RETENTION_DAYS": "30",
    "CONVOY_MONITOR_SCHEDULE": "0 */5 * * * *",
    "ORDER_EVENTS_DESTINATION": "events",
}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_bundled_app_runs_on_them(convoy, monkeypatch, end):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value + end)
    steps = [{"op": "create", "paymentMethod": "test-instant"}, {"op": "add", "amount": 1}]
    steps.append({"op": "submit", "traceRoute": True, "responseQueue": "replies"})

    result = convoy("run", convoy.file(*({"orderId": "A", "id": it["op"], **it} for it in steps)))

    assert (result.code, convoy.orders()["A"]["state"]) == (0, "paid")
    assert all(it["messages"] for it in convoy("messages", "--json").lines)
    assert convoy("export", "devices").code == convoy("doctor").code == 0


def test_the_app_has_the_same_functions_when_azure_imports_it():
    code = (
        "from function_app import app; print([f.get_raw_bindings() for f in app.get_functions()])"
    )

    def functions(end):
        env = os.environ | {name: value + end for name, value in SETTINGS.items()}
        return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=env, text=True)

    assert functions("\n") == (plain := functions(""))
    assert "stand-in/head-end" in plain


def test_a_rule_gets_the_bare_value_and_a_secret_is_still_masked():
    class Call(Entity): ...

    calls = Workflow("calls", "callId", [Lifecycle(Call, {"made": State(final=True)})])

    @calls.op(when=NEW)
    def make(call, op: Op, context):
        raise ValueError(f"{context.setting('API_KEY')!r} and {context.settings['JOINER']!r}")

    with Harness(calls, settings={"API_KEY": "hunter2-hunter2\n", "JOINER": ", \n"}) as app:
        app.send({"callId": "A", "op": "make"})
        assert "'***' and ', '" in app.hold("A").reason
