"""`convoy` as a user runs it: a new process each time, on a data folder on disk."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, NamedTuple

from benchmarks.report import Unmeasurable
from benchmarks.sides import LANES, ROOT
from benchmarks.workloads import Outcome, Transaction, WrongResult, check, write_lines

# Beside the checkout's files, since /tmp can be in memory, where durability costs nothing.
_SCRATCH: Final = ROOT / ".tools"
_STOPWATCH: Final = Path(__file__).with_name("stopwatch.py")


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    cpu: float
    """Seconds, always with start-up."""


class Server(NamedTuple):
    process: int
    console: str
    """Its address, with the token."""

    @property
    def api(self) -> str:
        return self.console.partition("console#")[0] + "convoy/"

    def cpu(self) -> float:
        """The seconds that it has used so far, as Linux counts them."""
        user, system = Path(f"/proc/{self.process}/stat").read_text().split(")")[-1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    @property
    def headers(self) -> dict[str, str]:
        return {"x-functions-key": self.console.partition("#token=")[2]}


@dataclass(frozen=True)
class Terminal:
    folder: Path
    warm: bool = False
    """Whether a command's start-up is left out of its time."""
    lanes: bool = False
    app: Path = ROOT
    """Where commands are run, and so whose `function_app.py` they load."""

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def printed(self) -> Path:
        """The last command's standard output."""
        return self.folder / "printed"

    @property
    def _environment(self) -> dict[str, str]:
        return {**os.environ, "PYTHONPATH": str(ROOT), **(LANES if self.lanes else {})}

    def python(self, *arguments: str | Path, expect: int = 0) -> Timing:
        figures = self.folder / "timing"
        command = [sys.executable, "-I", _STOPWATCH, figures, sys.executable, *arguments]
        with self.printed.open("wb") as output:
            done = subprocess.run(
                command,
                cwd=self.app,
                env=self._environment,
                stdout=output,
                stderr=subprocess.PIPE,
                check=True,
            )
        code, *timing = json.loads(figures.read_text())
        if code != expect:
            raise WrongResult(f"{arguments} exited with {code}: {done.stderr[-2000:].decode()}")
        return Timing(*timing)

    def convoy(self, *arguments: str | Path, expect: int = 0) -> Timing:
        figure = self.folder / "seconds"
        module = ("benchmarks.warm", str(figure)) if self.warm else ("convoy",)
        timing = self.python("-m", *module, *arguments, "--data", self.data, expect=expect)
        if self.warm:
            timing = timing._replace(seconds=float(figure.read_text()))
        if timing.seconds <= 0:
            raise Unmeasurable("a run was too short to tell from start-up; choose a larger --size")
        return timing

    def run(self, transactions: Iterable[Any], expect: int = 0) -> Timing:
        ledger = write_lines(self.folder / "ledger.jsonl", transactions)
        return self.convoy("run", ledger, expect=expect)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Server]:
        command = ("-m", "convoy", "serve", "--port", "0", "--data", self.data)
        server = await asyncio.create_subprocess_exec(
            sys.executable, *command, cwd=self.app, env=self._environment, stdout=subprocess.PIPE
        )
        try:
            assert server.stdout
            yield Server(server.pid, (await server.stdout.readline()).decode().split()[-1])
        finally:
            server.terminate()
            await server.wait()

    def lines(self) -> Iterator[Any]:
        with self.printed.open() as file:
            yield from map(json.loads, file)

    def export(self, expected: Iterable[Transaction]) -> Timing:
        timing = self.convoy("export", "orders")
        found = {
            each["orderId"]: Outcome.of(each["total"], each["applied"]) for each in self.lines()
        }
        check(expected, found)
        return timing


@contextmanager
def terminal(*, warm: bool = False, lanes: bool = False) -> Iterator[Terminal]:
    _SCRATCH.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="benchmark-", dir=_SCRATCH) as folder:
        yield Terminal(Path(folder), warm, lanes)


def applying(transactions: list[Transaction], *, warm: bool, lanes: bool = False) -> float:
    """The seconds that `convoy run` takes over them."""
    with terminal(warm=warm, lanes=lanes) as shell:
        timing = shell.run(transactions)
        shell.export(transactions)
    return timing.seconds
