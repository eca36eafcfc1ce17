"""Others' queues, fed by Microsoft's SDK and read by two instances whose connections are cut.

Each instance has the production adapters, and its own proxies to the AMQP front and to Azurite.
Only the receiving, which on Azure is the .NET host's work, is done by the embedded host.
"""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusClient
from msgspec.structs import replace

from convoy import Context, Convoy, Incoming
from convoy.azure import connected
from convoy.azure.bus import AzureBus
from convoy.azure.receiving import receive
from convoy.core.execution.view import KeyView
from convoy.core.keys import Key
from convoy.local.embedded import queues_of
from convoy.local.host import Host
from convoy.local.listener import as_trigger_message
from convoy.local.loader import load_app
from convoy.ports import QueueOptions
from convoy.producer import Producer
from convoy.runtime.sources.whole_queue import delivery_of
from functions.orders import orders
from tests.engine.kit import create
from tests.support import amqp_front
from tests.support.azurite import Azurite
from tests.support.proxy import Proxy

ROOT = Path(__file__).parents[2]
# Few enough that neither instance can take all the work.
SESSIONS = {"AzureFunctionsJobHost__extensions__serviceBus__maxConcurrentSessions": "2"}


@asynccontextmanager
async def two_instances(convoy, azurite):
    app, table = load_app(ROOT, convoy, settings=SESSIONS), azurite.settings()["CONVOY_TABLE"]
    async with asyncio.timeout(120), AsyncExitStack() as stack:
        enter = stack.enter_async_context
        front = await enter(amqp_front.namespace(queues_of(app)))
        client = await enter(ServiceBusClient.from_connection_string(front.connection_string))
        instances = []
        for _ in range(2):
            to_bus, to_tables = await enter(Proxy(front.port)), await enter(Proxy(azurite.port))
            settings = {
                **app.settings,
                **Azurite(to_tables.port).settings(),
                "CONVOY_TABLE": table,
                "ServiceBusConnection": amqp_front.connection_string(to_bus.port),
            }
            backend = await enter(connected(settings))
            host = await enter(Host(app, front.bus, backend, timers=False).running())
            instances.append(SimpleNamespace(host=host, to_bus=to_bus, to_tables=to_tables))
        yield SimpleNamespace(
            front=front, client=client, instances=instances, admin=convoy.admin(backend)
        )


async def feed_through_trouble(site, queue, messages):
    for it in site.instances:
        it.to_bus.lose_response(to=b'"type":"pack"')
        it.to_tables.lose_response(to=b"If-Match")
    proxies = cycle([proxy for it in site.instances for proxy in (it.to_bus, it.to_tables)])
    async with site.client.get_queue_sender(queue) as sender:
        for at in range(0, len(messages), 12):
            await sender.send_messages(messages[at : at + 12])
            await asyncio.sleep(0.2)
            await next(proxies).cut()
    for it in site.instances:
        await it.host.until_idle(5)

    for it in site.instances:
        [reader] = (each for each in it.host.listeners if each.path == queue)
        assert reader.completed and it.to_bus.responses_lost and it.to_bus.connections_made > 1
    assert any(it.to_tables.responses_lost for it in site.instances)
    assert not any(await site.front.bus.depth(queue))


async def test_a_handler_posts_each_sessions_messages_in_order_and_once(azurite):
    convoy, calls = Convoy(), []

    @convoy.handler("erp", queue="postings")
    async def post(posting: dict, context: Context) -> None:
        calls.append((posting["account"], posting["n"], context.idempotency_key))

    accounts = [f"Acct-{n}" for n in range(6)]
    messages = [
        ServiceBusMessage(json.dumps({"account": account, "n": n}), session_id=account)
        for n in range(8)
        for account in accounts
    ]
    async with two_instances(convoy, azurite) as site:
        await feed_through_trouble(site, "postings", messages)
        heads = [(await site.admin.load(Key("erp", it.lower()))).head for it in accounts]

    assert [(it.transactions, it.todos) for it in heads] == [(8, 0)] * 6
    for account in accounts:
        # A call whose commit was cut off is made again, with its key, before any later one.
        made = [n for of, n, _ in calls if of == account]
        assert made == sorted(made)
        assert [n for of, n, _ in dict.fromkeys(calls) if of == account] == [*range(8)]
    assert len({key for *_, key in calls}) == len(messages)


async def test_a_source_keeps_the_whole_order_of_a_queue_with_no_sessions(azurite):
    convoy = Convoy([orders])

    @convoy.source("shop", queue="shop-events", sessions=False)
    def read(message: Incoming) -> dict:
        event = message.json()
        order, net = event["data"]["order"], event["data"]["net"]
        return {"id": event["id"], "orderId": order, "op": "add", "amount": net}

    events = [{"id": f"e{n}", "data": {"order": "AB"[n % 2], "net": 0.1}} for n in range(48)]
    async with two_instances(convoy, azurite) as site:
        async with Producer.connect(site.front.connection_string, ledger="shop") as producer:
            await producer.send([create(order=order) for order in "AB"])
        await site.instances[0].host.until_idle()
        site.instances[0].to_bus.latency = 0.05  # so that the other would overtake it
        messages = [ServiceBusMessage(json.dumps(event)) for event in events]
        await feed_through_trouble(site, "shop-events", messages)

        for order, own in ("A", events[::2]), ("B", events[1::2]):
            state = await site.admin.load(Key("orders", order))
            line = await KeyView(state, orders).export()
            assert line["applied"] == ["create", *(event["id"] for event in own)]
            assert (line["total"], line["rejected"], state.head.todos) == ("2.4", [], 0)


async def test_a_peek_shows_a_message_as_its_trigger_is_given_it():
    """Or one message would get two ids, and apply twice."""
    sent = [
        ServiceBusMessage(b"\xff\x00"),
        ServiceBusMessage("é", message_id="Käse/1", session_id="S"),
        ServiceBusMessage(b"", correlation_id="c", application_properties={"type": "é"}),
    ]
    async with (
        asyncio.timeout(60),
        amqp_front.namespace({"events": QueueOptions(sessions=False)}) as front,
        ServiceBusClient.from_connection_string(front.connection_string) as client,
        AzureBus({"ServiceBusConnection": front.connection_string}) as bus,
    ):
        await client.get_queue_sender("events").send_messages(sent)
        held = [await front.bus.receive(await front.bus.accept("events")) for _ in sent]
        given = [(await receive(as_trigger_message(it))).delivery for it in held]
        peeked = [*map(delivery_of, await bus.peek("events"))]

    assert [(it.id, it.number) for it in given] == [
        (it.message_id, number) for number, it in enumerate(sent, 1)
    ]
    for one, other in zip(peeked, given, strict=True):
        assert replace(one, at=0) == replace(other, at=0)
        assert abs(one.at - other.at) < 0.002  # AMQP's times are in milliseconds
