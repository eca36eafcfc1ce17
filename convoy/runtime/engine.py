"""One instance of the app at work: what each trigger does with what it is given."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from convoy.core.define.workflow import Workflow
from convoy.core.errors import Malformed, NewerFormat
from convoy.core.ids import is_sent
from convoy.core.intake.declared import own_queues
from convoy.core.intake.feeds import refuse_partitioned
from convoy.core.intake.foreign import ForeignSource, SourceReader
from convoy.core.intake.ledger import LEDGER_QUEUE, LedgerReader
from convoy.core.intake.source import Delivery, Source, unreadable_message
from convoy.core.keys import NOTICES, Key
from convoy.core.settings import Settings
from convoy.core.storage.messages import (
    FORMAT,
    Action,
    AnyRequest,
    Bundle,
    Pack,
    Sweep,
    decode_bundle,
)
from convoy.ports import Backend
from convoy.runtime import telemetry
from convoy.runtime.backlogs import MarkingForwarder
from convoy.runtime.bulkheads import with_bulkheads
from convoy.runtime.client import Client
from convoy.runtime.consumer import Consumer
from convoy.runtime.forwarder import Forwarder
from convoy.runtime.lanes import Dispatcher
from convoy.runtime.listing import Listing
from convoy.runtime.logbook import Logbook
from convoy.runtime.memory import Memory
from convoy.runtime.monitor import Monitor
from convoy.runtime.patience import patiently
from convoy.runtime.prefix import with_prefix
from convoy.runtime.repository import Repository
from convoy.runtime.routing import Router, as_recovered
from convoy.runtime.side_by_side import all_of
from convoy.runtime.sources.takeover import Takeover
from convoy.runtime.sources.whole_queue import WholeQueue
from convoy.runtime.unreadables import Unreadables


class Received(NamedTuple):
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
        self.router = Router(backend, self.queues, layouts)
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
        self.takeovers = {
            name: Takeover(outside, it.feed.path) for name, it in sources.items() if it.feed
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

    async def take(self, source: str, received: Received) -> None:
        """Forward what a source's queue has delivered, in that queue's order."""
        self.router.lead()
        if takeover := self.takeovers.get(source):
            refuse_partitioned(source, received.delivery.number)
            await takeover.note(received.delivery.number)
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
        delivery = received.delivery
        has_moved = self.queues.get(source, source) != source
        requests = _left_behind(source, delivery) if has_moved else None
        if not requests:
            await self.forwarder.forward(self.sources[source], [delivery], recovered)
        elif Action in map(type, requests):
            reason = "it is an operator's request on a queue that others send to; ask again"
            await self.forwarder.keep(unreadable_message(delivery, reason), source, delivery)
        elif any(map(_claims_a_send, requests)):
            reason = "it claims to hold a rule's send, and is on a queue that others send to"
            await self.forwarder.keep(unreadable_message(delivery, reason), source, delivery)
        elif recovered:
            await self.send(*as_recovered(requests))
        else:
            await self.send(*map(_in_turn, requests))

    async def consume(self, queue: str, received: Received) -> None:
        self.router.lead()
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


def _left_behind(handler: str, delivery: Delivery) -> list[AnyRequest]:
    """A queue with its handler's name may have been Convoy's own, and still hold its requests."""
    with suppress(Malformed, NewerFormat):
        requests = _bundle_for(handler, delivery).requests
        # Anyone may have sent it, and a sweep deletes the row that it names, whoever's that is.
        return [replace(it, row=None) if type(it) is Sweep else it for it in requests]
    return []


def _in_turn(left_behind: AnyRequest) -> AnyRequest:
    """The ledger's later packs take a shorter way, so its key must see whether it is overtaken."""
    if type(left_behind) is Pack and not left_behind.recovered:
        left_behind = replace(left_behind, recovered=True, in_turn=True)
    return replace(left_behind, format=FORMAT)


def _claims_a_send(request: AnyRequest) -> bool:
    transactions = request.transactions if isinstance(request, Pack) else []
    return any(it.origin or is_sent(it.id) or is_sent(it.alias or "") for it in transactions)
