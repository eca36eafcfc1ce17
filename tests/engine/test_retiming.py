"""Idle keys learn of a deployment's new timing without an operator."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from types import ModuleType

import pytest
from pydantic import BaseModel, ConfigDict

from convoy import NEW, Convoy, Entity, Lifecycle, State, Workflow, rules
from convoy.local.store import LocalStore
from convoy.ports import Write
from convoy.runtime import monitor, retiming
from convoy.testing import Harness
from tests.engine.kit import add, create, tx
from tests.support.stored import stored


class Basket(Entity):
    pass


def baskets(*monitor, entity=Basket):
    states = {"open": State(to=["lapsed"], monitor=monitor), "lapsed": State(final=True)}
    workflow = Workflow("orders", "orderId", [Lifecycle(entity, states, kind="basket")])
    workflow.op(when=[NEW, "open"], name="buy")(lambda basket, op, context: None)
    return workflow


def lapsing(after):
    return baskets(rules.time_out(after, "lapsed"))


def days(count):
    return lapsing(timedelta(days=count))


def module_of(source, **names):
    module = ModuleType("an_app")
    vars(module).update(names, timedelta=timedelta, cache=cache)
    exec(source, vars(module))
    return module


def in_a_literal(count):
    return lapsing(module_of(f"wait = lambda *_: timedelta(days={count})").wait)


def in_another_module(count):
    limits = module_of(f"DAYS = {{'gold': {count}}}\n@cache\ndef days(): return DAYS['gold']")
    return lapsing(module_of("wait = lambda *_: timedelta(limits.days())", limits=limits).wait)


def in_an_object(count):
    @dataclass(slots=True)
    class Terms:
        days: int

        def wait(self, basket, context):
            return timedelta(self.days)

    return lapsing(Terms(count).wait)


def in_a_partial(count):
    return lapsing(partial(lambda days, *_: timedelta(days), count))


def beside_a_proxy(count):
    class Unbound:
        def __getattribute__(self, name):
            raise RuntimeError("it is not bound")

    return lapsing(partial(lambda proxy, days, *_: timedelta(days), Unbound(), count))


def in_the_entity(count):
    class Dated(Entity):
        @property
        def ends(self):
            return self.entered + timedelta(count)

    return baskets(rules.wait_until(lambda it: it.ends, "lapsed"), entity=Dated)


@pytest.mark.parametrize(
    "given",
    [
        days,
        in_a_literal,
        in_another_module,
        in_an_object,
        in_a_partial,
        beside_a_proxy,
        in_the_entity,
    ],
)
def test_a_shorter_time_out_reaches_an_idle_entity(start, given):
    app = start(given(30))
    app.send(tx("1", "buy"))
    began = app.now
    app.advance(hours=3)
    app.restart(given(2))
    app.advance(days=3)
    assert (app.entity("A").state, app.entity("A").entered - began) == ("lapsed", timedelta(2))


class Terms(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.upper())

    basket_days: int


@pytest.mark.parametrize(
    "wait",
    [
        lambda basket, context: timedelta(int(context.setting("BASKET_DAYS"))),
        lambda basket, context: timedelta(int(context.setting(f"BASKET_{'days'.upper()}"))),
        lambda basket, context: timedelta(Terms.model_validate(context.settings).basket_days),
    ],
)
def test_so_does_one_from_a_setting(start, tmp_path, wait):
    with Harness(lapsing(wait), settings={"BASKET_DAYS": "30"}, data=tmp_path) as app:
        app.send(tx("1", "buy"))
        app.advance(hours=3)
    app = start(lapsing(wait), settings={"BASKET_DAYS": "2"}, data=tmp_path)
    app.advance(days=3)
    assert app.entity("A").state == "lapsed"


@pytest.fixture
def idle(start):
    app = start(baskets())
    app.send(*(tx("1", "buy", order) for order in "ABCDE"))
    app.advance(hours=3)
    return app


def states(app):
    return {app.entity(it).state for it in "ABCDE"}


def test_a_first_monitor_rule_reaches_every_key_over_several_batches(idle, monkeypatch):
    monkeypatch.setattr(retiming, "_PAGE_ROWS", 2)
    monkeypatch.setattr(monitor, "_RUN_SECONDS", 0)
    idle.run(idle.embedded.backend.store.commit("orders::0", [Write("head", b"\xff")]))
    idle.restart(baskets(lambda basket, context: "lapsed"))
    idle.advance(minutes=16)
    assert states(idle) == {"open", "lapsed"}
    idle.advance(minutes=30)
    assert states(idle) == {"lapsed"}


def test_an_old_instance_that_takes_the_requests_only_delays_it(idle):
    new = Convoy([days(1)]).admin(idle.embedded.backend)
    idle.run(new.run_monitor_batch())
    idle.settle()
    idle.restart(days(1))
    idle.advance(days=1)
    assert states(idle) == {"lapsed"}


def test_a_pause_only_delays_it(idle):
    idle.run(idle.admin.pause("orders"))
    idle.restart(days(1))
    idle.advance(hours=3)
    idle.run(idle.admin.resume("orders"))
    idle.advance(days=1)
    assert states(idle) == {"lapsed"}


def test_a_lost_page_only_delays_it(idle):
    idle.send(*(tx(f"n{n}", "buy", note="." * 200) for n in range(600)))
    store = LocalStore(idle.embedded.database)
    pages = idle.run(store.scan("orders::A", "i", "q")).rows
    idle.run(store.commit("orders::A", [Write(it.name, None) for it in pages]))
    idle.restart(days(1))
    idle.send(tx("n1", "buy", note="." * 200))
    idle.advance(hours=3)
    assert idle.hold("A").kind == "damaged"
    idle.run(store.commit("orders::A", [Write(it.name, it.data) for it in pages]))
    idle.advance(days=1)
    assert states(idle) == {"lapsed"}


def test_a_deployment_with_the_same_timing_wakes_no_key(start):
    app = start(in_another_module(30))
    app.send(tx("1", "buy"))
    app.advance(hours=3)
    before = stored(app).head.version
    app.restart(in_another_module(30))
    app.advance(hours=3)
    assert stored(app).head.version == before


def test_every_process_gives_the_bundled_workflows_the_same_timing():
    script = (
        "import os; from convoy.core.define.timing import fingerprint;"
        "from functions.devices.workflow import devices;"
        "print(fingerprint(devices.lifecycles, os.environ))"
    )
    environments = [{"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "INSTANCE": "other"}]
    first, second, shorter = (
        subprocess.check_output([sys.executable, "-c", script], env=it)
        for it in (*environments, {"DEVICE_GIVE_UP_SECONDS": "60"})
    )
    assert first == second != shorter


def test_retention_takes_in_the_keys_that_finished_before_it_was_on(start, tmp_path):
    with Harness(data=tmp_path) as app:
        app.send(create(), add("a"), tx("d", "delete"), create(order="B"))
        app.advance(hours=3)
    app = start(settings={"CONVOY_RETENTION_DAYS": "1"}, data=tmp_path)
    app.advance(days=2)
    assert [app.export(it)["state"] for it in "AB"] == ["erased", "open"]


def test_a_deployment_that_is_undone_before_any_batch_leaves_no_deadline_behind(start):
    app = start(days(1))
    app.advance(hours=3, minutes=1)
    app.restart(days(30))
    app.send(tx("1", "buy"))
    app.restart(days(1))
    app.advance(days=1, hours=1)
    assert app.entity("A").state == "lapsed"


def test_a_timing_that_differs_in_each_process_still_reaches_every_key(idle, monkeypatch):
    monkeypatch.setattr(retiming, "_PAGE_ROWS", 2)
    monkeypatch.setattr(monitor, "_RUN_SECONDS", 0)
    for process in range(3):
        idle.restart(lapsing(timedelta(seconds=60 + process)))
        idle.advance(minutes=15)
    assert states(idle) == {"lapsed"}


def test_progress_that_cannot_be_read_stops_nothing(idle):
    idle.run(idle.embedded.backend.store.commit("!timing", [Write("orders", b"\xff")]))
    idle.restart(days(1))
    idle.send(tx("1", "buy", "F"))
    assert idle.entity("F").state == "open"
    idle.advance(days=1)
    assert states(idle) == {"lapsed"}
