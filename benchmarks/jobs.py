"""Work for `features_app`, which each interface is given alike and must end alike."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, chdir, contextmanager
from dataclasses import replace
from typing import Any, Final, NamedTuple

from benchmarks.commands import Terminal, terminal
from benchmarks.sides import ROOT
from benchmarks.tours import CUSTOMER, expect
from convoy.local.embedded import Embedded, open_embedded
from convoy.local.loader import load_app
from convoy.ports import Message
from convoy.runtime.listing import Wanted

Lines = list[dict[str, Any]]
HORIZON: Final = 2
"""Seconds, within which a window ends."""


class Job(NamedTuple):
    name: str
    workflow: str
    lines: Lines
    sends: int = 0

    def key_of(self, line: dict[str, Any]) -> str:
        return str(line["tally" if self.workflow == "tallies" else self.workflow])

    def messages(self, embedded: Embedded) -> tuple[str, list[Message]]:
        """The queue or topic that its handler reads, and what somebody else would send there."""
        feed = embedded.app.convoy.feeds[self.workflow]
        return feed.entity, [
            Message(json.dumps(it).encode(), it["id"], self.key_of(it) if feed.sessions else None)
            for it in self.lines
        ]

    async def check(self, embedded: Embedded) -> None:
        """That all has applied, in a store that had nothing else."""
        engine = embedded.app.convoy.engine(embedded.backend)
        wanted, cursor, keys = Wanted(engine.workflows[self.workflow]), None, []
        while True:
            found, cursor = await engine.listing.next_page(wanted, cursor)
            keys += found
            if cursor is None:
                break
        counts = sum(it.transactions for it in keys), sum(it.waiting + it.todos for it in keys)
        expect(f"{self.name}: taken, and left", counts, (len(self.lines) + self.sends, 0))


def lines(field: str, count: int, key: str = "K-{}", /, **fields: Any) -> Lines:
    """`{}` in the key or a field stands for the line's number. Each pair of versions is swapped."""
    fields = {"id": "t{}", field: key, "amount": 1, **fields}
    return [
        {"version": n ^ 1}
        | {name: it.format(n) if isinstance(it, str) else it for name, it in fields.items()}
        for n in range(count)
    ]


def of_handlers(count: int, **handlers: str) -> Iterator[Job]:
    for name, feature in handlers.items():
        yield Job(f"{feature}: N keys", name, lines(name, count))
        yield Job(f"{feature}: N on one key", name, lines(name, count, "K"))


def from_queues(count: int) -> Iterator[Job]:
    return of_handlers(count, queue="A queue", sessionless="No sessions", topic="A topic")


def from_the_ledger(count: int) -> Iterator[Job]:
    yield from of_handlers(
        count, plain="A handler", threaded="A plain `def`", stepped="Two steps",
        capped="`concurrency`", laned="Lanes", ordered="`order_by`",
    )  # fmt: skip
    end = {"id": "end", "tally": "K", "op": "end"}
    yield Job("A batch of N", "tallies", [*lines("tally", count, "K", op="item"), end])
    yield Job("Sends: N keys to one", "tallies", lines("tally", count, op="send", to="K"), count)
    for name, hours, sends in ("Sends", 0, count), ("Delayed sends", 1, 0):
        sent = lines("tally", count, "K", op="send", to="K-{}", hours=hours)
        yield Job(f"{name}: one key to N", "tallies", sent, sends)
    refused = lines("tally", count, "K", op="send", to="K-{}", amount=-1)
    yield Job("Bounces: from N keys to one", "tallies", refused, 2 * count)


def trouble(count: int) -> Lines:
    """N held keys, and N each of parked items, rejections, delayed sends and late versions."""
    return [
        *lines("tally", count, "parking", op="item"),
        *lines("plain", count, amount="some", customerId=CUSTOMER),
        *lines("tally", count, "rejecting", op="add", amount=-1),
        *lines("tally", count, "sending", op="send", to="K-{}", hours=1),
        *lines("ordered", count, "K"),
    ]


WILD: Final = {"id": "wild", "ordered": "K", "amount": 1, "version": 10**9}
"""Sent before `trouble`, it makes its versions late."""


@contextmanager
def app_folder() -> Iterator[Terminal]:
    """A terminal in a new copy of the app, which is also the current folder meanwhile."""
    with terminal() as shell, chdir(shell.folder):
        shutil.copy(ROOT / "benchmarks" / "features_app.py", "function_app.py")
        shutil.copy(ROOT / "host.json", ".")
        yield replace(shell, app=shell.folder)


async def enqueue(shell: Terminal, job: Job) -> None:
    async with opened(shell) as embedded:
        await embedded.broker.send(*job.messages(embedded))


def opened(shell: Terminal) -> AbstractAsyncContextManager[Embedded]:
    return open_embedded(load_app(shell.app), shell.data)
