"""An app on the embedded runtime, in memory and in virtual time, behind plain calls."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urljoin

import azure.functions as func

from convoy.app import Convoy, combined
from convoy.azure.webhooks import route_of
from convoy.core import jsontext
from convoy.core.define.workflow import Workflow
from convoy.core.execution.view import KeyView
from convoy.core.http import Http
from convoy.core.keys import Key, session_for
from convoy.core.ordering.outcomes import Outcome
from convoy.core.storage.key_state import KeyState
from convoy.local.embedded import Embedded, open_embedded
from convoy.local.host import Host
from convoy.local.loader import App, find_app, load_app
from convoy.local.receiver import SCHEDULED
from convoy.local.virtual_time import VirtualLoop
from convoy.operate.actions import Actions, Ticket
from convoy.operate.lookup import NotFound
from convoy.operate.paging import every
from convoy.operate.results.unreadables import Retried, UnreadableView
from convoy.operate.unreadables import Unreadables
from convoy.ports import Backend, Message, QueueOptions, current_backend
from convoy.runtime.admin import Admin
from convoy.runtime.client import WAIT_SECONDS
from convoy.runtime.listing import KeySummary
from convoy.runtime.repository import Repository
from convoy.testing.faults import Faults
from convoy.testing.instance import Instance
from convoy.testing.lulls import Lulls
from convoy.testing.outside import Answer, outside
from convoy.testing.views import Acted, Entry, Hold, Todo, entry_view
from convoy.testing.watchdog import Watchdog

_T = TypeVar("_T")


class Harness:
    """Use it in a `with`. Each call returns once all that it set off has happened.

    It runs the app in the current folder, with `workflows` in place of its own if they are given.
    A `Convoy` among them stands for all its workflows, handlers and sources.
    Requests that rules make to addresses other than the app's own go to `http`.
    Calls that take an ID mean the first workflow's, unless given a whole `Key`.
    """

    def __init__(
        self,
        *workflows: Workflow | Convoy,
        settings: Mapping[str, str] | None = None,
        http: Http | Answer | None = None,
        queues: Mapping[str, QueueOptions] | None = None,
        root: Path | None = None,
        data: Path | None = None,
    ) -> None:
        self._root, self._settings = root or find_app(Path.cwd()), settings
        app = self._load(workflows)
        loop = VirtualLoop()
        self._clock = loop.clock
        self._runner = asyncio.Runner(loop_factory=lambda: loop)
        self._stack = AsyncExitStack()
        self._message_ids = count(1)
        self._backend: Backend | None = None
        opened = open_embedded(app, data, clock=loop.clock, outside=outside(http), queues=queues)
        self.embedded: Embedded = self.run(self._stack.enter_async_context(opened))
        self.faults = Faults(self.embedded.broker, loop.clock)
        """What goes wrong next: `app.faults.fail_next("commit", after=True)`."""
        self._repository = Repository(self.embedded.backend.store)  # looking meets no fault
        self._watchdog = Watchdog(self.faults)
        self._lulls = Lulls(self.embedded)
        self._instance = self.run(self._start(app))

    def _load(self, given: Sequence[Workflow | Convoy]) -> App:
        return load_app(self._root, combined(given) if given else None, settings=self._settings)

    async def _start(self, app: App) -> Instance:
        instance = Instance(
            app, self.embedded, self.faults, started=self._adopt, on_failure=self._watchdog.note
        )
        self._stack.push_async_callback(instance.stop)
        return instance

    def _adopt(self, host: Host) -> None:
        self.embedded = replace(self.embedded, app=host.app, backend=host.backend, host=host)
        self.embedded.http.host = host
        self._backend = host.backend
        self.engine = host.app.convoy.engine(host.backend)
        host.lull = partial(self._lulls.wait_out, self.engine)
        self.admin = Admin(self.engine)
        self.actions = Actions(self.admin, "the test")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.run(self._stack.aclose())
        self._runner.close()

    def run(self, work: Awaitable[_T]) -> _T:
        """Await something on the app's own loop, where `convoy.submit` reaches this app."""

        async def wait() -> _T:
            current_backend.set(self._backend)  # in the runner's own context
            return await work

        return self._runner.run(wait())

    # Driving

    def send(self, *transactions: Any, ledger: str = "test", **message: Any) -> None:
        """Send one ledger message: transactions, or its whole body as bytes."""
        raw = len(transactions) == 1 and isinstance(transactions[0], bytes)
        body = transactions[0] if raw else jsontext.write_given(transactions)
        message = {"id": self._next_id(), **message}
        sent = Message(body, session=session_for(ledger), **message)
        self.run(self.embedded.broker.send(self.embedded.app.convoy.queues[0], [sent]))
        self.settle()

    def submit(self, transaction: Mapping[str, Any], wait: float = WAIT_SECONDS) -> Outcome:
        """As `convoy.submit`."""
        outcome = self.run(self.embedded.app.convoy.submit(transaction, wait))
        self.settle()
        return outcome

    def send_to(self, entity: str, *bodies: Any, session: str | None = None, **fields: Any) -> None:
        """Send a message for each body, as somebody else would, to a queue or a topic.

        A body is bytes, text, or a value to be written as JSON. `fields` are those of a `Message`,
        such as `id`, `properties`, `time_to_live` and `form`.
        """
        messages = [
            Message(bytes_of(body), session=session, **{"id": self._next_id(), **fields})
            for body in bodies
        ]
        self.run(self.embedded.broker.send(entity, messages))
        self.settle()

    def post(
        self, source: str, body: Any, headers: Mapping[str, str] | None = None
    ) -> func.HttpResponse:
        """Post to a source's webhook, and return the answer. The body is as for `send_to`."""
        url = urljoin(f"http://localhost{self.embedded.app.console}", route_of(source))
        answer = self.run(self.embedded.host.call("POST", url, headers, bytes_of(body)))
        self.settle()
        return answer

    def _next_id(self) -> str:
        return f"test-{next(self._message_ids)}"

    def advance(self, **duration: float) -> None:
        """Let time pass, given as for `timedelta`: `advance(hours=2)`."""
        self.run(asyncio.sleep(timedelta(**duration).total_seconds()))
        self.settle()

    def settle(self) -> None:
        """Wait until every queue is empty, or fail with the cause if a function keeps failing."""
        self.run(self._watchdog.guard(self._instance.until_idle()))

    def act(self, action: Awaitable[Ticket]) -> Acted:
        """See an operator's action through: `app.act(app.actions.skip(app.key("A-1")))`."""
        ticket = self.run(action)
        self.settle()
        result = self.run(self.actions.wait(ticket))
        assert result is not None, "the action was never carried out"
        return Acted.of(result)

    def read_again(self, id: str | None = None) -> Retried:
        """Have the sources' present code read an unreadable message, or all of them."""
        result = self.run(Unreadables(self.admin, "the test").retry(id))
        self.settle()
        return result

    def restart(self, *workflows: Workflow | Convoy) -> None:
        """Replace the instance with a fresh one. Given `workflows`, this is a deployment."""
        if workflows:
            self._instance.app = self._load(workflows)
        self.run(self._instance.restart())
        self.settle()

    def lose_scheduled_messages(self) -> int:
        """Drop every wake-up that the broker holds, and return how many there were."""
        broker, (_, *queues) = self.embedded.broker, self.embedded.app.convoy.queues
        return sum(self.run(broker.purge(queue + SCHEDULED)) for queue in queues)

    # Looking

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._clock(), UTC)

    def key(self, id: str | Key, customer: str = "") -> Key:
        first = next(iter(self.engine.workflows.values()))
        return id if isinstance(id, Key) else Key(first.name, first.key_id(id), customer)

    def export(self, id: str | Key) -> dict[str, Any]:
        """The key's line in `convoy export`."""
        return self.run(self.view(id).export())

    def entity(self, id: str | Key) -> Any:
        """The key's main entity, or None."""
        return self.run(self.view(id).main())

    def get(self, workflow: Workflow | str, id: str, customer: str | None = None) -> Any:
        """As `convoy.get`."""
        return self.run(self.embedded.app.convoy.get(workflow, id, customer))

    def keys(self, workflow: Workflow | str, **filters: Any) -> list[KeySummary]:
        """All that `convoy.keys` lists."""
        return self._all(self.embedded.app.convoy.keys(workflow, **filters))

    def hold(self, id: str | Key) -> Hold | None:
        """Why the key stands still, or None."""
        hold = self._state(id).head.hold
        return Hold.of(hold) if hold else None

    def history(self, id: str | Key) -> list[Entry]:
        """Oldest first."""
        return [entry_view(entry) for _, entry in self._all(self._state(id).history())]

    def todos(self, id: str | Key) -> list[Todo]:
        """Those that are open."""
        todos = self._all(self._state(id).todos())
        return [Todo.of(self.key(id), cause, todo) for cause, todo in todos]

    def unreadables(self) -> list[UnreadableView]:
        """The open ones, oldest first."""
        found = self._all(every(Unreadables(self.admin, "the test").open))
        return sorted(found, key=lambda it: it.received_at)

    def received(self, queue: str) -> list[Any]:
        """Take the replies, reports or events in a queue, as parsed JSON."""
        return [jsontext.parse(message.body) for message in self.messages(queue)]

    def messages(self, queue: str) -> Sequence[Message]:
        return self.run(self.embedded.broker.take(queue, 1_000_000))

    def view(self, id: str | Key) -> KeyView:
        return KeyView(self._state(id), self.engine.workflows[self.key(id).workflow])

    def _state(self, id: str | Key) -> KeyState:
        loaded = self.run(self._repository.load(self.key(id)))
        if loaded is None:
            raise NotFound(f"nothing is stored for {self.key(id)}")
        return loaded.state

    def _all(self, items: AsyncIterable[_T]) -> list[_T]:
        async def collect() -> list[_T]:
            return [item async for item in items]

        return self.run(collect())


def bytes_of(body: Any) -> bytes:
    if isinstance(body, str):
        return body.encode()
    return body if isinstance(body, bytes) else jsontext.write_given(body)
