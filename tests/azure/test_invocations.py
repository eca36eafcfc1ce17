"""What a function leaves in the telemetry by the time that it returns."""

import asyncio
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, PeriodicExportingMetricReader

from convoy import Convoy
from convoy.azure.invocation import Invocation
from convoy.core.errors import Unavailable
from convoy.local.loader import load_app
from convoy.runtime import telemetry
from convoy.runtime.deadline import Allowance
from convoy.testing import Harness
from tests.engine.kit import add, create

ROOT = Path(__file__).parents[2]


class Exporter(MetricExporter):
    def __init__(self):
        super().__init__()
        self.names = set()

    def export(self, metrics_data, **_):
        [scope] = metrics_data.resource_metrics[0].scope_metrics
        self.names |= {metric.name for metric in scope.metrics}

    def force_flush(self, **_):
        return True

    def shutdown(self, **_):
        pass


@pytest.fixture
def exported(monkeypatch):
    """What has left the process, whose own periodic export never comes."""
    exporter = Exporter()
    provider = MeterProvider([PeriodicExportingMetricReader(exporter, float("inf"))])
    meter = provider.get_meter("convoy")  # the global provider can be set only once
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)
    for name in ("dead_letters", "monitor_batches"):
        monkeypatch.setattr(telemetry, name, meter.create_counter(name))
    monkeypatch.setitem(telemetry.gauges, "held_keys", meter.create_gauge("held_keys"))
    yield exporter.names
    provider.shutdown()


def functions_with_deadlines():
    return [it for it in load_app(ROOT).functions if it.trigger["type"] != "httpTrigger"]


def test_the_monitor_batch_exports_its_metrics_before_it_returns(exported):
    with Harness() as app:
        app.send(create(), add("bad", "?"))
        assert not exported
        app.run(app.embedded.host.fire_timers("monitor_batch"))
        assert exported == {"held_keys", "monitor_batches"}


async def test_so_do_the_drains_even_when_they_fail_but_no_busy_function(exported, monkeypatch):
    def count_and_fail(_):
        telemetry.dead_letters.add(1)
        raise Unavailable("the store is down")

    monkeypatch.setattr(Convoy, "engine", count_and_fail)
    flushing = set()
    for function in functions_with_deadlines():
        exported.clear()
        with pytest.raises(Unavailable):
            await function.handler(None)
        flushing |= {function.name} if exported else set()
    drains = {f"{queue}_dead_letters" for queue in ("ledger", "orders", "devices")}
    assert flushing == {"monitor_batch", "dead_letter_patrol", *drains}


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
async def test_an_export_that_goes_wrong_fails_no_function(trouble, monkeypatch, caplog):
    over = threading.Event()
    flush = over.wait if trouble == "hangs" else lambda: 1 / 0
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: SimpleNamespace(force_flush=flush))
    monkeypatch.setattr(telemetry, "_FLUSH_SECONDS", 0.01 if trouble == "hangs" else 30)
    try:
        await telemetry.flush_metrics()
    finally:
        over.set()
    assert [it.action for it in caplog.records] == ["export_failed"]


async def test_every_function_on_a_queue_or_a_timer_logs_what_it_fails_with(monkeypatch, caplog):
    functions = functions_with_deadlines()
    monkeypatch.setattr(Convoy, "engine", lambda _: 1 / 0)
    for function in functions:
        with pytest.raises(ZeroDivisionError):
            await function.handler(None)
    assert len(functions) == 8
    assert [(it.name, it.getMessage(), it.exc_info[0]) for it in caplog.records] == [
        ("convoy", f"{function.name} failed.", ZeroDivisionError) for function in functions
    ]


async def test_so_does_one_that_runs_out_of_time(caplog):
    with pytest.raises(Unavailable), Invocation("slow", Allowance(0, 0)):
        await asyncio.Event().wait()
    assert "slow failed." in caplog.text and "functionTimeout" in caplog.text
