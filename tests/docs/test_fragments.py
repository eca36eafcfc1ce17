"""The `sh` blocks that need more than a folder of samples, run by a shell.

Convoy, `pip` and `curl` are real. `az`, `azd`, `func` and `docker` are stand-ins that record their
calls, so nothing here shows that Azure or the Core Tools accept them.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from azure.functions import FunctionApp

from convoy.azure.store import AzureStore
from convoy.local.embedded import queues_of
from convoy.local.function import index
from convoy.local.host import Host
from convoy.local.http import LocalHttp
from convoy.local.loader import load_app
from convoy.operate import wheel
from convoy.operate.cli import main
from convoy.ports import Backend
from tests.deploy.deployment import Deployment
from tests.deploy.test_existing_resources import erp, written_in
from tests.docs.pages import ROOT, blocks, example, shown
from tests.scaffold.apps import CONVOY, recording, run
from tests.support import tools
from tests.support.amqp_front import namespace

DEPLOY = "docs/how-to/deploy.md"
MAKE = shown("README.md", "sh", "make run")
FIRST_DEPLOYMENT = shown(DEPLOY, "sh", "azd auth login")
CHECK_DEPLOYMENT = shown(DEPLOY, "sh", "azd env get-values")
SHARED_DEPLOYMENT = shown(DEPLOY, "sh", "CONVOY_NAMESPACE")
CORE_TOOLS = shown(DEPLOY, "sh", "func start")
INSTALL = shown("docs/tutorial.md", "sh", "pip install")
CARRIER = shown("docs/tutorial.md", "sh", "http.server")
UPGRADE = shown("docs/how-to/upgrade-convoy.md", "sh", "--refresh")
ERASE = shown("docs/how-to/erase.md", "sh", "--customer")
SIMULATE = shown("docs/how-to/test.md", "sh")
OPERATE = shown("docs/reference/api.md", "sh")
SUBMIT = shown("docs/how-to/web-app.md", "sh")
PEERS = shown("docs/performance.md", "sh", ".tools/peers")
WEBHOOK_KEY = shown("docs/how-to/webhooks.md", "sh", "az functionapp")
WINDOWS = shown("README.md", "bat")
BENCHMARKS = shown("docs/performance.md", "sh", "-m benchmarks")


@pytest.fixture(autouse=True)
def terminal(tmp_path, monkeypatch):
    for name in [*os.environ]:  # `--azure` must never find a developer's own services
        if name.lower().startswith(("servicebusconnection", "tablesconnection")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


def sh(script, folder=".", status=0):
    return run(folder, "sh", "-ec", script, status=status)


def changed(script, old, new):
    assert old in script
    return script.replace(old, new)


def ledger(*transactions):
    Path("ledger.jsonl").write_text("\n".join(map(json.dumps, transactions)))
    return "ledger.jsonl"


@contextmanager
def started(*command):
    """Yields a function that reads its next line."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline
        finally:
            process.send_signal(signal.SIGINT)


def test_ci_makes_what_the_readme_says_to():
    [targets] = re.findall(r"(?m)^make (.*)", (ROOT / ".ci/run").read_text())
    assert {line.split()[1] for line in MAKE.splitlines()} <= set(targets.split())


def test_windows_is_given_the_commands_that_make_runs():
    """CI runs them as `make` spells them. Nothing here runs on Windows."""
    recipes = run(ROOT, "make", "--dry-run", "--always-make", "PYTHON=python3", "run", "test")
    recipes = recipes.replace("python -m pip", "pip").replace("'", '"')
    recipes = recipes.replace(" --quiet --disable-pip-version-check", "")
    for line in WINDOWS.replace("\\", "/").replace("Scripts", "bin").splitlines():
        assert re.sub("^py ", "python3 ", line) in recipes


# Deploying


def given_to_azd(script, tmp_path, monkeypatch):
    calls = recording("azd", tmp_path, monkeypatch)
    sh(script)
    assert calls()[-1] == "up"
    return dict(call.split()[2:] for call in calls() if call.startswith("env set "))


def test_the_first_deployment_has_its_producer_and_its_alerts(tmp_path, monkeypatch):
    monkeypatch.setenv("OBJECT_ID_OF_YOUR_PRODUCER", "shop")
    deployment = Deployment(**given_to_azd(FIRST_DEPLOYMENT, tmp_path, monkeypatch))
    assert "shop" in {it["principalId"] for it in deployment.all("roleAssignments").values()}
    assert "desk@example.com" in str(deployment.one("actionGroups"))


def test_the_shared_deployment_uses_what_it_names(tmp_path, monkeypatch):
    deployment = Deployment(erp(), **given_to_azd(SHARED_DEPLOYMENT, tmp_path, monkeypatch))
    assert "sb-shop/erp-ledger" in written_in(deployment, "rg-shop")
    assert written_in(deployment, "rg-data") == {"stshop/default/erp"}


async def test_the_doctor_reaches_the_services_that_azd_names(azurite, tmp_path, monkeypatch):
    app, settings = load_app(ROOT), azurite.settings()
    recording("azd", tmp_path, monkeypatch)
    async with namespace(queues_of(app)) as front:
        settings["ServiceBusConnection"] = front.connection_string
        values = "".join(f'{name}="{value}"\n' for name, value in settings.items())
        (tmp_path / "bin/azd").write_text(f"#!/bin/sh\ncat << 'END'\n{values}END\n")
        store, http = AzureStore(settings), LocalHttp()
        backend = Backend(front.bus, store, http, time.time, app.settings)
        http.host = Host(app, front.bus, backend, timers=False)
        async with store, http.host.running():
            printed = await asyncio.to_thread(sh, CHECK_DEPLOYMENT, status=3)

    # Like the emulator, the front does not describe its queues.
    not_ok = re.findall(r"(?m)^(?!ok)(\w+) +(\w+)", printed)
    assert not_ok == [("unchecked", "queues"), ("unchecked", "lanes")]
    assert "test messages" in printed


