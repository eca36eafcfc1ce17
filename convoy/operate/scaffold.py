"""`convoy init`: an app of the user's own, made from the bundled app's triggers and infrastructure.

Convoy is on no package index, so the app carries the engine beside `function_app.py`, where Azure's
remote build needs nothing to find it. `starter/` holds only what the bundled app cannot give.
"""

import json
import os
import re
import runpy
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from convoy import __version__
from convoy.core.errors import ConvoyError, Unavailable
from convoy.local.database import is_out_of_room
from convoy.local.loader import find_app

Files = dict[str, bytes]

_ENGINE = Path(__file__).resolve().parents[1]
_STARTER = _ENGINE / "operate/starter"
_WORKFLOW = "tickets"
_SHARED = ("functions/*.py", "infra/**/*", "host.json", "azure.yaml", ".funcignore")
_ENGINE_SETTINGS = ("FUNCTIONS_", "AzureWebJobs", "ServiceBus", "Tables", "CONVOY_")
_MANIFEST = "vendored.json"
_YOURS = b"# Convoy's needs are above, and `convoy init --refresh` rewrites them. Yours go below.\n"


def create(folder: Path) -> None:
    """Write a new app into `folder`. If any of its files is there already, write nothing."""
    with _writing(folder):
        files = _app(_bundled_app())
        folders = {parent for name in files for parent in Path(name).parents}
        taken = [name for name in ("convoy", *files) if os.path.lexists(folder / name)]
        taken += [str(name) for name in folders if (folder / name).is_file()]
        if taken:
            raise ConvoyError(
                f"Nothing was written, so as not to overwrite {_some(folder, taken)}. Choose"
                " another folder, or use --refresh to update an app's copy of the engine."
            )
        try:
            _write(folder, files)
            _write(folder / "convoy", _engine())
        except OSError:  # half an app would be in the way of the next try
            shutil.rmtree(folder / "convoy", ignore_errors=True)
            for name in files:
                (folder / name).unlink(missing_ok=True)
            raise


def refresh(folder: Path) -> None:
    """Replace an app's copy of the engine, and its requirements, with those of this Convoy."""
    with _writing(folder):
        needs = (_bundled_app() / "requirements.txt").read_bytes()
        copy, requirements = folder / "convoy", folder / "requirements.txt"
        listed = requirements.read_bytes() if requirements.is_file() else b""
        _, line, yours = listed.partition(_YOURS.strip())
        if not line:
            raise ConvoyError(
                f"{folder} is not an app that `convoy init` made, or its requirements.txt has lost"
                f" this line: {_YOURS.decode().strip()}"
            )
        if edited := _edited(copy):
            raise ConvoyError(
                f"Nothing was written, as changes to {_some(copy, edited)} would be lost."
                f" Move {copy} aside, and refresh again."
            )
        with TemporaryDirectory(dir=folder) as draft:  # a full disk must leave the old ones whole
            _write(Path(draft), {requirements.name: needs + line + yours})
            _write(Path(draft, copy.name), _engine())
            if copy.exists():
                shutil.rmtree(copy)
            for target in (copy, requirements):
                Path(draft, target.name).replace(target)


def _bundled_app() -> Path:
    if not _STARTER.is_dir():
        raise ConvoyError(
            f"{_ENGINE} is an app's copy of the engine, which cannot make or refresh an app."
            " Use the `convoy` command of an installed Convoy."
        )
    return find_app(_ENGINE)


def _app(bundled: Path) -> Files:
    """The bundled app, with the starter's workflow in place of its own and their stand-ins."""
    files = _read(bundled, *_SHARED)
    del files["functions/stand_ins.py"]
    entry_point = (bundled / "function_app.py").read_bytes()
    files["function_app.py"] = re.sub(rb",\s*stand_ins\b", b"", entry_point)
    files["requirements.txt"] = (bundled / "requirements.txt").read_bytes() + _YOURS
    files |= {name.removesuffix(".in"): data for name, data in _read(_STARTER, "**/*.in").items()}

    settings = json.loads((bundled / "local.settings.sample.json").read_bytes())
    values = settings["Values"].items()
    settings["Values"] = {name: it for name, it in values if name.startswith(_ENGINE_SETTINGS)}
    files["local.settings.sample.json"] = _json(settings)

    deployment = json.loads(files["infra/main.parameters.json"])
    deployment["parameters"]["workflows"]["value"] = {_WORKFLOW: "true"}
    for name in ("settings", "vaultSettings", "topicSettings"):
        deployment["parameters"][name]["value"] = {}
    files["infra/main.parameters.json"] = _json(deployment)

    with TemporaryDirectory() as draft:
        _write(Path(draft), files)
        emulator = runpy.run_path(f"{draft}/infra/local/configure.py")["configuration"]()
    return files | {"infra/local/Config.json": _json(emulator)}


def _engine() -> Files:
    """This package without its apps, and a manifest by which `refresh` can tell an edit."""
    files = {
        name: data
        for name, data in _read(_ENGINE, "**/*").items()
        if not name.startswith(("_app/", "operate/starter/"))
    }
    digests = {name: _digest(data) for name, data in files.items()}
    return files | {_MANIFEST: _json({"version": __version__, "files": digests})}


def _edited(copy: Path) -> list[str]:
    files = _read(copy, "**/*")
    try:
        digests = json.loads(files.pop(_MANIFEST))["files"]
    except (KeyError, ValueError):
        digests = {}
    return [name for name, data in files.items() if digests.get(name) != _digest(data)]


def _digest(data: bytes) -> str:
    return sha256(data.replace(b"\r\n", b"\n")).hexdigest()  # Git may convert line endings


def _read(root: Path, *patterns: str) -> Files:
    paths = sorted(path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    named = {path.relative_to(root).as_posix(): path for path in paths}
    litter = re.compile(r"__pycache__/|(^|/)\.[^/]+/|\.DS_Store$|local\.settings\.json$")
    return {name: path.read_bytes() for name, path in named.items() if not litter.search(name)}


def _write(root: Path, files: Files) -> None:
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("xb") as file:
            file.write(data)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = Unavailable if is_out_of_room(error) else ConvoyError
        raise kind(f"Cannot write the app in {folder}: {error}") from None


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def _some(root: Path, names: list[str]) -> str:
    shown = ", ".join(str(root / name) for name in names[:3])
    return shown + (f" and {len(names) - 3} more" if len(names) > 3 else "")
