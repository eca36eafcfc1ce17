"""Keeping a service that hangs from taking up all of an instance.

A key keeps its session while its rule waits for a call, and an instance has only so many sessions.
Enough keys that call a dead service would fill them all, and every other key would queue behind.

A standing cap on calls would prevent that, but would also slow a burst at a service that can take
it. So a host has no cap until it *stalls*, which is when many calls within a minute have been slow
and then failed. From then on only a few may be in flight, and their answers show when it is
back. The others do not queue, as that would keep their sessions too. They step back, and their keys
come again later.

The cap is lifted by an answer, once the stalling has ceased for a while. An answer alone is not
enough, as a host may serve some calls and hang on the rest. Nor is time alone, as a host that
nobody has called has proved nothing.
"""

import asyncio
from collections import deque
from dataclasses import replace
from typing import Any, Final

from convoy.core.errors import SteppedBack
from convoy.core.http import Http, HttpReply
from convoy.ports import Backend, Clock
from convoy.runtime.http import origin

CAP: Final = 50
"""So many wasted calls within `_WINDOW_SECONDS` are a stall, and so many may then be in flight."""

_WINDOW_SECONDS: Final = 60
_MOST_HOSTS: Final = 100_000
_SLOW_SECONDS: Final = 0.4  # a call that fails sooner has kept nobody waiting
_PAUSE_SECONDS: Final = 0.01


class _Host:
    def __init__(self) -> None:
        self.in_flight = 0
        self._wasted: deque[float] = deque(maxlen=CAP)
        self._stalled_at: float | None = None

    @property
    def is_full(self) -> bool:
        return self._stalled_at is not None and self.in_flight >= CAP

    @property
    def is_of_interest(self) -> bool:
        return bool(self.in_flight or self._wasted)

    def note_waste(self, now: float) -> None:
        self._wasted.append(now)
        if len(self._wasted) == CAP and now - self._wasted[0] < _WINDOW_SECONDS:
            self._stalled_at = now

    def note_answer(self, now: float) -> None:
        if self._stalled_at is not None and now - self._stalled_at >= _WINDOW_SECONDS:
            self._stalled_at = None
        if self._wasted and now - self._wasted[-1] >= _WINDOW_SECONDS:
            self._wasted.clear()


class Bulkheads:
    """The Http port that an instance's rules share."""

    def __init__(self, http: Http, clock: Clock) -> None:
        self._http = http
        self._clock = clock
        self._hosts: dict[str, _Host] = {}

    async def request(self, method: str, url: str, **options: Any) -> HttpReply:
        name = origin(url)
        if len(self._hosts) > _MOST_HOSTS:  # as when URLs come from data
            self._hosts = {name: host for name, host in self._hosts.items() if host.in_flight}
        host = self._hosts.get(name) or self._hosts.setdefault(name, _Host())
        if host.is_full:
            await asyncio.sleep(_PAUSE_SECONDS)  # or a rule that retries in a loop would spin
            raise SteppedBack(f"{name} has stalled, and other calls are waiting for it already.")
        host.in_flight += 1
        started, answered = self._clock(), False
        try:
            reply = await self._http.request(method, url, **options)
            answered = reply.status < 500  # a gateway answers 504 for a service that hangs
            return reply
        finally:
            host.in_flight -= 1
            now = self._clock()
            if answered:
                host.note_answer(now)
            elif now - started >= _SLOW_SECONDS:
                host.note_waste(now)
            if not host.is_of_interest:
                del self._hosts[name]


def with_bulkheads(backend: Backend) -> Backend:
    return replace(backend, http=Bulkheads(backend.http, backend.clock))
