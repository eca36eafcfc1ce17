"""A key's history: entries by number, in the tree of its payloads.

An entry has a name of its own, except that transactions which applied one after another share a
*piece*. That is stored under the name of its last, so whatever has a number is in the first item at
or after that number's name. Readers get a piece's transactions as the entries that they stand for.
"""

from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator
from itertools import accumulate
from operator import attrgetter

from msgspec import Raw

from convoy.core import jsontext
from convoy.core.storage import entries
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Applied, Entry, Judged
from convoy.core.storage.tree import Tree

# To read one of its entries is to decode a whole piece, and a page is split only between pieces.
_PIECE_BYTES = 3 * 1024  # of fields, which are a third or more of a transaction as a rule
_fields = attrgetter("fields")
_END = entries.end_of(entries.HISTORY)
_read: jsontext.Reader[Entry | Applied] = jsontext.reader(Entry | Applied)


def pieces(first: int, at: float, transactions: list[Transaction]) -> Iterator[tuple[str, Applied]]:
    """With their names, for transactions that are numbered from `first` on."""
    ends, start = [0, *accumulate(map(len, map(_fields, transactions)))], 0
    while start < len(transactions):
        stop = max(start + 1, bisect_right(ends, ends[start] + _PIECE_BYTES) - 1)
        yield entries.history(first + stop - 1), Applied(at, transactions[start:stop])
        start = stop


def _entries_in(name: str, raw: Raw) -> list[tuple[int, Entry]]:
    stored, last = _read(raw), entries.number_of(name)
    if not isinstance(stored, Applied):
        return [(last, stored)]
    judged = [Judged(stored.at, "applied", it) for it in stored.transactions]
    return [*enumerate(judged, last - len(judged) + 1)]


async def _around(payloads: Tree, name: str) -> list[tuple[int, Entry]]:
    """The entries of the first item at or after a name."""
    raw = await payloads.get(name)
    found = [(name, raw)] if raw else await payloads.scan(name, _END)
    return _entries_in(*found[0]) if found else []


async def entry(payloads: Tree, name: str) -> Entry | None:
    if not name.startswith(entries.HISTORY):
        return None
    return dict(await _around(payloads, name)).get(entries.number_of(name))


async def after(payloads: Tree, number: int) -> AsyncIterator[tuple[int, Entry]]:
    async for name, raw in payloads.items(entries.history(number + 1), _END):
        for item in _entries_in(name, raw):
            if item[0] > number:
                yield item


async def oldest(payloads: Tree) -> list[tuple[str, Entry]]:
    page = await payloads.first_under(entries.HISTORY)
    return [(name, it) for name, raw in page for _, it in _entries_in(name, raw)]


async def before(payloads: Tree, number: int | None) -> list[tuple[int, Entry]]:
    stop = _END
    if number is not None:
        stop = entries.history(number)
        if rest := [item for item in await _around(payloads, stop) if item[0] < number]:
            return rest[::-1]
    page = await payloads.scan(entries.HISTORY, stop, reverse=True)
    return [item for name, raw in page for item in reversed(_entries_in(name, raw))]
