"""What a key means, in its workflow's own words."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from decimal import Decimal, localcontext
from typing import Any

from msgspec.structs import replace

from convoy.core.define.fields import EXACT
from convoy.core.errors import Interrupted, Malformed
from convoy.core.execution.view import KeyView
from convoy.core.jsontext import is_finite, show
from convoy.core.storage.key_state import KeyState
from convoy.operate.actions import Refused
from convoy.operate.lookup import NotFound
from convoy.operate.results.keys import Summary, Table
from convoy.operate.results.lists import ListedKey
from convoy.runtime.admin import Admin

MOST_ROWS = 100
MOST_COUNTED = 1_000_000  # a generator may never end


async def summarise(admin: Admin, state: KeyState, *, tables: bool = False) -> Summary | None:
    """A list leaves out the `tables`, so one that is a generator costs it nothing."""
    if not _has_summary(admin, state):
        return None
    summary = Summary({}, [])
    try:
        with localcontext(EXACT):
            for name, value in (await _given(admin, state)).items():
                if isinstance(value, list | AsyncIterable):
                    if tables:
                        summary.tables.append(await _table(str(name), value))
                elif value is not None:
                    summary.facts[str(name)] = _text(name, value)
    except Interrupted:
        raise
    except Exception as error:  # an operator most needs to see a key that the code cannot read
        return Summary({}, [], _described(admin, error))
    return summary


async def count_rows(admin: Admin, state: KeyState, title: str) -> int:
    """A generator cannot be resumed by a later call, so this runs it to its end."""
    try:
        with localcontext(EXACT):
            given = await _given(admin, state) if _has_summary(admin, state) else {}
            for name, value in given.items():
                if str(name) == title and isinstance(value, list | AsyncIterable):
                    return await _length(title, value)
    except Interrupted:
        raise
    except Exception as error:
        raise Refused(f"the rows cannot be counted: {_described(admin, error)}") from None
    raise NotFound(f"the summary of {state.head.key} has no table {show(title)}")


def _has_summary(admin: Admin, state: KeyState) -> bool:
    is_whole = not (state.head.erased or state.is_damaged)
    return is_whole and admin.workflows[state.head.key.workflow].summary is not None


async def _given(admin: Admin, state: KeyState) -> Mapping[str, Any]:
    workflow = admin.workflows[state.head.key.workflow]
    assert workflow.summary
    return await workflow.summary(KeyView(state, workflow))


def _described(admin: Admin, error: Exception) -> str:
    kind = "" if isinstance(error, Malformed) else f"{type(error).__name__}: "
    return admin.settings.fit_to_keep(f"{kind}{error}", unforeseen=True)


async def with_summaries(admin: Admin, keys: list[ListedKey]) -> list[ListedKey]:
    async def complete(it: ListedKey) -> ListedKey:
        state = await admin.load(it.key.key) if admin.workflows[it.key.workflow].summary else None
        return replace(it, summary=state and await summarise(admin, state))

    return await asyncio.gather(*map(complete, keys))


async def _table(title: str, given: list[Any] | AsyncIterable[Any]) -> Table:
    rows: list[Mapping[str, Any]] = []
    async for row in _each(given):
        rows.append(row if isinstance(row, Mapping) else {title: row})
        if len(rows) > MOST_ROWS:
            break
    columns = [*dict.fromkeys(name for row in rows for name in row if row[name] is not None)]
    cells = [[_text(name, row.get(name)) for name in columns] for row in rows[:MOST_ROWS]]
    total = len(given) if isinstance(given, list) else len(rows) if len(rows) <= MOST_ROWS else None
    return Table(title, [*map(str, columns)], cells, total)


async def _length(title: str, rows: list[Any] | AsyncIterable[Any]) -> int:
    count = 0
    async for _ in _each(rows):
        if (count := count + 1) > MOST_COUNTED:
            raise Malformed(f"{show(title)} has more than {MOST_COUNTED:,}")
        if count % MOST_ROWS == 0:
            await asyncio.sleep(0)  # embedded reads never wait, and others need the loop
    return count


async def _each(rows: list[Any] | AsyncIterable[Any]) -> AsyncIterator[Any]:
    if isinstance(rows, list):
        for row in rows:
            yield row
    else:
        async for row in rows:
            yield row


def _text(name: str, value: Any) -> str:
    if not is_finite(value):
        raise Malformed(f"it gave NaN or infinity in {show(name)}")
    return "" if value is None else f"{value:f}" if isinstance(value, Decimal) else str(value)
