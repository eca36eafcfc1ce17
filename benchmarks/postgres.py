"""A PostgreSQL server for one run, with its default settings. It opens no port."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from benchmarks.report import Unmeasurable

_USER: Final = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root


def programs() -> Path:
    if not shutil.which("pg_config"):
        raise Unmeasurable("PostgreSQL's pg_config is not on the path; see docs/performance.md")
    return Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())


@contextmanager
def running(programs: Path, folder: Path) -> Iterator[str]:
    """Its URL. The socket is in `folder`, which should be open to its owner alone."""

    def control(*arguments: str) -> None:
        command = [programs / "pg_ctl", "--pgdata", "postgres", *arguments]
        done = subprocess.run(
            command, cwd=folder, env={}, user=_USER, capture_output=True, text=True
        )
        if done.returncode:
            raise Unmeasurable(f"pg_ctl {arguments[0]} failed: {done.stderr}")

    if _USER:
        shutil.chown(folder, _USER)
    control("init", "-o", "--username=benchmark --auth=trust --encoding=UTF8")
    control("start", "--log", "postgres.log", "-o", f"-h '' -k '{folder}'")
    try:
        yield f"postgresql+psycopg://benchmark@/postgres?host={folder}"
    finally:
        control("stop")
