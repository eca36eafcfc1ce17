"""A clerk who runs files whose lines have no id, through the code behind `convoy send`.

The clerk knows what no file says: which of its lines are news. Each of those must have one turn,
and no other line any. A run may be refused instead, but only where a rerun could pass for news.
"""

import asyncio
import json
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from convoy.core import ids
from convoy.core.errors import Interrupted, Malformed
from convoy.core.storage.records import Judged
from convoy.operate import reruns
from convoy.operate.cli.queued import queued
from convoy.operate.cli.site import Site
from convoy.ports import Message
from convoy.producer import Producer
from convoy.producer.spool import Spool
from convoy.testing import Fault
from convoy.testing.simulation.producer import opened
from convoy.testing.wires import Wire, WiredBus, WiredStore
from tests.simulation import ledgers
from tests.simulation.head_end import OFF, ON

LEDGER = "files"


def order(name, random):
    adds = [{"op": "add", "amount": it} for it in random.choice(["5", "55", "575", "5755"])]
    return [{"orderId": name, **line} for line in ({"op": "create"}, *adds, {"op": "submit"})]


def meter(name, random):
    commands = [{"op": "command", "command": it} for it in (ON, OFF, ON)]
    return [{"deviceId": name, **line} for line in ({"op": "register"}, *commands)]


def correct(line, random):
    """Only in a batch. Elsewhere a correction comes between a file and its rerun, at any moment."""
    return ledgers.correct(line, random) if ids.is_batch(line["id"]) else None


class File(NamedTuple):
    lines: list[dict]
    batch: str | None


async def run_files(story, habits, run):
    random, run.clerk = run.random, Clerk(run)
    stories = [story(name, random) for name in ["F-1", "F-2"][: random.randint(1, 2)]]
    ops_with_ids = random.choice([(), ("create", "register"), ("create", "register")])
    share_with_ids = random.choice([0, 0.4])
    lines = (
        line | {"id": f"t{n}"}
        if line["op"] in ops_with_ids or random.random() < share_with_ids
        else line
        for n, line in enumerate(ledgers.interleaved(stories, random))
    )
    await random.choice(habits)(run.clerk, lines, named=random.random() < 0.35)


class Clerk:
    def __init__(self, run):
        self.meant = defaultdict(list)
        """Each key's lines, from the runs that were not refused."""
        self.tally = Counter()
        """By what the clerk did and what came of it, such as `("grown file", "refused")`."""
        self._run = run
        self._names = (f"batch {n}" for n in count(1))
        self._sent = []
        self._latest = {}
        """By key, the file that brought its last news."""

        world, wire = run.world, Wire(run.storm, lambda: None)  # a crash ends only the command
        store = WiredStore(world.backend.store, wire)
        backend = replace(world.backend, bus=WiredBus(wire), store=store)
        self._stormy = Site(world.app, backend, world.app.convoy.admin(backend), world, ())
        self._calm = Site(world.app, world.backend, run.admin, world, ())

    # Habits

    async def grow_a_file(self, lines, named):
        file = File([], next(self._names) if named else None)
        while news := [*islice(lines, self._run.random.randint(1, 3))]:
            deed = "grown batch" if named else "grown file"
            file = file._replace(lines=file.lines + news)
            await self._bring(deed, file, news, is_clear=named)

    async def pipe_lines(self, lines, named):
        if not named:  # a dead letter loses its place, and so cannot say what came after it
            self._run.storm.rates.pop(Fault.DEAD_LETTER, None)
        for line in lines:
            last = self._sent[-1] if self._sent else File([], None)
            # The same line under the same name would say that it is a repeat.
            forgets = File([line], last.batch) not in self._sent and self._chance(0.3)
            if named and last.batch and forgets:
                await self._bring("reused batch name", File([line], last.batch), [line])
            elif named or self._is_latest(file := File([line], None)):
                await self._send_as_a_batch([line])
            else:
                deed = "line piped anew" if file in self._sent else "piped line"
                await self._bring(deed, file, [line])

    async def _send_as_a_batch(self, news):
        await self._bring("new batch", File(news, next(self._names)), news, is_clear=True)

    async def _bring(self, deed, file, news, is_clear=False):
        """Get news across, by doing as a refusal says if need be. Then perhaps run a file again."""
        if self.meant.keys().isdisjoint(self._keys(file.lines)):
            deed, is_clear = "new keys", True
        if not await self._try(deed, file, news, is_clear):
            await self._send_as_a_batch(news)
        while self._chance(0.3):
            again = self._run.random.choice(self._sent[-2:])
            is_latest = self._is_latest(again)
            deed = ("unchanged " if is_latest else "older ") + ("batch" if again.batch else "file")
            await self._try(deed, again, [], is_latest)

    # One command

    async def _try(self, deed, file, news, is_clear):
        storm = self._run.storm
        await asyncio.sleep(storm.a_while(60))
        for site in (*[self._stormy] * 4, self._calm):  # the storm lasts until the clerk is done
            storm.note(f"the clerk runs: {deed}, {file}")
            try:
                with Spool(site.admin.ledger.shape_of) as spool:
                    await self._check(site, spool, file)
                    # From here on it may arrive, so it has to go through when it is run again.
                    self._note(spool, file, news)
                    news, is_clear = [], True
                    await Producer(site.backend.bus, LEDGER).send_spool(spool)
            except Interrupted:
                await asyncio.sleep(storm.a_while(120))
            except Malformed as refusal:
                assert not is_clear, f"Refused for nothing: {deed}, {file}: {refusal}"
                self.tally[deed, "refused"] += 1
                return False
            else:
                self.tally[deed, "sent"] += 1
                return True
        raise AssertionError(f"{file} cannot be sent, even with no faults")

    async def _check(self, site, spool, file):
        with TemporaryDirectory() as folder:
            path = Path(folder, "ledger.jsonl")
            path.write_text("\n".join(map(json.dumps, file.lines)))
            spool.add_file(path, file.batch)
        if spool.unnamed:
            await reruns.name_and_check(site.admin, spool, LEDGER, self._in_transit(site))

    async def _in_transit(self, site):
        async for key, transactions in queued(site):
            self.tally["earlier lines", "in transit"] += 1
            yield key, transactions

    def _note(self, spool, file, news):
        for id, body in spool:
            self._run.ledger.include(Message(body, id))
        for key, line in zip(self._keys(news), news, strict=True):
            self.meant[key].append(line)
            self._latest[key] = file
        if news:
            self._sent.append(file)

    def _is_latest(self, file):
        return all(self._latest.get(key) == file for key in self._keys(file.lines))

    def _keys(self, lines):
        return [self._run.ledger.key(line) for line in lines]

    def _chance(self, odds):
        return self._run.random.random() < odds


HABITS = [Clerk.grow_a_file, Clerk.pipe_lines]


def each_meant_line_had_one_turn(run):
    """The audit has checked their order and their outcomes, going by the ids that they got."""

    def contents(lines):
        return Counter(str(sorted((line | {"id": ""}).items())) for line in lines)

    for key, meant in run.clerk.meant.items():
        record = run.records[key]
        judged = [it for it in record.history.values() if isinstance(it, Judged)]
        in_turn = [it.transaction for it in judged if "already used" not in (it.reason or "")]
        lines = [opened(it)[1] for it in (*in_turn, *record.waiting)]
        had, owed = contents(it for it in lines if "correctedAs" not in it), contents(meant)
        assert not had - owed, f"Once: {key} had {had - owed} more often than was meant"
        assert not owed - had, f"Nothing lost: {key} never had {owed - had}"
