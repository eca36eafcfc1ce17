"""Many keys in trouble: counts, causes, filters, pages, and actions on all that is shown."""

import pytest
from playwright.async_api import expect

from convoy import Convoy
from convoy.operate.paging import every
from tests.operate.browsing import button, in_one_loop, region, rows, toast
from tests.operate.jobs import declined, job, jobs, timed_out

pytestmark = in_one_loop


@pytest.fixture
def service():
    return {"up": False}


@pytest.fixture
def own(service):
    return Convoy([jobs(service)])


async def held(served):
    return {it.key.id async for it in every(served.operations.overview.held)}


async def test_a_small_cause_and_a_rare_role_show_beside_fifteen_hundred(served, page):
    await served.send(timed_out(750))
    await served.send(timed_out(750, 750))
    await served.send([*declined(20), *[{"jobId": f"z{n}", "op": "flag"} for n in range(3)]])

    await page.goto(served.console)
    await expect(region(page, "Concerns")).to_contain_text("1,520 keys are held")
    await page.goto(f"{served.console}#/held")
    causes = rows(page, "Causes")
    await expect(causes).to_contain_text(["job … timed out", "card … was declined"])
    await expect(causes.locator(".count")).to_have_text(["1,500", "20"])
    await rows(page).filter(has_text="timed out").first.get_by_role("link").click()
    await page.get_by_role("link", name="Others like it").click()
    await expect(page.locator(".pager")).to_contain_text("of 1,500")

    await page.goto(f"{served.console}#/todos")
    await page.get_by_label("Role").select_option("finance")
    await expect(rows(page)).to_have_count(3)
    await button(region(page, "Causes"), "Close").click()
    await button(page.get_by_role("dialog", name="Close 3 to-dos?"), "Close all").click()
    await expect(toast(page, "good")).to_have_text("Close: 3 done.")


async def test_retry_all_takes_what_was_typed_and_counted_and_nothing_else(served, page, service):
    await served.send([*timed_out(30), *declined(20)])
    await page.goto(f"{served.console}#/held")
    await expect(rows(page)).to_have_count(50)

    await page.get_by_label("Reason contains").fill("declined ")
    await button(page, "Retry all").click()
    dialog = page.get_by_role("dialog", name="Retry 20 keys?")
    await button(dialog, "Retry all").click()
    await expect(toast(page, "bad")).to_have_text("Retry: 20 failed again.")
    await button(page, "Retry all").click()
    await expect(dialog).to_be_visible()
    await served.send(declined(7, 20))
    service["up"] = True
    await button(dialog, "Retry all").click()

    await expect(toast(page, "good")).to_have_text("Retry: 20 applied.")
    assert await held(served) == {it["jobId"] for it in (*timed_out(30), *declined(7, 20))}
    await page.get_by_label("Reason contains").fill(" ")
    await expect(rows(page)).to_have_count(37)
    await page.goto(f"{served.console}#/held?error=+&customer=+")
    await expect(rows(page)).to_have_count(37)


async def test_each_group_is_corrected_moved_or_dismissed_as_one(served, page):
    await served.send(
        [*timed_out(3), *declined(2), job("R-1", refusal="no 1"), job("R-2", refusal="no 2")]
    )
    await page.goto(f"{served.console}#/todos")
    dialog = page.get_by_role("dialog")

    def group(text):
        return rows(page, "Causes").filter(has_text=text)

    await button(group("timed out"), "Replace").click()
    await dialog.get_by_label("Fields").fill('{"error": null}')
    await button(dialog, "Preview").click()
    await button(page.get_by_role("dialog", name="Replace 3 keys?"), "Replace all").click()
    await expect(toast(page, "good")).to_have_text("Replace: 3 applied.")
    await button(group("declined"), "Move").click()
    await dialog.get_by_label("Subqueue").fill("later")
    await button(dialog, "Preview").click()
    await button(dialog, "Move all").click()
    await button(group("no …"), "Dismiss").click()
    await button(dialog, "Dismiss all").click()

    await expect(page.get_by_text("Nothing to do")).to_be_visible()
    await page.goto(f"{served.console}#/subqueues?name=later")
    await expect(page.locator(".pager")).to_contain_text("of 2")


@pytest.mark.parametrize("place", ["todos", "unreadables"])
async def test_a_group_of_unreadables_is_dismissed_as_it_was_counted(served, page, place):
    for body in (b"Dear Sirs", b"Dear Bo", b"Dear Cy", b'{"op":"run"}'):
        await served.send(body)
    await page.goto(f"{served.console}#/{place}")
    await expect(rows(page, "Causes").locator(".count")).to_have_text(["3", "1"])

    await button(rows(page, "Causes").first, "Dismiss").click()
    dialog = page.get_by_role("dialog", name="Dismiss 3 unreadable messages?")
    await expect(dialog).to_contain_text("Dear Sirs")
    await served.send(b"Dear Di")
    await button(dialog, "Dismiss all").click()

    await expect(toast(page, "good")).to_have_text("Dismiss: 3 done.")
    left = (await served.operations.unreadables.open()).items
    assert {it.excerpt for it in left} == {"Dear Di", '{"op":"run"}'}
    await rows(page, "Causes").first.locator(".count a").click()
    await expect(page.locator(".pager")).to_contain_text("of 1")