def test_the_key_that_is_asked_for_is_that_of_the_pages_webhook(tmp_path, monkeypatch):
    calls = recording("az", tmp_path, monkeypatch)
    sh(WEBHOOK_KEY)
    app = FunctionApp()
    app.register_functions(example("how-to/webhooks.md")["convoy"].blueprint())
    [call] = calls()
    assert call.split()[-1] in [it.name for it in index(app) if it.trigger["type"] == "httpTrigger"]


# Installing


def test_an_app_is_installed_upgraded_and_readied_for_the_core_tools(tmp_path, monkeypatch):
    # To be quick, it borrows the dependencies. tests/deploy/test_install.py installs those too.
    borrowed, app = tmp_path / "borrowed", tmp_path / "app"
    borrowed.mkdir()
    for it in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match("pip|.*convoy", it.name):
            (borrowed / it.name).symlink_to(it)
    environment = {
        "PYTHONPATH": str(borrowed),
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_COMPILE": "0",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    name, packed = wheel.build()
    (app / "path/to/dist").mkdir(parents=True)
    for folder in ("path/to", "path/to/dist"):
        (app / folder / name).write_bytes(packed)
    docker, func = (recording(it, tmp_path, monkeypatch) for it in ("docker", "func"))

    printed = sh(f"{INSTALL}command -v convoy\nconvoy init .\n{UPGRADE}{CORE_TOOLS}", app)

    assert str(app / ".venv/bin/convoy") in printed
    assert f"The app now pins {name}" in printed and "3 passed" in printed
    assert docker() == [f"compose --file {app / 'infra/local/compose.yaml'} up --detach"]
    assert func() == ["start"]


# On the embedded runtime


def test_the_carrier_answers(tmp_path):
    (tmp_path / "carrier").mkdir()
    (tmp_path / "carrier/status.json").write_text("delivered")
    with started("env", "PYTHONUNBUFFERED=1", *changed(CARRIER, "8000", "0").split()) as read:
        [address] = re.findall(r"http://127.0.0.1:\d+", read())
        assert run(".", curl(), "--silent", f"{address}/status.json") == "delivered"


def test_a_customer_is_erased_and_no_other():
    orders = (
        {"id": "t", "customerId": it, "orderId": "A", "op": "create"} for it in ("contoso", "z")
    )
    assert main(["run", ledger(*orders)]) == 0
    sh(f"echo y | {ERASE}")
    exported = map(json.loads, run(".", CONVOY, "export", "orders").splitlines())
    assert [it["state"] for it in exported] == ["erased", "open"]


def test_the_pages_simulation_runs_and_replays():
    code = (it.text for it in blocks(ROOT / "docs/how-to/test.md") if it.language == "python")
    Path("test_orders.py").write_text("\n".join(code))
    many, one = (sh(it) for it in changed(SIMULATE, "--seeds 5000", "--seeds 2").splitlines())
    assert "2 seeds" in many and "4711" in one


def curl():
    return tools.program("curl", "install curl 7.82 or later")


def test_the_api_answers_the_calls_that_are_shown(monkeypatch):
    curl()
    lines = {"orderId": "PO/7", "op": "create"}, {"orderId": "PO/7", "op": "add", "amount": "?"}
    assert main(["run", ledger(*lines)]) == 1

    with started(CONVOY, "serve", "--port", "0") as read:
        console = urlsplit(read().split()[-1])
        monkeypatch.setenv("KEY", console.fragment.removeprefix("token="))
        for name in ("SUBMIT_KEY", "READ_KEY"):
            monkeypatch.setenv(name, read().split()[-1])

        def answers(script):
            local = changed(script, "https://my-app.azurewebsites.net", f"http://{console.netloc}")
            lined = 'curl() { command curl --silent --fail-with-body "$@" && echo; }\n'
            return map(json.loads, sh(lined + local).splitlines())

        (held, skipped), (submitted, entity) = answers(OPERATE), answers(SUBMIT)

    assert [(it["key"]["id"], it["hold"]["blocker"]) for it in held["items"]] == [("PO/7", "4")]
    assert skipped["status"] == "done"
    assert (submitted["status"], entity["state"]) == ("applied", "open")


def test_the_benchmarks_take_the_options_that_are_shown(monkeypatch):
    """The quick look is run. The full ones take many minutes, and would rewrite the page."""
    from benchmarks.__main__ import _options

    usage, quick, *full = changed(BENCHMARKS, ".venv/bin/", "").splitlines()
    assert "textbook" in sh(usage, ROOT)
    assert "## textbook" in sh(changed(quick, "--size 0.1", "--size 0.01 --runs 1"), ROOT)
    for line in full:
        monkeypatch.setattr(sys, "argv", line.partition("#")[0].split()[2:])
        assert _options().write


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="it installs 400 MB")
def test_the_peers_are_installed_where_the_benchmark_looks():
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    sh(PEERS)
    run(".", ".tools/peers/bin/python", "-c", "import dbos, benchmarks.peers.restate_rig")
    assert [*Path(".tools/peers").glob("node_modules/@restatedev/*/bin/restate-server")]
