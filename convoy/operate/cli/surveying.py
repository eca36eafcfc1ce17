"""Commands that look across all keys: the work, the causes of trouble, and a search."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from convoy.operate.cli.options import (
    AnyKey,
    AnyWorkflow,
    Azure,
    Customer,
    Data,
    Error,
    Json,
    Role,
    Type,
)
from convoy.operate.cli.output import brief, counted, emit, listing, say, table
from convoy.operate.cli.site import open_site
from convoy.operate.overview import LONGEST_COUNT_SECONDS
from convoy.operate.paging import MAX_PAGE_SIZE, every, total
from convoy.operate.results.status import Series

_BARS = " ▁▂▃▄▅▆▇█"


async def work(
    day: Annotated[bool, Option("--day", help="The last day, and not the last hour.")] = False,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """Show each workflow's and each source's transactions by outcome, lag and last activity."""
    async with open_site(data, azure) as site:
        found = await site.operations.overview.work("day" if day else "hour")
        if json:
            emit(found)
            return
        table(
            (
                "NAME",
                "KIND",
                "OUTCOMES",
                "MEAN LAG",
                "LAST ACTIVE",
                f"LAST {'DAY' if day else 'HOUR'}",
            ),
            [
                (
                    *(it.name, it.kind),
                    ", ".join(f"{sum(counts):,} {name}" for name, counts in it.counts.items()),
                    None if it.lag_ms is None else f"{it.lag_ms:,} ms",
                    *(it.last_active, _bars(it)),
                )
                for it in (*found.workflows, *found.sources)
            ],
        )


def _bars(series: Series) -> str:
    totals = [*map(sum, zip(*series.counts.values(), strict=True))]
    return "".join(_BARS[-(-total * 8 // max(totals))] for total in totals)


async def causes(
    workflow: AnyWorkflow = None,
    todos: Annotated[bool, Option("--todos", help="Of the to-dos, and not of the holds.")] = False,
    type: Type = None,
    role: Role = None,
    error: Error = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """Count the held keys, or the to-dos, by cause. `held`, `todos` and `bulk` take a --group."""
    async with open_site(data, azure) as site:
        found = await site.operations.overview.causes(
            "todos" if todos else "held", workflow, customer=customer, type=type, role=role,
            error=error, seconds=LONGEST_COUNT_SECONDS, limit=MAX_PAGE_SIZE,
        )  # fmt: skip
        if json:
            emit(found)
            return
        if found.items:
            table(
                ("COUNT", "WORKFLOW", "TYPE", "ROLE", "GROUP", "SINCE", "ACTIONS", "CAUSE"),
                [
                    (
                        *(it.count, it.workflow, it.type, it.role, it.group, it.since),
                        ", ".join([*it.actions, *it.ops]),
                        it.pattern if it.count > 1 else it.example,
                    )
                    for it in found.items
                ],
            )
        floor, noun = "" if found.complete else "At least ", "to-do" if todos else "held key"
        say(f"{floor}{counted(found.total, noun)}, with {counted(found.groups, 'cause')}.")
        for it in [each for each in found.items if each.actions][:1]:
            if it.workflow:
                bulk = site.command("bulk", "ACTION", it.workflow)
            else:
                bulk = f"{site.command('bulk', 'ACTION')} --type {it.type}"
            say(f"To act on one: {bulk} --group {it.group} --dry-run")


async def search(
    text: Annotated[str, Argument(metavar="TEXT")],
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """Find keys by a part of an ID, a customer or a reason, or by a transaction's whole id."""
    async with open_site(data, azure) as site:
        await listing(
            every(partial(site.operations.keys.search, text)),
            json,
            ("WORKFLOW", "KEY", "CUSTOMER", "STATE", "HOLD", "ABOUT"),
            lambda it: (
                *(it.key.workflow, it.key.id, it.key.customer, it.state, it.hold),
                it.matched or brief(it.summary),
            ),
            "Nothing was found.",
            partial(total, partial(site.operations.keys.count_search, text)),
        )


async def sends(
    workflow: AnyWorkflow = None,
    key: AnyKey = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """List the sends between keys that are delayed, or have yet to leave: all, or one key's."""
    async with open_site(data, azure) as site:
        operations = site.operations
        if workflow is None or key is None:
            fetch = partial(operations.overview.sends, workflow)
        else:
            fetch = partial(operations.keys.sends, await operations.find(workflow, key, customer))
        found = every(partial(fetch, limit=MAX_PAGE_SIZE))
        await listing(
            (it async for it in found if customer in (None, it.key.customer)),
            json,
            ("FROM", "TO", "OP", "DUE", "FIELDS"),
            lambda it: (
                *(it.key.key, it.to.key, it.transaction.op, it.due or "not yet sent"),
                bytes(it.transaction.fields).decode(),
            ),
            "No send waits.",
        )
