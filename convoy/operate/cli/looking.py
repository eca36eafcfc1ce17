"""Commands that only read."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from typer import Option

from convoy.core.execution.view import EXPORT_ERROR
from convoy.core.keys import Key
from convoy.operate.actions import Refused
from convoy.operate.cli.asking import given_time
from convoy.operate.cli.invoking import NEEDS_ATTENTION
from convoy.operate.cli.key_report import PARKED, parked_row, print_history, print_key
from convoy.operate.cli.options import (
    AnyKey,
    AnyWorkflow,
    Azure,
    Customer,
    Data,
    Error,
    Group,
    Json,
    KeyId,
    Role,
    Type,
    WorkflowName,
)
from convoy.operate.cli.output import brief, counted, emit, listing, note, say, table, when
from convoy.operate.cli.site import Site, open_site
from convoy.operate.lookup import NotFound, hold_type
from convoy.operate.overview import LONGEST_COUNT_SECONDS
from convoy.operate.paging import MAX_PAGE_SIZE, every, total
from convoy.operate.results import KeyName
from convoy.operate.results.keys import Event, KeyDetail, Table
from convoy.operate.results.status import Status

_KEY = ("WORKFLOW", "KEY", "CUSTOMER")


async def status(data: Data = None, azure: Azure = False, json: Json = False) -> None:
    """Show each queue's depth, the held keys, the oldest wait and the to-dos."""
    async with open_site(data, azure) as site:
        found = await site.operations.overview.status(LONGEST_COUNT_SECONDS)
        if json:
            emit(found)
        else:
            _print_status(site, found)


def _print_status(site: Site, found: Status) -> None:
    table(
        ("QUEUE", "ACTIVE", "PARKED", "BACKLOG", "SCHEDULED", "DEAD LETTERS"),
        [
            (
                f"{q.name} (read by {q.source})" if q.source else q.name,
                *(q.active, q.parked, q.backlog, q.scheduled, q.dead_letters),
            )
            for q in found.queues
        ],
    )
    say()
    table(
        ("WORKFLOW", "STATE", "LANES", "HELD KEYS", "TO-DOS", "OLDEST WAIT"),
        [
            (
                *(it.name, "paused" if it.paused else "running"),
                *((it.lanes and it.lanes.count) or None, it.held_keys, it.todos),
                it.oldest and f"{it.oldest.key.key}, since {when(it.oldest.since)}",
            )
            for it in found.workflows
        ],
    )
    if found.concerns:
        say()
    for concern in found.concerns:
        say(f"{concern.text.removesuffix('.')}.")
    if not found.complete:
        say("Too much waits to count it all, so these figures are floors.")
    if found.todos:
        types = ", ".join(f"{count:,} {type}" for type, count in found.todo_types.items())
        say()
        say(f"{counted(found.todos, 'to-do')} ({types}): {site.command('todos')}")


async def todos(
    workflow: AnyWorkflow = None,
    type: Type = None,
    role: Role = None,
    error: Error = None,
    group: Group = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """List the open to-dos."""
    async with open_site(data, azure) as site:
        filters: dict[str, Any] = {
            "customer": customer, "type": type, "role": role, "error": error, "group": group,
        }  # fmt: skip
        shown = await listing(
            every(partial(site.operations.overview.todos, workflow, **filters)),
            json,
            (*_KEY, "TYPE", "ROLE", "OPENED", "TO DO"),
            lambda it: (*_names(it.key), it.type, it.role, it.opened, it.text),
            "No open to-do matches." if any(filters.values()) else "No to-dos are open.",
            partial(_count_waiting, site, "todos", workflow, filters),
        )
        if shown:
            first = shown[0].key
            step = site.command("show", key=first.key) if first else site.command("unreadables")
            say()
            say(f"To see one, and how to end it: {step}")


async def held(
    workflow: AnyWorkflow = None,
    type: Type = None,
    error: Error = None,
    group: Group = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """List the keys whose transactions wait their turn, whether they have a to-do yet or not."""
    async with open_site(data, azure) as site:
        filters: dict[str, Any] = {
            "customer": customer, "type": hold_type(type), "error": error, "group": group,
        }  # fmt: skip
        await listing(
            every(partial(site.operations.overview.held, workflow, **filters)),
            json,
            (*_KEY, "WAITING", "SINCE", "TYPE", "REASON"),
            lambda it: (
                *(*_names(it.key), it.waiting, it.since),
                *(
                    (it.hold.type, it.hold.reason)
                    if it.hold
                    else (None, it.window and it.window.reason)
                ),
            ),
            "No held key matches." if any(filters.values()) else "No key is held.",
            partial(_count_waiting, site, "held", workflow, filters),
        )


async def keys(
    workflow: WorkflowName,
    state: Annotated[str | None, Option("--state", help="Only in this state.")] = None,
    customer: Customer = None,
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="Only with this ID, under any customer.")
    ] = None,
    prefix: Annotated[str | None, Option(help="Only those whose ID starts with this.")] = None,
    search: Annotated[
        str | None, Option(help="Only with this in their ID or their customer's, in any case.")
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="TIME", help="Last active then or later: 2026-03-01T09:00, 30m, 12h or 7d."),
    ] = None,
    before: Annotated[str | None, Option(metavar="TIME", help="Last active before then.")] = None,
    summaries: Annotated[
        bool, Option("--summaries", help="Add what the workflow says of each key.")
    ] = False,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """List a workflow's keys, each with its state, its hold and its last activity."""
    async with open_site(data, azure) as site:
        now = site.admin.clock()
        filters: dict[str, Any] = {
            "state": state, "customer": customer, "id": id, "prefix": prefix, "search": search,
            "since": given_time(since, now), "before": given_time(before, now),
        }  # fmt: skip
        find = partial(site.operations.keys.find, workflow, summaries=summaries, **filters)
        await listing(
            every(partial(find, limit=MAX_PAGE_SIZE)),
            json,
            (
                *("KEY", "CUSTOMER", "STATE", "HOLD"),
                *("TRANSACTIONS", "WAITING", "TO-DOS", "LAST ACTIVE"),
                *["SUMMARY"] * summaries,
            ),
            lambda it: (
                *(it.key.id, it.key.customer, it.state, it.hold),
                *(it.transactions, it.waiting, it.todos, it.last_active),
                *[brief(it.summary)] * summaries,
            ),
            "No key matches." if any(filters.values()) else "No key is stored.",
            partial(total, partial(site.operations.keys.count, workflow, **filters)),
        )


