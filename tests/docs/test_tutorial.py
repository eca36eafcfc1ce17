"""The tutorial, followed as written.

A block marked with a path is saved there, the `sh` blocks are run, and a block marked `output` is
what the last command printed. `test_fragments.py` installs Convoy and serves the carrier.
"""

import json
import os
import re
import shlex
import sys
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import takewhile
from pathlib import Path
from threading import Thread

from tests.docs.pages import ROOT, Block, blocks, claim
from tests.scaffold.apps import run

STEPS = claim("docs/tutorial.md", lambda it: it[:2] != ("sh", "fragment"))


@contextmanager
def serving(folder):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as it:
        Thread(target=it.serve_forever, daemon=True).start()
        try:
            yield it.server_port
        finally:
            it.shutdown()


def edit_parameters(folder, entries):
    path = folder / "infra/main.parameters.json"
    document = json.loads(path.read_bytes())
    document["parameters"] |= json.loads("{" + entries.strip().removesuffix(",") + "}")
    path.write_text(json.dumps(document))


def test_the_workflow_has_under_sixty_lines():
    [workflow] = [step.text for step in STEPS if step.mark == "functions/parcels.py"]
    assert len(workflow.splitlines()) < 60


def test_it_works_from_an_empty_folder(tmp_path, monkeypatch):
    assert "4 passed" in follow(STEPS, tmp_path, monkeypatch)
    postings = run(tmp_path, "convoy", "export", "postings")
    assert '"applied":["p1","p3","p5","p6","p7"]' in postings


def test_the_handler_is_the_one_that_init_writes():
    [shown] = [step.text for step in STEPS if (step.language, step.mark) == ("python", "fragment")]
    written = (ROOT / "convoy/operate/starter/functions/workflows.py.in").read_text()
    assert set(shown.splitlines()) <= set(written.splitlines())


def test_the_first_releases_still_works_up_to_its_deployment(release, tmp_path, monkeypatch):
    """Its readers have the tickets that its `convoy init` wrote, which today's leaves alone."""
    starter = release / "convoy/operate/starter"
    for file in [*starter.rglob("*tickets*.in"), starter / "functions/workflows.py.in"]:
        copy = tmp_path / file.relative_to(starter).with_suffix("")
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(file.read_bytes())
    (tmp_path / "functions/__init__.py").touch()
    steps = takewhile(lambda step: step.language != "json", blocks(release / "docs/tutorial.md"))
    assert "7 passed" in follow([*steps, Block("sh", "", "pytest", 0)], tmp_path, monkeypatch)


def follow(steps, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    printed, compared = "", 0
    with serving(tmp_path / "carrier") as port:
        for step in steps:
            if "/" in step.mark:
                (tmp_path / step.mark).write_text(step.text)
            elif step.language == "json":
                edit_parameters(tmp_path, step.text)
            elif step.mark == "output":
                assert printed == step.text
                compared += 1
            elif step.language == "sh" and not step.mark:
                for command in step.text.replace(":8000", f":{port}").splitlines():
                    if exported := re.fullmatch(r"export (\w+)=(.*)", command):
                        monkeypatch.setenv(exported[1], *shlex.split(exported[2]))
                    else:
                        status = int("# exits 1" in command)
                        printed = run(tmp_path, "sh", "-c", command, status=status)
    assert compared
    return printed
