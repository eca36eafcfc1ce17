"""The console on a key that is ordered by a field."""

import pytest
from playwright.async_api import expect

from convoy import Convoy
from tests.operate.browsing import button, in_one_loop, region

pytestmark = in_one_loop


@pytest.fixture
def own():
    convoy = Convoy()

    @convoy.handler("stock", key="sku", order_by="version", window=3600)
    async def count(level, context):
        pass

    return convoy


async def test_it_says_what_a_key_waits_for_and_undoes_a_wild_value(served, page):
    await served.send([{"id": f"v{n}", "sku": "A", "version": n} for n in (9999, 1)])
    await page.goto(served.console)
    await page.get_by_role("navigation").get_by_text("Held keys").click()
    await expect(page.locator("main")).to_contain_text("it waits for any lower version until")
    await page.get_by_role("link", name="A", exact=True).click()
    line = region(page, "Waiting in line")
    await expect(region(page, "Ordered by version")).to_contain_text("Nothing blocks it")
    await expect(line).to_contain_text("its window for a lower version ends at")
    await button(line, "Rewind").last.click()
    await button(page, "Rewind it").click()
    await expect(region(page, "Rejected")).to_contain_text("v9999")
    await expect(line.get_by_role("listitem")).to_have_count(1)
