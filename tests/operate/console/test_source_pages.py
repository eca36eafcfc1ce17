"""The console on an app that has a source."""

import pytest
from playwright.async_api import expect

from convoy import Convoy
from convoy.ports import Message
from tests.engine.kit import Script, tx
from tests.operate.browsing import button, in_one_loop, region, rows, toast

pytestmark = in_one_loop

LAYOUT = {}


@pytest.fixture
def own():
    convoy = Convoy([Script().workflow])
    LAYOUT.clear()
    convoy.source("shop", queue="events")(lambda it: tx("a", "note", it.json()[LAYOUT["key"]]))
    return convoy


async def test_a_sources_queue_is_listed_and_its_message_is_read_again(served, page):
    message = Message(b'{"order": "A"}', "m", "S-1", properties={"type": "sale"})
    await served.embedded.broker.send("events", [message])
    await served.embedded.host.until_idle()
    await page.goto(served.console)
    await expect(page.get_by_role("row").filter(has_text="read by shop")).to_contain_text("events")
    await region(page, "Work").get_by_role("link", name="shop").click()
    await expect(region(page, "Work")).to_contain_text("Unreadable 1")
    await expect(region(page, "Set-up")).to_contain_text("Kept within each session")
    await page.get_by_role("link", name="Open unreadables 1").click()
    await page.get_by_role("link", name='{"order": "A"}').click()
    await expect(page.locator("main")).to_contain_text('{"type":"sale"}')

    await button(page, "Retry").click()
    await button(page, "Retry it").click()
    await expect(page.get_by_role("alert")).to_contain_text("still unreadable")
    LAYOUT["key"] = "order"
    await button(page, "Retry it").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text(
        "corrected", ignore_case=True
    )


async def test_retry_all_reads_the_messages_that_it_counted_and_no_later_one(served, page):
    async def arrive(*bodies):
        await served.embedded.broker.send("events", [Message(it, it.hex(), "S") for it in bodies])
        await served.embedded.host.until_idle()

    await arrive(b'{"order": "A"}', b'{"order": "B"}', b"Dear Sirs")
    await served.send(b"not from a source")
    await page.goto(f"{served.console}#/unreadables?status=open")
    await expect(button(region(page, "Causes"), "Retry").first).to_be_visible()
    await button(page, "Retry all").click()
    dialog = page.get_by_role("dialog", name="Retry 3 unreadable messages?")
    await expect(dialog).to_be_visible()
    await arrive(b'{"order": "C"}')
    LAYOUT["key"] = "order"
    await button(dialog, "Retry all").click()

    await expect(toast(page, "bad")).to_contain_text("2 read and sent on, 1 could not be read")
    await expect(rows(page)).to_have_count(3)
    await expect(rows(page).filter(has_text='"C"')).to_have_count(1)

    await page.goto(f"{served.console}#/todos")
    await expect(button(rows(page), "Retry")).to_have_count(2)
    await button(rows(page), "Retry").first.click()
    await expect(page.get_by_role("dialog", name="Retry this message?")).to_be_visible()
