"""`Convoy`: an app's workflows, and the functions that run them."""

import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload
from weakref import WeakKeyDictionary

import azure.functions as func

from convoy.azure import DEFAULT_CONNECTION, connect
from convoy.azure.backends import Backends
from convoy.azure.drains import add_drains
from convoy.azure.host_check import require_fit_host
from convoy.azure.host_json import HostJson, folder_of_app
from convoy.azure.triggers import add_triggers
from convoy.core.define.handler import DEFAULT_KEY, Handler
from convoy.core.define.lifecycle import Entity
from convoy.core.define.workflow import HandlerOptions, Workflow
from convoy.core.errors import Hopeless, Misconfigured
from convoy.core.execution.context import Context
from convoy.core.execution.effects import within_rule
from convoy.core.intake.addressing import address
from convoy.core.intake.declared import check_name, own_queues
from convoy.core.intake.feeds import Feed, feed_of
from convoy.core.intake.foreign import ForeignSource, Read
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.ordering.outcomes import Outcome
from convoy.ports import Backend, current_backend
from convoy.runtime.admin import Admin
from convoy.runtime.client import WAIT_SECONDS
from convoy.runtime.deadline import Allowance
from convoy.runtime.engine import Engine
from convoy.runtime.listing import KeySummary, Wanted

_E = TypeVar("_E", bound=Entity)
_F = TypeVar("_F", bound=Callable[[Any, Context], object])
_R = TypeVar("_R", bound=Read)
_T = TypeVar("_T")
_PREFIX = re.compile(r"([a-z0-9][a-z0-9._-]{0,49})?")

owners: WeakKeyDictionary[Callable[..., Any], "Convoy"] = WeakKeyDictionary()
"""Whose blueprint each function is from. It is how commands and tests find an app's Convoy."""


