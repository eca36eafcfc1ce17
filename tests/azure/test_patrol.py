"""Bodies that no trigger can take, sent by Microsoft's SDK and recovered through it."""

import asyncio
import json
import os
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from azure.servicebus.aio import ServiceBusClient
from azure.servicebus.amqp import AmqpAnnotatedMessage

from convoy import Convoy, errors
from convoy.azure.bus import AzureBus
from convoy.core.keys import Key
from convoy.local.database import Database
from convoy.local.embedded import queues_of
from convoy.local.host import Host
from convoy.local.http import LocalHttp
from convoy.local.loader import load_app
from convoy.local.store import LocalStore
from convoy.ports import Backend, QueueOptions
from convoy.runtime import patience
from tests.support import amqp_front


def as_jms_sends_it(key):
    properties = {"message_id": f"ID:{key}", "group_id": key}
    return AmqpAnnotatedMessage(value_body=json.dumps({"key": key}), properties=properties)


async def test_text_values_are_read_from_the_ledger_and_from_a_subscription():
    convoy = Convoy()
    convoy.handler("own")(lambda body, context: None)
    convoy.handler("erp", key="key", topic="postings", subscription="erp")(
        lambda body, context: None
    )
    app = load_app(Path(__file__).parents[2], convoy)
    queues = queues_of(app) | {"ledger": QueueOptions(max_deliveries=3)}

    with closing(Database()) as database:
        async with (
            asyncio.timeout(90),
            amqp_front.namespace(queues) as front,
            AzureBus({"ServiceBusConnection": front.connection_string}) as bus,
            ServiceBusClient.from_connection_string(front.connection_string) as client,
        ):
            backend = Backend(bus, LocalStore(database), LocalHttp(), time.time, app.settings)
            async with Host(app, front.bus, backend, timers=False).running() as host:
                await client.get_topic_sender("postings").send_messages(as_jms_sends_it("A"))
                await client.get_queue_sender("ledger").send_messages(as_jms_sends_it("B"))
                while front.bus.deaths.total() < 2:
                    await asyncio.sleep(0.05)
                await host.fire_timers("dead_letter_patrol")
                await host.until_idle()

            admin = app.convoy.admin(backend)
            for key in Key("erp", "A"), Key("own", "B"):
                head = (await admin.load(key)).head
                assert (head.hold, bool(head.latest_applied)) == (None, True)
            assert not any([any(await front.bus.depth(queue)) for queue in front.bus.deaths])


async def test_an_app_with_no_table_setting_leaves_a_memo_of_its_first_message(monkeypatch):
    convoy = Convoy()
    convoy.handler("erp", queue="postings")(lambda body, context: None)
    app = load_app(Path(__file__).parents[2], convoy)
    [source] = [it for it in app.functions if it.name == "erp_source"]
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0)

    async with asyncio.timeout(30), amqp_front.namespace(queues_of(app)) as front:
        monkeypatch.setattr(os, "environ", {"ServiceBusConnection": front.connection_string})
        for _ in range(2):
            with pytest.raises(errors.Misconfigured, match="TablesConnection"):
                await source.call(message=SimpleNamespace(sequence_number=7))
        [memo] = await front.bus.take("erp", 2)
    assert json.loads(memo.body)["number"] == 7
