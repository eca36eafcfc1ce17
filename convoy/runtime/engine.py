"""One instance of the app at work: what each trigger does with what it is given."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct

from convoy.core.define.workflow import Workflow
from convoy.core.errors import Malformed
from convoy.core.intake.declared import Addressing, own_queues
from convoy.core.intake.feeds import refuse_partitioned
from convoy.core.intake.foreign import ForeignSource, SourceReader
from convoy.core.intake.ledger import LEDGER_QUEUE, LedgerReader
from convoy.core.intake.source import Delivery, Source, unreadable_message
from convoy.core.keys import NOTICES, Key
from convoy.core.settings import Settings
from convoy.core.storage.messages import AnyRequest, Bundle, Pack, decode_bundle
from convoy.ports import Backend
from convoy.runtime import telemetry
from convoy.runtime.backlogs import MarkingForwarder
from convoy.runtime.bulkheads import with_bulkheads
from convoy.runtime.client import Client
from convoy.runtime.consumer import Consumer
from convoy.runtime.forwarder import Forwarder
from convoy.runtime.installation import Installation
from convoy.runtime.lanes import Dispatcher
from convoy.runtime.listing import Listing
from convoy.runtime.logbook import Logbook
from convoy.runtime.memory import Memory
from convoy.runtime.monitor import Monitor
from convoy.runtime.patience import patiently
from convoy.runtime.prefix import with_prefix
from convoy.runtime.repository import Repository
from convoy.runtime.routing import Router
from convoy.runtime.side_by_side import all_of
from convoy.runtime.sources.takeover import Takeover, is_memo, store_memo
from convoy.runtime.sources.whole_queue import WholeQueue
from convoy.runtime.unreadables import Unreadables


class Received(Struct, frozen=True):
    delivery: Delivery
    deliveries: int


class Engine:
    """The parts of one instance, put together. Operators go through `Admin`, and not here."""

    def __init__(
        self,
        workflows: Sequence[Workflow],
        backend: Backend,
        prefix: str,
        sources: Mapping[str, ForeignSource],
    ) -> None:
        outside = backend = with_bulkheads(backend)
        self.backend = backend = with_prefix(backend, prefix)
        self.workflows = {workflow.name: workflow for workflow in workflows}
        self.queues = own_queues(self.workflows, sources, prefix)
        """Its own queue for the ledger and for each workflow, as its bus knows them."""
        taken = {prefix + queue for queue in self.queues.values()}
        self.settings = settings = Settings.read(backend.settings, taken)
        self.repository = Repository(backend.store)
        self.memory = memory = Memory(self.repository)
        self.listing = Listing(backend)
        self.unreadables = Unreadables(backend.store)
        self.logbook = Logbook(backend)
        layouts = {w.name: w.layout(settings) for w in workflows}
        self.installation = Installation(
            backend,
            {
                w.name: Addressing(prefix + self.queues[w.name], w.ignores_case, w.per_customer)
                for w in workflows
            },
        )
        self.router = Router(backend, self.queues, layouts, self.installation)
        self.ledger = LedgerReader(workflows)
        self.declared = {name: SourceReader(it, self.ledger) for name, it in sources.items()}
        self.sources: dict[str, Source] = {LEDGER_QUEUE: self.ledger, **self.declared}
        notices = Key(workflows[0].name, NOTICES)
        marks = any(workflow.asks_forwarders for workflow in workflows)
        forwarder = partial(MarkingForwarder, backend) if marks else Forwarder
        self.forwarder: Forwarder = forwarder(
            self.router, self.unreadables, settings, notices, memory.intake, self.logbook
        )
        self.client = Client(self.ledger, self.forwarder, self.repository, backend.clock)
        self.outside = outside.bus
        """The bus on which others' queues have their names, with no prefix."""
        memo_queue = prefix + self.queues[notices.workflow]
        self.takeovers = {
            name: Takeover(outside, it.feed.path, memo_queue)
            for name, it in sources.items()
            if it.feed
        }
        self._whole = {
            name: WholeQueue(it.feed.path, outside, partial(self._forward_peeked, it))
            for name, it in self.declared.items()
            if it.feed and not it.feed.sessions
        }
        self.consumers = {
            w.name: Consumer(
                w, backend, settings, self.router, outside, memory, self.ledger, self.logbook
            )
            for w in workflows
        }
        self._dispatchers = {
            name: Dispatcher(name, it, self.router, backend) for name, it in self.consumers.items()
        }
        self.monitors = {w.name: Monitor(w, backend, settings, self.router) for w in workflows}
        self._begun: set[str] = set()

    async def take(self, source: str, received: Received) -> None:
        """Forward what a source's queue has delivered, in that queue's order."""
        self.router.lead()
        if takeover := self.takeovers.get(source):
            refuse_partitioned(source, received.delivery.number)
            await takeover.note(received.delivery.number)
        if not self.installation.id:
            await patiently(self.installation.confirm)
        if whole := self._whole.get(source):
            await whole.forward(received.delivery)
        else:
            await self.forward(source, received)

    async def _forward_peeked(
        self, source: Source, deliveries: Sequence[Delivery], recovered: bool
    ) -> None:
        refuse_partitioned(source.name, deliveries[-1].number)
        await self.forwarder.forward(source, deliveries, recovered)

    async def forward(self, source: str, received: Received, *, recovered: bool = False) -> None:
        """Send a source's message on to its keys, or keep it. Once this returns, it is durable."""
        await self.forwarder.forward(self.sources[source], [received.delivery], recovered)

    async def consume(self, queue: str, received: Received) -> None:
        self.router.lead()
        if queue not in self._begun:
            await patiently(self.installation.confirm)
            await patiently(self.monitors[queue].retiming.note)
            self._begun.add(queue)
        if bundle := await self.bundle_in(queue, received.delivery):
            parent = telemetry.traceparent_in(received.delivery.properties)
            await self._dispatchers[queue].take(bundle, received.deliveries, parent)

    async def monitor(self) -> None:
        self.router.lead()
        with telemetry.span("monitor batch", None):
            await all_of(monitor.run() for monitor in self.monitors.values())
            unreadable = await patiently(self.unreadables.count_open)
            await self.logbook.prune()
        telemetry.gauges["todos"].set(unreadable, {"workflow": LEDGER_QUEUE})
        telemetry.monitor_batches.add(1)

    async def send(self, *requests: AnyRequest) -> None:
        await patiently(partial(self.router.send, requests, wait=True))

    async def bundle_in(self, queue: str, delivery: Delivery) -> Bundle | None:
        """None for a message that is for no key, which is then dealt with."""
        if is_memo(delivery):
            await patiently(partial(store_memo, self.backend.store, delivery))
            return None

        async def decode() -> Bundle:
            return _bundle_for(queue, delivery)

        try:
            return await patiently(decode)  # a newer format waits for a newer instance
        except Malformed as error:
            await self.forwarder.keep(unreadable_message(delivery, str(error)), queue, delivery)
            return None


def _bundle_for(workflow: str, delivery: Delivery) -> Bundle:
    bundle = decode_bundle(delivery.body)
    for request in bundle.requests:
        if request.key.workflow != workflow:
            raise Malformed(f"it is not meant for {workflow}")
        if type(request) is Pack and not request.transactions:
            raise Malformed("it holds a pack with no transactions")
    return bundle
