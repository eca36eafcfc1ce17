"""What `doctor` says of the queues and subscriptions that an app reads and does not own."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from convoy import Convoy
from convoy.core.errors import Misconfigured
from convoy.local.bus import LocalBus
from convoy.ports import Depth, QueueOptions
from convoy.testing import Harness

HOST = json.loads((Path(__file__).parents[2] / "host.json").read_text())
APP = """
import azure.functions as func
from convoy import Convoy

convoy = Convoy()

@convoy.handler("erp", topic="postings", subscription="erp")
async def post(posting: dict, context) -> None: ...

app = func.FunctionApp()
app.register_functions(convoy.blueprint())
"""
OLD_READER = """
@app.service_bus_topic_trigger(
    "message", "ServiceBusConnection", "postings", "erp", is_sessions_enabled=True
)
def old_reader(message): ...
"""
PATH = "postings/subscriptions/erp"
SOUND = QueueOptions(max_deliveries=10)


@pytest.fixture
def doctor(convoy, monkeypatch):
    def doctor(options=SOUND, more="", check="source erp", **host):
        async def as_created(bus, queue):
            return options if queue == PATH else QueueOptions()

        monkeypatch.setattr(LocalBus, "options", as_created)
        (convoy.folder / "function_app.py").write_text(APP + more)
        (convoy.folder / "host.json").write_text(json.dumps(HOST | host))
        convoy.data.mkdir(exist_ok=True)
        lines = convoy("doctor", "--json").lines
        return [(it["verdict"], it["text"]) for it in lines if it["check"] == check]

    return doctor


@pytest.mark.parametrize(
    ("options", "verdict", "fix"),
    [
        (None, "broken", "There is no subscription"),
        ({"sessions": False}, "broken", "sessions=False"),
        ({"partitioned": True}, "broken", "enablePartitioning"),
        ({"time_to_live": 60, "dead_letters_on_expiry": False}, "broken", "they are lost"),
        ({"time_to_live": 60}, "warning", "defaultMessageTimeToLive"),
        ({"dead_letters_on_expiry": False}, "warning", "deadLetteringOnMessageExpiration"),
        ({"lock_seconds": 5}, "warning", "lockDuration"),
        ({"max_deliveries": 2**31 - 1}, "warning", "AMQP value"),
        ({"forwards_to": "elsewhere"}, "broken", "forwardTo"),
        ({"forwards_dead_letters_to": "bin"}, "broken", "forwardDeadLetteredMessagesTo"),
    ],
)
def test_a_feed_is_named_with_the_setting_that_matters(doctor, options, verdict, fix):
    found = doctor(options and replace(SOUND, **options))
    [(judged, text)] = [it for it in found if it[0] != "ok"]
    assert (judged, fix in text, PATH in text) == (verdict, True, True)


@pytest.mark.parametrize(
    ("deliveries", "timeout", "outage"),
    [(10, "00:30:00", "80 minutes"), (10, "00:05:00", "30 minutes"), (2000, "00:30:00", "11 days")],
)
def test_it_says_how_long_an_outage_the_limit_rides_out(doctor, deliveries, timeout, outage):
    [(verdict, text)] = doctor(QueueOptions(max_deliveries=deliveries), functionTimeout=timeout)
    assert (verdict, f"an outage of {outage}." in text) == ("ok", True), text


def test_it_says_what_becomes_of_dead_letters(convoy, doctor, monkeypatch):
    async def depth(bus, queue):
        return Depth(0, 0, 7 * (queue == PATH))

    with monkeypatch.context() as patch:
        patch.setattr(LocalBus, "depth", depth)
        assert "(7). Those that are there when the app first starts" in doctor()[0][1]
    with Harness(data=convoy.data) as app:
        app.settle()
    monkeypatch.setattr(LocalBus, "depth", depth)
    assert "(7). The 0 from before the app's first start" in doctor()[0][1]


def test_a_function_that_still_reads_the_feed_is_found(doctor):
    [(verdict, text)] = doctor(more=OLD_READER, check="triggers")
    assert (verdict, text.split()[0]) == ("broken", "old_reader")


def test_a_partitioned_feed_is_refused(doctor):
    doctor()
    with pytest.raises(Misconfigured, match="partitioned"):
        Harness(queues={PATH: QueueOptions(partitioned=True)})


def test_embedded_queues_are_not_passed_off_as_the_real_ones(doctor):
    [(verdict, text)] = doctor(check="sources")
    assert (verdict, "--azure" in text) == ("ok", True)


def test_a_feed_that_would_change_the_case_of_stored_keys_is_named_before_it_runs(convoy, doctor):
    deployed = Convoy()
    deployed.handler("erp")(lambda posting, context: None)
    with Harness(deployed, root=Path(__file__).parents[2], data=convoy.data) as app:
        app.send({"id": "1", "key": "A"})
    [(verdict, text)] = doctor(check="queues")
    assert (verdict, "ignore_case=False" in text) == ("broken", True)
