"""Spans, metrics and logs. OpenTelemetry's providers can be set only once in a process."""

import json
import logging
import subprocess
import sys

import pytest

from convoy.core.errors import Unavailable
from convoy.runtime import telemetry
from tests.engine.kit import add, create, unreadables

TRACE = "0af7651916cd43dd8448eb211c80319c"
PROGRAM = f"""
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from convoy.testing import Harness
import pytest

from convoy.core.errors import Unavailable
from convoy.runtime import telemetry
from tests.engine.kit import add, create, unreadables, tx

spans, reader, tracer = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
tracer.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(tracer)
metrics.set_meter_provider(MeterProvider([reader]))
with Harness() as app:
    parent = {{"traceparent": "00-{TRACE}-b7ad6b7169203331-01"}}
    app.send(create(), tx("s", "submit"), properties=parent)
    app.send(add("bad", "?", "B"), add("behind", order="B"))
    app.send(b"not JSON")
    app.advance(minutes=16)
[found] = reader.get_metrics_data().resource_metrics[0].scope_metrics
print(json.dumps({{
    "spans": [
        [s.name, f"{{s.context.span_id:x}}", f"{{s.parent.span_id:x}}", dict(s.attributes),
         [e.attributes["convoy.transaction"] for e in s.events]]
        for s in spans.get_finished_spans() if s.context.trace_id == 0x{TRACE}
    ],
    "metrics": {{
        " ".join([m.name, *point.attributes.values()]): getattr(point, "value", None)
        for m in found.metrics for point in m.data.data_points
    }},
}}))
"""


@pytest.fixture(scope="module")
def recorded():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_one_trace_follows_a_transaction_through_both_queues_and_its_polls(recorded):
    names, ids, parents, attributes, events = zip(*recorded["spans"], strict=True)
    assert names == ("ledger unpack", "orders pack", *["orders wake"] * 3)
    assert parents == ("b7ad6b7169203331", *ids[:-1])
    assert (attributes[1]["convoy.key"], events[1]) == ("A", ["create", "s"])


def test_metrics_count_outcomes_and_what_waits(recorded):
    assert "convoy.lag orders" in recorded["metrics"]
    expected = {
        "convoy.transactions orders applied": 2,
        "convoy.transactions orders poison": 1,
        "convoy.held_keys orders": 1,
        "convoy.parked orders": 2,
        "convoy.todos orders": 1,
        "convoy.todos ledger": 1,
        "convoy.unsent_keys orders": 0,
        "convoy.monitor_batches": 1,
    }
    assert expected.items() <= recorded["metrics"].items()


def test_logs_name_the_key_and_id_as_text_and_hold_no_payload(app, caplog):
    caplog.set_level(logging.DEBUG, "convoy")
    key = "A\n%s\x1b[2J"
    app.send(create(order=key), add("bad\r", "PAYLOAD", key))
    records = [r for r in caplog.records if hasattr(r, "convoy.key")]
    seen = [(r.action, getattr(r, "convoy.key"), getattr(r, "convoy.transaction")) for r in records]
    assert seen == [("applied", key, "create"), ("poison", key, "bad\r")]
    assert all(r.getMessage().isprintable() for r in records) and "PAYLOAD" not in caplog.text


def test_an_unreadable_whose_closing_was_cut_short_is_not_counted_as_a_to_do(app, monkeypatch):
    store, counts = app.embedded.backend.store, []
    commit = store.commit

    async def failing(partition, writes):
        if partition == "!unreadable-open":
            raise Unavailable("the store went down")
        return await commit(partition, writes)

    app.send("no key")
    [(kept, _)] = unreadables(app)
    monkeypatch.setattr(telemetry.gauges["todos"], "set", lambda n, _: counts.append(n))
    monkeypatch.setattr(store, "commit", failing)
    app.run(app.embedded.host.fire_timers())
    assert counts[-1] == 1
    with pytest.raises(Unavailable):
        app.run(app.engine.unreadables.close(kept.id, "dismissed", "test"))
    app.run(app.embedded.host.fire_timers())
    assert counts[-1] == 0
