"""Running the embedded app until nothing more is due soon, or nothing more comes of it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.storage.records import HELD, Wait
from convoy.local.embedded import Embedded
from convoy.operate.actions import Refused, Ticket
from convoy.operate.cli.output import counted, note
from convoy.operate.cli.site import Site
from convoy.operate.cli.stalls import Reading, Watch, in_feeds
from convoy.operate.lookup import stored
from convoy.operate.results.actions import Receipt
from convoy.runtime.admin import Admin

SOON_SECONDS = 5.0
WAIT_SECONDS = 60.0
"""For a consumer to get to a request."""
WAKE_SECONDS = 120.0
"""How long Flex Consumption has been seen to take to start a function that had no instance."""
WINDOW_SECONDS = 30.0
"""A run waits for the windows that end within this time of its other work."""
_LOOK_SECONDS = 0.1
_T = TypeVar("_T")


async def settle(embedded: Embedded, on_look: Callable[[], None] = lambda: None) -> int:
    """Run the app, and wait out short windows. Returns how many messages are stuck."""
    admin = embedded.app.convoy.admin(embedded.backend)
    stuck = await _run(embedded, SOON_SECONDS, on_look)
    soon, told = admin.clock() + WINDOW_SECONDS, False
    while not stuck and admin.clock() < soon + WAIT_SECONDS:
        if not (looks := [it.look_at async for it in _waits(admin) if it.until <= soon]):
            break
        if not told:
            note(f"Waiting for the windows of {counted(len(looks), 'key')}.")
            told = True
        await admin.note_sources_empty()
        await asyncio.sleep(max(min(looks) - admin.clock(), _LOOK_SECONDS))
        stuck = await _run(embedded, SOON_SECONDS, on_look)
    return stuck


async def _waits(admin: Admin) -> AsyncIterator[Wait]:
    for name, workflow in admin.workflows.items():
        if workflow.order and not await admin.is_paused(name):
            async for _, state in admin.listed(name, "parked"):
                if state.head.window and state.head.window.wait and not state.head.hold:
                    yield state.head.window.wait


async def _run(
    embedded: Embedded, horizon: float = SOON_SECONDS, on_look: Callable[[], None] = lambda: None
) -> int:
    """Host the app, or wait on the process that does. Returns how many messages are stuck."""
    async with embedded.host.running() as host:
        watch = Watch(embedded, await Reading.take(embedded))
        idle = asyncio.create_task(host.until_idle(horizon))
        try:
            while not (await asyncio.wait([idle], timeout=_LOOK_SECONDS))[0]:
                on_look()
                if await watch.has_stalled():
                    return watch.latest.active
            idle.result()
        finally:
            idle.cancel()
    return 0


async def catch_up(site: Site) -> None:
    """Do what is queued or due soon, unless Azure or another process is there to do it."""
    if site.embedded and site.embedded.broker.try_hosting():
        await _run(site.embedded)


async def is_behind(site: Site) -> bool:
    """Whether the embedded queues hold messages that the keys have yet to see."""
    return site.embedded is not None and (await Reading.take(site.embedded)).active > 0


async def take_in(site: Site) -> None:
    """Embedded, let the keys see all that was sent, so that a request does not overtake it."""
    if site.embedded and await is_behind(site) and await _run(site.embedded, 0):
        ledger = await site.admin.depth(LEDGER_QUEUE)
        is_stuck = ledger.active or ledger.dead
        if is_stuck or await in_feeds(site.embedded):
            queue = "the ledger queue" if is_stuck else "a source's queue"
            raise Refused(
                f"{queue} is not moving, and what it holds comes first; mend any error"
                f" above, then go on with `{site.command('run')}`"
            )


async def see_through(site: Site, outcome: Callable[[], Awaitable[_T]]) -> _T:
    """Wait for what requests come to. Embedded, this process does the work if no other does."""
    if site.embedded is None:
        return await outcome()
    await catch_up(site)
    async with site.embedded.host.running():  # it takes over should the other process end
        return await outcome()


def seconds_to_wait(site: Site, hops: int) -> float:
    """For a message that passes through so many functions. On Azure, each wakes by itself."""
    return WAIT_SECONDS + (0 if site.embedded else hops * WAKE_SECONDS)


async def receipt_at_rest(site: Site, ticket: Ticket) -> Receipt:
    """What came of a request, once its key has released what it can and deleted what it must."""
    receipt = await site.operations.actions.receipt(ticket, seconds_to_wait(site, hops=1))
    workflow = ticket.key.workflow
    version, quiet = -1, 0.0
    while receipt.status == "done":
        state = await stored(site.admin, ticket.key)
        head = state.head
        moving = state.count(HELD) and not head.hold and not await site.admin.is_paused(workflow)
        if window := head.window:
            moving = window.rewind is not None or (moving and not window.wait)
        if not moving and head.purge_below is None:
            break
        version, quiet = head.version, quiet + _LOOK_SECONDS if head.version == version else 0
        if quiet > WAIT_SECONDS:
            return replace(receipt, status="pending", detail=f"{receipt.detail}, but is not done")
        await asyncio.sleep(_LOOK_SECONDS)
    return receipt
