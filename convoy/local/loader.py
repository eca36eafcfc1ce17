"""Import a Functions app, and read what its host would read."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Final

from convoy.core.errors import Misconfigured
from convoy.core.settings import without_line_ends

if TYPE_CHECKING:
    from convoy.app import Convoy

_APP_PACKAGES: Final = ("function_app", "functions")
_WORKFLOWS: Final = "functions.workflows"

_Settings = frozenset[tuple[str, str]]
_Namespaces = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Function:
    name: str
    handler: Callable[..., Any]
    trigger: Mapping[str, Any]
    """The trigger's binding, as the Python worker reports it to the host."""


@dataclass(frozen=True, eq=False)
class App:
    root: Path
    convoy: "Convoy"
    functions: tuple[Function, ...]
    host_json: Mapping[str, Any]
    settings: Mapping[str, str] = field(repr=False)

    def triggered_by(self, kind: str) -> list[Function]:
        return [function for function in self.functions if function.trigger["type"] == kind]

    def resolve(self, text: str) -> str:
        """Replace each `%NAME%` with that setting, as the host does in a binding."""
        try:
            return re.sub(r"%([^%]+)%", lambda match: self.settings[match[1]], text)
        except KeyError as name:
            raise Misconfigured(f"A trigger needs the setting {name}, which is not set.") from None


def find_app(cwd: Path) -> Path:
    """`cwd` if it holds an app, and otherwise the app that comes with Convoy."""
    package = Path(__file__).resolve().parents[1]
    for folder in (cwd, package / "_app"):
        if (folder / "function_app.py").is_file():
            return folder
    return package.parent  # a source checkout


def load_app(
    root: Path,
    convoy: "Convoy | None" = None,
    *,
    settings: Mapping[str, str] | None = None,
    sample_settings: bool = True,
) -> App:
    """Load the app in `root`, with `convoy` in place of its own if that is given.

    Settings come from `local.settings.json` (or else from the sample, unless `sample_settings` is
    off), then the environment, then `settings`.
    """
    root = root.resolve()
    if not (root / "function_app.py").is_file():
        raise Misconfigured(f"{root} has no function_app.py.")
    given = {**_local_settings(root, sample_settings), **os.environ, **(settings or {})}
    values = without_line_ends(given)
    frozen = frozenset(values.items())
    if convoy is None:
        convoy, functions = _own_functions(root, frozen)
    else:
        functions = _functions_with(convoy, root, frozen)
    return App(root, convoy, functions, _read_json(root / "host.json"), values)


@lru_cache(maxsize=8)
def _own_functions(root: Path, settings: _Settings) -> tuple["Convoy", tuple[Function, ...]]:
    # The first app in a process stays importable, since its functions may import as they run.
    with _importing(root, settings, stay=not _app_modules()):
        functions = _index(import_module("function_app"))
        return import_module(_WORKFLOWS).convoy, functions


def _functions_with(convoy: "Convoy", root: Path, settings: _Settings) -> tuple[Function, ...]:
    rules = _rules(root, settings)
    with _importing(root, settings):
        for name, namespace in rules.items():
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name]).update(namespace)
        vars(sys.modules[_WORKFLOWS])["convoy"] = convoy
        vars(sys.modules["functions"])["workflows"] = sys.modules[_WORKFLOWS]
        return _index(import_module("function_app"))


@lru_cache(maxsize=8)
def _rules(root: Path, settings: _Settings) -> _Namespaces:
    """`functions.workflows` and what it imports, which are slow to run again and need not be."""
    with _importing(root, settings):
        import_module(_WORKFLOWS)
        return {name: dict(vars(module)) for name, module in _app_modules().items()}


@contextmanager
def _importing(root: Path, settings: _Settings, *, stay: bool = False) -> Iterator[None]:
    """Hide any app that is already imported, and put `root` and `settings` in force."""
    hidden = _remove_app_modules()
    changed = {name: value for name, value in settings if os.environ.get(name) != value}
    before = {name: os.environ[name] for name in changed if name in os.environ}
    os.environ.update(changed)
    sys.path.insert(0, str(root))
    invalidate_caches()
    try:
        yield
    except BaseException:
        stay = False
        raise
    finally:
        for name in changed:
            os.environ.pop(name, None)
        os.environ.update(before)
        if not stay:
            sys.path.remove(str(root))
            _remove_app_modules()
            sys.modules.update(hidden)


def _app_modules() -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if name.startswith(_APP_PACKAGES) and name.partition(".")[0] in _APP_PACKAGES
    }


def _remove_app_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _app_modules()}


def _index(module: ModuleType) -> tuple[Function, ...]:
    from azure.functions import FunctionRegister

    apps = [value for value in vars(module).values() if isinstance(value, FunctionRegister)]
    if len(apps) != 1:
        raise Misconfigured(f"function_app.py must hold one FunctionApp, not {len(apps)}.")
    functions = []
    for function in apps[0].get_functions():
        bindings = [json.loads(binding) for binding in function.get_raw_bindings()]
        [trigger] = [binding for binding in bindings if binding["type"].endswith("Trigger")]
        name = str(function.get_function_name())
        functions.append(Function(name, function.get_user_function(), trigger))
    return tuple(functions)


def _local_settings(root: Path, sample: bool) -> dict[str, str]:
    path = root / "local.settings.json"
    if sample and not path.exists():
        path = root / "local.settings.sample.json"
    document = _read_json(path)
    if document.get("IsEncrypted"):
        raise Misconfigured(f"{path} is encrypted. Run `func settings decrypt` first.")
    values = document.get("Values", {})
    if not isinstance(values, dict):
        raise Misconfigured(f'"Values" in {path} must be an object of names and values.')
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in values.items()
        if value is not None
    }


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, OSError) as error:
        raise Misconfigured(f"Cannot read {path}: {error}") from None
    if not isinstance(document, dict):
        raise Misconfigured(f"{path} must hold a JSON object.")
    return document
