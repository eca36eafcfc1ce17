"""Which HTTP function a request reaches."""

import re
from typing import Final
from urllib.parse import unquote

from convoy.core.errors import Misconfigured
from convoy.local.function import Function

_PARAMETER: Final = re.compile(r"\{(\**)([A-Za-z_]\w*)(?::(\w+))?(\??)\}")
_CONSTRAINTS: Final = {None: "[^/]+", "int": r"-?\d+", "long": r"-?\d+", "alpha": "[a-z]+"}


class Route:
    def __init__(self, prefix: str, function: Function) -> None:
        self.function = function
        self.template = f"{prefix}/{function.trigger['route'].strip('/')}".strip("/")
        self._methods = {method.upper() for method in function.trigger.get("methods") or ()}
        segments = [self._segment(text) for text in self.template.split("/") if text]
        self._pattern = re.compile("".join(segments) + "/?", re.IGNORECASE | re.DOTALL)

    def match(self, method: str, path: str) -> dict[str, str] | None:
        """The route's parameters, if the request is for it."""
        if self._methods and method not in self._methods:
            return None
        if "%" in path:  # ASP.NET decodes all of a path but its escaped slashes
            path = unquote(re.sub("%(2[fF])", r"%25\1", path))
        match = self._pattern.fullmatch(path)
        return {name: text for name, text in match.groupdict().items() if text} if match else None

    def _segment(self, text: str) -> str:
        if "{" not in text:
            return "/" + re.escape(text)
        parameter = _PARAMETER.fullmatch(text)
        if not parameter or parameter[3] not in _CONSTRAINTS:
            raise Misconfigured(f"{text} in its route")
        rest, name, constraint, optional = parameter.groups()
        pattern = f"/(?P<{name}>{'.*' if rest else _CONSTRAINTS[constraint]})"
        return f"(?:{pattern})?" if rest or optional else pattern
