"""The commands in the docs work.

A page's `sh` blocks are run in order, in a folder that has only the samples. A line that ends in
`# exits 1` must do so. Fragments need more than that, and `test_fragments.py` runs them. Wherever
a page names a command of Convoy's, that command must exist and have the options that it is given.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
from functools import cache

import pytest

from convoy.operate.cli import main
from tests.docs.pages import MANUAL, PAGES, ROOT, blocks, claim, name, prose

TESTED_ELSEWHERE = ("tutorial.md", "performance.md")
RUNNABLE = [page for page in MANUAL if page.name not in TESTED_ELSEWHERE]


def commands(page):
    runnable = claim(page, lambda it: (it.language, it.mark) == ("sh", ""))
    return [line for block in runnable for line in block.text.splitlines()]


@cache
def options_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([command, "--help"]) == 0, f"convoy {command} is no command"
    return set(re.findall(r"--[a-z-]+", printed.getvalue()))


def unknown_options(text):
    for command, rest in re.findall(r"(?<!-r )\bconvoy ([a-z]+)([^\n`|#]*)", text):
        yield from set(re.findall(r" (--[a-z-]+)", rest)) - options_of(command)


@pytest.mark.parametrize("page", [page for page in RUNNABLE if commands(page)], ids=name)
def test_the_commands_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    for line in commands(page):
        program, *words = shlex.split(line, comments=True)
        assert (program, "--azure" in words) == ("convoy", False), "mark it as a fragment"
        assert main(words) == int("# exits 1" in line), line


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_fragments_parse_and_name_real_commands(page):
    scripts = "\n".join(it.text for it in blocks(page) if it.language == "sh")
    subprocess.run(["sh", "-n"], input=scripts, text=True, check=True)
    quoted = re.findall(r"`[^`]+`", prose(page))
    assert list(unknown_options("\n".join([scripts, *quoted]))) == []


def test_an_option_that_is_wrong_is_noticed():
    assert list(unknown_options("`convoy skip orders A --json --force`")) == ["--force"]
