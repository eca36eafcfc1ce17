"""The embedded app, served on loopback in real time."""

import asyncio
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest

from convoy.core import jsontext
from convoy.local.embedded import Embedded, open_embedded
from convoy.local.http import LocalHttp
from convoy.local.loader import load_app
from convoy.operate.serve import serve
from convoy.ports import Message
from tests.support.browser import new_page

_message_ids = count()


class Served(NamedTuple):
    embedded: Embedded
    address: str
    """As it is printed."""

    @property
    def console(self):
        return self.address.partition("#")[0]

    @property
    def token(self):
        return self.address.partition("#token=")[2]

    @property
    def origin(self):
        return self.console.removesuffix("/api/console")

    async def send(self, body):
        body = body if isinstance(body, bytes) else jsontext.write(body)
        await self.embedded.broker.send("ledger", [Message(body, f"m{next(_message_ids)}", "test")])
        await self.embedded.host.until_idle()


@pytest.fixture
def data():
    """The served app's folder. With None it is kept in memory."""


@pytest.fixture
def own():
    """A Convoy to serve in place of the bundled app's."""


@pytest.fixture
async def served(data, own):
    app = load_app(Path(__file__).parents[2], own)
    async with open_embedded(app, data, outside=LocalHttp()) as embedded:
        ready = asyncio.get_running_loop().create_future()
        serving = asyncio.create_task(serve(embedded, 0, ready.set_result))
        yield Served(embedded, await asyncio.wait_for(ready, 30))
        serving.cancel()
        await asyncio.wait([serving])


@pytest.fixture
async def page(served):
    problems = []
    async with new_page() as page:
        page.on("pageerror", problems.append)
        page.on("console", lambda m: "Failed to load" in m.text or problems.append(m.text))
        page.on("request", lambda r: r.url.startswith(served.origin) or problems.append(r.url))
        await page.goto(served.address)
        await page.get_by_text("No key is held").wait_for()
        await page.goto("about:blank")
        yield page
    assert problems == []
