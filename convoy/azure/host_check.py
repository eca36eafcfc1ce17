"""What host.json must say for the guarantees to hold, and what it had better say."""

from collections.abc import Callable
from datetime import timedelta
from math import ceil, inf
from typing import NamedTuple

from convoy.azure.host_json import (
    SERVICE_BUS,
    SHORTEST_DEFAULT_TIMEOUT,
    HostJson,
    UnfitHost,
    seconds_in,
)
from convoy.runtime.deadline import OVERHEAD_SECONDS


class Finding(NamedTuple):
    breaks: bool
    """Whether it breaks a guarantee, and is not only slow or wasteful."""
    text: str
    """The setting, what goes wrong, and the fix."""
    is_fault: bool = True
    """Otherwise it is only worth knowing."""


class _Rule(NamedTuple):
    path: str
    default: str
    """What the host assumes."""
    is_right: Callable[[str], bool]
    right: str
    harm: str
    breaks: bool = False


_RULES = (
    _Rule(
        SERVICE_BUS + "prefetchCount", "0", lambda value: int(value) == 0, "0",
        "prefetched messages overtake one that has failed", breaks=True,
    ),
    _Rule(
        SERVICE_BUS + "maxConcurrentCallsPerSession", "1", lambda value: int(value) == 1, "1",
        "one key's messages would run side by side, in any order", breaks=True,
    ),
    _Rule(
        SERVICE_BUS + "autoCompleteMessages", "true", lambda value: value.lower() == "true", "true",
        "no message would ever be completed", breaks=True,
    ),
    _Rule(
        SERVICE_BUS + "maxAutoLockRenewalDuration", "00:05:00",
        lambda value: seconds_in(value) == inf, "-00:00:00.0010000 (no limit)",
        "a busy session loses its lock and repeats work",
    ),
    _Rule(
        SERVICE_BUS + "sessionIdleTimeout", "00:01:00", lambda value: seconds_in(value) <= 5,
        "00:00:01", "empty sessions keep other keys waiting",
    ),
    _Rule(
        SERVICE_BUS + "maxConcurrentSessions", "8", lambda value: int(value) >= 64, "256",
        "few keys can run at a time",
    ),
    _Rule(
        SERVICE_BUS + "maxConcurrentCalls", "16", lambda value: int(value) == 1,
        "1, unless a queue without sessions must be read faster",
        "an instance recovers several dead letters at once",
    ),
    _Rule(
        "concurrency.dynamicConcurrencyEnabled", "false", lambda value: value.lower() == "false",
        "false", "the host ignores the concurrency that host.json sets",
    ),
)  # fmt: skip


def require_fit_host(host: HostJson, rule_seconds: float) -> None:
    """Raise `UnfitHost` if the host would break a guarantee."""
    if broken := [finding.text for finding in check_host(host, rule_seconds) if finding.breaks]:
        raise UnfitHost(" ".join(["Convoy will not start.", *broken]))


def check_host(host: HostJson, rule_seconds: float) -> list[Finding]:
    """`rule_seconds` is the longest that one of the app's rules may take."""
    return [
        Finding(
            rule.breaks,
            f"{host.describe(rule.path, rule.default)}, so {rule.harm}. Set it to {rule.right}.",
        )
        for rule in (*_RULES, _room_for(rule_seconds))
        if not _passes(rule, host.get(rule.path, rule.default))
    ]


def _room_for(rule_seconds: float) -> _Rule:
    least = ceil(rule_seconds + OVERHEAD_SECONDS)
    return _Rule(
        "functionTimeout",
        SHORTEST_DEFAULT_TIMEOUT,
        lambda value: seconds_in(value) >= least,
        f"0{timedelta(seconds=least)} or more",
        f"a rule that takes its full {rule_seconds:g} s might never be committed",
        breaks=True,
    )


def _passes(rule: _Rule, value: str) -> bool:
    try:
        return rule.is_right(value)
    except ValueError:
        return False
