"""The whole app on its production adapters, over a network that keeps failing.

Microsoft's Python and JavaScript SDKs send the ledgers. The functions reach the bus through the
SDK and the AMQP front, Azurite through the Tables SDK, and the stand-ins through aiohttp. Only the
receiving, which on Azure is the .NET host's work, is done by the embedded host.
"""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from azure.data.tables.aio import TableClient

from convoy.azure import connected
from convoy.core.execution.view import KeyView
from convoy.core.keys import Key
from convoy.local.embedded import queues_of
from convoy.local.host import Host
from convoy.local.loader import load_app
from convoy.operate.actions import Actions
from convoy.producer import Producer
from convoy.runtime.admin import Admin
from tests.engine.kit import add, create, tx
from tests.support import amqp_front, javascript
from tests.support.azurite import Azurite
from tests.support.proxy import Proxy
from tests.support.web import serving

ROOT = Path(__file__).parents[2]


@pytest.fixture
async def site(azurite):
    app = load_app(ROOT)

    async def stand_ins(request):
        url, body = str(request.url), await request.read()
        answer = await host.call(request.method, url, dict(request.headers), body)
        return web.Response(status=answer.status_code, body=answer.get_body())

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        front = await enter(amqp_front.namespace(queues_of(app)))
        to_bus, to_tables = await enter(Proxy(front.port)), await enter(Proxy(azurite.port))
        outside = f"http://127.0.0.1:{await enter(serving(stand_ins))}/api/stand-in"
        settings = {
            **app.settings,
            **Azurite(to_tables.port).settings(),
            "ServiceBusConnection": amqp_front.connection_string(to_bus.port),
            "PAYMENTS_URL": f"{outside}/payments",
            "HEAD_END_URL": f"{outside}/head-end",
        }
        backend = await enter(connected(settings))
        host = await enter(Host(app, front.bus, backend, timers=False).running())
        engine = app.convoy.engine(backend)

        async def export(workflow, id):
            loaded = await engine.repository.load(Key(workflow, id))
            return await KeyView(loaded.state, engine.workflows[workflow]).export()

        async def settle():
            async with asyncio.timeout(120):
                await host.until_idle(5)

        yield SimpleNamespace(
            front=front,
            to_bus=to_bus,
            to_tables=to_tables,
            table=settings["CONVOY_TABLE"],
            actions=Actions(Admin(engine), "the test"),
            export=export,
            settle=settle,
        )


async def test_orders_polling_a_held_key_and_a_device_command_all_come_out_right(site):
    orders = [f"PO/{n}" for n in range(12)]
    from_python = [create(order=order) for order in orders]
    from_python += [add(f"a{n}", "0.10", order) for n in range(5) for order in orders]
    from_python += [tx("s", "submit", order, responseQueue="replies") for order in orders]
    from_javascript = [
        [create(order="Käse"), add("bad", "1,5", "Käse"), add("next", 2, "Käse")],
        {"id": "r", "deviceId": "M-7", "op": "register"},
        {"id": "c", "deviceId": "M-7", "op": "command", "command": "remoteDisconnect"},
    ]
    for marker in (b'"type":"pack"', b'"type":"wake"', b'"state":"paid"'):
        site.to_bus.lose_response(to=marker)
    for marker in (b'"RowKey": "head"', b"If-Match", b"If-Match"):
        site.to_tables.lose_response(to=marker)

    address = site.front.connection_string
    await javascript.send_ledger(address, "js", [json.dumps(m).encode() for m in from_javascript])
    async with Producer.connect(address, ledger="python") as producer:
        for at in range(0, len(from_python), 21):
            await producer.send(from_python[at : at + 21])
            await asyncio.sleep(0.1)
            await (site.to_bus if at % 2 else site.to_tables).cut()
    await site.settle()

    for order in orders:
        line = await site.export("orders", order)
        assert (line["state"], line["total"], line["rejected"]) == ("paid", "0.50", [])
        assert line["applied"] == ["create", "a0", "a1", "a2", "a3", "a4", "s"]
    replies = {m.id: json.loads(m.body) for m in await site.front.bus.take("replies", 1000)}
    assert sorted(r["orderId"] for r in replies.values() if r["state"] == "paid") == sorted(orders)
    [activity] = (await site.export("devices", "M-7"))["activities"]
    assert (activity["id"], activity["state"]) == ("c", "completed")
    assert (await site.export("orders", "Käse"))["waiting"] == ["bad", "next"]

    await site.actions.replace(Key("orders", "Käse"), {"op": "add", "amount": "1.5"})
    await site.settle()
    line = await site.export("orders", "Käse")
    assert (line["applied"], line["total"]) == (["create", "bad", "next"], "3.5")
    assert site.to_bus.responses_lost >= 2 and site.to_tables.responses_lost >= 2


async def test_a_key_that_spills_over_many_rows_is_erased_from_all_of_them(site, azurite):
    async def stored():
        async with TableClient.from_connection_string(azurite.connection_string, site.table) as t:
            return [
                b"".join(v for v in row.values() if type(v) is bytes)
                async for row in t.list_entities()
            ]

    lines = [add(f"a{n}", description=f"SECRET {n} " * 10) for n in range(1500)]
    big = add("big", description="SECRET" * 30_000)
    async with Producer.connect(site.front.connection_string, ledger="shop") as producer:
        await producer.send([create(), *lines, big, add("bad", "SECRET")])
    await site.settle()
    assert (await site.export("orders", "A"))["total"] == "1501"
    assert sum(b"SECRET" in row for row in await stored()) > 10

    await site.actions.erase(Key("orders", "A"))
    await site.settle()
    assert (await site.export("orders", "A"))["state"] == "erased"
    assert not any(b"SECRET" in row for row in await stored())
