"""The README of the devices and the sample say what the code does."""

import json
import re
import subprocess
import sys
from pathlib import Path

from convoy.core.keys import Key
from convoy.testing import Harness
from functions.devices import devices
from functions.devices.policy import Policy
from tests.docs.pages import claim, shown

ROOT = Path(__file__).parents[2]
PAGE = "functions/devices/README.md"
MANUAL = (ROOT / PAGE).read_text(encoding="utf-8")

DIAGRAMS = claim(PAGE, lambda it: it.language == "mermaid")
EXCHANGE = claim(PAGE, lambda it: it.language == "json")
COMMANDS = shown(PAGE, "sh")


def test_the_diagrams_are_those_of_the_lifecycles():
    assert {it.text.strip() for it in DIAGRAMS} == {
        lifecycle.mermaid() for lifecycle in devices.lifecycles
    }


def test_every_setting_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(DEVICE_\w+)` \| (?:`(\w+)` )?\|", MANUAL, re.MULTILINE))
    assert listed == {f.alias: str(f.default).lower() for f in Policy.model_fields.values()}


def test_the_request_and_the_answer_are_as_shown(meter, monkeypatch):
    request, answer = (json.loads(it.text) for it in EXCHANGE)
    monkeypatch.setattr("secrets.token_hex", lambda size: request["communicationId"][: 2 * size])
    meter.key = Key("devices", request["deviceId"])
    meter.register()
    meter.head_end.says = answer
    meter.ask(request["commandId"], request["command"])
    assert meter.head_end.requests == [request]
    assert meter[request["commandId"]]["state"] == "completed"


def test_the_samples_duplicate_stays_as_it_is_however_long_one_waits():
    sample = (ROOT / "samples" / "devices.jsonl").read_text(encoding="utf-8")
    with Harness() as app:
        seen = []
        for wait in (60, 24 * 3600):
            app.send(*map(json.loads, sample.splitlines()))
            app.advance(seconds=wait)
            seen.append(app.export(Key("devices", "M-2"))["activities"])
    assert seen[0] == seen[1]
    assert [each["state"] for each in seen[1]] == ["completed", "validation_error"]


def test_the_sample_shows_a_success_a_duplicate_and_a_retry(tmp_path):
    def convoy(*arguments):
        line = [sys.executable, "-m", "convoy", *arguments, "--data", str(tmp_path)]
        return subprocess.run(line, cwd=ROOT, capture_output=True, check=True, timeout=120).stdout

    _, exported = (convoy(*line.split()[1:]) for line in COMMANDS.splitlines())
    lines = [json.loads(line) for line in exported.splitlines()]
    found = {line["deviceId"]: line["activities"] for line in lines}
    assert {id: [each["state"] for each in found[id]] for id in found} == {
        "M-1": ["completed"],
        "M-2": ["completed", "validation_error"],
        "M-3": ["completed"],
    }
    assert found["M-3"][0]["revision"] > found["M-1"][0]["revision"]  # it went through a retry
