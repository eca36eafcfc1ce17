"""A monitor rule that keeps a timer from overtaking what is still on the sources.

A timer goes straight to its key. A cancellation that was sent in good time may still be behind a
backlog on the ledger, and would lose. This rule asks the forwarders how far they are, as a window
does (see `ordering/window.py`), and stops the rules after it until they have passed the time.

What they have sent may still be in the key's session. So the act itself belongs in a `deferred`
state after this one, whose wake-up joins that session at its tail.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from convoy.core.define.lifecycle import STOP, E, Reusable
from convoy.core.execution.context import Context

_PUNCTUAL = timedelta(seconds=1)
_RESTART = timedelta(seconds=10)
_SOONEST, _LATEST = timedelta(seconds=1), timedelta(seconds=10)


def wait_for_sources(moment: Callable[[E], datetime | None]) -> Reusable[E]:
    """`moment` gives the time that the entity's timer was set for, or None if it need not wait."""

    async def rule(entity: E, context: Context) -> str | None:
        if (when := moment(entity)) is None:
            return None
        # A timer that is late may follow an outage, from which the forwarders are not yet back.
        lag = entity.entered - when
        look_at = entity.entered + min(lag, _RESTART)
        if lag <= _PUNCTUAL or context.now >= look_at:
            if await context._environment.forwarded() >= when.timestamp():
                return None
            look_at = context.now + min(max(context.now - entity.entered, _SOONEST), _LATEST)
        context.wake_at(entity, look_at)
        return STOP

    return Reusable(rule, timed=True, waits=True, asks_forwarders=True)
