"""`convoy serve`: webhooks and the HTTP API over loopback, and the console in Chromium."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import groupby
from typing import Any, Final, NamedTuple

from aiohttp import ClientSession
from playwright.async_api import Page
from yarl import URL

from benchmarks import jobs, tours
from benchmarks.bench import Bench
from benchmarks.commands import Server, Terminal, terminal
from benchmarks.report import Findings, needing_tools
from benchmarks.tours import CUSTOMER, Costs, expect
from benchmarks.workloads import bursty, in_messages
from tests.support.browser import new_page

_CLIENTS: Final = 16
_LISTS_OF_N: Final = (
    "keys?workflow=plain", "keys?workflow=plain&search=k-&summaries=true", "held?workflow=plain",
    "export?workflow=plain", "sends", "unreadables", "todos?workflow=tallies",
    "key/todos?workflow=tallies&key=rejecting",
    "key/subqueue?workflow=tallies&key=rejecting&name=rejected",
)  # fmt: skip
_OTHER_READS: Final = (
    "status", "work", "causes?of=held", "causes?of=todos", "search?text=K-1", "search?text=t7",
    "keys/count?workflow=plain", "unreadables/counts", "key?workflow=tallies&key=sending",
    "key/history?workflow=tallies&key=sending", "openapi.json",
    "key/history/count?workflow=tallies&key=sending", "search/count?text=K-1",
    "key/entities/count?workflow=tallies&key=sending", "unreadables/kept",
)  # fmt: skip
_LONG_ORDER: Final = "workflow=orders&key=H-0"
_DEVICE: Final = "workflow=devices&key=M"
_LISTS: Final = ("held", "todos", "subqueues", "export?workflow=orders")
# An address, and text that the page has only once it shows the folder's data.
_PAGES: Final = {
    "held keys": ("held", "X-"),
    "to-dos": ("todos", "overruled it"),
    "subqueues": ("subqueues", "X-"),
    "the long order": (f"key?{_LONG_ORDER}", "History"),
    "a device": (f"key?{_DEVICE}", "History"),
    "a held order": (f"key?workflow=orders&key=X-1&customer={CUSTOMER}", "blocks this key"),
}
_DRAWN: Final = """async (text) => {
  const frame = () => new Promise(requestAnimationFrame);
  const main = document.querySelector("main");
  while (main.ariaBusy || !main.textContent.includes(text)) await frame();
  await frame();
}"""


def run(bench: Bench) -> Findings:
    yield from tours.small_and_large(
        bench, "Webhooks and submits, with the server's CPU", by_posts, few=50
    )
    yield from tours.small_and_large(bench, "The API, with the server's CPU", by_the_api)
    with needing_tools():
        yield from tours.small_and_large(bench, "The bundled app, with the server's CPU", _tour)


@asynccontextmanager
async def _served(shell: Terminal) -> AsyncIterator[tuple[Server, ClientSession]]:
    async with (
        shell.serving() as server,
        ClientSession(server.api, headers=server.headers, raise_for_status=True) as api,
    ):
        await _call(api, "workflows")  # opens the connection
        yield server, api


async def _from_clients(call: Callable[[Any], Awaitable[None]], turns: Iterable[list[Any]]) -> None:
    """Each list is one client's, who waits for an answer before the next call."""

    async def client() -> None:
        for items in waiting:
            for item in items:
                await call(item)

    waiting = iter(turns)
    await asyncio.gather(*(client() for _ in range(_CLIENTS)))


def by_posts(count: int) -> Costs:
    """A request for each transaction. The time ends once all have applied."""

    async def post(line: Any) -> None:
        async with api.post("../webhooks/shop", json=line) as response:
            expect("the answer", response.status, 202)

    async def submit(line: Any) -> None:
        outcome = await _call(api, "../convoy-submit", transaction=line, wait=60)
        expect("the outcome", outcome["status"], "applied")

    async def get(line: Any) -> None:
        entity = await _call(api, f"../convoy-read/key/entity?workflow=tallies&key={line['tally']}")
        expect("the state", entity["state"], "open")

    async def time(job: jobs.Job, **calls: Callable[[Any], Awaitable[None]]) -> None:
        nonlocal api
        with jobs.app_folder() as shell:
            async with _served(shell) as (server, api), jobs.opened(shell) as embedded:
                for name, call in calls.items():
                    with costs.of(f"{name}. {job.name}", server.cpu):
                        await _from_clients(
                            call, ([*it] for _, it in groupby(job.lines, job.key_of))
                        )
                        await embedded.host.until_idle(jobs.HORIZON)
                await job.check(embedded)

    api: ClientSession
    costs = Costs()
    for job in jobs.from_the_ledger(count):
        asyncio.run(time(job, Webhook=post))
    for name, key in ("N keys", "K-{}"), ("N on one key", "K"):
        job = jobs.Job(name, "tallies", jobs.lines("tally", count, key, op="add"))
        asyncio.run(time(job, Submit=submit, Repost=post, Read=get))
    return costs


