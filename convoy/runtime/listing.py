"""Listing a workflow's keys, from the properties of their heads' rows.

Every filter is applied here. The store is asked to apply them too, which is far quicker, but only
once each head of the workflow is known to have properties: those of format 1 have none, and Table
Storage has no documented way to ask for a row that lacks one. Until then such a head is read whole.
A listing that has been through all the heads and met none of those leaves a row that says so.

No store can filter by part of a text, so that is always a scan. Each call does a bounded share.
"""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from math import ceil, floor
from typing import Any, Final

from msgspec import Struct

from convoy.core import jsontext
from convoy.core.define.fields import identifier
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Damaged, Malformed, Unavailable
from convoy.core.execution.view import DAMAGED
from convoy.core.jsontext import show
from convoy.core.keys import Key, key_of, partition_prefix, stem_of
from convoy.core.outgoing import summary
from convoy.core.storage.entries import end_of
from convoy.core.storage.pages import HEAD
from convoy.core.storage.records import HoldKind
from convoy.ports import Backend, Bounds, Properties, Query, Row, Write
from convoy.runtime.patience import patiently
from convoy.runtime.repository import Repository
from convoy.runtime.unopened import WILL_NOT_OPEN

ACTIVE: Final = "active"
"""The state of a handler's key."""

_DESCRIBED: Final = "!described"
_PAGE_ROWS: Final = 1000
_READS_AT_ONCE: Final = 50
# One call ends at whichever of these it reaches first.
_MOST_ROWS: Final = 25_000
_MOST_READS: Final = 500
_MOST_SECONDS: Final = 0.5

_PATIENCE_SECONDS: Final = 3
_Described = tuple[Key | None, Properties]
_read_place = jsontext.reader(tuple[str | None, str])


class KeySummary(Struct, frozen=True):
    """A key in a listing. It has no `state` until its main entity has been started."""

    workflow: str
    id: str
    customer: str | None
    state: str | None
    hold: HoldKind | None
    last_active: datetime | None
    transactions: int
    waiting: int
    todos: int


@dataclass(frozen=True)
class Wanted:
    """The keys that pass every filter that is given. Raises `Malformed`."""

    workflow: Workflow
    state: str | None = None
    customer: str | None = None
    id: str | None = None
    prefix: str | None = None
    search: str | None = None
    """Part of the key's ID or of its customer's, in any case."""
    since: datetime | None = None
    before: datetime | None = None

    def __post_init__(self) -> None:
        for name in ("customer", "id", "prefix", "search"):
            if (text := getattr(self, name)) is not None:
                try:
                    object.__setattr__(self, name, identifier(text))
                except ValueError as error:
                    raise Malformed(f"{name} {error}") from None
        for name in ("since", "before"):
            if not isinstance(moment := getattr(self, name), datetime | None):
                raise Malformed(
                    f"{name} is a datetime, such as datetime.now(UTC) - timedelta(days=7),"
                    f" and this is of type {type(moment).__name__}"
                )
        workflow = self.workflow
        for name in ("id", "prefix"):
            if (text := getattr(self, name)) is not None:
                object.__setattr__(self, name, workflow.key_id(text))
        states = [*(workflow.main.states if workflow.lifecycles else [ACTIVE]), summary.ERASED]
        if self.state is not None and self.state not in states:
            raise Malformed(
                f"{workflow.name} has no state {show(self.state)}; it has {', '.join(states)}"
            )

    @property
    def partitions(self) -> str:
        """What their partitions start with."""
        customer = self.customer or (None if self.workflow.per_customer else "")
        stem = stem_of(self.id or self.prefix or "")
        if customer is None or not (stem or customer):
            return partition_prefix(self.workflow.name)
        return partition_prefix(self.workflow.name, customer) + stem

    @property
    def bounds(self) -> dict[str, Bounds]:
        """What their properties lie within. Other keys' may too."""
        bounds: dict[str, Bounds] = {}
        if stem := stem_of(self.id or self.prefix or "").rstrip("~"):  # which has no successor
            bounds["id"] = stem, end_of(stem)
        if self.state is not None:
            names = [self.state, *(old for old, new in self._renamed.items() if new == self.state)]
            bounds["state"] = min(names), max(names)
        if self.since or self.before:
            bounds["active"] = (
                floor(_seconds(self.since)) if self.since else None,
                ceil(_seconds(self.before)) if self.before else None,
            )
        return bounds

    def is_named(self, key: Key) -> bool:
        return (
            self.id in (None, key.id)
            and key.id.startswith(self.prefix or "")
            and (
                self.search is None
                or (part := self.search.strip().casefold()) in key.id.casefold()
                or part in key.customer.casefold()
            )
        )

    def summary(self, key: Key, properties: Any) -> KeySummary | None:
        """None if it is not wanted. A key that never had a transaction is not."""
        stored, active = properties["state"], properties["active"]
        state = self._renamed.get(stored, stored) or None
        if (
            not (properties["transactions"] and self.is_named(key))
            or self.state not in (None, state)
            or (self.since and active < _seconds(self.since))
            or (self.before and active >= _seconds(self.before))
        ):
            return None
        return KeySummary(
            key.workflow,
            key.id,
            key.customer or None,
            state,
            properties.get("hold"),
            datetime.fromtimestamp(active, UTC) if active else None,
            int(properties["transactions"]),
            int(properties.get("waiting", 0)),
            int(properties.get("todos", 0)),
        )

    @property
    def _renamed(self) -> Mapping[str, str]:
        return self.workflow.main.renamed if self.workflow.lifecycles else {"": ACTIVE}


