"""Stands where the Functions host does, in front of Microsoft's Python runtime.

Run on Python 3.13 in an app's folder, it has the runtime index the app and invoke its triggers on
an in-memory bus and store, and prints what came of that as JSON. The runtime's API is internal.
"""

import asyncio
import json
import os
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

# Where the worker looks: in the app, and in what the remote build installed.
sys.path.insert(0, str(Path.cwd()))
sys.path.insert(0, str(Path.cwd() / ".python_packages/lib/site-packages"))

import azure_functions_runtime as runtime
from azure_functions_runtime.bindings.datumdef import Datum
from azure_functions_runtime.native_invocation import invocation_request_native
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from convoy.core.execution.view import KeyView
from convoy.core.keys import Key
from convoy.local.bus import LocalBus
from convoy.local.database import Database
from convoy.local.http import LocalHttp
from convoy.local.routes import Route
from convoy.local.store import LocalStore
from convoy.ports import DEAD, Backend, Message, QueueOptions, current_backend


class Proto(SimpleNamespace):
    Success, Failure = "success", "failure"
    out, inout = 1, 2


setattr(Proto, "in", 0)


class Protos:
    """The runtime only fills in protobuf messages, so any object with attributes will do."""

    def __getattr__(self, _name):
        return Proto


@dataclass
class Function:
    name: str
    id: str
    trigger: dict
    invoked: bool = False

    async def invoke(self, datum, metadata=None):
        self.invoked = True
        inputs = [(self.trigger["name"], datum)]
        ok, result, _, _, traceback = await invocation_request_native(
            "1", self.id, inputs, metadata or {}
        )
        assert ok, f"{self.name} failed:\n{traceback}"
        return result


async def index():
    runtime.start_threadpool_executor()
    request = Proto(capabilities={}, function_app_directory=str(Path.cwd()))
    started = await runtime.worker_init_request(
        Proto(
            request=Proto(worker_init_request=request),
            properties={"host": "127.0.0.1", "protos": Protos()},
        )
    )
    assert started.result.status == Proto.Success, started.result
    found = await runtime.functions_metadata_request(None)
    return [
        Function(it.name, it.function_id, binding)
        for it in found.function_metadata_results
        for binding in map(json.loads, it.raw_bindings)
        if binding["type"].endswith("Trigger")
    ]


def text(value):
    return Datum(value, "string")


def as_json(value):
    return Datum(json.dumps(value), "json")


class Host:
    def __init__(self, functions, convoy):
        self.functions = functions
        self.convoy = convoy
        database = Database()
        self.bus = LocalBus(database, time.time, dict.fromkeys(convoy.queues, QueueOptions()))
        backend = Backend(self.bus, LocalStore(database), LocalHttp(), time.time, os.environ)
        current_backend.set(backend)

    async def receive(self, path):
        lock = await self.bus.accept(path)
        assert lock, f"nothing reached {path}"
        return await self.bus.receive(lock)

    async def deliver(self, path):
        """Hand the next message to the path's trigger, with the metadata that the host sends."""
        [function] = [it for it in self.functions if it.trigger.get("queueName") == path]
        delivery = await self.receive(path)
        properties = as_json(dict(delivery.message.properties or {}))
        enqueued = datetime.fromtimestamp(delivery.enqueued, UTC).replace(tzinfo=None)
        metadata = {
            "MessageId": text(delivery.message.id),
            "SessionId": text(delivery.message.session),
            "SequenceNumber": as_json(delivery.sequence_number),
            "DeliveryCount": as_json(delivery.delivery_count),
            "EnqueuedTimeUtc": as_json(enqueued.isoformat()),
            "ApplicationProperties": properties,
            "UserProperties": properties,
        }
        await function.invoke(Datum(delivery.message.body, "bytes"), metadata)
        await self.bus.complete(delivery)
        await self.bus.close(delivery.lock)

    async def deliver_as_dead_letter(self, queue):
        delivery = await self.receive(queue)
        await self.bus.dead_letter(delivery, "MaxDeliveryCountExceeded")
        await self.bus.close(delivery.lock)
        await self.deliver(queue + DEAD)

    async def send(self, name, transactions):
        await self.bus.send("ledger", [Message(json.dumps(transactions).encode(), name, name)])

    async def export(self, workflow, id):
        loaded = await self.convoy.engine().repository.load(Key(workflow, id))
        return await KeyView(loaded.state, self.convoy.workflows[workflow]).export()

    async def call(self, method, url, body=None):
        """The response, or None if no function has the route."""
        parts = urlsplit(url)
        for function in self.triggered_by("httpTrigger"):
            if (params := Route("api", function).match(method, parts.path)) is None:
                continue
            request = {
                "method": text(method),
                "url": text(f"http://localhost:7071{url}"),
                "headers": {"content-type": text("application/json")} if body else {},
                "query": {name: text(value) for name, value in parse_qsl(parts.query)},
                "params": {name: text(value) for name, value in params.items()},
                "body": Datum(json.dumps(body).encode() if body else b"", "bytes"),
            }
            response = (await function.invoke(Datum(request, "http"))).value
            return [int(response["status_code"].value), response["body"].value.decode()]
        return None

    def triggered_by(self, kind):
        return [function for function in self.functions if function.trigger["type"] == kind]


async def invoke_triggers(functions, order, requests):
    from functions.workflows import convoy

    reader = InMemoryMetricReader()
    metrics.set_meter_provider(MeterProvider([reader]))
    host = Host(functions, convoy)

    await host.send("order", order)
    await host.deliver("ledger")
    await host.deliver("orders")

    # A transaction that no workflow knows goes the same way through all of them.
    for name, workflow in convoy.workflows.items():
        await host.send(name, {"id": "odd", workflow.key: "held", "op": "unheardOf"})
        await host.deliver_as_dead_letter("ledger")
        await host.deliver_as_dead_letter(name)
        await host.deliver(name)

    for timer in host.triggered_by("timerTrigger"):
        await timer.invoke(as_json({"IsPastDue": False}))

    [emitted] = reader.get_metrics_data().resource_metrics
    return {
        "order": await host.export("orders", order[0]["orderId"]),
        "held": {name: await host.export(name, "held") for name in convoy.workflows},
        "responses": [await host.call(*request) for request in requests],
        "metrics": {
            metric.name: [[dict(it.attributes), it.value] for it in metric.data.data_points]
            for scope in emitted.scope_metrics
            for metric in scope.metrics
            if metric.name != "convoy.lag"
        },
    }


async def main(script):
    functions = await index()
    report = {"exporting": "azure.monitor.opentelemetry" in sys.modules}
    if script:
        report |= await invoke_triggers(functions, **script)
    report["functions"] = [vars(function) for function in functions]
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(json.load(sys.stdin)))
