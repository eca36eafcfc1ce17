import asyncio
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from convoy import Convoy
from convoy.azure.host_check import check_host
from convoy.azure.host_json import HostJson
from convoy.core.errors import Misconfigured
from convoy.local import embedded
from convoy.operate.cli import stalls
from convoy.ports import QueueOptions
from convoy.runtime.engine import Engine
from functions.orders import orders
from tests.support import web
from tests.support.amqp_front import KEY, connection_string, namespace
from tests.support.azurite import free_port

ROOT = Path(__file__).parents[2]
JOBS = """
from convoy import NEW, Backoff, Convoy, Entity, Lifecycle, Op, State, Workflow

class Job(Entity):
    size: int = 0

states = {"queued": State(monitor=[lambda *_: None], polling=Backoff(first=600), resting=True)}
jobs = Workflow("jobs", "jobId", [Lifecycle(Job, states)], version=2)

@jobs.op(when=NEW)
def start(job, op: Op, context): ...

@jobs.op(when="queued")
def nudge(job, op: Op, context): ...

convoy = Convoy([jobs])
"""


@pytest.fixture(autouse=True)
def _data_folder(convoy):
    convoy.data.mkdir()


def faults(result):
    return [(it["verdict"], it["text"]) for it in result.lines if it["verdict"] != "ok"]


def with_host(folder, **changes):
    host = json.loads((ROOT / "host.json").read_text())
    for name, value in changes.items():
        (host if name in host else host["extensions"]["serviceBus"])[name] = value
    (folder / "host.json").write_text(json.dumps(host), "utf-8-sig")
    return folder


def test_the_shipped_app_is_sound_with_keys_held_and_all(convoy):
    convoy("run", convoy.samples / "trouble.jsonl")

    result = convoy("doctor", "--smoke", "--json")

    assert (result.code, faults(result), len(result.lines)) == (0, [], 7)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prefetchCount", 10),
        ("PREFETCHCOUNT", "10"),
        ("prefetchCount", "some"),
        ("maxConcurrentCallsPerSession", 2),
        ("autoCompleteMessages", False),
        ("functionTimeout", "00:02:29"),
    ],
)
def test_a_host_that_would_break_order_refuses_to_start(tmp_path, name, value):
    with pytest.raises(Misconfigured, match=f"(?i){name} in host.json is .* Set it to"):
        Convoy([orders]).blueprint(with_host(tmp_path, **{name: value}))


@pytest.mark.parametrize("timeout", ["00:02:30", "00:05:00", "1.00:00:00", "-1"])
def test_a_long_enough_time_out_passes(tmp_path, timeout):
    assert check_host(HostJson.read(with_host(tmp_path, functionTimeout=timeout), {}), 30) == []


@pytest.mark.parametrize("separator", ["__", ":"])
def test_a_setting_overrides_host_json_either_way(tmp_path, monkeypatch, separator):
    name = separator.join(["AzureFunctionsJobHost", "extensions", "servicebus", "PrefetchCount"])
    monkeypatch.setenv(name, "0")
    Convoy([orders]).blueprint(with_host(tmp_path, prefetchCount=10))

    monkeypatch.setenv(name, "10")
    with pytest.raises(Misconfigured, match=name):
        Convoy([orders]).blueprint(ROOT)


def test_the_hosts_defaults_are_slow_but_keep_order(tmp_path):
    findings = check_host(HostJson({"version": "2.0"}, {}), 30)

    assert {finding.breaks for finding in findings} == {False}


def test_the_doctor_names_a_fault_in_host_json_or_the_settings(convoy, monkeypatch):
    with_host(convoy.enter_app(), prefetchCount=10)
    result = convoy("doctor", "--json")
    assert [(it["check"], it["verdict"]) for it in result.lines] == [
        ("host.json", "broken"), ("the rest", "unchecked"),
    ]  # fmt: skip
    assert (result.code, "prefetchCount" in result.out) == (1, True)

    convoy.enter_app()
    monkeypatch.setenv("CONVOY_REPLY_QUEUES", "orders")
    result = convoy("doctor")
    assert (result.code, "CONVOY_REPLY_QUEUES" in result.out) == (1, True)


