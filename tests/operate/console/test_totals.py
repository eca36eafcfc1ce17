"""Lists that are longer than a page say how long, and do not wait to know it."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from convoy import Convoy
from convoy.operate import paging
from tests.operate.browsing import button, in_one_loop, region, rows
from tests.operate.desk import order, reminders

pytestmark = in_one_loop


def place(within):
    return within.locator(".pager > span")


def reads(first, last, total):
    return f"{first}\N{EN DASH}{last} of {total}"


async def test_a_history_has_a_total_that_follows_its_key(served, page, monkeypatch):
    monkeypatch.setattr(paging, "COUNTED_AT_ONCE", 50)
    await served.send(order("A", *["1"] * 118))  # with its `create`, and the state that it entered
    await page.goto(f"{served.console}#/key?workflow=orders&key=A")
    history = region(page, "History")

    await expect(place(history)).to_have_text(reads(1, 50, 120))
    await history.get_by_role("link", name="From the start").click()
    await expect(history.locator("summary").first).to_contain_text("create")
    await history.get_by_role("link", name="Next page").click()
    await expect(place(history)).to_have_text(reads(51, 100, 120))
    await served.send({"orderId": "A", "op": "add", "amount": 1})
    await expect(place(history)).to_have_text(reads(51, 100, 121))


async def test_a_list_of_entities_has_the_total_of_its_filter(served, page):
    command = {"deviceId": "M", "op": "command", "command": "remoteConnect"}
    later = [{**command, "id": f"c{n}", "effectiveAt": f"21{n:02}-01-01T00:00Z"} for n in range(56)]
    await served.send([{"deviceId": "M", "op": "register"}, *later])
    operations = served.operations
    discard = {"op": "discard", "activity": "c0"}
    meter = operations.key("devices", "M")
    discard |= (await operations.keys.entity(meter, "activity/c0")).offers[0].fields
    await operations.actions.receipt(await operations.actions.apply(meter, discard))
    await page.goto(f"{served.console}#/key?workflow=devices&key=M")
    entities = region(page, "Entities")

    await expect(place(entities)).to_have_text(reads(1, 50, 55))
    await entities.get_by_role("link", name="All", exact=True).click()
    await expect(place(entities)).to_have_text(reads(1, 50, 56))


async def test_a_search_shows_its_keys_before_its_total_and_says_if_that_fails(served, page):
    named = [{"orderId": f"x7-{n}", "id": "x7", "op": "create"} for n in range(60)]
    await served.send([*named, {"orderId": "B", "id": "x7", "op": "create"}, *order("C")])
    shown = asyncio.Event()

    async def late(route):
        await shown.wait()
        await route.continue_()

    await page.route("**/search/count?*", late)
    await page.goto(f"{served.console}#/search?text=x7")
    await expect(rows(page)).to_have_count(50)
    await expect(place(page)).to_have_text(reads(1, 50, "…"))
    shown.set()
    await expect(place(page)).to_have_text(reads(1, 50, 61))

    await page.goto(f"{served.console}#/keys?active=hour")
    await expect(place(page)).to_have_text(reads(1, 50, 62))
    await page.route("**/search/count?*", lambda route: route.abort())
    await page.goto(f"{served.console}#/search?text=x7-")
    await expect(place(page)).to_have_text(reads(1, 50, "?"))


async def numbers():
    for number in range(130):
        yield number


async def summary(view):
    return {"Numbers": numbers()} if view.key.id == "A" else {"Ratio": float("nan")}


@pytest.mark.parametrize("own", [Convoy([reminders(summary=summary)])])
async def test_a_keys_sends_and_tables_have_totals_and_nan_is_an_error(served, page):
    await served.send([{"name": it, "op": "remind", "count": n} for it, n in [("A", 55), ("C", 1)]])
    await page.goto(f"{served.console}#/key?workflow=reminders&key=A")

    await expect(place(region(page, "Numbers"))).to_have_text(reads(1, 100, 130))
    await region(page, "Sends that wait").get_by_role("link", name="All 55").click()
    await page.get_by_role("link", name="Next page").click()
    await expect(place(page)).to_have_text(reads(51, 55, 55))
    await page.goto(f"{served.console}#/sends")
    await expect(place(page)).to_have_text(reads(1, 50, 56))

    await page.goto(f"{served.console}#/keys")
    await rows(page).filter(has_text="summary failed").get_by_role("link").click()
    await expect(region(page, "Summary")).to_contain_text("NaN or infinity in 'Ratio'")


async def test_a_long_correction_and_a_long_line_say_how_long_they_are(served, page):
    await served.send(b"Dear Sirs")
    [kept] = (await served.operations.unreadables.open()).items
    after_a_gap = [{**it, "sequence": n} for n, it in enumerate(order("A", *["1"] * 1004), 2)]
    await served.operations.unreadables.correct(kept.id, json.dumps(after_a_gap))
    await served.embedded.host.until_idle()

    await page.goto(f"{served.console}#/unreadable?id={kept.id}")
    await expect(place(region(page, "What it became"))).to_have_text(reads(1, 20, "1,005"))
    await expect(region(page, "About it")).to_contain_text("it starts 'Dear Sirs'")
    await page.goto(f"{served.console}#/key?workflow=orders&key=A")
    await button(page, "Skip").click()
    await expect(page.get_by_role("dialog")).to_contain_text("and 998 moreand 5 behind them")
