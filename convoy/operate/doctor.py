"""Checks for whatever would break a guarantee. Each finding names the setting and the fix."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress

from convoy.azure.host_check import Finding
from convoy.azure.webhooks import function_name, route_of
from convoy.core.define.workflow import Workflow
from convoy.core.errors import ConvoyError, Interrupted, Misconfigured
from convoy.core.jsontext import show
from convoy.core.keys import Key
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD
from convoy.local.function import Function
from convoy.local.loader import App
from convoy.local.routes import Route
from convoy.operate.api.rights import OPERATE, READ, SUBMIT
from convoy.operate.census import WAITING
from convoy.ports import DEAD
from convoy.runtime.admin import Admin
from convoy.runtime.unopened import Unopened

_MOST_KEYS = 20


def check_settings(app: App) -> Iterator[Finding]:
    """Beyond those that the engine and its back end refuse to start with."""
    try:
        app.convoy.check_table(app.settings)
    except Misconfigured as error:  # only the embedded runtime gets this far
        yield Finding(False, f"{error} It will not start on Azure otherwise. `azd up` sets it.")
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
    path = (function.queue_path(app.settings) or "").lower()
    queue = path.removesuffix(DEAD)
    is_on_our_bus = trigger.get("connection") == app.convoy.connection
    if is_on_our_bus and queue in app.convoy.queues:
        fix = "Give Convoy's queues names of their own, with Convoy(..., prefix=...)"
        yield Finding(True, f"{name} reads {queue!r} too, and would take its messages. {fix}.")
    for source, feed in app.convoy.feeds.items():
        if is_on_our_bus and feed.path.lower() == queue:
            harm = f"would take messages that are meant for {source}"
            yield Finding(True, f"{name} reads {path!r}, and {harm}. Remove or disable it.")
    if trigger["type"] == "httpTrigger":
        yield from _hidden_by(function, app)


def _hidden_by(function: Function, app: App) -> Iterator[Finding]:
    """The host gives a request to the first route that fits, by function name."""
    requests = [
        (OPERATE.function, "GET", f"{OPERATE.route}/status"),
        (OPERATE.function, "POST", f"{OPERATE.route}/pause"),
        (READ.function, "GET", f"{READ.route}/key"),
        (READ.function, "GET", f"{READ.route}/key/entity"),
        (SUBMIT.function, "POST", SUBMIT.route),
        ("operator_console", "GET", "console"),
        *((function_name(it), "POST", route_of(it)) for it in app.convoy.webhooks),
    ]
    route = Route("", function)
    hidden = {
        owner
        for owner, method, path in requests
        if function.name.lower() < owner and route.match(method, f"/{path}") is not None
    }
    if hidden:
        # Its 2xx would tell the sender of a transaction that the post is safe.
        loses_posts = any(it == SUBMIT.function or it.endswith("_webhook") for it in hidden)
        fix = f"Narrow its route, or give it a name that sorts after {max(hidden)}"
        yield Finding(
            loses_posts, f"{function.name} takes requests for {', '.join(sorted(hidden))}. {fix}."
        )


async def check_waiting_keys(admin: Admin, command: Callable[..., str]) -> AsyncIterator[Finding]:
    """The keys that wait for something, and that this code could not carry on.

    `command` spells one for the same place.
    """
    found = 0
    for name, workflow in admin.workflows.items():
        if await admin.is_paused(name):
            yield Finding(False, f"{name} is paused. `{command('resume', name)}` ends that.")
        async for key, obstacle in _obstacles(admin, workflow):
            found += 1
            if found <= _MOST_KEYS:
                yield Finding(True, f"{key} cannot go on: {admin.settings.fit_to_keep(obstacle)}.")
    if found > _MOST_KEYS:
        yield Finding(True, f"In all, {found:,} keys cannot go on.")


async def _obstacles(admin: Admin, workflow: Workflow) -> AsyncIterator[tuple[Key, str]]:
    seen: set[Key] = set()
    for reason in WAITING:
        async for _, it in admin.all_listed(workflow.name, reason):
            if (key := it.key if isinstance(it, Unopened) else it.head.key) not in seen:
                seen.add(key)
                obstacle = it.reason if isinstance(it, Unopened) else await _obstacle(it, workflow)
                if obstacle:
                    yield key, obstacle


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
