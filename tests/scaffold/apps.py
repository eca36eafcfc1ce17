"""Running things in an app's folder, as its developer would."""

import os
import subprocess
import sys
from pathlib import Path

CONVOY = Path(sys.executable).with_name("convoy")


def run(folder, *command, status=0):
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def python(folder, *arguments, status=0):
    return run(folder, sys.executable, *arguments, status=status)


def recording(program, folder, monkeypatch, also="", status=0):
    """Put a stand-in for a program on the PATH. Returns a function that lists its calls."""
    script, log = folder / "bin" / program, folder / f"{program}.log"
    script.parent.mkdir(exist_ok=True)
    script.write_text(f'#!/bin/sh\necho "$@" {also} >> "{log}"\nexit {status}\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    return lambda: log.read_text().splitlines()


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
