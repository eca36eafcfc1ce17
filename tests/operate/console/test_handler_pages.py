"""The console and the API on an app that has only a handler."""

import aiohttp
import pytest
from playwright.async_api import expect

from convoy import Backoff, Convoy, Reject
from convoy.operate.api.routes import ENDPOINTS
from tests.operate.browsing import button, in_one_loop, region

pytestmark = in_one_loop

KEY = {"workflow": "erp", "key": "A"}
LEDGER = [
    {"id": f"p{n}", "account": "A", "amount": amount} for n, amount in enumerate([1, -1, 0, 4], 1)
]


@pytest.fixture
def own():
    convoy = Convoy()

    @convoy.handler("erp", key="account", retry=Backoff(attempts=1))
    async def post(posting, context):
        if posting["amount"] < 0:
            raise Reject("the amount is negative")
        await context.step("reserve", lambda key: None)
        await context.step("book", lambda key: 1 / posting["amount"])

    return convoy


async def test_a_held_key_shows_its_steps_and_no_lifecycle_and_is_corrected(served, page):
    await served.send(LEDGER)
    await page.goto(served.console)
    await region(page, "Held keys").get_by_role("link", name="A", exact=True).click()
    blocker, history = region(page, "What blocks this key"), region(page, "History")
    await expect(history).to_contain_text("Step book of 'p3'Started")
    steps = region(page, "Steps").get_by_role("listitem")
    await expect(steps).to_contain_text(["not run again", "may have taken effect"])
    await expect(page.get_by_role("heading", level=1)).to_have_text("A")
    await expect(region(page, "Lifecycle")).to_have_count(0)
    await expect(page.locator("main")).not_to_contain_text("no op")

    await button(blocker, "Replace").click()
    await page.get_by_label("Transaction").fill('{"amount": 3}')
    await button(page, "Replace it").click()
    await expect(history).to_contain_text("Step book of 'p4'Done")
    await expect(blocker).to_have_count(0)

    await button(region(page, "Rejected"), "Dismiss").click()
    await button(page, "Dismiss it").click()
    await expect(region(page, "Rejected")).to_have_count(0)
    await button(page, "Erase").click()
    await page.get_by_label("to confirm").fill("erase")
    await button(page, "Erase for good").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("A Erased")


async def test_the_api_reads_and_releases_a_key(served):
    await served.send(LEDGER)
    headers = {"x-functions-key": served.token}
    async with aiohttp.ClientSession(f"{served.origin}/api/convoy/", headers=headers) as api:

        async def call(method, path, status=200, **given):
            options = {"params" if method == "GET" else "json": given}
            async with api.request(method, path, **options) as answer:
                assert answer.status == status, (path, await answer.text())
                return await answer.json(content_type=None)

        known, read = {**KEY, "name": "held", "of": "held", "text": "A"}, {}
        for it in ENDPOINTS:
            if it.method == "GET" and it.path not in (
                "key/receipt",
                "key/entity",
                "key/entities/one",
                "key/table/count",
                "unreadable",
                "trace",
            ):
                given = {name: known[name] for name in known if name in it.takes.__struct_fields__}
                read[it.path] = await call("GET", it.path, **given)
        assert (read["workflows"][0]["lifecycles"], read["key/entities"]["items"]) == ([], [])
        steps = [it for it in read["key/history"]["items"] if it["type"] == "step"]
        assert (steps[0]["subject"], steps[0]["outcome"]) == ("book", "started")

        refused = await call("POST", "key/apply", 400, **KEY, transaction={"op": "undo"})
        assert refused["detail"] == "erp is a handler, and has no operator ops"
        blocker, [rejected] = read["key"]["hold"]["blocker"], read["key"]["rejected"]["items"]
        mended = {**KEY, "transaction": {"amount": 2}}
        await call("POST", "key/correct", **mended, position=rejected["position"])
        await call("POST", "key/replace", **mended, blocker=blocker)
        await served.embedded.host.until_idle()
        [line] = (await call("GET", "export", workflow="erp"))["items"]
        assert line["applied"] == ["p1", "p2", "p3", "p4"]
