"""What the console says of the app as a whole, of its own freshness, and of who acts."""

import asyncio

import pytest
from playwright.async_api import expect

from convoy import NEW, Backoff, Convoy, Entity, Lifecycle, Op, State, Workflow
from convoy.core.errors import Unavailable
from convoy.ports import Depth
from tests.operate.browsing import button, in_one_loop, region, rows
from tests.operate.jobs import job, jobs

pytestmark = in_one_loop


class Parcel(Entity):
    pass


@pytest.fixture
def own():
    polling = State(
        monitor=[lambda parcel, context: None],
        polling=Backoff(first=0.01, attempts=4),
        resting=True,
    )
    parcels = Workflow("parcels", "parcelId", [Lifecycle(Parcel, {"sent": polling})])

    @parcels.op(when=NEW)
    def post(parcel, op: Op, context):
        pass

    convoy = Convoy([jobs({"up": False}, lanes=4), parcels])
    convoy.handler("erp", key="account", concurrency=3)(lambda body, context: None)
    return convoy


async def test_the_work_is_charted_and_each_workflow_and_handler_has_a_page(served, page):
    await page.goto(served.console)
    work = region(page, "Work")
    await expect(work).to_contain_text("Nothing has come through")
    await served.send(
        [*map(job, "ABC"), job("D", refusal="no"), {"account": 1}, {"parcelId": 1, "op": "post"}]
    )

    await page.get_by_role("link", name="Last day").click()
    await expect(work.locator(".legend li")).to_have_text(["Applied 5", "Rejected 1"])
    await expect(work.locator("rect.applied").first).to_be_visible()
    done = rows(page, "Work").locator("td:nth-child(2)")
    await expect(done).to_have_text(["3", "1", "1", "6"])
    await work.get_by_role("link", name="jobs").click()
    await expect(work.locator(".legend li")).to_have_text(["Applied 3", "Rejected 1"])
    await expect(region(page, "Lanes")).to_contain_text("The keys share 4 sessions")
    await page.get_by_role("link", name="Browse keys").click()
    await page.get_by_role("link", name="A", exact=True).click()
    await expect(page.locator(".heading")).to_contain_text("· lane ")
    await page.goto(f"{served.console}#/workflow?name=erp")
    await expect(region(page, "Lanes")).to_contain_text("At most 3 calls at once")
    await page.goto(f"{served.console}#/key?workflow=parcels&key=1")
    await expect(region(page, "History")).to_contain_text("Polled 5 times")


async def test_a_pause_a_backlog_and_a_silent_broker_are_said(served, page, monkeypatch):
    async def crowded(queue):
        return Depth(50_000 * (queue == "jobs"), 0, 0)

    async def silent(queue):
        raise Unavailable("it did not answer")

    await page.goto(served.console)
    await expect(page.locator(".light.good")).to_be_visible()
    await served.operations.control.pause("jobs")
    for depth, said in (
        (served.embedded.broker.depth, "jobs is paused by Bo"),
        (crowded, "50,000 messages are queued on jobs"),
        (silent, "The broker gives no figures"),
    ):
        monkeypatch.setattr(served.embedded.broker, "depth", depth)
        await page.reload()
        await expect(region(page, "Concerns")).to_contain_text(said)
        await expect(page.locator(".light.good")).to_have_count(0)


async def test_a_hang_is_told_in_view_and_a_slow_unlocking_delays_no_refresh(served, browser):
    """The server's own check of the key refuses the page. The browser's clock is set by hand."""
    async with await browser.new_context(viewport={"width": 360, "height": 400}) as context:
        page, asked = await context.new_page(), asyncio.Event()
        await page.clock.install()
        await page.goto(served.console)
        await page.get_by_label("Function key", exact=True).fill("wrong")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("That key was not accepted.")).to_be_visible()
        await page.clock.run_for(30_000)
        await expect(page.get_by_role("status")).to_be_hidden()
        await page.get_by_label("Function key", exact=True).fill(served.token)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("No key is held")).to_be_visible()

        await page.route("**/api/convoy/**", lambda route: asked.set())  # and never answered
        await page.clock.run_for(15_000)
        await asyncio.wait_for(asked.wait(), 10)
        await page.clock.run_for(5000)
        await page.evaluate("scrollTo(0, 700)")

        await expect(page.get_by_role("status")).to_contain_text("This is how things stood at")
        await expect(page.get_by_role("status")).to_be_in_viewport()


async def test_a_name_is_asked_for_once_unless_somebody_is_signed_in(served, page):
    await served.send(job("A", error="down"))
    await page.goto(f"{served.console}#/key?workflow=jobs&key=A")
    await page.evaluate("localStorage.removeItem('name')")
    by = region(page, "History").get_by_text("by ")

    await button(page, "Retry").click()
    await page.get_by_label("Your name").fill(" Cy ")
    await page.keyboard.press("Enter")
    await expect(by).to_have_text(["by Cy"])
    await page.reload()
    await button(page, "Retry").click()
    await expect(by).to_have_text(["by Cy", "by Cy"])
    await page.set_extra_http_headers({"X-MS-CLIENT-PRINCIPAL-NAME": "di@example.com"})
    await page.evaluate("localStorage.removeItem('name')")
    await page.reload()
    await button(page, "Retry").click()

    await expect(by.first).to_have_text("by di@example.com")
