"""`mypy --strict` reports a workflow's mistakes, and has nothing to say about a correct one."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, blocks

MISTAKES = Path(__file__).with_name("mistakes.py")


@pytest.fixture(scope="module")
def mypy(tmp_path_factory):
    """Each error's file, line and code."""
    cache = tmp_path_factory.mktemp("mypy")

    def check(*paths):
        command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, *paths]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode in (0, 1) and "source file" in done.stdout, done
        found = re.findall(r"(?m)^(.+?):(\d+): error: .*\[([\w-]+)\]$", done.stdout)
        return {(Path(file).name, int(line), code) for file, line, code in found}

    return check


def test_each_mistake_is_reported_and_nothing_else(mypy):
    marked = {
        (MISTAKES.name, number, code)
        for number, line in enumerate(MISTAKES.read_text().splitlines(), 1)
        for code in re.findall(r"[\w-]+", line.partition("# wrong:")[2])
    }
    assert mypy(MISTAKES) == marked


def test_the_first_releases_workflows_still_pass(mypy, release, tmp_path):
    """They are renamed, and follow the engine's own modules to where those are now."""
    app = shutil.copytree(release / "functions", tmp_path / "former")
    for package in ("orders", "devices"):
        for file in (app / package).glob("*.py"):
            text = file.read_text().replace("from functions", "from former")
            file.write_text(text.replace("convoy.core.lifecycle", "convoy.core.define.lifecycle"))
    shutil.copy(release / "convoy/operate/starter/functions/tickets.py.in", app / "tickets.py")
    assert mypy(app / "orders", app / "devices", app / "tickets.py") == set()


def test_the_first_releases_examples_have_no_new_errors(mypy, release, tmp_path):
    for page in ("workflows", "upgrading", "tutorial"):
        found = blocks(release / f"docs/{page}.md")
        code = [it.text for it in found if it.language == "python" and it.mark != "fragment"]
        (tmp_path / f"{page}.py").write_text("\n".join(code))
    assert mypy(tmp_path) == set()
