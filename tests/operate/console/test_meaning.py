"""The bundled app: what its keys mean, how they are found, and what a dialog says will follow."""

from playwright.async_api import expect

from tests.operate.browsing import button, in_one_loop, region, rows, toast
from tests.operate.desk import order

pytestmark = in_one_loop


def command(id, name, **fields):
    return {"deviceId": "M", "op": "command", "id": id, "command": name, **fields}


async def test_each_of_a_meters_commands_can_be_opened_and_has_its_own_actions(served, page):
    later = [
        command(f"c{n}", "remoteConnect", effectiveAt=f"21{n:02}-01-01T00:00Z")
        for n in range(24, 0, -1)
    ]
    register = {"deviceId": "M", "op": "register", "headEnd": "read-only"}
    await served.send([{**register, "headEnd": "default"}, *later, register])
    await served.send(command("off", "remoteDisconnect"))
    await page.goto(f"{served.console}#/key?workflow=devices&key=M")
    commands = region(page, "Entities").get_by_role("listitem")

    await expect(commands).to_have_count(25)
    await expect(commands.first.get_by_role("button")).to_have_text(["Discard", "Send now"])
    await expect(commands.last.get_by_role("button")).to_have_text(["Retry", "Discard"])
    await commands.get_by_role("link", name="c1", exact=True).click()
    await expect(region(page, "Lifecycle")).to_contain_text("activity c1")
    await button(region(page, "To-dos"), "Discard").click()
    dialog = page.get_by_role("dialog", name="Apply “Discard” to activity off in M?")
    await expect(dialog).to_contain_text("remoteDisconnect")
    await expect(dialog.get_by_role("textbox")).to_have_count(0)
    await button(dialog, "Apply it").click()

    await expect(commands).to_have_count(24)
    await expect(commands.filter(has_text="remoteDisconnect")).to_have_count(0)
    await expect(button(page, "Retry all")).to_have_count(0)
    await page.goto(f"{served.console}#/key?workflow=devices&key=M&entity=activity/none")
    await expect(page.get_by_role("status")).to_be_hidden()
    await expect(page.get_by_role("alert")).to_contain_text("has no entity")


async def test_a_meters_power_is_unknown_after_a_disconnect_that_is_not_confirmed(served, page):
    await served.send({"deviceId": "M", "op": "register", "headEnd": "test-silent"})
    await page.goto(f"{served.console}#/keys?workflow=devices")
    await expect(rows(page)).to_contain_text(["Power: On"])
    await served.send(command("off", "remoteDisconnect"))

    await rows(page).get_by_role("link").click()

    await expect(region(page, "Summary")).to_contain_text("PowerUnknown")
    await page.goto(f"{page.url}&entity=device/M")
    await expect(region(page, "Device").get_by_text("Connected")).to_be_hidden()


async def test_one_box_finds_a_key_whose_page_has_its_lines_and_its_history(served, page):
    lines = order("PO-2401", *["1"] * 60, customerId="C-1003")
    lines[1]["description"] = "Brass screws"
    poisoned = [*order("PO-7"), {"orderId": "PO-7", "id": "poison-1", "op": "append"}]
    gone = [*order("PO-8"), {"orderId": "PO-8", "id": "done-1", "op": "delete"}]
    await served.send([*lines, *poisoned, *gone])
    await page.goto(f"{served.console}#/keys")
    await expect(rows(page)).to_have_count(3)
    await page.get_by_label("State").select_option("deleted")
    await expect(rows(page)).to_contain_text(["PO-8"])
    await expect(rows(page)).to_have_count(1)

    wanted = {"poison-1": "PO-7", "2401": "PO-2401", "done-1": "PO-8", "c-1003 ": "PO-2401"}
    for text, found in {**wanted, "PO-2401": "PO-2401"}.items():
        await page.get_by_role("searchbox", name="Search", exact=True).fill(text)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", level=1)).to_contain_text(text.strip())
        await expect(page.locator(".pager")).to_contain_text("of 1")
        await expect(rows(page).get_by_role("link")).to_have_text([found])
    await rows(page).get_by_role("link").click()

    await expect(rows(page, "Lines").first).to_have_text("t1Brass screws1")
    history = region(page, "History")
    await expect(history.locator("summary").first).to_have_text("addt60Appliedamount 1")
    await history.get_by_role("link", name="From the start").click()
    await expect(history.locator("summary").first).to_contain_text("create")


async def test_a_dialog_names_its_key_says_what_follows_and_leaves_with_its_page(served, page):
    gap = [{**it, "sequence": n} for n, it in zip((1, 5), order("G", "1"), strict=True)]
    await served.send([*gap, *order("S", "x", "2"), {"orderId": "S", "id": "pay", "op": "submit"}])
    dialog = page.get_by_role("dialog")

    await page.goto(f"{served.console}#/key?workflow=orders&key=G")
    await button(page, "Skip").click()
    await expect(dialog).to_contain_text("in G?Sequences 2 to 4 are missing")
    await button(dialog, "Cancel").click()
    await page.goto(f"{served.console}#/key?workflow=orders&key=S")
    await button(page, "Skip").click()
    await expect(dialog.get_by_role("heading")).to_have_text("Skip t1 in S?")
    await expect(dialog.get_by_role("listitem")).to_have_text(["add t2", "submit pay"])
    await button(dialog, "Cancel").click()
    await button(page, "Erase").click()
    await expect(dialog).to_contain_text("3 waiting transactions, which will never apply")
    await page.go_back()

    await expect(page.get_by_role("heading", level=1)).to_contain_text("G")
    await expect(dialog).to_have_count(0)


async def test_unreadables_are_listed_and_a_correction_leads_to_what_it_became(served, page):
    await served.send(b"Dear Sirs")
    await served.send(b'{"orderId": "A", "op": "add", "amount": 10')
    await page.goto(f"{served.console}#/unreadables")
    await page.get_by_role("link", name='"amount": 10').click()
    await button(page, "Correct").click()
    await page.get_by_role("textbox", name="Message").fill(
        '{"orderId": "A", "op": "add", "amount": 10}'
    )
    await button(page, "Correct it").click()

    became = rows(page, "What it became")
    await expect(became).to_contain_text("Rejected")  # the order was never created
    await expect(toast(page, "good")).to_have_count(0)
    await became.get_by_role("link", name="A").click()
    await expect(region(page, "Rejected")).to_be_visible()
    await page.get_by_role("link", name="Unreadables").click()
    await expect(rows(page)).to_contain_text(["Correctedby Ann", "Dear Sirs"])
    await page.get_by_role("link", name="Open 1").click()
    await expect(rows(page)).to_have_count(1)
