"""The first release, out of this repository's history."""

import subprocess

from tests.support import tools

COMMIT = "32d326d"


def unpack(folder):
    archive = subprocess.run(
        ["git", "archive", COMMIT], cwd=tools.TESTS.parent, capture_output=True
    )
    if archive.returncode:
        tools.missing(f"The commit {COMMIT}", "use a clone that has the whole history")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder
