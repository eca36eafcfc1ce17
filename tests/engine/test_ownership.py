"""The rules of the core's rooms that import-linter cannot state."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import convoy
from convoy.core.storage.records import Head

PACKAGE = Path(convoy.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}


def writers():
    found = defaultdict(set)
    for name, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and ast.unparse(node.value).endswith("head"):
                found[node.attr].add(name)
    return found


def test_each_field_of_the_head_has_one_module_that_writes_it():
    found = writers()
    assert found["hold"] == {"core/ordering/holds.py"}
    assert found.keys() <= set(Head.__struct_fields__)
    assert {field: modules for field, modules in found.items() if len(modules) > 1} == {}


def test_one_module_spells_the_names_of_entries():
    name = re.compile(r'"([a-z]|rule|rejected|monitor|unsent)/[{"]')
    assert [it for it, source in SOURCES.items() if name.search(source)] == [
        "core/storage/entries.py"
    ]


def test_the_engine_has_one_module_for_json():
    uses = re.compile(r"^import json|msgspec\.json", re.MULTILINE)
    engine = {it: source for it, source in SOURCES.items() if it.startswith(("core/", "runtime/"))}
    assert [it for it, source in engine.items() if uses.search(source)] == ["core/jsontext.py"]
