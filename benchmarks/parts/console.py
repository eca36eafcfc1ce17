"""The console among 100,000 keys of which 5,000 are held: each page's first content, and all."""

import asyncio
import time
from collections.abc import Iterator
from statistics import median
from typing import Any, Final

from playwright.async_api import Browser

from benchmarks.bench import Bench
from benchmarks.commands import Terminal, terminal
from benchmarks.report import Findings, Table, at_most, figure, needing_tools
from tests.support.browser import new_browser

TARGET_MS: Final = 1000
_DRAWN: Final = """async (text) => {
  const frame = () => new Promise(requestAnimationFrame);
  const main = document.querySelector("main");
  while (main.ariaBusy || !main.textContent.includes(text)) await frame();
  await frame();
}"""


def pages(keys: int) -> dict[str, tuple[str, str, str]]:
    """For each: its address, a text of its first data, and one that it has only once whole."""
    held = f"{keys // 20:,}"
    return {
        "Overview": ("", "PO-", f"{held} keys are held"),
        "Keys": ("keys", "PO-0", f"of {keys:,}"),
        "Held keys": ("held", "PO-", f"of {held}"),
        "To-dos": ("todos", "PO-", f"of {keys // 20 + 1:,}"),
        "Subqueues": ("subqueues", "PO-", f"of {held}"),
        "Unreadables": ("unreadables", "Dear Sirs", "All 1"),
        "Sends": ("sends", "Sends", "No send waits"),
        "A held order": ("key?workflow=orders&key=PO-0&customer=C-0", "blocks", "History"),
        "A workflow": ("workflow?name=orders", "Set-up", "In force"),
        "The ledger": ("source?name=ledger", "Set-up", "Dead letters"),
        "Search, for a customer": ("search?text=C-0", "PO-", f"of {-(-keys // 7):,}"),
    }


def ledger(keys: int) -> Iterator[Any]:
    yield "Dear Sirs"
    for n in range(keys):
        order = {"orderId": f"PO-{n}", "customerId": f"C-{n % 7}"}
        yield {**order, "op": "create"}
        if n % 20 == 0:
            yield {**order, "op": "add", "amount": f"{n},5"}


def run(bench: Bench) -> Findings:
    keys = 20 * bench.count(5000, least=60)
    with needing_tools(), terminal(lanes=True) as shell:
        shell.run(ledger(keys), expect=1)
        runs = asyncio.run(_tours(shell, keys, bench.runs))
    rows = []
    for name in runs[0]:
        first, whole = (median(each[name][at] for each in runs) for at in (0, 1))
        rows.append([name, figure(first), figure(whole)])
        yield at_most(f"{name}, first content", first, TARGET_MS, " ms")
    caption = f"Measured: {keys:,} keys, of which {keys // 20:,} are held; a new server each run."
    yield Table(caption, ["Page", "First content, ms", "With all counts, ms"], rows)


async def _tours(shell: Terminal, keys: int, runs: int) -> list[dict[str, tuple[float, float]]]:
    async with new_browser() as browser, asyncio.timeout(100 * runs):
        return [await _tour(browser, shell, keys) for _ in range(runs)]


async def _tour(browser: Browser, shell: Terminal, keys: int) -> dict[str, tuple[float, float]]:
    """Each page is loaded afresh, files and all. Each time ends at the frame that draws it."""
    times = {}
    async with shell.serving() as server, await browser.new_context() as context:
        page = await context.new_page()
        console, _, token = server.console.partition("#token=")
        await page.add_init_script(f"try {{ localStorage.token = '{token}' }} catch {{}}")
        for name, (address, *texts) in pages(keys).items():
            await page.goto("about:blank")
            started, reached = time.perf_counter(), []
            await page.goto(f"{console}#/{address}")
            for text in texts:
                await page.evaluate(_DRAWN, text)
                reached.append(1000 * (time.perf_counter() - started))
            times[name] = reached[0], reached[1]
    return times
