"""The app that `convoy init` makes: it runs, it passes its tests, and it can be deployed."""

import json
import re
import shutil
import sys
from subprocess import PIPE, STDOUT, Popen
from urllib.request import ProxyHandler, Request, build_opener
from zipfile import ZipFile

import pytest

from convoy.local.embedded import queues_of
from convoy.local.loader import load_app
from convoy.operate import scaffold
from tests.deploy import deployment
from tests.deploy.deployment import ROOT
from tests.deploy.test_functions_runtime import drive
from tests.deploy.test_template import rights
from tests.scaffold.apps import CONVOY, contents, python, run
from tests.support import tools

THE_BUNDLED_BUSINESS = re.compile(
    r"(?<!in )(?<!in)orders?\b|order_?id|order_events|device|payment|head.?end|stand.?in", re.I
)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apps") / "my app"
    scaffold.create(folder)
    return folder


@pytest.fixture
def copy(app, tmp_path):
    return shutil.copytree(app, tmp_path / "copy")


def test_it_is_small_and_its_own_tests_pass(copy):
    assert len(contents(copy)) <= 30
    assert "3 passed" in python(copy, "-P", "-m", "pytest")


def test_its_code_is_tidy_and_typed(app, tmp_path):
    python(app, "-m", "ruff", "check", "--no-cache")
    python(app, "-m", "ruff", "format", "--no-cache", "--check")
    strict = ("--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}")
    python(app, "-m", "mypy", *strict, "functions/workflows.py")


def test_nothing_of_the_bundled_business_is_left(app):
    files = contents(app)
    assert not [name for name in files if THE_BUNDLED_BUSINESS.search(name)]
    assert not {
        name: found[0]
        for name, data in files.items()
        if not name.endswith(".whl") and (found := THE_BUNDLED_BUSINESS.search(data.decode()))
    }


def test_it_has_every_function_of_the_bundled_app_that_is_not_about_its_business(app):
    bundled = {it.name for it in load_app(ROOT).functions}
    assert {it.name for it in load_app(app).functions} == {
        "postings_consumer",
        "postings_dead_letters",
        *(name for name in bundled if not THE_BUNDLED_BUSINESS.search(name.replace("_", " "))),
    }


def test_its_template_compiles_clean_and_follows_its_code(copy, monkeypatch):
    app = copy
    (app / "functions/workflows.py").write_text(
        "from convoy import Convoy\n"
        "convoy = Convoy(prefix='desk-', connection='DeskBus')\n"
        "for name in ('tickets', 'cases'):\n"
        "    convoy.handler(name, key=name)(lambda body, context: None)\n"
    )
    bicep = shutil.which("bicep", path=ROOT / ".tools/bin") or tools.program(
        "bicep", "put it on PATH, or install micromamba and run `make test`"
    )
    compiled = json.loads(run(app, bicep, "build", "--stdout", "infra/main.bicep"))  # no warning
    monkeypatch.setattr(deployment, "ROOT", app)
    monkeypatch.setattr(deployment, "template", lambda: compiled)
    deployed = deployment.Deployment(CONVOY_PRODUCERS="shop")

    needed = queues_of(load_app(app, settings=deployed.settings, sample_settings=False))
    created = {name: it["requiresSession"] for name, it in deployed.all("queues").items()}
    assert created == {name: queue.sessions for name, queue in needed.items()}
    assert [*created] == ["desk-ledger", "desk-tickets", "desk-cases", "replies", "reports"]
    assert rights(deployed, "shop") == {("Sender", "queues/desk-ledger")}
    assert {name for name in deployed.settings if "Bus__" in name} == {
        f"DeskBus__{part}" for part in ("fullyQualifiedNamespace", "credential", "clientId")
    }


def test_microsofts_runtime_indexes_what_is_uploaded_from_its_requirements_alone(app, copy):
    runtime = ROOT / ".tools/runtime/bin/python"
    if not runtime.exists():
        tools.missing("The Functions runtime", "install Python 3.13 and run `make test`")
    run(copy, "git", "init")
    ignored = run(copy, "git", "ls-files", "-z", "-o", "-i", "--exclude-from=.funcignore")
    for name in filter(None, ignored.split("\0")):
        (copy / name).unlink()
    # As the remote build does it, in the app's folder. On Azure the host brings the runtime.
    pip = (runtime, "-m", "pip", "--disable-pip-version-check")
    [worker] = re.findall("azure.functions.runtime==.*", run(copy, *pip, "freeze"))
    install = ("install", "--no-compile", "--target=.python_packages/lib/site-packages")
    run(copy, *pip, *install, "--prefer-binary", "-r", "requirements.txt", worker)

    report = drive(runtime, copy, {}, options=["-S"])  # without the interpreter's own packages

    indexed = [it["name"] for it in report["functions"]]
    assert indexed == [it.name for it in load_app(app).functions]


@pytest.mark.parametrize("convoy", [(CONVOY,), (sys.executable, "-m", "convoy")])
def test_it_runs_its_sample_and_is_healthy(convoy, tmp_path):
    run(tmp_path, CONVOY, "init", "new app")
    app = tmp_path / "new app"
    printed = run(app, *convoy, "run", "samples/postings.jsonl")
    assert re.findall("cash: posted (.*)", printed) == ["100", "-40", "15"]
    exported = map(json.loads, run(app, *convoy, "export", "postings").splitlines())
    assert {it["account"]: len(it["applied"]) for it in exported} == {"bank": 2, "cash": 3}
    run(app, *convoy, "doctor")


def test_it_serves_its_console_and_api(copy):
    command = [sys.executable, "-m", "convoy", "serve", "--port", "0"]
    with Popen(command, cwd=copy, stdout=PIPE, stderr=STDOUT, text=True) as server:
        try:
            found = (re.search(r"(http://\S+/console)#token=(\w+)", line) for line in server.stdout)
            console, token = next(filter(None, found)).groups()
            with build_opener(ProxyHandler({})).open(console, timeout=30) as page:
                assert b"<html" in page.read()
            url = console.replace("/console", "/convoy/status")
            status = Request(url, headers={"x-functions-key": token})
            with build_opener(ProxyHandler({})).open(status, timeout=30) as answer:
                assert b"postings" in answer.read()
        finally:
            server.terminate()


def test_a_command_says_so_if_its_engine_is_not_the_apps(copy):
    fresh = contents(copy)
    assert "engine" not in run(copy, CONVOY, "queues")
    [pinned] = copy.glob("*.whl")
    with ZipFile(pinned, "a") as archive:
        archive.writestr("convoy/retired.py", "")

    assert run(copy, CONVOY, "doctor").count("engine is not the app's") == 1
    pinned.unlink()
    assert "cannot be read" in run(copy, CONVOY, "queues")

    run(copy, CONVOY, "init", "--refresh", ".")
    assert contents(copy) == fresh
