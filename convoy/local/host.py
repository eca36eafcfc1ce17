"""One instance of the Functions host: it calls the app's own functions, as Azure would."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache, partial
from math import inf
from pathlib import Path
from typing import Any, Final, Self
from urllib.parse import parse_qsl, urlsplit

import azure.functions as func
from azure.functions.timer import TimerRequest

from convoy.azure.drains import PATROL
from convoy.core.errors import Misconfigured
from convoy.core.execution.effects import within_rule
from convoy.local.bus import LocalBus
from convoy.local.function import Function
from convoy.local.host_options import HostOptions
from convoy.local.listener import Listener, OnFailure, Receiver, logger
from convoy.local.loader import App
from convoy.local.patrol import PatrolTimer
from convoy.local.routes import Route
from convoy.ports import DEAD, Backend, current_backend

_TAKEOVER_SECONDS: Final = 0.05  # between tries to take over from another process


class Host:
    """Several can share a broker. Give `timers` to one alone, as Azure's lease would.

    `idle_timeouts` makes an empty session hold its slot for `sessionIdleTimeout`, as on Azure.
    `receiver` stands between the triggers and the broker, and `on_failure` hears of each message
    that a function fails on.
    """

    def __init__(
        self,
        app: App,
        broker: LocalBus,
        backend: Backend,
        *,
        timers: bool = True,
        idle_timeouts: bool = False,
        receiver: Receiver | None = None,
        on_failure: OnFailure | None = None,
    ) -> None:
        self.app = app
        self.broker = broker
        self.backend = backend
        self._options = HostOptions.read(app.host_json)
        self.listeners = [
            self._listener(function, receiver or broker, idle_timeouts, on_failure)
            for function in app.triggered_by("serviceBusTrigger")
        ]
        self._timers = []
        self._patrol: PatrolTimer | None = None
        for function in app.triggered_by("timerTrigger"):
            # Messages wait for the patrol, so it always runs.
            if function.owner and function.name == PATROL:
                fire = partial(self._invoke, function, TimerRequest())
                self._patrol = PatrolTimer(app, function, broker, fire)
            elif timers:
                self._timers.append(function)
        for function in self._timers:
            function.next_run(app.settings, 0)  # a bad schedule is refused here, not as it runs
        # The real host takes the first route that fits, by function name, not the most specific.
        by_name = sorted(app.triggered_by("httpTrigger"), key=lambda f: f.name.lower())
        self._routes = [Route(self._options.route_prefix, function) for function in by_name]
        self.lull: Callable[[], Awaitable[None]] | None = None
        """Awaited after each monitor batch, so that a test can skip those with nothing to do."""
        self._firing = asyncio.Lock()
        self._failure: Exception | None = None
        self._watching: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Serve the triggers for ever, starting as soon as no other process does.

        Cancelling this is a crash: its locks are left to lapse.
        """
        if passed_over := [f"{function.name} ({why})" for function, why in self.app.passed_over]:
            _warn_once(self.app.root, f"The embedded host passes over {', '.join(passed_over)}.")
        try:
            while not self.broker.try_hosting():
                await asyncio.sleep(_TAKEOVER_SECONDS)
            async with asyncio.TaskGroup() as tasks:
                token = current_backend.set(self.backend)
                if self._patrol:
                    tasks.create_task(self._patrol.run())
                for listener in self.listeners:
                    tasks.create_task(listener.run())
                for function in self._timers:
                    tasks.create_task(self._keep_schedule(function))
                current_backend.reset(token)
                await asyncio.Event().wait()
        except Exception as error:
            self._failure = error
            for task in self._watching:
                task.cancel()
            raise

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Run in the background, then stop and let go of every lock, spending no delivery."""
        task = asyncio.create_task(self.run())
        try:
            yield self
        finally:
            task.cancel()
            await asyncio.wait([task])
            await self.release_locks()
            if not task.cancelled():
                task.result()

    async def release_locks(self) -> None:
        """Once it has stopped, give back its messages without counting a delivery."""
        for listener in self.listeners:
            for lock in listener.held:
                await self.broker.close(lock)

    async def until_idle(self, horizon_seconds: float = 0) -> None:
        """Return when no message is active or in flight, nor scheduled within the horizon."""
        task = asyncio.create_task(self._until_idle(horizon_seconds))
        self._watching.add(task)
        try:
            if not self._failure:
                await task
        finally:
            task.cancel()
            self._watching.remove(task)
            if self._failure:
                raise self._failure

    async def fire_timers(self, name: str | None = None) -> None:
        """Run the timer functions now, or the one called `name`. Their errors are raised."""
        functions = [f for f in self.app.triggered_by("timerTrigger") if name in (None, f.name)]
        if name and not functions:
            raise Misconfigured(f"The app has no timer function called {name!r}.")
        for function in functions:
            async with self._firing:
                await self._invoke(function, TimerRequest())

    def route(self, method: str, url: str) -> tuple[Route, dict[str, str]] | None:
        """The route that a request would take, and its parameters."""
        path = urlsplit(url).path
        for route in self._routes:
            if (parameters := route.match(method.upper(), path)) is not None:
                return route, parameters
        return None

    async def call(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, body: bytes = b""
    ) -> func.HttpResponse:
        """Answer an HTTP request. Like the Core Tools, this asks for no function key."""
        found = self.route(method, url)
        if found is None:
            return func.HttpResponse(status_code=404)
        route, parameters = found
        request = func.HttpRequest(
            method,
            url,
            headers=headers,
            params=dict(parse_qsl(urlsplit(url).query, keep_blank_values=True)),
            route_params=parameters,
            body=body,
        )
        try:
            response = await self._invoke(route.function, request)
        except Exception:
            logger.exception("%s failed.", route.function.name)
            return func.HttpResponse(status_code=500)
        if isinstance(response, func.HttpResponse):
            return response
        return func.HttpResponse(response, status_code=204 if response is None else 200)

    def _listener(
        self,
        function: Function,
        receiver: Receiver,
        idle_timeouts: bool,
        on_failure: OnFailure | None,
    ) -> Listener:
        path = function.queue_path(self.app.settings) or ""
        queue = self.broker.queues.get(path.removesuffix(DEAD))
        if queue is None:
            raise Misconfigured(f"{function.name} reads {path}, but there is no such queue.")
        if queue.partitioned and function.owner:
            raise Misconfigured(
                f"{function.name} cannot keep the order of {path}: it is partitioned."
            )
        sessions = queue.sessions and not path.endswith(DEAD)
        if bool(function.trigger.get("isSessionsEnabled")) != sessions:
            raise Misconfigured(f"{function.name} needs is_sessions_enabled={sessions} for {path}.")
        return Listener(
            function,
            path,
            receiver,
            self.backend.clock,
            self._options,
            lock_seconds=queue.lock_seconds,
            idle_timeouts=idle_timeouts,
            on_failure=on_failure,
        )

    async def _until_idle(self, horizon_seconds: float) -> None:
        paths = [listener.path for listener in self.listeners]
        while True:
            await self.broker.until_idle(paths, horizon_seconds)
            # An invocation can outlive its message, if it has lost its lock.
            if busy := next((each for each in self.listeners if each.running), None):
                await busy.quiet.wait()
            elif self._patrol and self._patrol.is_behind:
                await self._patrol.catch_up()
            elif self._firing.locked():
                async with self._firing:
                    pass
            else:
                return

    async def _keep_schedule(self, function: Function) -> None:
        clock, after = self.backend.clock, partial(function.next_run, self.app.settings)
        due = clock() if function.trigger.get("runOnStartup") else after(clock())
        while due < inf:
            await asyncio.sleep(due - clock())
            try:
                await self.fire_timers(function.name)
                if function.owner and self.lull:
                    await self.lull()
            except Exception:
                logger.exception("%s failed.", function.name)
            due = after(max(due, clock()))

    async def _invoke(self, function: Function, argument: object) -> Any:
        limit = self._options.function_timeout
        # A rule's request to the app's own address is answered in the rule's task.
        token, rule = current_backend.set(self.backend), within_rule.set(False)
        try:
            async with asyncio.timeout(limit if limit < inf else None):
                return await function.call(**{function.trigger["name"]: argument})
        finally:
            within_rule.reset(rule)
            current_backend.reset(token)


@cache
def _warn_once(app: Path, text: str) -> None:
    """A command or a test may start several hosts for one app."""
    logger.warning(text)
