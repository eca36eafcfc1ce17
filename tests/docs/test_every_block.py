"""Every block in the docs is run by a test, or is listed here with the reason why it cannot be."""

import re
from importlib import import_module

from tests.docs.pages import CLAIMED, PAGES, ROOT, blocks, name

NOT_RUN = {
    # (page, how the block starts): why
    ("docs/explanation/architecture.md", "flowchart"): "it is only a picture",
}


def unclaimed():
    for file in (ROOT / "tests").glob("*/test_*.py"):
        if re.search(r"(?m)^from tests\.docs\.pages import .*\b(claim|shown)\b", file.read_text()):
            import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
    every = ((name(page), block) for page in PAGES for block in blocks(page))
    return [(page, block.text) for page, block in every if (page, block.line) not in CLAIMED]


def test_just_the_listed_blocks_are_not_run():
    def as_listed(page, text):
        listed = (it for it in NOT_RUN if it[0] == page and text.startswith(it[1]))
        return next(listed, (page, text))

    assert sorted(as_listed(*it) for it in unclaimed()) == sorted(NOT_RUN)
