"""Making, joining and refreshing an app never costs its developer a file."""

import re

import pytest

from convoy.core.errors import ConvoyError
from convoy.operate.scaffold import create, refresh
from tests.scaffold.apps import CONVOY, contents, python, run

EXISTING = {
    "function_app.py": (
        "import azure.functions as func\n"
        "import greetings\n"
        "shop = func.FunctionApp()\n"
        "@shop.route('hello')\n"
        "def hello(req): return greetings.HELLO\n"
    ),
    "greetings.py": "HELLO = 'hello'\n",
    "host.json": '{"version": "2.0"}',
    "requirements.txt": "azure-functions\n",
    "infra/main.tf": "# mine\n",
}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def existing(tmp_path):
    for name, text in EXISTING.items():
        put(tmp_path / name, text)
    return tmp_path


def test_an_existing_app_gets_what_it_lacks_and_works_once_the_printed_lines_are_added(existing):
    before = contents(existing)

    printed = run(existing, CONVOY, "init", ".")

    after = contents(existing)
    assert after.items() >= before.items()
    # No list of uploads that leaves out its own modules, and no second deployment in its infra/.
    assert {re.sub(r".*\.whl", "the wheel", name) for name in after.keys() - before} == {
        *("functions/__init__.py", "functions/workflows.py"),
        *("samples/postings.jsonl", "tests/test_postings.py"),
        *("the wheel", "local.settings.sample.json", ".gitignore"),
    }
    additions = dict(re.findall(r"Add to (.*):\n((?:  .*\n)+)", printed))
    assert additions.keys() == {"function_app.py", "requirements.txt", ".funcignore"}
    for name, lines in additions.items():
        with (existing / name).open("a") as file:
            file.write(re.sub("(?m)^  ", "", lines))
    assert "5  applied" in run(existing, CONVOY, "run", "samples/postings.jsonl")
    assert "3 passed" in python(existing, "-m", "pytest")
    assert create(existing) == ([], {})


def test_the_example_does_not_hide_a_module_called_functions(existing):
    put(existing / "functions.py")
    written, lines = create(existing)
    assert not [name for name in written if "postings" in name or name.startswith("functions")]
    assert "Convoy([" in lines["function_app.py"][0]


def test_a_list_of_uploads_that_would_leave_out_the_wheel_is_noticed(existing):
    put(existing / ".funcignore", "/*\n!/function_app.py\n")
    assert create(existing).lines_to_add[".funcignore"] == ["!/*.whl"]


@pytest.mark.parametrize("name", ["README.md", ".gitignore", "tests/test_postings.py", "host.json"])
def test_a_new_app_leaves_a_file_that_is_there_as_it_is(tmp_path, name):
    put(tmp_path / name)
    assert "function_app.py" in create(tmp_path).written
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("name", ["functions", "convoy/mine.py", "convoy.py"])
def test_nothing_is_written_where_the_app_could_not_work(tmp_path, name):
    put(tmp_path / name)
    with pytest.raises(ConvoyError, match=f"Nothing was written.*{name.removesuffix('/mine.py')}"):
        create(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_broken_link_is_not_written_through(tmp_path):
    (tmp_path / "host.json").symlink_to(tmp_path / "elsewhere")
    create(tmp_path)
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("folder", ["file", "file/app"])
def test_a_file_where_the_folder_should_be_is_named(tmp_path, folder):
    put(tmp_path / "file")
    with pytest.raises(ConvoyError, match=str(tmp_path / "file")):
        create(tmp_path / folder)
    assert contents(tmp_path) == {"file": b"mine"}


@pytest.mark.parametrize("place", ["./", "vendor/"])
def test_a_refresh_replaces_the_wheel_and_its_line_and_nothing_else(tmp_path, place):
    old = f"{place}sequential_convoy-0.0.1-py3-none-any.whl"
    put(tmp_path / old)
    listed = "mine>=1\r\n{}  # the engine\r\nyours\r\n"
    (tmp_path / "requirements.txt").write_bytes(listed.format(old).encode())

    new = place + refresh(tmp_path)

    files = contents(tmp_path)
    assert files.keys() == {"requirements.txt", new.removeprefix("./")}
    assert files["requirements.txt"] == listed.format(new).encode()
    refresh(tmp_path)
    assert contents(tmp_path) == files


def test_an_app_that_pins_no_wheel_is_not_refreshed(tmp_path):
    put(tmp_path / "requirements.txt")
    with pytest.raises(ConvoyError, match="names no wheel"):
        refresh(tmp_path)
    assert contents(tmp_path) == {"requirements.txt": b"mine"}
