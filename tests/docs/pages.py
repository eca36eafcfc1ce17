"""The project's Markdown pages, and the blocks, links and anchors in them."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("functions/*/README.md"))]

_FENCED = re.compile(r"^( *)(`{3,})([^\n`]*)\n(.*?)^ *\2 *$", re.MULTILINE | re.DOTALL)
_LINK = re.compile(r'\]\(<?([^)\s>]+)|(?:href|src|srcset)="([^"]+)"|^\[[^]]+\]: +(\S+)', re.M)


class Block(NamedTuple):
    language: str
    mark: str
    """What follows the language: `fragment`, `output`, the path of a file, or nothing."""
    text: str
    line: int


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for found in _FENCED.finditer(text):
        language, _, mark = found[3].strip().partition(" ")
        code = re.sub(f"(?m)^{found[1]}", "", found[4])
        yield Block(language, mark, code, text.count("\n", 0, found.start(4)) + 1)


CLAIMED = set()
"""The page and the line of each block that a test runs."""


def claim(page, wanted):
    """The blocks of a page that a test is to run. Call it on import, for `test_every_block.py`."""
    found = [block for block in blocks(ROOT / page) if wanted(block)]
    CLAIMED.update((name(ROOT / page), block.line) for block in found)
    return found


def shown(page, language, containing=""):
    """Claim the one such block, and return its text."""
    [block] = claim(page, lambda it: it.language == language and containing in it.text)
    return block.text


def example(page):
    """The names that the `python` blocks of a page in docs/ define."""
    names = {}
    for block in blocks(ROOT / "docs" / page):
        if (block.language, block.mark) == ("python", ""):
            exec(compile("\n" * (block.line - 1) + block.text, page, "exec"), names)
    return names


def prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    found = set(re.findall(r'<a (?:id|name)="([^"]+)"', prose(page)))
    for heading in re.findall(r"(?m)^#+ +(.*)", prose(page)):
        slug = re.sub(r"\]\(.*?\)|[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        numbered = (f"{slug}-{number}" if number else slug for number in range(len(found) + 1))
        found.add(next(anchor for anchor in numbered if anchor not in found))
    return found


def broken_links(page):
    for groups in _LINK.findall(re.sub(r"`[^`\n]*`", "code", prose(page))):
        link = "".join(groups)
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        has_anchors = anchor and target.suffix == ".md"
        if not target.exists() or (has_anchors and anchor not in anchors(target)):
            yield link
