"""Convoy in an app that is someone else's: two files, and functions and names of its own."""

import asyncio
import json
import re
from dataclasses import replace
from datetime import timedelta

import pytest

from convoy import Convoy
from convoy.core.errors import Misconfigured
from convoy.local.loader import load_app
from convoy.ports import Message, QueueOptions
from convoy.producer import Producer
from convoy.runtime import telemetry
from convoy.runtime.engine import Engine
from convoy.testing import Harness, Simulation
from tests.support.amqp_front import namespace

APP = """
import asyncio
import azure.functions as func
from convoy import NEW, Convoy, Entity, Lifecycle, Op, State, Workflow

class Job(Entity): ...

jobs = Workflow("jobs", "jobId", [Lifecycle(Job, {"open": State(resting=True)})])

@jobs.op(when=[NEW, "open"])
async def work(job, op: Op, context):
    await asyncio.sleep(float(context.settings.get("WORK_SECONDS", "0")))

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)
app.register_functions(Convoy([jobs], OPTIONS).blueprint())
"""
UNRUNNABLE = """
@app.service_bus_queue_trigger("messages", "Bus", "bulk", cardinality="many")
def batch(messages): ...

@app.service_bus_queue_trigger("message", "Bus", "%UNSET%")
def unset(message): ...

@app.service_bus_queue_trigger("message", "Bus", "sdk")
def sdk(message: "servicebus.ServiceBusReceivedMessage"): ...

@app.service_bus_queue_trigger("message", "OtherNamespace", "jobs", is_sessions_enabled=True)
def namesake(message): ...

@app.blob_trigger("blob", "photos/{name}", "Storage")
def blob(blob): ...

@app.timer_trigger("timer", "00:05:00")
def interval(timer): ...

@app.timer_trigger("timer", "* * * * * *")
@app.queue_output("out", "work", "Storage")
def output(timer, out): ...

@app.route("things/{id:guid}")
def guid(req): ...

@app.route("context")
def context(req, context): ...

@app.generic_trigger("event", "novel")
def generic(event): ...

@app.service_bus_queue_trigger("message", "Bus", "bulk/$DeadLetterQueue")
def only_dead_letters(message): ...

@app.route("hello")
def hello(req: func.HttpRequest) -> str:
    return "hello"
"""
OWN_READER = """
@app.service_bus_queue_trigger("message", "ServiceBusConnection", "jobs")
def own_reader(message):
    print("the app's own function got", message.get_body().decode())
"""
WORK = {"id": "t1", "jobId": "J", "op": "work"}
SHOP = "prefix='shop-', connection='ShopBus'"


@pytest.fixture
def enter(convoy, monkeypatch):
    def enter(options="", more="", name="guest", **host):
        root = convoy.folder / name
        root.mkdir()
        (root / "function_app.py").write_text(APP.replace("OPTIONS", options) + more)
        (root / "host.json").write_text(json.dumps({"version": "2.0", **host}))
        monkeypatch.chdir(root)
        return root

    return enter


@pytest.mark.parametrize("options", ["", SHOP])
def test_two_files_are_enough_for_the_commands(convoy, enter, options):
    enter(options)
    gap = {**WORK, "jobId": "G", "sequence": 2}
    assert convoy("run", convoy.file(WORK, gap)).code == 1
    assert convoy("send", convoy.file({**WORK, "id": "t2"})).code == 0
    commands = [
        *("status", "todos", "held", "subqueues", "skip jobs G", "run", "show jobs J"),
        *("unreadables", "messages", "pause jobs", "resume jobs", "sweep jobs", "trace jobs"),
        *("doctor --smoke", "schema", "diagram", "queues", "erase jobs G --yes"),
    ]

    results = {words: convoy(*words.split()) for words in commands}

    assert {words: it.err for words, it in results.items() if it.code} == {}
    assert convoy("export", "jobs", "--json").lines[-1]["applied"] == ["t1", "t2"]


@pytest.mark.parametrize(("prefix", "path"), [("", "/console"), ("shop/v1", "/shop/v1/console")])
def test_a_hint_gives_the_console_under_the_apps_route_prefix(convoy, enter, prefix, path):
    enter(extensions={"http": {"routePrefix": prefix}})
    assert f" at {path}." in convoy("serve", "--azure").err


def test_what_the_embedded_host_cannot_run_is_passed_over_and_named_once(convoy, enter):
    enter(more=UNRUNNABLE, extensions={"http": {"routePrefix": ""}})

    ran, traced = convoy("run", convoy.file(WORK)), convoy("trace", "jobs")

    assert (ran.code, traced.code, convoy("status").code, convoy("doctor").code) == (0, 0, 0, 0)
    [said] = (ran.err + traced.err).splitlines()
    *unrunnable, _, _ = re.findall(r"def (\w+)", UNRUNNABLE)
    assert re.findall(r"(?:over|,) (\w+) \(", said) == unrunnable
    with Harness() as app:
        app.send(WORK)
        app.advance(hours=1)
        for path in ("hello", "convoy/status", "console"):
            answer = app.run(app.embedded.host.call("GET", f"http://localhost:7071/{path}"))
            assert answer.status_code == 200