class Convoy:
    """`prefix` goes before the names of its queues on the broker, and changes nothing else.

    `connection` is the app setting, or the stem of the settings, that names the namespace.
    """

    ledger_queue = LEDGER_QUEUE
    """As the engine's bus knows it, without the prefix."""

    def __init__(
        self,
        workflows: Sequence[Workflow] = (),
        *,
        prefix: str = "",
        connection: str = DEFAULT_CONNECTION,
    ) -> None:
        self.workflows = {workflow.name: workflow for workflow in workflows}
        if len(self.workflows) < len(workflows):
            raise Misconfigured("Each of Convoy's workflows needs a name of its own")
        if not _PREFIX.fullmatch(prefix):
            raise Misconfigured(
                f"{prefix!r} cannot start a queue's name: use a lower-case letter or a digit, then"
                " up to 49 of those, hyphens, dots and underscores"
            )
        if not re.fullmatch(r"[\w.-]+", connection, re.ASCII):  # not shown: it may be a secret
            raise Misconfigured("`connection` takes the name of a setting, and not its value")
        self.sources: dict[str, ForeignSource] = {}
        self._has_blueprint = False
        self.prefix = prefix
        self.connection = connection
        self._azure = Backends(lambda: self.connect(os.environ))
        self._embedded: Backend | None = None

    def handler(
        self,
        name: str,
        key: str | None = None,
        id: str | None = None,
        queue: str | None = None,
        topic: str | None = None,
        subscription: str | None = None,
        sessions: bool = True,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[_F], _F]:
        """Have `function(body, context)` called for each message of a key, in order.

        With a `queue` or a `topic`, it is also a source of that name. `key` and `id` are then
        dotted paths into the body, by default the session ID and the message's own identity.
        Otherwise the ledger feeds it, and `key` is the field that holds the key's ID.

        The body is a dict, or is validated by the model that annotates it. A plain `def` runs in
        a thread.
        """
        if not isinstance(name, str):
            raise Misconfigured('A handler needs a name, as in @convoy.handler("erp")')
        feed = feed_of(name, queue, topic, subscription, sessions)
        if feed is None and id is not None:
            raise Misconfigured(f"{name} reads no queue or topic, so its ids are the ledger's `id`")
        if feed and not sessions and key is None:
            raise Misconfigured(f"{name} has no session IDs to take for keys, so it needs a `key`")

        def register(function: _F) -> _F:
            self._check_free(name)
            if feed is None:
                field = DEFAULT_KEY if key is None else key
                self._add(name, workflow=Handler(name, field, function, **options))
            else:
                handler = Handler.of_foreign(name, key, id, function, **options)
                read = partial(address, handler)
                self._add(name, handler, ForeignSource(name, read, feed, needs_session=key is None))
            return function

        return register

    def source(
        self,
        name: str,
        queue: str | None = None,
        topic: str | None = None,
        subscription: str | None = None,
        sessions: bool = True,
    ) -> Callable[[_R], _R]:
        """Have `function(message)` turn others' messages into ledger transactions.

        It returns a dict, a list of them, or None to pass the message over. If it raises, the
        message is kept as unreadable. With no queue or topic, only files and webhooks feed it.
        """
        if not isinstance(name, str):
            raise Misconfigured('A source needs a name, as in @convoy.source("shop")')
        check_name(name)
        feed = feed_of(name, queue, topic, subscription, sessions)

        def register(function: _R) -> _R:
            self._check_free(name)
            self._add(name, source=ForeignSource(name, function, feed))
            return function

        return register

    def _check_free(self, name: str) -> None:
        if name in self.workflows:
            raise Misconfigured(f"There is already a workflow or a handler called {name!r}")
        if name in self.sources:
            raise Misconfigured(f"There is already a source called {name!r}")
        if self._has_blueprint:
            raise Misconfigured(f"{name} would get no trigger: define it before `blueprint()`")

    def _add(
        self, name: str, workflow: Workflow | None = None, source: ForeignSource | None = None
    ) -> None:
        workflows = self.workflows | ({name: workflow} if workflow else {})
        sources = self.sources | ({name: source} if source else {})
        own_queues(workflows, sources, self.prefix)  # which refuses a collision
        self.workflows, self.sources = workflows, sources

    @property
    def queues(self) -> tuple[str, ...]:
        """Its own queues as the broker names them, the ledger first. Each has sessions."""
        return tuple(map(self.queue_of, (LEDGER_QUEUE, *self.workflows)))

    def queue_of(self, name: str) -> str:
        """Its own queue for the ledger or a workflow, as the broker names it."""
        return self.prefix + own_queues(self.workflows, self.sources, self.prefix)[name]

    @property
    def feeds(self) -> dict[str, Feed]:
        """The others' queues and subscriptions that it reads, by source."""
        return {name: source.feed for name, source in self.sources.items() if source.feed}

    @property
    def webhooks(self) -> dict[str, ForeignSource]:
        """The sources that can find a key in a post."""
        return {name: source for name, source in self.sources.items() if not source.needs_session}

    @property
    def rule_seconds(self) -> float:
        """The longest that a rule may take."""
        return max(it.rule_time_limit for it in self.workflows.values()).total_seconds()

    def blueprint(self, root: Path | None = None) -> func.Blueprint:
        """All of Convoy's functions, for `app.register_functions`.

        Raises `Misconfigured` if host.json would break a guarantee. That is the one in `root`, or
        else the nearest above the caller's file.
        """
        from convoy.azure.http_triggers import add_http_triggers  # the API imports this module

        if not self.workflows:
            raise Misconfigured("Convoy needs at least one workflow or handler")
        root = root or folder_of_app(Path(sys._getframe(1).f_code.co_filename))
        host = HostJson.read(root, os.environ)
        require_fit_host(host, self.rule_seconds)
        blueprint, self._has_blueprint = func.Blueprint(), True
        allowance = Allowance.within(host.function_timeout, self.rule_seconds)
        add_triggers(blueprint, self, allowance)
        add_drains(blueprint, self, allowance)
        add_http_triggers(blueprint, self)
        alone = func.FunctionApp()  # a blueprint does not list its functions
        alone.register_functions(blueprint)
        owners.update((function.get_user_function(), self) for function in alone.get_functions())
        return blueprint

    async def submit(self, transaction: Mapping[str, Any], wait: float = WAIT_SECONDS) -> Outcome:
        """Send a transaction, which needs an `id`, and wait up to `wait` seconds for its outcome.

        To submit it again is safe, and gives its outcome as well. Raises `Malformed` or `TooLarge`
        if it was not sent, and `Unavailable` if it may not have been.
        """
        if within_rule.get():
            raise Hopeless(
                "a rule cannot call `submit`, which would stand even if the rule's own changes did"
                " not; use `context.send`, which is committed with them"
            )
        return await self._ask(lambda engine: engine.client.submit(transaction, wait))

    @overload
    async def get(
        self, workflow: Workflow[_E], id: str, customer: str | None = None
    ) -> _E | None: ...
    @overload
    async def get(self, workflow: str, id: str, customer: str | None = None) -> Any: ...
    async def get(self, workflow: Workflow | str, id: str, customer: str | None = None) -> Any:
        """A key's main entity as last committed. None if it was never started, or was erased."""
        return await self._ask(lambda engine: engine.client.get(_name_of(workflow), id, customer))

    async def keys(
        self,
        workflow: Workflow | str,
        *,
        state: str | None = None,
        customer: str | None = None,
        id: str | None = None,
        prefix: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
    ) -> AsyncIterator[KeySummary]:
        """The keys that pass every filter, by customer and ID.

        `id` and `prefix` find a key under any customer. `search` is part of a key's ID or of its
        customer's, in any case. `since` and `before` bound the last activity.
        """
        cursor: str | None = None

        def next_page(engine: Engine) -> Awaitable[tuple[list[KeySummary], str | None]]:
            named = engine.client.workflow(_name_of(workflow))
            wanted = Wanted(named, state, customer, id, prefix, search, since, before)
            return engine.listing.next_page(wanted, cursor)

        while True:
            found, cursor = await self._ask(next_page)
            for summary in found:
                yield summary
            if cursor is None:
                return

    async def _ask(self, call: Callable[[Engine], Awaitable[_T]]) -> _T:
        """On Azure each loop has a back end. An embedded one serves them all, from its own."""
        backend = self._backend()

        async def work() -> _T:
            return await call(self.engine(backend))

        result: _T = await (backend.at_home(work()) if backend.at_home else work())
        return result

    def _backend(self) -> Backend:
        return current_backend.get() or self._embedded or self._azure.current()

    @asynccontextmanager
    async def embedded(self, data: str | os.PathLike[str] = ".convoy") -> AsyncIterator[None]:
        """Within this, `submit`, `get` and `keys` use a data folder, and not Azure.

        It runs the app's functions too, whenever no other process does so on that folder.
        """
        from convoy.local.embedded import open_embedded  # which imports this module
        from convoy.local.loader import find_app, load_app

        if self._embedded:
            raise Misconfigured("This app already has a data folder open")
        app = load_app(find_app(Path.cwd()), self)
        async with open_embedded(app, Path(data)) as opened, opened.host.running():
            opened.backend.engines[self] = app.convoy.engine(opened.backend)
            self._embedded = opened.backend
            try:
                yield
            finally:
                self._embedded = None

    def engine(self, backend: Backend | None = None) -> Engine:
        """This app's engine on a back end: by default the host's, which is Azure if none is set."""
        backend = backend or self._backend()
        engine = backend.engines.get(self)
        if not isinstance(engine, Engine):
            engine = backend.engines[self] = Engine(
                [*self.workflows.values()], backend, self.prefix, self.sources
            )
        return engine

    def admin(self, backend: Backend | None = None) -> Admin:
        """What operators' tools use."""
        return Admin(self.engine(backend))

    def connect(self, settings: Mapping[str, str]) -> Backend:
        """The namespace and the table that the settings name for this app."""
        self.check_table(settings)
        return connect(settings, connection=self.connection)

    def check_table(self, settings: Mapping[str, str]) -> None:
        if self.prefix and not settings.get("CONVOY_TABLE", "").strip():
            # Keys carry no prefix, so two apps that took the default table would mix theirs.
            raise Misconfigured(
                "An app whose queues have a prefix must name its table. Set CONVOY_TABLE to one"
                " that no other app uses, or to `convoy` if its data is already there."
            )


def _name_of(workflow: Workflow | str) -> str:
    return workflow.name if isinstance(workflow, Workflow) else workflow


def combined(given: Sequence[Workflow | Convoy], like: Convoy | None = None) -> Convoy:
    """One app of these workflows and all that these apps have, named as `like` is."""
    like = like or Convoy()
    convoy = Convoy(workflows_in(given), prefix=like.prefix, connection=like.connection)
    for app in given:
        for name, source in app.sources.items() if isinstance(app, Convoy) else ():
            if convoy.sources.setdefault(name, source) is not source:
                raise Misconfigured(f"There is already a source called {name!r}")
    return convoy


def workflows_in(given: Iterable[Workflow | Convoy]) -> list[Workflow]:
    return [
        workflow
        for it in given
        for workflow in (it.workflows.values() if isinstance(it, Convoy) else [it])
    ]
