"""The code in the docs runs, and their links lead somewhere.

A page's `python` blocks run in order as one module, in an empty folder, and its `test_*` functions
are then called. A block with a mark after its language, as in `python fragment`, is only compiled.
"""

import ast
import json
import sys
from types import ModuleType

import pytest

from tests.docs.pages import PAGES, blocks, broken_links, claim, name

WITH_EXAMPLES = [page for page in PAGES if claim(page, lambda it: it[:2] == ("python", ""))]


def with_blocks(*languages):
    pages = [page for page in PAGES if any(it.language in languages for it in blocks(page))]
    return pytest.mark.parametrize("page", pages, ids=name)


def run_examples(page, monkeypatch):
    module = ModuleType("examples")
    monkeypatch.setitem(sys.modules, "examples", module)  # where pydantic looks up annotations
    for block in blocks(page):
        if block.language == "python":
            # Padded, so that a traceback points at the page's own line.
            source = "\n" * (block.line - 1) + block.text
            if block.mark:
                compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            else:
                exec(compile(source, page, "exec"), vars(module))
    tests = {title: test for title, test in vars(module).items() if title.startswith("test_")}
    for title, test in tests.items():
        assert test() is None, f"{title} must be a plain function"
    return len(tests)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name)
def test_the_examples_run_and_their_tests_pass(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page, monkeypatch)


@pytest.mark.parametrize("page", ["workflows.md", "upgrading.md", "testing.md"])
def test_the_first_releases_examples_pass_unchanged(page, release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(release / "docs" / page, monkeypatch)


@with_blocks("json", "jsonl")
def test_the_json_parses(page):
    for block in blocks(page):
        if block.language in ("json", "jsonl") and block.mark != "fragment":
            for text in block.text.splitlines() if block.language == "jsonl" else [block.text]:
                json.loads("\n" * (block.line - 1) + text)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_anchors_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_an_example_that_is_wrong_is_noticed(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n```python\ndef test_x():\n    assert x == 2\n```\n")
    with pytest.raises(AssertionError) as failure:
        run_examples(page, monkeypatch)
    assert (failure.traceback[-1].path, failure.traceback[-1].lineno + 1) == (page, 7)


def test_a_link_that_is_broken_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# To-dos, `now`\n[a](#to-dos-now) [b](page.md#later) [c](gone.md) ![d](gone.png)\n"
        "[e](https://example.com) `[f](code)`\n```sh\n# later\n```\n"
    )
    assert list(broken_links(page)) == ["page.md#later", "gone.md", "gone.png"]
