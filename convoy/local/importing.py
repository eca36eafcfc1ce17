"""Importing an app, in a process that may hold other apps, or this one under other settings.

An app reads its settings as it is imported, so each load runs its modules afresh: `function_app`,
the package `functions`, and whatever else a load has imported from an app's folder. A module that
the caller had imported for itself is shared instead, so that a test can patch it.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType

_app_packages = {"function_app", "functions"}


def import_app(root: Path, settings: Mapping[str, str]) -> ModuleType:
    """`function_app`. The first app stays importable, as its functions may import as they run."""
    hidden = _remove(_app_packages)
    before, stays = set(sys.modules), False
    sys.path.insert(0, str(root))
    invalidate_caches()
    try:
        with in_environment(settings):
            module = import_module("function_app")
        stays = not hidden
        return module
    finally:
        own = {name for name in sys.modules.keys() - before if _is_from(root, sys.modules[name])}
        if stays:
            _app_packages.update(own)
        else:
            sys.path.remove(str(root))
            _remove(_app_packages | own)
            sys.modules.update(hidden)


@contextmanager
def in_environment(settings: Mapping[str, str]) -> Iterator[None]:
    changed = {name: value for name, value in settings.items() if os.environ.get(name) != value}
    before = {name: os.environ[name] for name in changed if name in os.environ}
    os.environ.update(changed)
    try:
        yield
    finally:
        for name in changed:
            os.environ.pop(name, None)
        os.environ.update(before)


def _is_from(root: Path, module: ModuleType) -> bool:
    """Whether it is a module or a package directly in `root`."""
    spec = getattr(module, "__spec__", None)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return any(Path(place).parent == root for place in places or ())


def _remove(packages: set[str]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules.copy() if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}
