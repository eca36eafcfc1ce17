"""host.json as the Functions host reads it: in any case, and overridden by app settings."""

import json
import re
from collections.abc import Iterator, Mapping
from math import inf
from pathlib import Path
from typing import Any, Final, Self

from convoy.core.errors import Misconfigured

SERVICE_BUS: Final = "extensions.serviceBus."
SHORTEST_DEFAULT_TIMEOUT: Final = "00:05:00"
"""The Consumption plan's `functionTimeout`. Convoy assumes it where none is given."""
_OVERRIDE: Final = "azurefunctionsjobhost."


class UnfitHost(Misconfigured):
    """host.json cannot be read, or would break a guarantee."""


class HostJson:
    """A path names a value, as in `extensions.http.routePrefix`."""

    def __init__(self, document: Mapping[str, Any], settings: Mapping[str, str]) -> None:
        self._values = dict(_flatten(document))
        self._overridden_by = {}
        for name, value in settings.items():
            if (path := _dotted(name)).startswith(_OVERRIDE):
                path = path.removeprefix(_OVERRIDE)
                self._values[path], self._overridden_by[path] = value, name

    @classmethod
    def read(cls, root: Path, settings: Mapping[str, str]) -> Self:
        try:
            document = json.loads((root / "host.json").read_bytes())
        except (OSError, ValueError) as error:
            raise UnfitHost(f"Cannot read host.json: {error}. It must be plain JSON.") from None
        if not isinstance(document, dict):
            raise UnfitHost("host.json must hold a JSON object.")
        return cls(document, settings)

    def get(self, path: str, default: str) -> str:
        return self._values.get(path.lower(), default).strip()

    def describe(self, path: str, default: str) -> str:
        """Where the value comes from and what it is, to start a sentence."""
        setting = self._overridden_by.get(path.lower())
        source = f"The setting {setting}" if setting else f"{path} in host.json"
        given = path.lower() in self._values
        return f"{source} is {self.get(path, default) if given else f'left at {default}'}"

    def count(self, path: str, default: int) -> int:
        text = self.get(path, str(default))
        if not text.isdecimal() or int(text) < 1:
            raise UnfitHost(f"{self.describe(path, '')}. Set it to a whole number, 1 or more.")
        return int(text)

    def seconds(self, path: str, default: str) -> float:
        try:
            return seconds_in(self.get(path, default) or default)
        except ValueError:
            fix = f"Set it to a duration such as {default}."
            raise UnfitHost(f"{self.describe(path, default)}. {fix}") from None

    @property
    def function_timeout(self) -> float:
        return self.seconds("functionTimeout", SHORTEST_DEFAULT_TIMEOUT)


def folder_of_app(file: Path) -> Path:
    """The nearest folder above one of an app's files that holds a host.json."""
    for folder in file.absolute().parents:
        if (folder / "host.json").is_file():
            return folder
    raise UnfitHost(f"There is no host.json beside {file}, nor above it.")


def seconds_in(timespan: str) -> float:
    """Read a .NET TimeSpan. A negative one means no limit."""
    if timespan.startswith("-"):
        return inf
    match = re.fullmatch(r"(?:(\d+)\.)?(\d+):(\d+)(?::(\d+(?:\.\d+)?))?", timespan)
    if not match:
        raise ValueError(timespan)
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _flatten(value: Any, *path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten(inner, *path, name)
    elif value is not None:
        yield _dotted(".".join(path)), value if isinstance(value, str) else json.dumps(value)


def _dotted(name: str) -> str:
    return name.lower().replace("__", ".").replace(":", ".")