class Listing:
    def __init__(self, backend: Backend) -> None:
        self._store = backend.store
        self._clock = backend.clock
        self._repository = Repository(backend.store)
        self._surveyed: dict[str, str] = {}
        """By workflow, a cursor before which all heads have been seen to have properties."""

    async def next_page(
        self, wanted: Wanted, cursor: str | None
    ) -> tuple[list[KeySummary], str | None]:
        """For one who wants them all."""
        if cursor:
            await asyncio.sleep(0)  # embedded reads never wait
        return await patiently(partial(self.page, wanted, cursor, _PAGE_ROWS), _PATIENCE_SECONDS)

    async def page(
        self, wanted: Wanted, cursor: str | None, limit: int
    ) -> tuple[list[KeySummary], str | None]:
        """By customer and ID. A page may be short, or empty, and still not be the last."""
        at, after = _place(cursor)
        query, stop_at = await self._query(wanted), self._clock() + _MOST_SECONDS
        takes_all = not (wanted.bounds or wanted.search)
        size = min(limit, _PAGE_ROWS) if takes_all else _PAGE_ROWS
        found: list[KeySummary] = []
        looked = reads = 0
        while True:
            scan = self._store.scan_partitions
            rows, following = await scan(wanted.partitions, HEAD, query, cursor=at, limit=size)
            if not query.within and wanted.partitions == partition_prefix(wanted.workflow.name):
                await self._survey(wanted.workflow.name, at, rows, following)
            looked += max(len(rows), size)
            rows = [row for row in rows if row.partition > after and _may_be(wanted, row)]
            for start in range(0, len(rows), _READS_AT_ONCE):
                if reads and (reads >= _MOST_READS or self._clock() >= stop_at):
                    return found, _cursor(at, after)
                some = rows[start : start + _READS_AT_ONCE]
                read = await self._read_whole(wanted, some)
                reads += len(read)
                for row in some:
                    key, properties = read.get(row.partition) or (_key(row), row.properties)
                    if key and (it := wanted.summary(key, properties)):
                        if len(found) == limit:
                            return found, _cursor(at, after)
                        found.append(it)
                    after = row.partition
            if (at := following) is None:
                return found, None
            if len(found) == limit or looked >= _MOST_ROWS or self._clock() >= stop_at:
                return found, _cursor(at, after)

    async def _query(self, wanted: Wanted) -> Query:
        may_filter = wanted.bounds and await self._store.read(_DESCRIBED, wanted.workflow.name)
        return Query(summary.PROPERTIES, wanted.bounds if may_filter else {})

    async def _survey(
        self, workflow: str, at: str | None, rows: list[Row], following: str | None
    ) -> None:
        described = all(row.properties for row in rows)
        if described and (at is not None and at != self._surveyed.get(workflow)):
            return
        if described and following:
            self._surveyed[workflow] = following
        elif at is not None or not described:  # in a single page there is nothing to gain
            # An instance of the earlier release may have stored a head since the row was left.
            is_noted = await self._store.read(_DESCRIBED, workflow) is not None
            if is_noted != described:
                with suppress(Unavailable):  # as for one who may only read
                    note = Write(workflow, b"{}" if described else None)
                    await self._store.commit(_DESCRIBED, [note])

    async def _read_whole(self, wanted: Wanted, rows: list[Row]) -> dict[str, _Described]:
        """The heads with no properties, and those whose names are too long for a partition's."""
        unread = [row.partition for row in rows if _key(row) is None]
        read = await asyncio.gather(*(self._read(wanted.workflow, it) for it in unread))
        return dict(zip(unread, read, strict=True))

    async def _read(self, workflow: Workflow, partition: str) -> _Described:
        if (row := await self._store.read(partition, HEAD)) is None:
            return None, {}
        try:
            state, lost = self._repository.open(row).state, {}
        except WILL_NOT_OPEN:  # `status` and `verify` name it, and it must not end a listing
            return None, {}
        try:
            for name in workflow.main_entity(state.head.key.id):
                await summary.note_state(state, name)
        except Damaged:
            lost = {"hold": DAMAGED}
        return state.head.key, summary.properties(state, partition) | lost


def _key(row: Row) -> Key | None:
    return key_of(row.partition) if row.properties else None


def _may_be(wanted: Wanted, row: Row) -> bool:
    return (key := key_of(row.partition)) is None or wanted.is_named(key)


def _seconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _cursor(page: str | None, after: str) -> str:
    """The store's cursor for a page, and the last partition in it that has been dealt with."""
    return urlsafe_b64encode(jsontext.encode((page, after))).decode()


def _place(cursor: str | None) -> tuple[str | None, str]:
    try:
        return _read_place(urlsafe_b64decode(cursor)) if cursor else (None, "")
    except (ValueError, jsontext.DecodeError):
        raise Malformed("the cursor is not one that this list gave out; start again") from None
