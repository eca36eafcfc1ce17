"""What the table holds, and what a backup makes of each part. Whatever is not named is copied."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Final, Literal, TypeVar, get_args

from convoy.core.keys import NOTICES
from convoy.core.outgoing.index import Reason, index_partition
from convoy.ports import Row, Scan, Store
from convoy.runtime import installation
from convoy.runtime.patience import patiently
from convoy.runtime.repository import every_row
from convoy.runtime.unreadables import OPEN, RECORDS

Kind = Literal[
    "key",  # copied as it stood at one commit
    "index",  # rebuilt from the keys' heads
    "unreadable",  # copied
    "pause",  # copied, and added to
    "route",  # copied, as an epoch must never fall
    "installation",  # copied, so that effects keep their idempotency keys
    "foreign",  # notes on others' queues, which are true only of the namespace that they are from
    "passing",  # dropped: it speaks of messages in flight, or the app finds it out again
    "other",  # copied
]

Call = Callable[[], Awaitable[object]]

RESTORE: Final = "!restore"

_CALLS_AT_ONCE: Final = 32
_KINDS: Final[dict[str, Kind]] = {
    NOTICES: "key",
    **{index_partition("", it).removesuffix(":"): "index" for it in get_args(Reason)},
    **dict.fromkeys((RECORDS, OPEN), "unreadable"),
    "!paused": "pause",
    "!routes": "route",
    installation.PARTITION: "installation",
    **dict.fromkeys(("!takeovers", "!dead-letters"), "foreign"),
    **dict.fromkeys(("!marks", "!behind", "!monitor", "!timing"), "passing"),
    **dict.fromkeys(("!described", "!work", RESTORE), "passing"),
}
_PAGE_ROWS: Final = 200  # of a large key, about 10 MB
_PATIENCE_SECONDS: Final = 30
_T = TypeVar("_T")


def kind_of(partition: str) -> Kind:
    if not partition.startswith("!"):
        return "key"
    return _KINDS.get(partition.partition(":")[0], "other")


async def insist(call: Callable[..., Awaitable[_T]], *arguments: object, **options: object) -> _T:
    """Hours of work must not end with one failed call."""
    return await patiently(partial(call, *arguments, **options), _PATIENCE_SECONDS)


def rows_of(scan: Callable[..., Awaitable[Scan]], *arguments: object) -> AsyncIterator[Row]:
    async def page(cursor: str | None) -> Scan:
        await asyncio.sleep(0)  # embedded reads never wait, and Ctrl-C must get a word in
        return await insist(scan, *arguments, cursor=cursor, limit=_PAGE_ROWS)

    return every_row(page)


async def read(store: Store, partition: str, name: str) -> Row | None:
    return await insist(store.read, partition, name)


async def side_by_side(calls: Iterable[Call]) -> None:
    """A few at a time. The first failure ends the others."""

    async def work() -> None:
        for call in remaining:
            await call()

    remaining = iter(calls)
    workers = [asyncio.create_task(work()) for _ in range(_CALLS_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