def test_a_consumer_that_does_not_work_fails_the_smoke_test(convoy, monkeypatch):
    convoy.enter_app(JOBS)
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(Engine, "consume", None)

    [(verdict, text)] = faults(convoy("doctor", "--smoke", "--wait", 0, "--json"))

    assert verdict == "broken"
    assert "did not reach jobs" in text


@pytest.mark.parametrize(
    ("options", "verdict", "setting"),
    [
        (None, "broken", "Create it"),
        ({"sessions": False}, "broken", "requiresSession"),
        ({"partitioned": True}, "broken", "enablePartitioning"),
        ({"time_to_live": 3600}, "broken", "defaultMessageTimeToLive"),
        ({"dead_letters_on_expiry": False}, "broken", "deadLetteringOnMessageExpiration"),
        ({"max_deliveries": 10}, "warning", "maxDeliveryCount"),
        ({"max_deliveries": 2**31 - 1}, "warning", "AMQP value"),
        ({"forwards_dead_letters_to": "bin"}, "broken", "forwardDeadLetteredMessagesTo"),
        ({"detects_duplicates": True}, "warning", "requiresDuplicateDetection"),
        ({"lock_seconds": 5}, "warning", "lockDuration"),
    ],
)
def test_a_badly_created_queue_is_named_with_its_setting(
    convoy, monkeypatch, options, verdict, setting
):
    async def as_created(bus, queue):
        return (
            options and replace(QueueOptions(), **options) if queue == "orders" else QueueOptions()
        )

    monkeypatch.setattr(embedded.LocalBus, "options", as_created)

    result = convoy("doctor", "--json")

    [(found, text)] = faults(result)
    assert (found, result.code) == (verdict, int(verdict == "broken"))
    assert "'orders'" in text
    assert setting in text


@pytest.mark.parametrize(
    ("was", "now", "obstacle"),
    [
        ('"queued"', '"pending"', "`renamed`"),
        ("version=2", "version=1", "deploy the later one"),
        ("size: int = 0", "owner: str", "add a migration"),
        ("def nudge", "def prod", "will be poison"),
        ("Lifecycle(Job, states)", "Lifecycle(Job, states, kind='task')", "no lifecycle"),
    ],
)
def test_a_waiting_key_that_new_code_could_not_carry_on_is_found(convoy, was, now, obstacle):
    convoy.enter_app(JOBS)
    ops = [{"op": "start", "sequence": 1}, {"op": "nudge", "sequence": 3}]
    convoy("run", convoy.file({"jobId": "J", "transactions": ops}))
    assert convoy("doctor").code == 0
    convoy.enter_app(JOBS.replace(was, now))

    [(verdict, text)] = faults(convoy("doctor", "--json"))

    assert verdict == "broken"
    assert "jobs 'J'" in text
    assert obstacle in text


async def test_queues_are_judged_as_the_management_api_describes_them(convoy, azurite, certificate):
    queues = {
        "ledger": QueueOptions(sessions=False),
        "orders": QueueOptions(partitioned=True),
        "devices": QueueOptions(time_to_live=60),
    }
    async with (
        namespace(queues) as front,
        web.serving(web.management(front.bus), certificate.server_context()) as port,
    ):
        settings = azurite.settings() | web.management_settings(port)
        settings |= {"DEVICES_ENABLED": "true", "SSL_CERT_FILE": certificate.path}
        process = convoy.start("doctor", "--azure", "--json", env=os.environ | settings)
        out, error = await asyncio.to_thread(process.communicate)

    lines = [json.loads(line) for line in out.splitlines()]
    found = [it["text"] for it in lines if it["verdict"] != "ok"]
    assert (process.returncode, error, len(found)) == (1, "", 3), found
    assert "'devices' expires messages after 60 s" in found[0]
    assert "'ledger' has no sessions" in found[1]
    assert "'orders' is partitioned" in found[2]


def test_what_cannot_be_inspected_is_not_called_sound(convoy, monkeypatch, azurite):
    for name, value in azurite.settings().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ServiceBusConnection", connection_string(free_port()))

    result = convoy("doctor", "--azure", "--json")

    assert (result.code, [verdict for verdict, _ in faults(result)]) == (3, ["unchecked"] * 2)
    assert KEY not in result.out + result.err


def test_the_command_that_ends_a_pause_is_for_the_same_place(convoy):
    convoy("pause", "orders")
    assert f"`convoy resume orders --data {convoy.data}`" in convoy("doctor").out
