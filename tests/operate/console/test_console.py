"""The console in a real browser, against the served app."""

import asyncio
import re
from decimal import Decimal
from urllib.parse import urlencode

from playwright.async_api import expect

from tests.operate.browsing import button, in_one_loop, region, rows
from tests.operate.desk import order

pytestmark = in_one_loop


async def test_a_poisoned_order_is_found_corrected_and_seen_to_drain(served, page):
    digits = "1234567890123456789.10"  # no float holds it
    transactions = order("PO/7#1", "1", Decimal(digits), "2", customerId="acme")
    transactions[2]["op"] = "append"
    await served.send([*transactions, {**transactions[0], "id": "t4", "op": "submit"}])

    await page.goto(served.console)
    await page.get_by_role("link", name="To-dos", exact=True).click()
    await page.get_by_label("Type").select_option("poison")
    await page.get_by_role("link", name="PO/7#1").click()
    blocker, editor = region(page, "What blocks this key"), page.get_by_label("Transaction")
    await expect(blocker).to_contain_text("op 'append' is not one of")
    await expect(region(page, "Waiting in line").get_by_role("listitem")).to_have_count(2)
    await button(blocker, "Replace").click()
    text = await editor.input_value()
    await editor.fill(text.replace("append", "still wrong"))
    await button(page, "Replace it").click()
    await expect(page.get_by_role("alert")).to_contain_text("'still wrong' is not one of")
    await editor.fill(text.replace("append", "add"))
    await button(page, "Replace it").click()

    await expect(page.locator(".state.current text")).to_have_text("Paid")
    await expect(blocker).to_have_count(0)
    await expect(region(page, "Summary")).to_contain_text("1234567890123456792.10")
    await expect(region(page, "History")).to_contain_text("by Ann")


async def test_ledger_text_stays_text_on_every_page_and_fits_a_phone(served, page):
    markup = '<img src=x onerror=alert(1)><b id="made">\'&amp;`${1}`#/?' + "W" * 60
    key = {"orderId": markup, "customerId": markup}
    await served.send(
        [
            {**key, "id": markup, "op": "create", "currency": markup, markup: "</pre>"},
            {**key, "op": "modify", "target": markup, "amount": 1},
            {**key, "op": markup, "note": "abc\u202edef"},
        ]
    )
    await served.send(markup.encode())
    await page.set_viewport_size({"width": 360, "height": 700})

    async def shows_it_as_text(heading):
        await expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
        await expect(page.locator("main")).to_contain_text(markup)
        assert await page.locator("main img, #made").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    await page.goto(served.console)
    await shows_it_as_text("Overview")
    for name in ("Held keys", "Subqueues", "To-dos"):
        await page.get_by_role("navigation").get_by_text(name).click()
        await shows_it_as_text(name)
    await page.get_by_role("link", name="Unreadable message").click()
    await shows_it_as_text("Unreadable message")
    await page.get_by_role("navigation").get_by_text("Unreadables").click()
    await shows_it_as_text("Unreadables")
    await page.get_by_role("navigation").get_by_text("Keys", exact=True).click()
    await shows_it_as_text("Keys")
    await page.keyboard.press("/")
    await expect(page.get_by_role("searchbox", name="Search", exact=True)).to_be_focused()
    await page.keyboard.insert_text(markup)
    await page.keyboard.press("Enter")
    await shows_it_as_text("Results")
    await rows(page).get_by_role("link").click()
    await expect(region(page, "History")).to_be_visible()
    await shows_it_as_text(markup)
    await expect(region(page, "What blocks this key")).to_contain_text("abc\\u202edef")


async def test_the_printed_address_unlocks_reloads_and_tabs_and_its_token_stays_private(
    served, browser
):
    async with await browser.new_context() as context:
        page, tab, requests = await context.new_page(), await context.new_page(), []
        context.on("request", requests.append)
        await page.goto(served.console + "#token=ofAnEarlierServer")
        await expect(page.get_by_role("dialog")).to_contain_text("convoy serve printed")

        for opened, step in [
            (page, lambda: page.goto(served.address)),
            (page, page.reload),
            (tab, lambda: tab.goto(served.console)),
        ]:
            await step()
            await expect(opened.get_by_text("No key is held")).to_be_visible()
            await expect(opened.get_by_role("dialog")).to_have_count(0)

        sent = [(it.url, it.headers.get("referer")) for it in requests]
        assert served.token not in str([sent, page.url, await page.content()])
        assert await context.cookies() == []


async def test_the_function_key_is_asked_for_and_kept_only_in_memory(served, page):
    addresses = []

    async def as_azure_would(route):
        addresses.append(route.request.url)
        if route.request.headers.get("x-functions-key") == "s3cret":
            await route.continue_(headers={"x-functions-key": served.token})
        else:
            await route.fulfill(status=401)

    await page.route("**/api/convoy/**", as_azure_would)
    await page.goto(served.console + "/")
    await button(page, "Cancel").click()
    await button(page, "Enter a key").click()
    await page.get_by_label("Function key", exact=True).fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That key was not accepted.")).to_be_visible()
    await page.get_by_label("Function key", exact=True).fill("s3cret")
    await page.keyboard.press("Enter")

    await expect(page.get_by_text("No key is held")).to_be_visible()
    kept = [addresses, page.url, await page.context.storage_state(), await page.content()]
    assert "s3cret" not in str(kept)
    assert await page.evaluate("sessionStorage.length") == 0

    await page.route("**/api/convoy/**", lambda route: route.abort())
    await expect(page.get_by_role("status")).to_contain_text("The app did not answer")
    await expect(page.get_by_text("No key is held")).to_be_visible()


