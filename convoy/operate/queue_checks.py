"""The doctor's checks of the broker: Convoy's own queues, and the others' that it reads."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Final

from convoy.azure.host_check import Finding
from convoy.core.errors import Misconfigured, Unavailable
from convoy.core.intake.feeds import Feed
from convoy.local.host_options import HostOptions
from convoy.local.loader import App
from convoy.ports import Backend, QueueOptions
from convoy.runtime.deadline import Allowance
from convoy.runtime.patience import PATIENCE_SECONDS
from convoy.runtime.sources.foreign_letters import ForeignLetters

_ENOUGH_DELIVERIES: Final = 100
_MOST_DELIVERIES: Final = 10_000
_SHORTEST_LOCK_SECONDS: Final = 30
_RECREATE: Final = "This is fixed at creation: drain it, delete it, and create it again"
_SET_LIMIT: Final = f"Set maxDeliveryCount to {QueueOptions().max_deliveries}"
_KEEP_EXPIRED: Final = "Turn on deadLetteringOnMessageExpiration"

_Faults = Iterator[tuple[bool, str]]
"""For each, whether it breaks a guarantee, and what to say after the queue's name."""


async def check_queues(app: App, backend: Backend) -> AsyncIterator[Finding]:
    bus, settings = backend.bus, app.convoy.admin(backend).settings
    for queue in sorted(app.convoy.queues):
        options = await bus.options(queue)
        if options is None:
            yield Finding(True, f"There is no queue {queue!r}. Create it, with sessions.")
            continue
        for breaks, text in (*_judge_own(options), *_judge_any(options)):
            yield Finding(breaks, f"The queue {queue!r} {text}.")
        if dead := (await bus.depth(queue)).dead:
            text = f"The queue {queue!r} has dead letters ({dead:,}), which a running app drains."
            yield Finding(False, text)
    for queue in filter(None, [*settings.allowed_replies, settings.report_queue]):
        if await bus.options(queue) is None:
            text = f"There is no queue {queue!r}, so its replies or reports wait. Create it."
            yield Finding(False, text)
    try:
        with suppress(Unavailable):  # the checks of the table say so
            await app.convoy.engine(backend).installation.check()
    except Misconfigured as error:
        yield Finding(True, str(error))


async def check_feed(app: App, backend: Backend, feed: Feed) -> AsyncIterator[Finding]:
    name = f"{'subscription' if feed.subscription else 'queue'} {feed.path!r}"
    options = await backend.bus.options(feed.path)
    if options is None:
        yield Finding(True, f"There is no {name} in the app's namespace. Check its name.")
        return
    for breaks, text in (*_judge_foreign(options, feed), *_judge_any(options)):
        yield Finding(breaks, f"The {name} {text}.")
    if dead := (await backend.bus.depth(feed.path)).dead:
        progress = await ForeignLetters(backend, feed.path).progress()
        fate = "Those that are there when the app first starts will be left alone"
        if progress and progress.all_noted:
            fate = f"The {progress.old:,} from before the app's first start are left alone"
        yield Finding(False, f"The {name} has dead letters ({dead:,}). {fate}.")
    outage = _roughly(options.max_deliveries * _seconds_a_delivery_lasts(app))
    yield Finding(
        False,
        f"With {options.max_deliveries:,} deliveries, the {name} rides out an outage of {outage}."
        " In a longer one, messages are dead-lettered and then recovered, with their keys held.",
        is_fault=False,
    )


def _judge_own(options: QueueOptions) -> _Faults:
    if not options.sessions:
        yield True, f"has no sessions, so nothing keeps order. {_RECREATE} with requiresSession"
    if options.time_to_live:
        yield True, f"{_expires(options)}. Remove its defaultMessageTimeToLive"
    if not options.dead_letters_on_expiry:
        yield True, f"discards a message whose sender gave it a time to live. {_KEEP_EXPIRED}"
    if options.max_deliveries < _ENOUGH_DELIVERIES:
        yield (
            False,
            f"passes over a message after {options.max_deliveries} deliveries. {_SET_LIMIT}",
        )
    if options.detects_duplicates:
        fix = f"{_RECREATE} without requiresDuplicateDetection"
        yield False, f"drops a message whose id it has seen, whatever it holds. {fix}"


def _judge_foreign(options: QueueOptions, feed: Feed) -> _Faults:
    if options.sessions != feed.sessions:
        has = "has sessions" if options.sessions else "has no sessions"
        yield True, f"{has}, so its trigger cannot start. Declare sessions={options.sessions}"
    if options.time_to_live and not options.dead_letters_on_expiry:
        yield True, f"{_expires(options)}. {_KEEP_EXPIRED}"
    elif options.time_to_live:
        yield False, f"{_expires(options)} if the app is down so long. See defaultMessageTimeToLive"
    elif not options.dead_letters_on_expiry:
        yield False, f"discards a message whose sender gave it a time to live. {_KEEP_EXPIRED}"


def _judge_any(options: QueueOptions) -> _Faults:
    if options.partitioned:
        harm = "so its messages are in no one order, and are numbered by partition"
        yield True, f"is partitioned, {harm}. {_RECREATE} without enablePartitioning"
    if options.forwards_to:
        yield True, "forwards its messages, so none can be read from it. Remove its forwardTo"
    if options.forwards_dead_letters_to:
        fix = "Remove its forwardDeadLetteredMessagesTo"
        yield True, f"forwards its dead letters, so none can be recovered. {fix}"
    if options.max_deliveries > _MOST_DELIVERIES:
        harm = "so a body that is an AMQP value, which no trigger can take, would block it"
        yield False, f"allows {options.max_deliveries:,} deliveries, {harm}. {_SET_LIMIT}"
    if options.lock_seconds < _SHORTEST_LOCK_SECONDS:
        fix = "Set lockDuration to PT1M"
        yield False, f"has locks of {options.lock_seconds:g} s, which are easily lost. {fix}"


def _expires(options: QueueOptions) -> str:
    fate = "dead-lettered out of order" if options.dead_letters_on_expiry else "lost"
    return f"expires messages after {options.time_to_live:,.0f} s, and they are {fate}"


def _seconds_a_delivery_lasts(app: App) -> float:
    """In an outage, at least: until its patience ends, or the host stops renewing its lock."""
    host = HostOptions.read(app.host_json)
    allowance = Allowance.within(host.function_timeout, app.convoy.rule_seconds)
    return min(PATIENCE_SECONDS, allowance.patience, host.max_renewal)


def _roughly(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
