"""Checks for whatever would break a guarantee. Each finding names the setting and the fix."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from math import inf

from convoy.azure.host_check import Finding
from convoy.core.define.workflow import Workflow
from convoy.core.errors import ConvoyError, Interrupted, Misconfigured
from convoy.core.jsontext import show
from convoy.core.outgoing.index import Reason
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD
from convoy.local.bus import DEAD
from convoy.local.function import Function
from convoy.local.loader import App
from convoy.local.routes import Route
from convoy.ports import Backend, QueueOptions
from convoy.runtime.admin import Admin

_ENOUGH_DELIVERIES = 100
_SHORTEST_LOCK_SECONDS = 30
_MOST_KEYS = 20
_RECREATE = "This is fixed at creation: drain the queue, delete it, and create it again"
_INDEXES: tuple[Reason, ...] = ("due", "parked", "todo")


def check_settings(app: App) -> Iterator[Finding]:
    """Beyond those that the engine and its back end refuse to start with."""
    for function in app.functions:
        if function.is_disabled(app.settings):
            switch = f"AzureWebJobs.{function.name}.Disabled"
            yield Finding(False, f"{switch} switches that function off. Remove the setting.")


def check_triggers(app: App) -> Iterator[Finding]:
    """The app's own functions that would take what is meant for Convoy's."""
    everyone = [*app.functions, *(function for function, _ in app.passed_over)]
    for function in everyone:
        if not function.owner and not function.is_disabled(app.settings):
            with suppress(Misconfigured):  # a trigger that cannot be read here cannot be judged
                yield from _clashes(function, app)


def _clashes(function: Function, app: App) -> Iterator[Finding]:
    name, trigger = function.name, function.trigger
    queue = (function.queue_path(app.settings) or "").removesuffix(DEAD).lower()
    if queue in app.convoy.queues and trigger.get("connection") == app.convoy.connection:
        fix = "Give Convoy's queues names of their own, with Convoy(..., prefix=...)"
        yield Finding(True, f"{name} reads {queue!r} too, and would take its messages. {fix}.")
    # The host gives a request to the first route that fits, by function name.
    if trigger["type"] == "httpTrigger" and name.lower() < "operator_api":
        route = Route("", function)
        if any(route.match("GET", path) is not None for path in ("/convoy/status", "/console")):
            fix = "Narrow its route, or give it a name that sorts after operator_console"
            yield Finding(False, f"{name} takes requests for Convoy's API or console. {fix}.")


async def check_queues(app: App, backend: Backend) -> AsyncIterator[Finding]:
    bus, settings = backend.bus, app.convoy.admin(backend).settings
    for queue in sorted(app.convoy.queues):
        options = await bus.options(queue)
        if options is None:
            yield Finding(True, f"There is no queue {queue!r}. Create it, with sessions.")
            continue
        for breaks, text in _judge(options):
            yield Finding(breaks, f"The queue {queue!r} {text}.")
        if dead := (await bus.depth(queue)).dead:
            text = f"The queue {queue!r} has dead letters ({dead:,}), which a running app drains."
            yield Finding(False, text)
    for queue in filter(None, [*settings.allowed_replies, settings.report_queue]):
        if await bus.options(queue) is None:
            text = f"There is no queue {queue!r}, so its replies or reports wait. Create it."
            yield Finding(False, text)


def _judge(options: QueueOptions) -> Iterator[tuple[bool, str]]:
    if not options.sessions:
        yield True, f"has no sessions, so nothing keeps order. {_RECREATE} with requiresSession"
    if options.partitioned:
        harm = "which may refuse batches, and numbers its messages by partition"
        yield True, f"is partitioned, {harm}. {_RECREATE} without enablePartitioning"
    if (lifetime := options.time_to_live or inf) < inf:
        fate = "dead-lettered out of order" if options.dead_letters_on_expiry else "lost"
        fix = "Remove its defaultMessageTimeToLive"
        yield True, f"expires messages after {lifetime:,.0f} s, and they are {fate}. {fix}"
    if not options.dead_letters_on_expiry:
        fix = "Turn on deadLetteringOnMessageExpiration"
        yield True, f"discards a message whose sender gave it a time to live. {fix}"
    if options.max_deliveries < _ENOUGH_DELIVERIES:
        fix = f"Set maxDeliveryCount to {QueueOptions().max_deliveries}"
        yield False, f"passes over a message after {options.max_deliveries} deliveries. {fix}"
    if options.detects_duplicates:
        fix = f"{_RECREATE} without requiresDuplicateDetection"
        yield False, f"drops a message whose id it has seen, whatever it holds. {fix}"
    if options.lock_seconds < _SHORTEST_LOCK_SECONDS:
        fix = "Set lockDuration to PT1M"
        yield False, f"has locks of {options.lock_seconds:g} s, which are easily lost. {fix}"


async def check_waiting_keys(admin: Admin) -> AsyncIterator[Finding]:
    """The keys that wait for something, and that this code could not carry on."""
    found = 0
    for name, workflow in admin.workflows.items():
        if await admin.is_paused(name):
            yield Finding(False, f"{name} is paused. `convoy resume {name}` ends that.")
        for position, reason in enumerate(_INDEXES):
            async for _, state in admin.listed(name, reason):
                if not state.head.index.keys().isdisjoint(_INDEXES[:position]):
                    continue  # it was in an earlier index
                if obstacle := await _obstacle(state, workflow):
                    found += 1
                    if found <= _MOST_KEYS:
                        text = admin.settings.fit_to_keep(obstacle)
                        yield Finding(True, f"{state.head.key} cannot go on: {text}.")
    if found > _MOST_KEYS:
        yield Finding(True, f"In all, {found:,} keys cannot go on.")


async def _obstacle(state: KeyState, workflow: Workflow) -> str | None:
    head = state.head
    if head.workflow_version > workflow.version:
        return (
            f"version {head.workflow_version} of the workflow wrote it, and this is version"
            f" {workflow.version}; deploy the later one"
        )
    for name in dict.fromkeys([*workflow.main_entity(head.key.id), *head.live]):
        kind, _ = entries.kind_and_id(name)
        if kind not in workflow.by_kind:
            return f"it has an unfinished {kind}, for which there is no lifecycle; put that back"
        try:
            if snapshot := await state.snapshot(name):
                workflow.restore(workflow.by_kind[kind], snapshot)
        except Interrupted:
            raise
        except ConvoyError as error:
            return str(error)
        except Exception as error:  # migrations and validators are users' code
            return (
                f"its stored {kind} does not load ({type(error).__name__}); raise the workflow's"
                " version and add a migration, or mend the one that fails"
            )
    async for position, queued in state.queued(HELD):
        transaction = queued.transaction
        is_known = head.hold and head.hold.malformed and head.hold.position == position
        if queued.spent or queued.reason or transaction.flaw or is_known:
            continue
        if flaw := workflow.parse(transaction).flaw:
            return f"{show(transaction.id)} will be poison at its turn, as {flaw}"
    return None
