"""What is learnt in the console holds at the command line."""

from playwright.async_api import expect

from convoy.operate.cli import GROUPS
from tests.operate.browsing import in_one_loop
from tests.operate.desk import order

pytestmark = in_one_loop

COMMANDS = {name for _, commands in GROUPS.values() for name in commands}


async def test_each_button_and_its_confirmation_carry_the_name_of_a_command(served, page):
    gap = [{**it, "sequence": n} for n, it in zip((1, 5), order("G", "1"), strict=True)]
    rejected = {"orderId": "P", "id": "r", "op": "modify", "target": "none", "amount": 1}
    create, poison = order("P", "x")
    await served.send([*gap, create, rejected, poison])
    await served.send(b"Dear Sirs")
    [message] = (await served.operations.unreadables.open()).items
    offered = {
        "key?workflow=orders&key=G": ["Erase", "Skip"],
        "key?workflow=orders&key=P": ["Erase", "Replace", "Skip", "Move", "Correct", "Dismiss"],
        f"unreadable?id={message.id}": ["Correct", "Dismiss", "Erase"],
        "workflow?name=orders": ["Trace", "Pause"],
    }
    buttons, dialog = page.locator("main").get_by_role("button"), page.get_by_role("dialog")

    for address, names in offered.items():
        await page.goto(f"{served.console}#/{address}")
        await expect(buttons).to_have_text(names)
        for shown in await buttons.all():
            name = await shown.inner_text()
            assert name.lower() in COMMANDS
            if name != "Trace":  # which asks nothing first
                await shown.click()
                await expect(dialog.get_by_role("heading")).to_contain_text(name)
                await expect(dialog.locator("[type=submit]")).to_contain_text(name)
                await page.keyboard.press("Escape")
                await expect(dialog).to_have_count(0)
