"""How the app stands: its queues, how much waits, and all that is not well."""

import asyncio
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from convoy.core.define.layout import Layout
from convoy.core.errors import Unavailable
from convoy.core.intake.feeds import Feed
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.operate import census
from convoy.operate.census import Waiting
from convoy.operate.paging import repeatable
from convoy.operate.results import moment
from convoy.operate.results.status import Concern, LanesView, QueueStatus, Status, WorkflowStatus
from convoy.ports import Depth
from convoy.runtime.admin import Admin
from convoy.runtime.routes import Route

BACKLOG = 100
"""So many messages in a queue are a concern. Fewer may well be on their way through."""

_DEPTH_SECONDS = 5
_MOST_NAMED = 5


async def take_status(admin: Admin, seconds: float) -> Status:
    names = [LEDGER_QUEUE, *admin.workflows]
    feeds = {name: it.feed for name, it in admin.sources.items() if it.feed}
    depths, fed, counts, (unreadables, is_all) = await asyncio.gather(
        asyncio.gather(*(_depth(admin, name) for name in names)),
        asyncio.gather(*(_depth(admin, feed) for feed in feeds.values())),
        asyncio.gather(*(_count(admin, name, seconds) for name in admin.workflows)),
        repeatable(census.unreadables)(admin, seconds),
    )
    workflows = [workflow for workflow, _ in counts]
    keys = [key for _, its in counts for key in its]
    todos = [todo for key in keys for todo in key.todos]
    todos += (census.todo_of_unreadable(admin, kept) for kept in unreadables)
    parked = {workflow.name: workflow.parked for workflow in workflows}
    queues = [_queue(n, it, parked.get(n, 0)) for n, it in zip(names, depths, strict=True)]
    for (source, feed), depth in zip(feeds.items(), fed, strict=True):
        queues.append(_queue(feed.path, depth, 0, source))
    status = Status(
        moment(admin.clock()),
        queues,
        workflows,
        len(todos),
        dict(Counter(todo.type for todo in todos).most_common()),
        dict(Counter(todo.role for todo in todos).most_common()),
        len(unreadables),
        is_all and all(workflow.complete for workflow in workflows),
        unreadable_sources=dict(Counter(kept.source or kept.queue for kept in unreadables)),
    )
    unopened = [Concern("bad", str(it.unopened)) for it in keys if it.unopened]
    return replace(status, concerns=[*unopened[:_MOST_NAMED], *_concerns(status)])


@repeatable
async def _count(admin: Admin, name: str, seconds: float) -> tuple[WorkflowStatus, list[Waiting]]:
    keys, complete = await census.keys(admin, name, seconds)
    held = [it.held for it in keys if it.held]
    paused = await admin.is_paused(name)
    status = WorkflowStatus(
        name,
        paused,
        sum(it.hold is not None for it in held),
        sum(it.backlog for it in keys),
        sum(len(it.todos) for it in keys),
        min(held, key=lambda it: it.since, default=None),
        complete,
        await admin.paused_by(name) if paused else None,
        dict(Counter(subqueue for it in keys for subqueue in it.subqueues)),
        _lanes(*await admin.route(name)),
    )
    return status, keys


def _lanes(route: Route | None, wanted: Layout) -> LanesView:
    if route is None or route.is_open:
        return LanesView(*(route.layout if route else wanted))
    return LanesView(*route.layout, moment(route.since), (route.next or route.layout).lanes)


async def _depth(admin: Admin, queue: str | Feed) -> Depth | str:
    try:
        async with asyncio.timeout(_DEPTH_SECONDS):
            return await admin.depth(queue)
    except Unavailable as error:
        return admin.settings.fit_to_keep(str(error))
    except TimeoutError:
        return f"the broker did not answer within {_DEPTH_SECONDS} s"


def _queue(name: str, depth: Depth | str, parked: int, source: str | None = None) -> QueueStatus:
    if isinstance(depth, str):
        return QueueStatus(name, None, None, None, parked, None, depth, source)
    return QueueStatus(name, *depth, parked, depth.active + parked, None, source)


def _concerns(status: Status) -> Iterator[Concern]:
    def count(number: int, one: str, many: str) -> str:
        floor = "" if status.complete else "At least "
        return f"{floor}{number:,} {one if number == 1 else many}"

    if unknown := [queue for queue in status.queues if queue.error]:
        names = ", ".join(queue.name for queue in unknown)
        yield Concern("bad", f"The broker gives no figures for {names}: {unknown[0].error}")
    for it in status.workflows:
        if it.paused:
            yield Concern(
                "warn", f"{it.name} is paused" + f" by {it.paused_by}" * bool(it.paused_by)
            )
        if it.lanes and it.lanes.changing_since:
            yield Concern("warn", f"The lanes of {it.name} are changing, and new transactions wait")
    for queue in status.queues:
        if (queue.active or 0) >= BACKLOG:
            yield Concern("warn", f"{queue.active:,} messages are queued on {queue.name}")
        if queue.dead_letters and not queue.source:  # others' old dead letters are left alone
            yield Concern("warn", f"{queue.name} has dead letters to drain: {queue.dead_letters:,}")
    if held := sum(it.held_keys for it in status.workflows):
        yield Concern("warn", count(held, "key is held", "keys are held"))
    if status.todos:
        yield Concern("warn", count(status.todos, "to-do is open", "to-dos are open"))
