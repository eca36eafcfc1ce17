"""Passing files through a source, on their way to the ledger.

The source runs here, before anything is sent, so that the rules for reruns can judge what it gives.
A transaction's position follows from its row alone, and stays as it is when other rows are mended.

A row that the source cannot read is kept. It can then come in two ways, under two ids: an operator
has it read again, or its file is run again. So the kept row's record says which way came first, and
closes the other. An edited copy of the file is a third way, and is known by having an equal row.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from convoy.core import ids, jsontext
from convoy.core.errors import Malformed, Reject
from convoy.core.intake.foreign import ForeignSource
from convoy.core.intake.incoming import Incoming
from convoy.core.intake.source import Delivery, unreadable_message
from convoy.core.keys import digest
from convoy.core.spelling import others, pick_filled
from convoy.files.csv_cells import mend_ids
from convoy.files.source import Record, SourceFile
from convoy.runtime.admin import Admin
from convoy.runtime.unreadables import Kept

_PER_ROW = 1_000_000  # more transactions than one message may have
_RERUN = "a rerun of its file"
_COPY = "it equals the row that is kept as {} from another file, and may be a copy"


class Loading:
    """One file through one source. Call `recall`, add it to a spool, then `keep`, and then send."""

    def __init__(
        self, admin: Admin, source: ForeignSource, file: SourceFile, batch: str | None
    ) -> None:
        self.path, self.place = file.path, ""
        self.name = digest(jsontext.write([source.name, file.hash]), 10)
        self.unreadable: list[str] = []
        """The ids of the rows that are kept, now or before."""
        self.settled = 0
        """How many rows are left out, as an operator has dealt with them."""
        self.passed_over = 0
        self._admin = admin
        self._source = source
        self._file = file
        self._stem = digest(jsontext.write([source.name, 0, batch]), 10) if batch else self.name
        self._key_fields = [it.key for it in admin.workflows.values()]
        self._earlier: dict[int, list[Kept]] = defaultdict(list)
        self._is_batch = batch is not None
        self._elsewhere: dict[bytes, str] = {}
        """By their bodies, the open rows that were kept from this source's other files."""
        self._failed: dict[int, str] = {}
        self._mended: list[str] = []

    async def recall(self) -> None:
        """Look up the rows that were kept from this file, or under its batch's name."""
        unreadables = self._admin.unreadables
        if not self._is_batch:  # whose name says that its rows are new
            async for kept in unreadables.open():
                is_row = kept.source == self._source.name and ids.is_kept_row(kept.id)
                if is_row and not kept.id.startswith(self._stem):
                    self._elsewhere[await unreadables.body(kept.id)] = kept.id
        async for kept in unreadables.all(after=f"{self._stem}."):
            if not kept.id.startswith(f"{self._stem}."):
                break
            self._earlier[int(kept.id.split(".")[1])].append(kept)

    def lines(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for record in self._file:
            self.place = record.place
            yield from enumerate(self._transactions(record), record.number * _PER_ROW)

    def origin(self, position: int) -> bytes:
        return self._file.mark(position // _PER_ROW)

    async def keep(self) -> None:
        """Keep the rows that could not be read, and close those that now can."""
        name, unreadables = self._source.name, self._admin.unreadables
        for id in self._mended:
            if not await unreadables.close_unclaimed(id, _RERUN):
                raise Malformed(f"an operator has just settled {id}; run again. Nothing was sent.")
        for record in self._file if self._failed else ():
            if cause := self._failed.get(record.number):
                delivery = self._delivery(record)
                if twin := self._elsewhere.get(record.body):  # so it is kept with no source
                    cause = f"{_COPY.format(twin)}, so dismiss it if it is; {cause}"
                item = unreadable_message(delivery, f"{self.path}, {record.place}: {cause}")
                reason = self._admin.settings.fit_to_keep(item.reason, unforeseen=True)
                item = item._replace(
                    id=self._id(record), reason=reason, source=None if twin else name
                )
                await unreadables.keep(item, name, delivery)
                self.unreadable.append(item.id)

    def _transactions(self, record: Record) -> list[dict[str, Any]]:
        earlier = self._earlier.get(record.number, [])
        if earlier and self._is_settled(record, earlier):
            self.settled += 1
            return []
        try:
            items = self._read(self._delivery(record))
        except (Malformed, Reject) as error:
            self._failed[record.number] = str(error) or "the source rejected it"
            return []
        for item in items if self._file.is_csv else ():
            mend_ids(item, self._key_fields)
        has_no_id = any(not _id_of(it) for it in items)
        if has_no_id and (twin := self._elsewhere.get(record.body)):
            raise Malformed(
                f"{_COPY.format(twin)}, which would apply twice; read that one again or dismiss it,"
                " or give --batch NAME if this one is new"
            )
        self.passed_over += not items
        for kept in earlier:
            # Another row stands for the kept one only if it takes its ids from that place.
            stands_for_it = kept.id == self._id(record) or has_no_id
            if kept.status == "open" and stands_for_it:
                self._mended.append(kept.id)
        return items

    def _read(self, delivery: Delivery) -> list[dict[str, Any]]:
        items = self._source.read(Incoming(delivery.body, delivery.id))
        for item in self._admin.ledger.unpack_items(items, delivery, delivery.id).unreadable:
            if item.key is None:
                raise Malformed(f"the source {self._source.name} gave no key: {item.reason}")
        # An id that is made from the message's would change with the file, past all the checks.
        return [others(it, ("id",)) if delivery.id in _id_of(it) else it for it in items]

    def _is_settled(self, record: Record, earlier: list[Kept]) -> bool:
        """Under a batch's name, the rows that were kept from this place may be other ones."""
        settled = [it for it in earlier if it.claimed or (it.status != "open" and it.by != _RERUN)]
        if any(it.id == self._id(record) for it in settled):
            return True
        for it in settled:
            if it.claimed:
                raise Malformed(
                    f"under this batch's name it was another row, which was kept as {it.id} and"
                    " has been corrected; a batch may grow only at its end"
                )
        return False

    def _delivery(self, record: Record) -> Delivery:
        return Delivery(record.body, f"{self.name}-{record.number}", None, 0, self._admin.clock())

    def _id(self, record: Record) -> str:
        return ids.of_kept_row(self._stem, record.number, self._file.mark(record.number))


def _id_of(transaction: dict[str, Any]) -> str:
    return str(pick_filled(transaction, ("id",)).get("id", ""))
