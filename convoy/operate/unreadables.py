"""Messages that no key could be read from: looking at them, and settling them."""

from msgspec.structs import asdict

from convoy.core.errors import Malformed
from convoy.core.intake.source import Delivery
from convoy.core.jsontext import show
from convoy.core.keys import session_for
from convoy.operate.actions import Refused
from convoy.operate.lookup import NotFound
from convoy.operate.paging import PAGE_SIZE, Looks, Place, page_of, repeatable
from convoy.operate.results import Page, UnreadableDetail, UnreadableView, moment
from convoy.ports import Message
from convoy.runtime.admin import Admin
from convoy.runtime.unreadables import CORRECTION, Kept, Status


class Unreadables:
    def __init__(self, admin: Admin, by: str) -> None:
        self._admin = admin
        self._by = by

    @repeatable
    async def open(
        self, *, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[UnreadableView]:
        """The unreadable messages that nobody has corrected, dismissed or erased."""
        found = self._admin.unreadables.open(Place.read(cursor).item)
        return await page_of(((Place(kept.id), _view(kept)) async for kept in found), limit)

    @repeatable
    async def kept(
        self, *, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[UnreadableView]:
        """Every unreadable message whose text is still kept, corrected and dismissed ones too."""
        start = Place.read(cursor).item

        async def looks() -> Looks[UnreadableView]:
            async for kept in self._admin.unreadables.all(start):
                yield Place(kept.id), None if kept.status == "erased" else _view(kept)

        return await page_of(looks(), limit)

    @repeatable
    async def show(self, id: str) -> UnreadableDetail:
        """An unreadable message, whole, and why it could not be read."""
        kept = await self._kept(id)
        body = await self._admin.unreadables.body(id)
        text = body.decode(errors="backslashreplace")
        return UnreadableDetail(**asdict(_view(kept)), text=text, body=body)

    async def correct(self, id: str, text: str) -> UnreadableView:
        """Send the corrected text through the message's own ledger, to take its place.

        Text that still cannot be read is refused. Sending the same text twice applies it once.
        """
        kept = await self._still_open(id)
        ledger, body = session_for(kept.session), text.encode(errors="surrogatepass")
        message = Message(body, CORRECTION + id, ledger)
        unpacked = self._admin.ledger.unpack(Delivery(body, message.id, ledger, 0, 0))
        flaws = [item.reason for item in unpacked.unreadable] + [
            f"{key}: {flaw}"
            for key, transactions in unpacked.transactions.items()
            for transaction in transactions
            if (flaw := self._admin.workflows[key.workflow].parse(transaction).flaw)
        ]
        if flaws or not unpacked.transactions:
            flaw = flaws[0] if flaws else "it has no transactions; dismiss the message instead"
            raise Malformed(f"the correction was not sent: {flaw}")
        await self._admin.send_to_ledger(message)
        return await self._close(id, "corrected")

    async def dismiss(self, id: str) -> UnreadableView:
        """Close an unreadable message's to-do. The message is still kept."""
        await self._still_open(id)
        return await self._close(id, "dismissed")

    async def erase(self, id: str) -> UnreadableView:
        """Forget an unreadable message's text for good, whether it is open or not."""
        await self._kept(id)
        return await self._close(id, "erased")

    @repeatable
    async def _close(self, id: str, status: Status) -> UnreadableView:
        await self._admin.unreadables.close(id, status, self._by)
        return _view(await self._kept(id))

    async def _kept(self, id: str) -> Kept:
        kept = await self._admin.unreadables.get(id)
        if kept is None:
            raise NotFound(f"there is no unreadable message {show(id)}; the to-dos list their ids")
        return kept

    async def _still_open(self, id: str) -> Kept:
        kept = await self._kept(id)
        if kept.status != "open":
            raise Refused(f"unreadable message {id} was already {kept.status}")
        return kept


def _view(it: Kept) -> UnreadableView:
    at = moment(it.at)
    return UnreadableView(
        it.id, it.status, it.reason, it.queue, it.session, it.message, at, it.size, it.by
    )
