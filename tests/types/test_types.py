"""`mypy --strict` reports a workflow's mistakes, and has nothing to say about a correct one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.docs.pages import ROOT, blocks

MISTAKES = Path(__file__).with_name("mistakes.py")


def mypy(folder, engine):
    """Each error's file, line and code."""
    command = [sys.executable, "-m", "mypy", "--strict", "."]
    # On this path the engine counts as installed, as it does for its users.
    env = {**os.environ, "PYTHONPATH": str(engine)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert re.search(r"\(checked \d+ source|no issues found", done.stdout), done
    assert "[import-" not in done.stdout, done.stdout
    found = re.findall(r"(?m)^(.+?):(\d+): error: .*\[([\w-]+)\]$", done.stdout)
    return {(file, int(line), code) for file, line, code in found}


def test_each_mistake_is_reported_and_nothing_else(tmp_path):
    shutil.copy(MISTAKES, tmp_path)
    marked = {
        (MISTAKES.name, number, code)
        for number, line in enumerate(MISTAKES.read_text().splitlines(), 1)
        for code in re.findall(r"[\w-]+", line.partition("# wrong:")[2])
    }
    assert mypy(tmp_path, ROOT) == marked


def test_the_first_releases_programs_pass_as_far_as_they_did(release, tmp_path):
    shutil.copytree(release / "functions/orders", tmp_path / "functions/orders")
    (tmp_path / "functions/__init__.py").touch()
    shutil.copy(release / "convoy/operate/starter/functions/tickets.py.in", tmp_path / "tickets.py")
    for page in ("workflows", "upgrading", "testing", "tutorial"):
        code = [it for it in blocks(release / f"docs/{page}.md") if it.language == "python"]
        (tmp_path / f"{page}.py").write_text("\n".join(it.text for it in code if not it.mark))
        for file in (it for it in code if it.mark.startswith("functions/")):
            text = file.text.replace("functions.tickets", "tickets")
            (tmp_path / file.mark).write_text(text)
    assert mypy(tmp_path, ROOT) <= mypy(tmp_path, release)
