"""Messages that no key could be read from: looking at them, and settling them."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import asdict, replace

from convoy.core import ids
from convoy.core.errors import Malformed
from convoy.core.intake.source import Delivery, Unpacked
from convoy.core.jsontext import show
from convoy.core.keys import Key, session_for
from convoy.core.storage import entries
from convoy.core.storage.records import Judged
from convoy.operate.actions import Refused
from convoy.operate.lookup import NotFound
from convoy.operate.paging import PAGE_SIZE, Looks, Place, page_of, repeatable
from convoy.operate.results import KeyName, Page, moment
from convoy.operate.results.unreadables import (
    Became,
    Retried,
    UnreadableCounts,
    UnreadableDetail,
    UnreadableView,
)
from convoy.ports import Message
from convoy.runtime.admin import Admin
from convoy.runtime.unreadables import CORRECTION, Kept, Status

_EXCERPT_BYTES = 200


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
        looks = ((Place(kept.id), _view(kept)) async for kept in found)
        return await self._with_excerpts(await page_of(looks, limit))

    @repeatable
    async def kept(
        self, *, status: Status | None = None, cursor: str | None = None, limit: int = PAGE_SIZE
    ) -> Page[UnreadableView]:
        """Every unreadable message whose text is still kept, corrected and dismissed ones too."""
        start = Place.read(cursor).item

        async def looks() -> Looks[UnreadableView]:
            async for kept in self._admin.unreadables.all(start):
                wanted = kept.status == status if status else kept.status != "erased"
                yield Place(kept.id), _view(kept) if wanted else None

        return await self._with_excerpts(await page_of(looks(), limit))

    @repeatable
    async def counts(self) -> UnreadableCounts:
        """How many unreadable messages there are, by status."""
        found = Counter([kept.status async for kept in self._admin.unreadables.all()])
        return UnreadableCounts(**{str(status): count for status, count in found.items()})

    async def _with_excerpts(self, page: Page[UnreadableView]) -> Page[UnreadableView]:
        async def complete(it: UnreadableView) -> UnreadableView:
            return replace(it, excerpt=_excerpt(await self._admin.unreadables.start_of(it.id)))

        return Page(await asyncio.gather(*map(complete, page.items)), page.cursor)

    @repeatable
    async def show(self, id: str) -> UnreadableDetail:
        """An unreadable message, whole, and why it could not be read."""
        kept = await self._kept(id)
        body = await self._admin.unreadables.body(id)
        text = body.decode(errors="backslashreplace")
        view = asdict(replace(_view(kept), excerpt=_excerpt(body)))
        became = [await self._fate(*each) for each in kept.became]
        return UnreadableDetail(
            **view,
            text=text,
            body=body,
            properties=kept.properties,
            became=became,
            transactions=kept.transactions,
        )

    async def _fate(self, key: Key, id: str) -> Became:
        state = await self._admin.load(key)
        seen = await state.seen_transaction(id) if state else None
        if state is None or seen is None:
            return Became(KeyName.of(key), id, "queued")
        if entries.position_in_line(seen.where):
            hold = state.head.hold
            if hold and hold.transaction == id:
                return Became(KeyName.of(key), id, hold.kind, hold.reason)
            return Became(KeyName.of(key), id, "waiting")
        if isinstance(entry := await state.entry(seen.where), Judged):
            return Became(KeyName.of(key), id, entry.outcome, entry.reason)
        return Became(KeyName.of(key), id, "no longer kept")

    async def correct(self, id: str, text: str) -> UnreadableView:
        """Send the corrected text through the message's own ledger or source, to take its place.

        Text that still cannot be read is refused. Sending the same text twice applies it once.
        """
        kept, body = await self._still_open(id), text.encode(errors="surrogatepass")
        try:
            unpacked = read_again(self._admin, kept, body)
            if not unpacked.transactions:
                raise Malformed("it has no transactions; dismiss the message instead")
        except Malformed as error:
            raise Malformed(f"the correction was not sent: {error}") from None
        if not await self._claim(id):
            await self._still_open(id)
        if kept.source:
            await self._admin.send_in_place_of(kept, unpacked)
        else:
            await self._admin.send_to_ledger(_for_ledger(kept, body))
        return await self._close(id, "corrected", unpacked)

    async def retry(self, id: str | None = None) -> Retried:
        """Have a source's present code read a message again or, with no id, all that are open.

        They are read in the order in which they came. Those that it still cannot read stay open.
        `bulk` does the same for a group, or for those that a preview counted.
        """
        if id is None:
            chosen = [kept async for kept in self._admin.unreadables.open() if kept.source]
        elif not (chosen := [await self._still_open(id)])[0].source:
            raise Refused(f"unreadable message {id} is not from a source; correct it instead")
        read, failures = 0, []
        for kept in as_they_came(chosen):
            body = await self._admin.unreadables.body(kept.id)
            try:
                unpacked = read_again(self._admin, kept, body)
            except Malformed as error:
                reason = self._admin.settings.fit_to_keep(str(error), unforeseen=True)
                failures.append(replace(_view(kept), reason=reason))
                continue
            if await self._claim(kept.id):
                await self._admin.send_in_place_of(kept, unpacked)
                for number in kept.equals:  # their keys tell a repeat from what may be news
                    equal = replace(kept, place=(number, 0))
                    await self._admin.send_in_place_of(equal, read_again(self._admin, equal, body))
                await self._close(kept.id, "corrected", unpacked)
                read += 1
        return Retried(read, failures)

    async def dismiss(self, id: str) -> UnreadableView:
        """Close an unreadable message's to-do. The message is still kept."""
        await self._still_open(id)
        closed = await self._close(id, "dismissed")
        if closed.status != "dismissed":  # another operator was first
            await self._still_open(id)
        return closed

    async def erase(self, id: str) -> UnreadableView:
        """Forget an unreadable message's text for good, whether it is open or not."""
        await self._kept(id)
        return await self._close(id, "erased")

    @repeatable
    async def _claim(self, id: str) -> bool:
        """Before a send, as the command may be killed after it. Only a row has another way in."""
        return not ids.is_kept_row(id) or await self._admin.unreadables.claim(id)

    @repeatable
    async def _close(self, id: str, status: Status, sent: Unpacked | None = None) -> UnreadableView:
        by_key = sent.transactions.items() if sent else ()
        became = [(key, it.id) for key, its in by_key for it in its]
        await self._admin.unreadables.close(id, status, self._by, became)
        return _view(await self._kept(id))

    async def _kept(self, id: str) -> Kept:
        kept = await self._admin.unreadables.get(id)
        if kept is None:
            raise NotFound(f"there is no unreadable message {show(id)}; the to-dos list their ids")
        return kept

    async def _still_open(self, id: str) -> Kept:
        kept = await self._kept(id)
        if kept.status != "open":
            raise Refused(f"unreadable message {id} was already {kept.status} by {kept.by}")
        return kept


