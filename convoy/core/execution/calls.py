"""A rule's HTTP calls."""

from collections.abc import Coroutine, Mapping
from typing import Any

from convoy.core.execution.machine import Machine
from convoy.core.http import Http, HttpReply


class Calls:
    def __init__(self, http: Http, machine: Machine) -> None:
        self._http = http
        self._machine = machine

    def request(
        self,
        method: str,
        url: str,
        *,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 10,
    ) -> Coroutine[Any, Any, HttpReply]:
        """Make one request, following no redirect. Raises `Unreachable` if nothing comes back."""
        call = self._http.request(method, url, json=json, headers=headers, timeout=timeout)
        return self._machine.expect(call)