async def test_each_todo_has_its_actions_which_leave_a_later_blocker_alone(served, page):
    await served.send(
        [
            *(job("A", id=id, error="down") for id in ("a1", "a2")),
            *(job("R", id=id, refusal="no") for id in ("r1", "r2")),
        ]
    )
    await served.send(b"Dear Sirs")
    await page.goto(f"{served.console}#/todos")
    other, dialog = served.operations, page.get_by_role("dialog")

    def todo(text):
        return rows(page).filter(has_text=text)

    await expect(todo("a1").get_by_role("button")).to_have_text(
        ["Retry", "Replace", "Skip", "Move"]
    )
    await expect(rows(page, "Causes")).to_have_count(3)
    await page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")  # no refresh
    await other.actions.receipt(await other.actions.skip(other.key("jobs", "A")))
    await served.embedded.host.until_idle()
    await button(todo("a1"), "Skip").click()
    await expect(toast(page, "bad")).to_contain_text("has changed since it was shown")

    for text, action, title in (
        ("a2", "Skip", "Skip a2 in A?"),
        ("r2", "Dismiss", "Dismiss r2 in R?"),
        ("Dear Sirs", "Dismiss", "Dismiss this message?"),
    ):
        await button(todo(text), action).click()
        await expect(dialog.get_by_role("heading")).to_have_text(title)
        await button(dialog, f"{action} it").click()
        await expect(todo(text)).to_have_count(0)
    await expect(rows(page)).to_contain_text(["'r1' was rejected"])


async def test_a_list_has_a_way_back_and_falls_back_when_its_page_empties(served, page, service):
    await served.send(timed_out(105))
    await page.goto(f"{served.console}#/held")
    pager = page.locator(".pager")
    for link, shows in (("Next page", "51"), ("Next page", "101"), ("Previous page", "51")):
        await pager.get_by_role("link", name=link).click()
        await expect(pager.locator("span")).to_contain_text(f"{shows}\N{EN DASH}")
    await expect(pager).to_contain_text("of 105")

    service["up"] = True
    for it in [it async for it in every(served.operations.overview.held)][50:]:
        await served.operations.actions.retry(it.key.key)

    await expect(pager).to_have_text("1\N{EN DASH}50 of 50")
    await expect(rows(page)).to_have_count(50)


async def test_a_failure_is_said_and_spoils_no_other_operators_correction(served, page):
    await served.send([job("A", id="a", error="down"), job("B", id="b", error="x" * 600)])
    other, dialog = served.operations, page.get_by_role("dialog")
    await page.goto(f"{served.console}#/key?workflow=jobs&key=A")
    began = region(page, "What blocks this key").locator("time").first
    since = await began.get_attribute("datetime")

    await button(page, "Retry").click()
    await expect(toast(page, "bad")).to_contain_text("but it holds the key again")
    await expect(began).to_have_attribute("datetime", since)
    await button(page, "Replace").click()
    await other.actions.receipt(await other.actions.retry(other.key("jobs", "A")))
    await dialog.get_by_label("Transaction").fill('{"op": "run", "refusal": "not today"}')
    await button(dialog, "Replace it").click()
    await expect(toast(page, "bad")).to_contain_text("but it was rejected: not today")

    await page.goto(f"{served.console}#/key?workflow=jobs&key=B")
    reason = region(page, "What blocks this key").locator(".reason")
    await expect(reason.locator("p")).to_be_hidden()
    await reason.click()
    await expect(reason.locator("p")).to_be_visible()
    await button(page, "Replace").click()
    await expect(dialog).to_be_visible()
    await other.actions.receipt(await other.actions.skip(other.key("jobs", "B")))
    await button(dialog, "Replace it").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("The last to act was Bo, who set 'b'")


async def test_sends_are_listed_while_they_wait_and_link_both_ends(served, page):
    await served.send({"jobId": "A", "id": "t1", "op": "tell"})
    await page.goto(f"{served.console}#/sends")
    await expect(rows(page)).to_contain_text(["due in 2 d"])
    await rows(page).get_by_role("link", name="A", exact=True).click()
    await expect(region(page, "Sends that wait")).to_contain_text("To jobs far")
    await region(page, "History").get_by_role("link", name="jobs near").click()
    await expect(region(page, "History")).to_contain_text("Sent by jobs A, for t1")
