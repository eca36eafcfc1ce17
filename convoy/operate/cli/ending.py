"""A failed command's last line, which must come out whatever has become of its output."""

import sys
from contextlib import suppress
from typing import TextIO


def complain(text: str) -> None:
    _finish(sys.stdout, "")
    _finish(sys.stderr, f"Error: {text.removesuffix('.')}.\n")


def _finish(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        with suppress(OSError):
            stream.close()  # or Python tries again as it exits, and fails with a code of its own