def test_the_api_asks_for_a_key_in_an_app_that_is_anonymous(enter):
    [api] = [it for it in load_app(enter()).functions if it.name == "operator_api"]
    assert api.trigger["authLevel"].lower() == "function"


@pytest.mark.parametrize(
    ("more", "verdict", "fix"),
    [
        (OWN_READER, "broken", "prefix="),
        ("@app.route('{*all}')\ndef front(req, context): ...", "warning", "Narrow its route"),
        ("@app.route('{*all}', methods=['POST'])\ndef front(req): ...", "warning", "operator_api"),
        ("@app.route('{*all}', methods=['GET'])\ndef api(req): ...", "warning", "convoy_read"),
        ("@app.route('{page}', methods=['POST'])\ndef api(req): ...", "broken", "convoy_submit"),
    ],
)
def test_the_doctor_finds_a_function_that_takes_what_is_convoys(convoy, enter, more, verdict, fix):
    enter(more=more)
    convoy.data.mkdir()
    [found] = [it for it in convoy("doctor", "--json").lines if it["check"] == "triggers"]
    assert (found["verdict"], fix in found["text"]) == (verdict, True)


@pytest.mark.parametrize(("name", "verdict"), [("proxy", "broken"), ("zone", "ok")])
def test_the_doctor_finds_a_route_that_hides_a_webhook(convoy, enter, name, verdict):
    app = enter(more=f"@app.route('{{*all}}')\ndef {name}(req): ...") / "function_app.py"
    shop = "(convoy := Convoy([jobs])).source('shop')(lambda message: None)\napp = func"
    app.write_text(
        app.read_text().replace("app = func", shop).replace("Convoy([jobs], )", "convoy")
    )
    convoy.data.mkdir()
    [found] = [it for it in convoy("doctor", "--json").lines if it["check"] == "triggers"]
    assert (found["verdict"], "shop_webhook" in found["text"]) == (verdict, verdict == "broken")


# A prefix, and a connection's name


def stored(app):
    rows = app.run(app.embedded.backend.store.scan_partitions("", "head")).rows
    return [(row.partition, row.data) for row in rows]


def test_a_prefix_changes_the_brokers_names_and_nothing_that_is_stored(enter):
    found = {}
    for name, options in (("plain", ""), ("shop", SHOP)):
        with Harness(root=enter(options, name=name)) as app:
            app.send(WORK)
            functions = [it.name for it in app.embedded.app.functions]
            found[name] = set(app.embedded.broker.queues), functions, stored(app)
    assert found["shop"][0] == {"shop-ledger", "shop-jobs"}
    assert found["shop"][1:] == found["plain"][1:]
    assert found["shop"][2]


def test_with_a_prefix_the_plain_names_are_the_apps_to_use(enter, capsys):
    jobs = load_app(enter(SHOP, OWN_READER)).convoy.workflows["jobs"]
    with Harness(jobs, settings={"CONVOY_REPLY_QUEUES": "jobs"}) as app:
        app.send({**WORK, "ack": "fullReceive", "ackQueue": "jobs"})
        assert app.export("J")["applied"] == ["t1"]
    assert '"received"' in capsys.readouterr().out


def test_replies_can_never_go_to_the_prefixed_queues(convoy, enter, monkeypatch):
    enter(SHOP)
    monkeypatch.setenv("CONVOY_REPLY_QUEUES", "shop-jobs")
    assert "one of Convoy's own queues" in convoy("run", convoy.file(WORK)).err


def test_an_app_with_a_prefix_survives_the_simulation(enter):
    enter(SHOP, OWN_READER)
    Simulation(lambda random: ({**WORK, "id": f"t{n}"} for n in range(8))).check(range(10))


async def test_two_apps_in_one_namespace_each_get_their_own_ledger(convoy, enter):
    enter(SHOP)
    queues = dict.fromkeys(["ledger", "shop-ledger", "desk-ledger"], QueueOptions())
    async with namespace(queues) as front:
        settings = {"Values": {"ShopBus": front.connection_string}}
        (convoy.folder / "guest/local.settings.json").write_text(json.dumps(settings))
        process = convoy.start("send", convoy.file(WORK), "--azure")
        await asyncio.to_thread(process.communicate)
        async with Producer.connect(front.connection_string, ledger="a", prefix="desk-") as desk:
            await desk.send([WORK])
            await desk.send([WORK])

        assert [(await front.bus.depth(queue)).active for queue in queues] == [0, 1, 2]


