import json
import os
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from convoy import Convoy
from convoy.core.errors import Misconfigured
from convoy.local.embedded import queues_of
from convoy.local.loader import find_app, load_app


def append(path, text):
    path.write_text(path.read_text() + text)


def renamed(app, name):
    return Convoy([replace(app.convoy.workflows["jobs"], name=name)])


def test_an_app_loads_again_and_again(root):
    first, second = load_app(root), load_app(root)
    assert [f.name for f in first.functions] == [
        *("work", "dead", "tick", "a_thing", "rest"),
        *("ledger_processor", "jobs_consumer", "monitor_batch", "ledger_dead_letters"),
        *("jobs_dead_letters", "dead_letter_patrol", "operator_api", "convoy_read"),
        *("convoy_submit", "operator_console"),
    ]
    assert first.functions[0].trigger["queueName"] == "work"
    assert second.convoy is first.convoy


def test_an_app_that_does_not_register_convoy_is_told_how_to(root):
    entry = root / "function_app.py"
    entry.write_text(entry.read_text().replace("app.register_functions", ""))
    with pytest.raises(Misconfigured, match=r"register_functions\(convoy.blueprint"):
        load_app(root)


def test_an_apps_own_modules_see_each_loads_settings_and_not_another_apps(root, tmp_path):
    append(root / "functions/workflows.py", "import shop_options; convoy.seen = shop_options.SEEN")
    other = shutil.copytree(root, tmp_path / "other")
    (root / "shop_options.py").write_text("import os; SEEN = os.environ['COLOUR']")
    (other / "shop_options").mkdir()
    (other / "shop_options/__init__.py").write_text("SEEN = 'the other'")

    loads = [(root, "red"), (root, "blue"), (other, "red"), (root, "green")]
    seen = [load_app(at, settings={"COLOUR": colour}).convoy.seen for at, colour in loads]

    del sys.modules["shop_options"]
    assert seen == ["red", "blue", "the other", "green"]


def test_a_module_that_the_test_has_imported_and_patched_is_the_one_that_the_app_gets(root):
    append(root / "functions/workflows.py", "import erp_client; convoy.seen = erp_client.URL")
    (root / "erp_client.py").write_text("URL = 'real'")
    sys.path.insert(0, str(root))
    import_module("erp_client").URL = "patched"

    seen = load_app(root).convoy.seen

    del sys.modules["erp_client"]
    assert seen == "patched"


def test_the_first_app_can_import_as_it_runs(root):
    (root / "functions/late.py").write_text("from functions.workflows import convoy")
    app = load_app(root)
    from functions.late import convoy

    assert convoy is app.convoy


def test_two_versions_load_side_by_side_and_leave_the_modules_as_they_were(root):
    own = load_app(root)
    modules, path = dict(sys.modules), list(sys.path)
    apps = [load_app(root, renamed(own, name)) for name in ("old", "new")]

    for app, name in zip(apps, ("old", "new"), strict=True):
        names = {function.name for function in app.functions}
        assert {"work", f"{name}_consumer"} <= names and "jobs_consumer" not in names
        assert {function.owner for function in app.functions} == {None, app.convoy}
    assert (dict(sys.modules), sys.path) == (modules, path)
    assert sys.modules["functions.workflows"].convoy is own.convoy


def test_loading_with_other_workflows_runs_the_apps_modules_once(root, capsys):
    append(root / "functions/workflows.py", "print('imported')")
    for _ in range(3):
        load_app(root, renamed(load_app(root), "other"))
    assert capsys.readouterr().out == "imported\n"


def test_settings_are_in_the_environment_during_the_import_alone(root, monkeypatch):
    append(root / "functions/workflows.py", "import os; convoy.seen = dict(os.environ)")
    values = {"FROM_FILE": True, "FROM_ENV": "file", "FROM_CALLER": "file"}
    (root / "local.settings.json").write_text(json.dumps({"Values": values}))
    monkeypatch.setenv("FROM_ENV", "env")
    monkeypatch.setenv("FROM_CALLER", "env")
    before = dict(os.environ)

    app = load_app(root, settings={"FROM_CALLER": "caller"})

    for settings in (app.settings, app.convoy.seen):
        assert [settings[name] for name in values] == ["true", "env", "caller"]
        assert "SCHEDULE" not in settings
    assert dict(os.environ) == before


def test_the_sample_settings_can_be_kept_out(root):
    append(root / "functions/workflows.py", "import os; convoy.seen = dict(os.environ)")
    assert "SCHEDULE" in load_app(root).convoy.seen
    app = load_app(root, sample_settings=False)
    assert "SCHEDULE" not in app.settings.keys() | app.convoy.seen.keys()


@pytest.mark.parametrize("text", ["{", "[]", '{"Values": 1}', '{"IsEncrypted": true}'])
def test_an_unreadable_settings_file_is_named(root, text):
    (root / "local.settings.json").write_text(text)
    with pytest.raises(Misconfigured, match=r"local\.settings\.json"):
        load_app(root)


def test_an_app_that_fails_to_import_leaves_nothing_behind(root):
    append(root / "function_app.py", "1 / 0")
    with pytest.raises(ZeroDivisionError):
        load_app(root)
    assert "functions" not in sys.modules
    assert str(root) not in sys.path


def test_the_current_folders_app_comes_before_the_bundled_one(root, tmp_path):
    assert find_app(root) == root
    assert find_app(tmp_path) == Path(__file__).resolve().parents[2]


def test_settings_name_the_plain_queues(root):
    settings = {
        "CONVOY_REPLY_QUEUES": "a, b,work",
        "CONVOY_REPORT_QUEUE": "c",
        "EVENTS_DESTINATION": "d",
        "UNUSED_DESTINATION": "",
    }
    queues = queues_of(load_app(root, settings=settings))
    assert {name: queue.sessions for name, queue in queues.items()} == {
        **dict.fromkeys(["work", "ledger", "jobs"], True),
        **dict.fromkeys("abcd", False),
    }