async def test_an_operator_works_through_the_other_kinds_of_trouble(served, page):
    await served.send([*order("A", "1,5"), *order("B", "2,5"), *order("C", "x")])
    await served.send(
        [*order("D", "1"), {"orderId": "D", "op": "modify", "target": 9, "amount": 7}]
    )
    await served.send(b'{"orderId": "D", "op": "add", "amount": 10')
    dialog = page.get_by_role("dialog")

    await page.goto(f"{served.console}#/held?error=comma")
    await expect(rows(page)).to_have_count(2)
    await page.get_by_role("link", name="A", exact=True).click()
    offered = region(page, "What blocks this key").get_by_role("button")
    await expect(offered).to_have_text(["Replace", "Skip", "Move"])  # a retry cannot help
    await button(page, "Move").click()
    await dialog.get_by_label("Subqueue").fill("later")
    await button(dialog, "Move it").click()
    await page.get_by_role("link", name="Subqueue later").click()
    await button(page, "Move").click()
    await button(dialog, "Move it").click()
    await expect(page.get_by_text("It is empty")).to_be_visible()
    await page.go_back()
    await button(page, "Skip").click()
    await button(dialog, "Skip it").click()
    await expect(region(page, "What blocks this key")).to_have_count(0)

    await page.goto(f"{served.console}#/todos?error=nothing")
    await page.get_by_role("link", name="Clear filters").click()
    await expect(page.get_by_label("Text contains")).to_have_value("")
    await page.get_by_role("link", name="Unreadable message").click()
    await expect(region(page, "About it")).to_be_visible()  # the list has a Correct of its own
    await button(page, "Correct").click()
    await dialog.get_by_label("Message").fill('{"orderId": "D", "op": "add", "amount": 10}')
    await button(dialog, "Correct it").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Corrected")

    await page.goto(f"{served.console}#/key?workflow=orders&key=D")
    await button(region(page, "Rejected"), "Correct").click()
    await dialog.get_by_label("Transaction").fill('{"op": "modify", "target": "t1", "amount": 7}')
    await button(dialog, "Correct it").click()
    await expect(region(page, "Summary")).to_contain_text("Total17")

    await page.goto(f"{served.console}#/")
    orders = page.locator("tr[data-id=orders]")
    await button(orders, "Pause").click()
    await button(dialog, "Pause").click()
    await button(orders, "Resume").click()
    await button(orders, "Trace").click()
    await expect(page.get_by_text(re.compile("orders consumer in \\d+ ms"))).to_be_visible()


async def test_a_devices_activity_is_drawn_clearly_and_takes_an_operator_op(served, page):
    await served.send(
        [
            {"deviceId": "M", "op": "register", "commissioned": False},
            {"deviceId": "M", "op": "command", "id": "c1", "command": "remoteDisconnect"},
        ]
    )

    await page.goto(f"{served.console}#/key?{urlencode({'workflow': 'devices', 'key': 'M'})}")
    await expect(page.locator(".state.current text")).to_have_text("Validation error")
    boxes = [await box.bounding_box() for box in await page.locator(".state rect").all()]
    assert len(boxes) == 12
    assert not any(overlap(a, b) for at, a in enumerate(boxes) for b in boxes[:at])
    await page.set_viewport_size({"width": 900, "height": 700})
    cards = [await region(page, name).bounding_box() for name in ("Lifecycle", "History")]
    assert cards[0]["y"] < cards[1]["y"]
    await button(region(page, "Entities"), "Discard").click()
    await button(page.get_by_role("dialog"), "Apply it").click()

    await expect(page.locator(".state.current text")).to_have_text("Discarded")
    await expect(button(page, "Discard")).to_have_count(0)


async def test_a_long_list_is_paged_from_its_top_and_its_bulk_action_can_be_cancelled(served, page):
    await served.send([each for n in range(101) for each in order(f"K{n}", "x")])
    sending, cancelled, sent = asyncio.Event(), asyncio.Event(), []

    async def slowly(route):
        if not route.request.post_data_json.get("preview"):
            sent.append(route.request)
            sending.set()
            await cancelled.wait()
        await route.continue_()

    await page.route("**/api/convoy/bulk", slowly)
    await page.goto(f"{served.console}#/held")
    await page.get_by_role("link", name="Next page").click()
    await expect(page.get_by_role("link", name="First page")).to_be_visible()
    await expect(page.locator("tbody tr").first).to_be_in_viewport()
    await button(region(page, "Causes"), "Skip").click()
    await button(page.get_by_role("dialog"), "Skip all").click()
    await sending.wait()
    await button(page, "Cancel").click()
    cancelled.set()

    await expect(page.get_by_text("100 done, stopped before the other 1.")).to_be_visible()
    assert len(sent) == 1


async def test_erasing_names_the_customer_and_an_erased_key_offers_no_correction(served, page):
    await served.send(order("A", "1", customerId="acme"))
    key = "workflow=orders&key=A&customer=acme"

    await page.goto(f"{served.console}#/key?{key}")
    await button(page, "Erase").click()
    await (
        page.get_by_role("dialog", name="Erase A of customer acme?").locator("input").fill("erase")
    )
    await button(page, "Erase for good").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Erased")
    await served.send({"orderId": "A", "customerId": "acme", "op": "add", "amount": 2})

    for place in (f"subqueue?{key}&name=rejected", f"key?{key}"):
        await page.goto(f"{served.console}#/{place}")
        await expect(button(page, "Dismiss")).to_be_visible()
        await expect(button(page, "Correct")).to_have_count(0)


def overlap(a, b):
    spans = (("x", "width"), ("y", "height"))
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in spans)
