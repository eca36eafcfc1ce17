"""What a key means, in its workflow's own words."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from decimal import Decimal, localcontext
from typing import Any

from msgspec.structs import replace

from convoy.core.define.fields import EXACT
from convoy.core.errors import Interrupted
from convoy.core.execution.view import KeyView
from convoy.core.storage.key_state import KeyState
from convoy.operate.results.keys import Summary, Table
from convoy.operate.results.lists import ListedKey
from convoy.runtime.admin import Admin

MOST_ROWS = 100


async def summarise(admin: Admin, state: KeyState, *, tables: bool = False) -> Summary | None:
    """A list leaves out the `tables`, so one that is a generator costs it nothing."""
    workflow = admin.workflows[state.head.key.workflow]
    if workflow.summary is None or state.head.erased or state.is_damaged:
        return None
    summary = Summary({}, [])
    try:
        with localcontext(EXACT):
            for name, value in (await workflow.summary(KeyView(state, workflow))).items():
                if isinstance(value, list | AsyncIterable):
                    if tables:
                        summary.tables.append(await _table(str(name), value))
                elif value is not None:
                    summary.facts[str(name)] = _text(value)
    except Interrupted:
        raise
    except Exception as error:  # an operator most needs to see a key that the code cannot read
        return Summary({}, [], admin.settings.fit_to_keep(f"{type(error).__name__}: {error}"))
    return summary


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
    cells = [[_text(row.get(name)) for name in columns] for row in rows[:MOST_ROWS]]
    return Table(title, [*map(str, columns)], cells, len(rows) <= MOST_ROWS)


async def _each(rows: list[Any] | AsyncIterable[Any]) -> AsyncIterator[Any]:
    if isinstance(rows, list):
        for row in rows:
            yield row
    else:
        async for row in rows:
            yield row


def _text(value: Any) -> str:
    return "" if value is None else f"{value:f}" if isinstance(value, Decimal) else str(value)
