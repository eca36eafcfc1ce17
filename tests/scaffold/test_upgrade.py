"""An app that 0.1.0 made, and the data that it stored, after the steps in CHANGELOG.md."""

import json
import os
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from convoy import __version__
from tests.docs.pages import ROOT, blocks, prose
from tests.scaffold.apps import CONVOY, contents, python, recording, run

CHANGELOG = ROOT / "CHANGELOG.md"


def steps():
    """The commands of each numbered step. The first step's are in a block below the list."""
    introduction = prose(CHANGELOG).partition("\n## 0.2.0\n")[2].partition("\n#")[0]
    _, *others = re.findall(r"(?m)^\d\. .*(?:\n +.*)*", introduction)
    [move] = (it.text for it in blocks(CHANGELOG) if "rm -r convoy " in it.text)
    return [move, *("\n".join(re.findall("`(.*?)`", step)) for step in others)]


def undescribed_heads(app):
    """How many keys are still as 0.1.0 stored them, without the properties that a listing reads."""
    with closing(sqlite3.connect(app / ".convoy/convoy.db")) as database:
        heads = database.execute("SELECT properties FROM rows WHERE name = 'head'").fetchall()
    return heads.count((None,))


def test_it_passes_its_tests_and_carries_on_with_its_data(release, tmp_path, monkeypatch):
    move, deploy, sweep = steps()
    app = tmp_path / "app"
    python(release, "-m", "convoy", "init", app)
    old = ("-m", "convoy")  # in the app's folder, that is its own copy of the engine
    python(app, *old, "run", "samples/tickets.jsonl")
    exported = python(app, *old, "export", "tickets")
    (app / "queued.jsonl").write_text('{"id": "t3", "ticketId": "T-2", "op": "reopen"}')
    python(app, *old, "send", "queued.jsonl")
    rules = contents(app / "functions")["tickets.py"]
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    azd_calls = recording("azd", tmp_path, monkeypatch)

    assert "Add to" not in run(app, "sh", "-ec", move)

    assert contents(app / "functions")["tickets.py"] == rules
    assert f"sequential_convoy-{__version__}+" in (app / "requirements.txt").read_text()
    assert "6 passed" in python(app, "-m", "pytest")
    assert run(app, CONVOY, "export", "tickets") == exported

    run(app, "sh", "-ec", deploy)

    assert azd_calls() == ["up"]
    assert "4 passed" in python(app, "-m", "pytest")
    run(tmp_path, CONVOY, "init", "new")
    assert contents(app / "infra") == contents(tmp_path / "new/infra")
    assert undescribed_heads(app) == 2

    run(app, "sh", "-ec", sweep.replace("WORKFLOW --azure", "tickets"))
    run(app, CONVOY, "run")

    assert undescribed_heads(app) == 0
    after = map(json.loads, run(app, CONVOY, "export", "tickets").splitlines())
    assert [(it["state"], it["applied"]) for it in after] == [("open", ["t1", "t2", "t3"])] * 2
    run(app, CONVOY, "doctor")


def test_the_changelog_describes_this_version():
    assert f"\n## {__version__}\n" in prose(CHANGELOG)
