"""The work of the ledger processor and of every source's trigger: unpack a message, and send each
key its transactions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.intake.packing import packs
from convoy.core.intake.source import Delivery, Source, Unpacked, Unreadable
from convoy.core.keys import Key
from convoy.core.settings import Settings
from convoy.core.storage.messages import FORMAT, AnyRequest, Notice, Transaction
from convoy.runtime import telemetry
from convoy.runtime.logbook import Logbook
from convoy.runtime.memory import Account, Share, weight_of_message
from convoy.runtime.patience import patiently
from convoy.runtime.routing import Router
from convoy.runtime.unreadables import CORRECTION, Kept, Unreadables

_SLICE = 500


class Forwarder:
    """It holds no state. A message that is forwarded twice reaches its keys as repeats."""

    def __init__(
        self,
        router: Router,
        unreadables: Unreadables,
        settings: Settings,
        notices: Key,
        memory: Account,
        logbook: Logbook,
    ) -> None:
        """Acknowledgments go out through a commit, so those with no key use the key `notices`."""
        self._router = router
        self._unreadables = unreadables
        self._settings = settings
        self._notices = notices
        self._memory = memory
        self._logbook = logbook

    async def forward(
        self, source: Source, deliveries: Sequence[Delivery], recovered: bool
    ) -> None:
        """Send on messages that follow each other in the source's queue, or keep them."""
        # Several share their packs, which can follow no one producer's trace.
        parent = None if deliveries[1:] else telemetry.traceparent_in(deliveries[0].properties)
        share = Share(self._memory)
        with telemetry.span(f"{source.name} unpack", parent) as trace, closing(share):
            send = partial(
                self.send, recovered=recovered, in_turn=deliveries[0].in_turn, trace=trace
            )
            whole, original, weight = Unpacked({}, []), None, 0
            for delivery in deliveries:
                if source.name == LEDGER_QUEUE:  # no other sender's message addresses the engine
                    delivery = self._with_allowed_reply_to(delivery)
                    original = await self._corrected_by(delivery)
                unpacked = source.unpack(delivery)
                if not share.grows_to(weight + (own := weight_of_message(unpacked))):
                    del unpacked
                    await send(whole)
                    whole, weight = Unpacked({}, []), 0
                    await share.wait_for(own)
                    unpacked = source.unpack(delivery)
                for item in unpacked.unreadable:
                    await self.keep(item, source.name, delivery)
                self._logbook.count_source(source.name, unpacked, delivery.at)
                whole, weight = _joined(whole, unpacked), weight + own
            await send(whole, original=original)

    async def send(
        self,
        unpacked: Unpacked,
        *,
        recovered: bool = False,
        in_turn: bool = False,
        original: Kept | None = None,
        trace: str | None = None,
    ) -> None:
        """With an `original`, the transactions take the place of that unreadable message."""
        size, in_place = self._settings.pack_size, bool(original and original.place)
        requests: dict[str, list[AnyRequest]] = defaultdict(list)
        for key, transactions in unpacked.transactions.items():
            if original:
                transactions = [_as_old_as(original, each) for each in transactions]
            requests[key.workflow] += packs(key, transactions, size, recovered, in_place, in_turn)
        for item in unpacked.unreadable:
            requests[self._notices.workflow] += self._notices_of(item)
        for of_workflow in requests.values():
            # A resend repeats a whole slice, so no key sees a hole. It repeats no more than
            # that, or a throttled namespace would spend all its credits on duplicates.
            for at in range(0, len(of_workflow), _SLICE):
                some = of_workflow[at : at + _SLICE]
                await patiently(partial(self._router.send, some, trace=trace, wait=True))

    async def keep(self, item: Unreadable, queue: str, delivery: Delivery) -> None:
        if item.source:  # its reason quotes the app's own code
            item = item._replace(reason=self._settings.fit_to_keep(item.reason, unforeseen=True))
        await patiently(partial(self._unreadables.keep, item, queue, delivery))
        telemetry.log.warning("Kept %s as unreadable", item.id, extra={"action": "unreadable"})

    async def _corrected_by(self, delivery: Delivery) -> Kept | None:
        if not delivery.id.startswith(CORRECTION):
            return None
        return await patiently(partial(self._unreadables.get, delivery.id.removeprefix(CORRECTION)))

    def _notices_of(self, item: Unreadable) -> Iterator[Notice]:
        for lost in item.transactions:
            if lost.reply and "not_reached" in lost.reply.acknowledgments:
                id = f"{item.id}/{lost.place[1]}"
                yield Notice(id, lost.id, lost.reply, item.reason, format=FORMAT, key=self._notices)

    def _with_allowed_reply_to(self, delivery: Delivery) -> Delivery:
        """Some libraries set ReplyTo on all that they send, so a stray one is not an error."""
        if not delivery.reply_to or delivery.reply_to.lower() in self._settings.allowed_replies:
            return delivery
        telemetry.log.info(
            "ReplyTo %r is not in CONVOY_REPLY_QUEUES", delivery.reply_to[:300],
            extra={"action": "reply_refused"},
        )  # fmt: skip
        return replace(delivery, reply_to=None)


def _joined(first: Unpacked, second: Unpacked) -> Unpacked:
    if not first.transactions and not first.unreadable:
        return second
    for key, transactions in second.transactions.items():
        first.transactions.setdefault(key, []).extend(transactions)
    first.unreadable.extend(second.unreadable)
    return first


def _as_old_as(original: Kept, correction: Transaction) -> Transaction:
    """A correction comes last, but it stands for what came earlier."""
    if original.place is None:  # so it stays at the end, and anything may have passed it
        return replace(correction, overtaken=True)
    if original.source:  # it was read as the original would have been, place and all
        return correction
    return replace(correction, place=original.place, at=original.at)
