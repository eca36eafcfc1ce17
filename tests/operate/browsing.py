"""Finding things on the console's pages."""

from playwright.async_api import expect

expect.set_options(timeout=30_000)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)
