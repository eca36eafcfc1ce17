"""The ledger processor's work: unpack a source's message, and send each key its transactions."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from convoy.core.intake.packing import packs
from convoy.core.intake.source import Delivery, Source, Unreadable
from convoy.core.keys import Key
from convoy.core.settings import Settings
from convoy.core.storage.messages import FORMAT, AnyRequest, Notice, Transaction
from convoy.runtime import telemetry
from convoy.runtime.patience import patiently
from convoy.runtime.routing import Router
from convoy.runtime.unreadables import CORRECTION, Kept, Unreadables

_SLICE = 500


class Forwarder:
    """It holds no state. A message that is forwarded twice reaches its keys as repeats."""

    def __init__(
        self, router: Router, unreadables: Unreadables, settings: Settings, notices: Key
    ) -> None:
        """Acknowledgments go out through a commit, so those with no key use the key `notices`."""
        self._router = router
        self._unreadables = unreadables
        self._settings = settings
        self._notices = notices

    async def forward(
        self, source: Source, delivery: Delivery, parent: str | None, recovered: bool
    ) -> None:
        with telemetry.span(f"{source.queue} unpack", parent) as trace:
            unpacked = source.unpack(self._with_allowed_reply_to(delivery))
            size, original = self._settings.pack_size, await self._corrected_by(delivery)
            in_place = original is not None and original.place is not None
            requests: dict[str, list[AnyRequest]] = defaultdict(list)
            for key, transactions in unpacked.transactions.items():
                if original:
                    transactions = [_as_old_as(original, each) for each in transactions]
                requests[key.workflow] += packs(key, transactions, size, recovered, in_place)
            for item in unpacked.unreadable:
                await self.keep(item, source.queue, delivery)
                requests[self._notices.workflow] += self._notices_of(item)
            for of_workflow in requests.values():
                # A resend repeats a whole slice, so no key sees a hole. It repeats no more than
                # that, or a throttled namespace would spend all its credits on duplicates.
                for at in range(0, len(of_workflow), _SLICE):
                    some = of_workflow[at : at + _SLICE]
                    await patiently(partial(self._router.send, some, trace=trace))

    async def keep(self, item: Unreadable, queue: str, delivery: Delivery) -> None:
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
        return delivery._replace(reply_to=None)


def _as_old_as(original: Kept, correction: Transaction) -> Transaction:
    """A correction joins the end of its ledger, but it stands for what came earlier."""
    if original.place is None:  # so it stays at the end, and anything may have passed it
        return replace(correction, overtaken=True)
    return replace(correction, place=original.place)
