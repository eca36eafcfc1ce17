"""Pages and cursors, and the one walk over the index that every list of what waits is made of."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from convoy.core import jsontext
from convoy.core.errors import Malformed
from convoy.core.outgoing.index import Reason
from convoy.core.storage.key_state import KeyState
from convoy.operate.results import Count, Page
from convoy.runtime.admin import Admin
from convoy.runtime.patience import patiently
from convoy.runtime.unopened import Unopened

PAGE_SIZE = 50
MAX_PAGE_SIZE = 1000
_MAX_LOOKS = 2000  # a filter that matches little ends its page early, so no call takes long
_PAGE_BYTES = 4_000_000
_READ_SECONDS = 3
COUNTED_AT_ONCE = 10_000
_COUNT_SECONDS = 0.5

_T = TypeVar("_T")
_P = ParamSpec("_P")


class Place(NamedTuple):
    """Where a list stopped."""

    item: str = ""
    row: str = ""
    """The index row of the key that `item` is in."""
    after: str = ""
    """The last index row that was gone through whole."""
    source: str = ""

    @classmethod
    def read(cls, cursor: str | None) -> Self:
        try:
            return jsontext.reader(cls)(urlsafe_b64decode(cursor)) if cursor else cls()
        except (ValueError, jsontext.DecodeError):
            raise bad_cursor() from None

    @property
    def cursor(self) -> str:
        return urlsafe_b64encode(jsontext.encode(self)).decode()


Looks = AsyncIterator[tuple[Place, _T | None]]
"""Each thing looked at: the place to go on from, and the item if it belongs in the list."""


def bad_cursor() -> Malformed:
    return Malformed("the cursor is not one that this list gave out; start again without it")


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE_SIZE:
        raise Malformed(f"limit is {limit}; a page has from 1 to {MAX_PAGE_SIZE:,} items")


async def page_of(
    looks: Looks[_T], limit: int, weight: Callable[[_T], int] = lambda item: 0
) -> Page[_T]:
    check_limit(limit)
    items: list[_T] = []
    last, looked, size = Place(), 0, 0
    async for place, item in looks:
        full = len(items) == limit or size > _PAGE_BYTES
        if (full and item is not None) or looked == _MAX_LOOKS + 2 * limit:
            return Page(items, last.cursor)
        last, looked = place, looked + 1
        if item is not None:
            items.append(item)
            size += weight(item)
    return Page(items, None)


async def count_of(places: AsyncIterator[Place]) -> Count:
    """One stretch of a list, given the place of each of its items."""
    clock = asyncio.get_running_loop().time
    count, last, until = 0, Place(), clock() + _COUNT_SECONDS
    async for place in places:
        if count == COUNTED_AT_ONCE or (count and clock() > until):
            return Count(count, last.cursor)
        count, last = count + 1, place
    return Count(count, None)


async def walk(
    admin: Admin,
    workflows: Iterable[str],
    reason: Reason,
    within: Callable[[KeyState, str], AsyncIterator[tuple[str, _T | None]]],
    start: Place,
    unopened: Callable[[Unopened], _T | None] = lambda _: None,
) -> Looks[_T]:
    """Go through the keys listed for a reason. `within` names and gives a key's items, in order."""
    for source in sorted(name for name in workflows if name >= start.source):
        after = start.after if source == start.source else ""
        async for row, state in admin.all_listed(source, reason, after):
            if isinstance(state, Unopened):
                after = row
                yield Place(after=after, source=source), unopened(state)
                continue
            async for name, item in within(state, start.item if row == start.row else ""):
                yield Place(name, row, after, source), item
            after = row
            yield Place(after=after, source=source), None


async def every(fetch: Callable[..., Awaitable[Any]]) -> AsyncIterator[Any]:
    """The items of all pages: `every(partial(operations.overview.todos, role="finance"))`."""
    async for page in answers(fetch):
        for item in page.items:
            yield item


async def total(count: Callable[..., Awaitable[Count]]) -> int:
    """The sum of all stretches: `await total(partial(operations.keys.count, "orders"))`."""
    return sum([stretch.count async for stretch in answers(count)])


async def answers(fetch: Callable[..., Awaitable[Any]]) -> AsyncIterator[Any]:
    """Each page, or each stretch of a count."""
    cursor = None
    while True:
        yield (answer := await fetch(cursor=cursor))
        if (cursor := answer.cursor) is None:
            return
        await asyncio.sleep(0)  # embedded reads never wait, and only the loop frees a page's walk


def repeatable(work: Callable[_P, Awaitable[_T]]) -> Callable[_P, Coroutine[Any, Any, _T]]:
    """Start again if a key changes while it is being read, or the store stumbles."""

    @wraps(work)
    async def repeated(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await patiently(partial(work, *args, **kwargs), _READ_SECONDS)

    return repeated
