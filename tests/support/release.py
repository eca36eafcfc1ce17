"""The released engine, taken from the project's history, for tests of an upgrade."""

import io
import os
import subprocess
import sys
import tarfile

from tests.support.tools import TESTS, missing

COMMIT = "32d326d"


def unpack(folder):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=TESTS.parent, capture_output=True)
    if archive.returncode:
        missing("The release", "run the tests in a clone that has the project's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def python(release, *words, **options):
    """Run Python in the release's folder, where `import convoy` finds that engine."""
    environment = os.environ | {"PYTHONPATH": str(release)}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=release, env=environment, capture_output=True, **options)
