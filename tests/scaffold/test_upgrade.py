"""An app that 0.1.0 made, and the data that it stored, after the steps in docs/upgrading.md."""

import json
import os
import sys
from pathlib import Path

from tests.docs.pages import ROOT, blocks
from tests.scaffold.apps import CONVOY, contents, python, run

STEP, NEW_TEMPLATE = (
    it.text for it in blocks(ROOT / "docs/upgrading.md") if it.mark == "from-0.1.0"
)


def test_it_passes_its_tests_and_carries_on_with_its_data(release, tmp_path, monkeypatch):
    app = tmp_path / "app"
    python(release, "-m", "convoy", "init", app)
    old = ("-m", "convoy")  # in the app's folder, that is its own copy of the engine
    python(app, *old, "run", "samples/tickets.jsonl")
    exported = python(app, *old, "export", "tickets")
    (app / "queued.jsonl").write_text('{"id": "t3", "ticketId": "T-2", "op": "reopen"}')
    python(app, *old, "send", "queued.jsonl")
    rules = contents(app / "functions")["tickets.py"]
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    assert "Add to" not in run(app, "sh", "-ec", STEP)

    assert contents(app / "functions")["tickets.py"] == rules
    assert "6 passed" in python(app, "-m", "pytest")
    assert run(app, CONVOY, "export", "tickets") == exported
    run(app, CONVOY, "run")
    after = map(json.loads, run(app, CONVOY, "export", "tickets").splitlines())
    assert [(it["state"], it["applied"]) for it in after] == [("open", ["t1", "t2", "t3"])] * 2
    run(app, CONVOY, "doctor")

    run(app, "sh", "-ec", NEW_TEMPLATE)

    assert "4 passed" in python(app, "-m", "pytest")
    run(tmp_path, CONVOY, "init", "new")
    assert contents(app / "infra") == contents(tmp_path / "new/infra")
