"""With no room to write, a command exits 3 with one line, loses nothing, and can be run again."""

import os
import subprocess
import sys
from functools import partial

import pytest

from tests.scaffold.apps import contents

resource = pytest.importorskip("resource", reason="Windows cannot limit a file's size")
KB = 1024
SECRET = "Kumquat-marmalade"


def fails(convoy, room, *words, **options):
    """Run a command that may write no file past `room` bytes."""
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    options["env"] = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **options.get("env", {})}
    with convoy.start(*words, preexec_fn=limit, stdin=subprocess.DEVNULL, **options) as process:
        try:
            _, error = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, error.count("\n"), error[:7]) == (3, 1, "Error: "), error
    return error


def orders(convoy, count, lines=3, note=SECRET):
    steps = [{"op": "create"}, *[{"op": "add", "amount": 1, "note": note}] * lines]
    asks = {"ack": "fullReceive", "ackQueue": "replies"}
    return convoy.file(
        *(
            {"id": f"t{n}", "orderId": f"A{key}", **step, **asks}
            for key in range(count)
            for n, step in enumerate(steps)
        )
    )


@pytest.mark.parametrize("room", [0, 20 * KB, 100 * KB, 300 * KB, 600 * KB, 1000 * KB])
def test_a_run_that_stops_at_any_stage_completes_when_it_is_run_again(convoy, room):
    file = orders(convoy, 300)

    assert "Make room" in fails(convoy, room, "run", file)

    assert convoy("run", file).code == 0
    assert [it["applied"] for it in convoy.orders().values()] == [["t0", "t1", "t2", "t3"]] * 300


def test_a_file_that_cannot_be_spooled_is_not_sent_in_part(convoy):
    fails(convoy, 1000 * KB, "send", orders(convoy, 1, lines=45, note="x" * 200_000))

    assert not convoy.data.exists()


@pytest.mark.parametrize(
    "words",
    [
        ("serve", "--port", 0),
        ("pause", "orders"),
        ("sweep", "orders"),
        ("trace", "orders"),
        ("doctor", "--smoke"),
        ("messages", "replies", "--take"),
        ("erase", "orders", "A0", "--yes"),
    ],
    ids=lambda words: words[0],
)
def test_other_commands_stop_too(convoy, words):
    convoy("run", orders(convoy, 3))
    before = convoy.orders()
    if words[0] == "serve":  # idle, it writes nothing
        convoy("send", orders(convoy, 3))

    fails(convoy, 32 * KB, *words)  # enough to open the database

    assert convoy.orders() == before
    assert len(convoy("messages", "replies", "--json").lines) == 12


def test_an_erasure_that_cannot_be_scrubbed_does_not_pass_for_done(convoy):
    convoy("run", orders(convoy, 200, note="x" * 2000))
    convoy("run", convoy.file({"id": "1", "orderId": "Z", "op": "create", "note": SECRET}))

    fails(convoy, 1000 * KB, "erase", "orders", "Z", "--yes")  # the log has room; the file has not

    assert convoy("erase", "orders", "Z", "--yes").code == 0
    assert not any(SECRET.encode() in path.read_bytes() for path in convoy.data.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    "command", ["--help", "run --help", "status", "export orders", "messages replies --take"]
)
def test_output_that_cannot_be_written_is_an_error(convoy, command, unbuffered):
    convoy("run", orders(convoy, 3))

    with open("/dev/full", "w") as full:  # noqa: PTH123
        options = {"stdout": full, "env": {"PYTHONUNBUFFERED": unbuffered}}
        assert "No space left" in fails(convoy, 10_000 * KB, *command.split(), **options)

    assert len(convoy("messages", "replies", "--json").lines) == 12


def test_making_or_refreshing_an_app_leaves_nothing_half_written(convoy):
    app = convoy.folder / "app"
    fails(convoy, 16 * KB, "init", app)
    assert convoy("init", app).code == 0
    whole = contents(app)

    fails(convoy, 16 * KB, "init", "--refresh", app)

    assert contents(app) == whole
    assert convoy("init", "--refresh", app).code == 0