async def show(
    workflow: WorkflowName,
    key: KeyId,
    history: Annotated[
        int, Option(metavar="N", min=0, help="How many of the latest events to show.")
    ] = 50,
    entities: Annotated[
        bool, Option("--entities", help="Show all its entities, and not only a few.")
    ] = False,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """Show a key's state, what blocks it and how to release it, and its history."""
    async with open_site(data, azure) as site:
        keys, named = site.operations.keys, await site.operations.find(workflow, key, customer)
        await _require_stored(site, named)
        detail, events, is_all = await keys.show(named), list[Event](), True
        if entities:
            found = every(partial(keys.entities, named, limit=MAX_PAGE_SIZE))
            detail = replace(detail, entities=[it async for it in found])
        async for event in every(partial(keys.history, named, fold=not json)):
            if len(events) == history:
                is_all = False
                break
            events.append(event)
        events.reverse()
        detail = await _with_tables_counted(site, detail)
        if json:
            totals = {
                "history": await total(partial(keys.count_history, named)),
                "entities": await total(partial(keys.count_entities, named)),
            }
            emit({"detail": detail, "history": events, "totals": totals})
            return
        await print_key(site, detail)
        await print_history(site, named, events, is_all=is_all)


async def _with_tables_counted(site: Site, detail: KeyDetail) -> KeyDetail:
    async def complete(it: Table) -> Table:
        if it.total is None:
            try:
                found = await site.operations.keys.count_table(detail.key.key, it.title)
                return replace(it, total=found.count)
            except (Refused, NotFound) as error:  # the rest of the key is still worth seeing
                note(f"{it.title}: {error}.")
        return it

    if (summary := detail.summary) is None:
        return detail
    tables = [await complete(it) for it in summary.tables]
    return replace(detail, summary=replace(summary, tables=tables))


async def _require_stored(site: Site, key: Key) -> None:
    """If it is only the customer that is wrong, say where the key is."""
    if await site.admin.load(key) is None:
        for other in (await site.operations.keys.find(key.workflow, id=key.id, limit=1)).items:
            show = site.command("show", key=other.key.key)
            raise NotFound(f"nothing is stored for {key}, but there is {other.key.key}: {show}")


async def subqueues(
    workflow: AnyWorkflow = None,
    key: AnyKey = None,
    name: Annotated[
        str | None, Option("--name", help="Only this subqueue: held, rejected or the app's own.")
    ] = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> None:
    """List the subqueues that hold something or, given a key, the transactions in its own."""
    async with open_site(data, azure) as site:
        operations, nothing = site.operations, "Nothing is parked."
        if workflow is None or key is None:
            found = every(partial(operations.overview.subqueues, workflow, name=name))
            await listing(
                (it async for it in found if customer in (None, it.key.customer)),
                json,
                (*_KEY, "SUBQUEUE", "COUNT"),
                lambda it: (*_names(it.key), it.name, it.count),
                nothing,
            )
            return
        named = await operations.find(workflow, key, customer)
        names = [name] if name else (await operations.keys.show(named)).subqueues
        fetch = partial(operations.keys.subqueue, named, limit=MAX_PAGE_SIZE)
        await listing(
            ({"subqueue": n, "parked": it} for n in names async for it in every(partial(fetch, n))),
            json,
            ("SUBQUEUE", *PARKED),
            lambda it: (it["subqueue"], *parked_row(it["parked"])),
            nothing,
        )


async def export(
    workflow: WorkflowName,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Annotated[bool, Option("--json", hidden=True)] = True,
) -> int:
    """Print one JSON line for each key: its state, and what became of its transactions."""
    damaged = flawed = 0
    async with open_site(data, azure) as site:
        async for line in site.operations.keys.export(workflow, customer):
            emit(line)
            damaged += "applied" not in line
            flawed += EXPORT_ERROR in line
    if damaged:
        note(f"The export lacks the data of {counted(damaged, 'damaged key')}.")
    if flawed:
        note(f"NaN or infinity is left out of {counted(flawed, 'line')}: see {EXPORT_ERROR} there.")
    return NEEDS_ATTENTION if damaged or flawed else 0


def _names(key: KeyName | None) -> Sequence[object]:
    return (key.workflow, key.id, key.customer) if key else (None, None, None)


async def _count_waiting(
    site: Site, of: Literal["held", "todos"], workflow: str | None, filters: dict[str, Any]
) -> int:
    causes = site.operations.overview.causes
    while not (found := await causes(of, workflow, **filters)).complete:
        pass  # each call goes on from the one before
    return found.total