def by_the_api(count: int) -> Costs:
    """A list or a bulk action is followed to its last page."""

    async def tour(shell: Terminal) -> None:
        async def timed(path: str, items: int | None = None, **body: Any) -> None:
            found: list[Any] = []
            with costs.of(f"`{path}` {body.get('run', '')}".strip(), server.cpu):
                page = await _call(api, path, **body)
                while found.extend(page.get("items", ())) or (cursor := page.get("cursor")):
                    if body:
                        page = await _call(api, path, **body, cursor=cursor)
                    else:
                        page = await _call(api, str(URL(path).update_query(cursor=cursor)))
                await embedded.host.until_idle(jobs.HORIZON)
            if items is not None:
                expect(f"items of {path} {body}", len(found), items)

        async def post(name: str, bodies: Iterable[Any]) -> None:
            with costs.of(f"Webhook: {name}", server.cpu):
                for body in bodies:
                    (await api.post("../webhooks/shop", json=body)).release()
                await embedded.host.until_idle(jobs.HORIZON)

        async with _served(shell) as (server, api), jobs.opened(shell) as embedded:
            await post("one window", [jobs.WILD])
            await post("5 N in trouble, 500 to a post", in_messages(jobs.trouble(count)))
            await post("N unreadable posts", jobs.lines("nobody", count))
            for path in _LISTS_OF_N:
                await timed(path, count)
            for path in _OTHER_READS:
                await timed(path)
            await timed("unreadable/retry", by="Ann")
            await timed("bulk", count, action="dismiss", type="unreadable", run="unreadables")
            await timed("key/rewind", workflow="ordered", key="K", id="wild")
            await timed("todos?workflow=ordered", 0)
            await timed("sweep", count, workflow="plain")
            for action, workflow, more in (
                ("retry", "plain", {}),
                ("replace", "plain", {"fields": {"amount": 1}}),
                ("correct", "tallies", {"fields": {"amount": -2}}),
                ("dismiss", "tallies", {}),
                ("move", "tallies", {"source": "items", "destination": "aside"}),
            ):
                await timed("bulk", count, action=action, workflow=workflow, run=action, **more)
            await timed("todos?workflow=tallies", 0)
            await post("N more held keys", in_messages(jobs.lines("laned", count, amount="some")))
            await timed("bulk", count, action="skip", workflow="laned", run="skip", wait=True)
            await timed("customer/erase", count, workflow="plain", customer=CUSTOMER, run="erase")
            await timed("pause", workflow="laned")
            await timed("resume", workflow="laned")

    costs = Costs()
    with jobs.app_folder() as shell:
        asyncio.run(tour(shell))
    return costs


def _tour(count: int) -> Costs:
    async def tour() -> None:
        async with _served(shell) as (server, api):
            watch = _Stopwatch(costs, server)
            await _api(api, count, watch)
            async with new_page() as page, asyncio.timeout(120):
                await _console(page, server.console, watch)

    costs = Costs()
    with terminal() as shell:
        shell.run(tours.switchings("M", count // 10))
        tours.fill(shell, count)
        asyncio.run(tour())
    asyncio.run(_feeding(10 * count, costs))
    return costs


class _Stopwatch(NamedTuple):
    costs: Costs
    server: Server

    async def time(self, name: str, work: Awaitable[Any]) -> Any:
        with self.costs.of(name, self.server.cpu):
            return await work


async def _call(api: ClientSession, path: str, **body: Any) -> Any:
    async with api.post(path, json=body) if body else api.get(path) as response:
        return await response.json()


async def _api(api: ClientSession, count: int, watch: _Stopwatch) -> None:
    async def timed(path: str, **body: Any) -> Any:
        name = f"`{'POST' if body else 'GET'} {path.partition('?')[0]}`"
        return await watch.time(name, _call(api, path, **body))

    expect("the status has to-dos", (await timed("status"))["todos"] > 0, True)
    for path in (*_LISTS, f"key/history?{_LONG_ORDER}"):
        expect(f"{path} has items", bool((await timed(path))["items"]), True)
    expect("transactions", (await timed(f"key?{_LONG_ORDER}"))["transactions"], count)
    key = {"workflow": "orders", "key": "X-0", "customer": CUSTOMER}
    hold = (await _call(api, f"key?workflow=orders&key=X-0&customer={CUSTOMER}"))["hold"]
    expect("the skip", (await timed("key/skip", **key, blocker=hold["blocker"]))["status"], "done")
    device = {"workflow": "devices", "key": "M", "transaction": {"op": "retryAll"}}
    expect("the device's op", (await timed("key/apply", **device))["status"], "done")
    retried = await timed("bulk", action="retry", workflow="orders")
    expect("retries in a page", len(retried["items"]), min(100, count - 1))


async def _console(page: Page, printed: str, watch: _Stopwatch) -> None:
    """Each time ends at the frame that draws the result."""

    async def until(text: str, step: Awaitable[Any]) -> None:
        await step
        await page.evaluate(_DRAWN, text)

    await watch.time("Console: first load, of the overview", until("X-", page.goto(printed)))
    console = printed.partition("#")[0]
    for name, (address, text) in _PAGES.items():
        await page.goto(f"{console}#/nowhere")
        await page.get_by_role("alert").wait_for()
        await watch.time(f"Console: {name}", until(text, page.goto(f"{console}#/{address}")))
    await page.evaluate("localStorage.setItem('name', 'Ann')")
    await page.get_by_role("button", name="Skip", exact=True).click()
    confirm = page.get_by_role("button", name="Skip it")
    await confirm.wait_for()
    await watch.time("Console: skip its blocker", until("by Ann", confirm.press("Enter")))


async def _feeding(count: int, costs: Costs) -> None:
    """While the server is the host, `convoy run` only sends and waits."""
    with terminal() as shell:
        async with shell.serving() as server:
            with costs.of("`run`: 10 N bursty transactions, into an empty folder", server.cpu):
                await asyncio.to_thread(shell.run, bursty(count))
        shell.export(bursty(count))