def as_they_came(messages: Iterable[Kept]) -> list[Kept]:
    return sorted(messages, key=lambda it: (it.at, it.place or ()))


def read_again(admin: Admin, kept: Kept, body: bytes) -> Unpacked:
    """Raises `Malformed` with the first flaw that the engine would find."""
    if kept.source is None:
        message = _for_ledger(kept, body)
        unpacked = admin.ledger.unpack(Delivery(body, message.id, message.session, 0, 0))
    elif source := admin.sources.get(kept.source):
        unpacked = source.unpack(kept.as_delivered(body), ids.origin_of_kept(kept.id))
    else:
        raise Malformed(f"this app has no source called {kept.source}")
    for item in unpacked.unreadable:
        raise Malformed(item.reason)
    for key, transactions in unpacked.transactions.items():
        for transaction in transactions:
            if flaw := admin.workflows[key.workflow].parse(transaction).flaw:
                raise Malformed(f"{key}: {flaw}")
    return unpacked


def _for_ledger(kept: Kept, correction: bytes) -> Message:
    return Message(correction, CORRECTION + kept.id, session_for(kept.session))


def _view(it: Kept) -> UnreadableView:
    at, reason = moment(it.at), it.reason
    if it.equals and reason:
        reason += f"; {len(it.equals):,} more came with the same MessageId and body"
    came = it.queue, it.session, it.message, at, it.size
    return UnreadableView(it.id, it.status, reason, *came, it.by, it.source, excerpt="")


def _excerpt(body: bytes) -> str:
    text = body[:_EXCERPT_BYTES].decode(errors="backslashreplace")
    return text + "…" * (len(body) > _EXCERPT_BYTES)