def test_an_app_with_a_prefix_does_not_take_the_default_table(convoy, enter, monkeypatch):
    enter(SHOP)
    assert "Set CONVOY_TABLE" in convoy("status", "--azure").err
    convoy.data.mkdir()
    assert re.search("(?m)^warning +settings: .*Set CONVOY_TABLE", convoy("doctor").out)
    on_azure = convoy("doctor", "--azure")
    assert (on_azure.code, "Set CONVOY_TABLE" in on_azure.out) == (1, True)
    monkeypatch.setenv("CONVOY_TABLE", "shop")
    assert "Set ShopBus" in convoy("status", "--azure").err
    assert "CONVOY_TABLE" not in convoy("doctor").out


@pytest.mark.parametrize(
    "options", [{"prefix": "Shop"}, {"prefix": "a/"}, {"connection": "Endpoint=sb://a;Key=secret"}]
)
def test_a_bad_prefix_or_connection_is_refused(options):
    with pytest.raises(Misconfigured) as refusal:
        Convoy(**options)
    assert "secret" not in str(refusal.value)


# functionTimeout


def errors(caplog):
    return [it.exc_info and it.exc_info[1] for it in caplog.records if it.levelname == "ERROR"]


@pytest.mark.parametrize(
    "host", [{}, {"functionTimeout": "00:05:00"}, {"functionTimeout": "00:02:30"}]
)
def test_an_outage_is_waited_out_within_a_short_time_out(enter, caplog, monkeypatch, host):
    enter(**host)
    monkeypatch.setenv("WORK_SECONDS", "29")
    with Harness() as app:
        app.faults.outage("store", hours=3)
        app.send(WORK)
        app.advance(minutes=5)
        assert app.export("J")["applied"] == ["t1"]
    assert len(errors(caplog)) > 20
    assert all("there is an outage" in str(error) for error in errors(caplog))


def test_an_invocation_that_hangs_ends_itself_before_the_host_would(enter, monkeypatch):
    enter()
    monkeypatch.setattr(Engine, "consume", lambda *_: asyncio.sleep(300))
    with Harness() as app, pytest.raises(AssertionError, match="short of functionTimeout"):
        app.send(WORK)


def test_each_invocation_has_its_own_time(enter, monkeypatch):
    enter()
    lasted = []

    async def hang_once(engine, queue, received):
        started = engine.backend.clock()
        if received.deliveries == 1:
            try:
                await asyncio.sleep(1000)
            finally:
                lasted.append(round(engine.backend.clock() - started))

    monkeypatch.setattr(Engine, "consume", hang_once)
    with Harness() as app:
        wakes = [Message(b"", "m", f"J{n}", app.now.timestamp() + 100 * n) for n in range(3)]
        app.run(app.embedded.broker.send("jobs", wakes))
        app.advance(minutes=10)
    assert lasted == [290] * 3


def test_a_monitor_batch_with_too_much_to_do_still_reports_in_time(enter, monkeypatch):
    enter()
    batches = []
    monkeypatch.setattr(telemetry.monitor_batches, "add", batches.append)
    with Harness(settings={"CONVOY_RETENTION_DAYS": "1"}) as app:
        store = app.engine.backend.store
        scan = store.scan

        async def endless(partition, *bounds, **options):
            page = await scan(partition, *bounds, **{**options, "cursor": None})
            await asyncio.sleep(5)
            return page._replace(cursor="more") if ":" in partition else page

        monkeypatch.setattr(store, "scan", endless)
        app.run(app.embedded.host.fire_timers())
    assert batches == [1]


def test_a_rule_time_limit_that_cannot_fit_is_refused_with_the_fix(enter):
    root = enter()
    jobs = load_app(root).convoy.workflows["jobs"]
    Convoy([replace(jobs, rule_time_limit=timedelta(minutes=3))]).blueprint(root)
    with pytest.raises(Misconfigured, match=r"functionTimeout .* Set it to 00:07:00 or more"):
        Convoy([replace(jobs, rule_time_limit=timedelta(minutes=5))]).blueprint(root)


# Harness


def test_the_harness_fails_with_the_cause_when_a_function_keeps_failing(enter, monkeypatch):
    enter()
    with Harness() as app:
        with monkeypatch.context() as broken:
            broken.setattr(Engine, "consume", lambda *_: 1 / 0)
            with pytest.raises(AssertionError, match="jobs_consumer keeps failing") as failure:
                app.send(WORK)
        assert isinstance(failure.value.__cause__, ZeroDivisionError)
        app.settle()
        assert app.export("J")["applied"] == ["t1"]


def test_it_does_so_too_when_the_engine_would_wait_for_ever(enter):
    enter()
    with Harness() as app, pytest.raises(AssertionError, match="NewerFormat"):
        app.run(app.embedded.broker.send("jobs", [Message(b'{"format":999}', "m", "J")]))
        app.settle()
