"""The ledger processor's work: unpack a ledger message, and send each key its transactions."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from convoy.core.keys import NOTICES, Key
from convoy.core.ledger import LEDGER_QUEUE, Delivery, LedgerReader, Unreadable
from convoy.core.messages import FORMAT, Notice
from convoy.core.packing import packs
from convoy.core.settings import Settings
from convoy.core.workflow import Workflow
from convoy.ports import Backend, Message
from convoy.runtime import telemetry
from convoy.runtime.patience import patiently
from convoy.runtime.sending import as_message
from convoy.runtime.unreadables import CORRECTION, Unreadables

_SLICE = 500


class Forwarder:
    def __init__(self, workflows: Sequence[Workflow], backend: Backend, settings: Settings) -> None:
        self.reader = LedgerReader(workflows)
        self._backend = backend
        self._settings = settings
        self._unreadables = Unreadables(backend.store)
        # Acknowledgments go out through a commit, so those with no key borrow this one.
        self._notices = Key(workflows[0].name, NOTICES)

    async def forward(self, delivery: Delivery, parent: str | None, recovered: bool) -> None:
        with telemetry.span("ledger unpack", parent) as trace:
            unpacked = self.reader.unpack(self._with_allowed_reply_to(delivery))
            size = self._settings.pack_size
            queues: dict[str, list[Message]] = {}
            place = await self._place_corrected_by(delivery)
            for key, transactions in unpacked.transactions.items():
                if place:
                    transactions = [replace(each, place=place) for each in transactions]
                queues.setdefault(key.workflow, []).extend(
                    as_message(pack, None, trace)
                    for pack in packs(key, transactions, size, recovered, corrected=bool(place))
                )
            for item in unpacked.unreadable:
                await self.keep(item, LEDGER_QUEUE, delivery)
                if notices := [*map(as_message, self._notices_of(item))]:
                    queues.setdefault(self._notices.workflow, []).extend(notices)
            for queue, messages in queues.items():
                # A resend repeats a whole slice, so no key sees a hole. It repeats no more than
                # that, or a throttled namespace would spend all its credits on duplicates.
                for at in range(0, len(messages), _SLICE):
                    await patiently(
                        partial(self._backend.bus.send, queue, messages[at : at + _SLICE])
                    )

    async def keep(self, item: Unreadable, queue: str, delivery: Delivery) -> None:
        await patiently(partial(self._unreadables.keep, item, queue, delivery))
        telemetry.log.warning("Kept %s as unreadable", item.id, extra={"action": "unreadable"})

    async def _place_corrected_by(self, delivery: Delivery) -> tuple[int, int] | None:
        """A correction joins the end of its ledger, but it is as old as what it corrects."""
        if not delivery.id.startswith(CORRECTION):
            return None
        kept = await patiently(partial(self._unreadables.get, delivery.id.removeprefix(CORRECTION)))
        return kept.place if kept else None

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
