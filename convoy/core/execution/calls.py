"""A rule's HTTP calls."""

from collections.abc import Coroutine, Mapping
from typing import Any

from convoy.core import jsontext
from convoy.core.execution.effects import Effects
from convoy.core.execution.machine import Machine
from convoy.core.http import Http, HttpReply

_HEADER = "Idempotency-Key"


class Calls:
    def __init__(self, http: Http, machine: Machine, effects: Effects | None) -> None:
        self._effects = effects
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
        if json is not None:  # before its effects have begun
            jsontext.encode_given(json, jsontext.encode_for_clients)
        given = dict(headers or {})
        own = next((it for name, it in given.items() if name.lower() == _HEADER.lower()), None)

        async def send(idempotency_key: str | None = None) -> HttpReply:
            sent = {**given, _HEADER: idempotency_key} if idempotency_key and not own else headers
            return await self._http.request(method, url, json=json, headers=sent, timeout=timeout)

        if self._effects is None or method.upper() in ("GET", "HEAD"):
            return self._machine.expect("http.request", send())
        return self._machine.expect(
            "http.request", self._effects.request(method.upper(), url, json, own, send)
        )
