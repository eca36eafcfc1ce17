"""The running Convoy as a wheel, for an app to pin.

Convoy is on no package index, and an installer keeps no wheel. So this one is packed from the files
that are running, which needs no network and no build tools, however they were installed. Its
version ends in a hash of those files, so that pip never takes one build for another.
"""

import csv
import io
import re
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path
from typing import Final
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo
from zlib import crc32

from convoy import __version__
from convoy.local.loader import find_app
from convoy.operate import bundle

Files = dict[str, bytes]

PACKAGE: Final = Path(__file__).resolve().parents[1]
PIN: Final = re.compile(rb"^[^\s#]*sequential_convoy-[^\s/]+\.whl", re.MULTILINE)
"""The path of such a wheel, in a requirements.txt."""

_LITTER: Final = re.compile(
    r"__pycache__/|(^|/)\.(?!funcignore$|gitignore\.in$)|local\.settings\.json$|/Config\.json$"
)


def build() -> tuple[str, bytes]:
    """The wheel's name and its bytes."""
    files = _contents()
    version = f"{__version__}+h{sha256(_record(files)).hexdigest()[:10]}"
    stem = f"sequential_convoy-{version}"
    needs = files[f"{bundle.FOLDER}/requirements.txt"].decode().split()
    about = {
        "METADATA": [
            "Metadata-Version: 2.1",
            "Name: sequential-convoy",
            f"Version: {version}",
            "License: MIT",
            "Requires-Python: >=3.11",
            *(f"Requires-Dist: {need}" for need in needs),
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "convoy = convoy.operate.cli:main"],
    }
    for name, lines in about.items():
        files[f"{stem}.dist-info/{name}"] = "\n".join([*lines, ""]).encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files) + f"{record},,\n".encode()
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name, data in files.items():
            entry = ZipInfo(name)  # undated, so that the same files make the same wheel
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def difference(app: Path) -> str | None:
    """What to tell the user if the app pins another engine than the one that is running."""
    requirements = app / "requirements.txt"
    if not (pin := requirements.is_file() and PIN.search(requirements.read_bytes())):
        return None
    path = pin[0].decode(errors="replace")
    try:
        with ZipFile(app / path) as archive:
            pinned = {it.filename: it.CRC for it in archive.infolist()}
    except (OSError, BadZipFile):
        return f"requirements.txt names {path}, which cannot be read. Run `convoy init --refresh .`"
    pinned = {name: crc for name, crc in pinned.items() if name.startswith("convoy/")}
    if pinned == {name: crc32(data) for name, data in _contents().items()}:
        return None
    return (
        f"This command's engine is not the app's, which is {path}. Install that one with"
        " `pip install -r requirements.txt`, or pin this one with `convoy init --refresh .`"
    )


def bundled_app() -> Files:
    return read(find_app(PACKAGE), *bundle.PATTERNS)


def read(root: Path, *patterns: str) -> Files:
    """The files that match, less what use leaves in a folder, which may be private."""
    paths = (path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    named = {path.relative_to(root).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in named.items() if not _LITTER.search(name)}


def _contents() -> Files:
    files = {f"convoy/{name}": data for name, data in read(PACKAGE, "**/*").items()}
    files |= {f"{bundle.FOLDER}/{name}": data for name, data in bundled_app().items()}
    return dict(sorted(files.items()))


def _record(files: Files) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        (name, "sha256=" + urlsafe_b64encode(sha256(data).digest()).decode().rstrip("="), len(data))
        for name, data in files.items()
    )
    return text.getvalue().encode()
