"""The parts of host.json that the embedded host obeys, with the real host's defaults."""

from dataclasses import dataclass
from typing import Self

from convoy.azure.host_json import SERVICE_BUS, HostJson


@dataclass(frozen=True)
class HostOptions:
    function_timeout: float
    max_sessions: int
    max_calls: int
    idle_timeout: float
    max_renewal: float
    route_prefix: str

    @classmethod
    def read(cls, host: HostJson) -> Self:
        return cls(
            function_timeout=host.function_timeout,
            max_sessions=host.count(SERVICE_BUS + "maxConcurrentSessions", 8),
            max_calls=host.count(SERVICE_BUS + "maxConcurrentCalls", 16),
            idle_timeout=host.seconds(SERVICE_BUS + "sessionIdleTimeout", "00:01:00"),
            max_renewal=host.seconds(SERVICE_BUS + "maxAutoLockRenewalDuration", "00:05:00"),
            route_prefix=host.get("extensions.http.routePrefix", "api").strip("/"),
        )
