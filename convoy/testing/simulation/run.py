"""One seed's run: the storm, the calm after it, the operators' clean-up, and the checks."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from random import Random
from typing import TYPE_CHECKING, Any

from convoy.core.errors import Interrupted
from convoy.core.http import Http
from convoy.core.keys import Key
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import Judged
from convoy.local.embedded import Embedded
from convoy.local.loader import App
from convoy.local.virtual_time import EPOCH
from convoy.operate.unreadables import Unreadables
from convoy.ports import DEAD, Message
from convoy.runtime.sources.foreign_letters import ForeignLetters
from convoy.runtime.sources.takeover import Takeover
from convoy.testing.instance import Instance
from convoy.testing.simulation import checks
from convoy.testing.simulation.audit import (
    NOT_BLOCKED,
    NOT_STRANDED,
    NOTHING_LOST,
    ONCE,
    Audit,
    Record,
    expect,
)
from convoy.testing.simulation.effects import CONCURRENCY, EffectsAudit, check_idempotency_keys
from convoy.testing.simulation.foreign import ForeignLedger
from convoy.testing.simulation.operators import Operators
from convoy.testing.simulation.producer import Fields, Ledger, label_of
from convoy.testing.simulation.sends import SendsAudit
from convoy.testing.simulation.storm import Fault, Storm
from convoy.testing.simulation.witness import Witness
from convoy.testing.wires import Wire, WiredBus

if TYPE_CHECKING:
    from convoy.testing.simulation.seeds import Simulation


class Run:
    """What `meanwhile` can act on, and what invariants can look at."""

    def __init__(
        self,
        simulation: "Simulation",
        versions: list[App],
        layouts: Sequence[Mapping[str, str]],
        world: Embedded,
        http: Http,
        random: Random,
        abort: Callable[[str], None],
    ) -> None:
        self.random = random
        self.world = world
        self.http = http
        """The seed's outside services."""
        self.engine = world.app.convoy.engine(world.backend)
        """One that meets no faults."""
        self.admin = world.app.convoy.admin(world.backend)
        workflows = [*self.engine.workflows.values()]
        self.records: dict[Key, Record] = {}
        self.messages: dict[str, list[Message]] = {}
        """By queue, all that the app sent out, repeats included."""
        self.received: dict[str, list[Any]] = {}
        """By queue, the bodies that a receiver has after deduplicating by id."""
        self._simulation = simulation
        self._versions = versions
        self._layouts = layouts
        items: Iterable[Any] = simulation.ledger(random)
        if simulation.source:
            sources = [app.convoy.sources[simulation.source] for app in versions]
            self.ledger: Ledger = ForeignLedger(items, workflows, self._content, random, sources)
        else:
            self.ledger = Ledger(items, workflows, self._content, random)
        clock = world.backend.clock
        self.witness = witness = Witness(world.backend.store, lambda: clock() - EPOCH)
        self.storm = Storm(
            world.broker, clock, random, simulation.faults, self.ledger, witness, abort
        )
        self.storm.ledger_queue = world.app.convoy.queues[0]
        read = (
            it.queue_path(world.app.settings) for it in world.app.triggered_by("serviceBusTrigger")
        )
        self.storm.relayed = {
            path: [] for path in read if path and path.removesuffix(DEAD) not in world.app.inputs
        }
        # Operators' requests meet the storm too. What crashes then is only their command.
        desk = replace(world.backend, bus=WiredBus(Wire(self.storm, lambda: None)))
        engine = world.app.convoy.engine(desk)
        self.operators = Operators(engine, self.storm, random, simulation.correct)
        self.instances: list[Instance] = []

    async def play(self) -> None:
        await self._start()
        await self._storm()
        if self.ledger.feed and len(self._versions) > 1:
            await self._read_again()
        await self._rest()
        await self._check()
        released = await self._release()
        if replay := self.random.random() < 0.25:
            self.storm.note("the producer sends its whole ledger again")
            await self._produce([it for _, it in self.ledger.messages if self._may_repeat(it)])
        if released or replay:
            await self._rest()
            await self._check()
        for invariant in self._simulation.invariants:
            if isawaitable(result := invariant(self)):
                await result

    # Acting

    async def _start(self) -> None:
        if isinstance(self.ledger, ForeignLedger):
            await self.ledger.leave_old_dead_letters(self.world.broker)
            await self._note_old_dead_letters(self.ledger.feed.path)
        watched = replace(self.world, backend=replace(self.world.backend, store=self.witness))
        self.instances += [
            Instance(self._versions[0], watched, self.storm, timers=not number)
            for number in range(self.random.randint(2, 3))
        ]

    async def _note_old_dead_letters(self, path: str) -> None:
        async def recover(letter: object) -> None:
            expect(False, ONCE, "an old dead letter was recovered")

        backend = self.world.backend
        await ForeignLetters(backend, path).patrol(
            recover, Takeover(backend, path, self.world.app.convoy.queues[1])
        )

    async def _produce(self, messages: list[Message]) -> None:
        self.ledger.sendings.update(map(label_of, messages))
        feed = self.ledger.feed
        await self.world.broker.send(feed.entity if feed else self.storm.ledger_queue, messages)

    def _may_repeat(self, message: Message) -> bool:
        return label_of(message) not in self.ledger.sent_once

    async def _storm(self) -> None:
        meanwhile, storm = self._simulation.meanwhile, self.storm
        async with asyncio.TaskGroup() as tasks:
            endless = [*map(tasks.create_task, (self._monitor_at_odd_times(), self._watch_index()))]
            if len(self._versions) > 1 or len(self._layouts) > 1:
                endless.append(tasks.create_task(self._deploy_and_roll_back()))
            if Fault.OPERATOR in storm.rates:
                keys = self.ledger.sent.keys()
                endless += [tasks.create_task(self.operators.meddle(keys)) for _ in range(2)]
            script = meanwhile and tasks.create_task(meanwhile(self))
            for delay, message in self.ledger.messages:
                await asyncio.sleep(delay)
                for _ in range(1 + (self._may_repeat(message) and storm.happens(Fault.DUPLICATE))):
                    await self._produce([message])
            last_due = max((it.due or 0 for _, it in self.ledger.messages), default=0)
            await asyncio.sleep(
                max(0, last_due - storm.clock()) + self.random.choice([1, 10, 60, 400])
            )
            if script:
                await script
            for task in endless:
                task.cancel()
        storm.end()
        for instance in self.instances:
            if instance.app is not self._versions[-1]:
                instance.app = self._versions[-1]
                instance.crash()

    async def _monitor_at_odd_times(self) -> None:
        async def monitor(instance: Instance) -> None:
            with suppress(Interrupted):
                await instance.host.fire_timers()

        while True:
            await asyncio.sleep(self.random.uniform(20, 400))
            instance = self.random.choice(self.instances)
            instance.spawn(monitor(instance))

    async def _watch_index(self) -> None:
        while True:
            await asyncio.sleep(5 + self.storm.a_while(120))
            for key in [*self.ledger.sent]:
                await checks.check_index(self.engine, key)

    async def _deploy_and_roll_back(self) -> None:
        while True:
            instance = self.random.choice(self.instances)
            app, layout = self.random.choice(self._versions), self.random.choice(self._layouts)
            instance.app = replace(app, settings={**app.settings, **layout})
            lanes = layout["CONVOY_LANES"]
            self.storm.note(f"deploy version {self._versions.index(app) + 1}, with {lanes} lanes")
            await instance.restart()
            await asyncio.sleep(0.5 + self.storm.a_while(120))

    async def _read_again(self) -> None:
        """The new version of a source may read what the old one could not."""
        await self._rest()
        self.storm.note("an operator has all that is unreadable read again")
        await Unreadables(self.admin, "an operator").retry(None)

    async def _rest(self) -> None:
        """Long enough for a lost wake-up to be missed, and a hold after that to raise a to-do."""
        workflows = self.engine.workflows.values()
        todo_after = max(workflow.todo_after.total_seconds() for workflow in workflows)
        retry = max(workflow.retry.longest for workflow in workflows)
        await asyncio.sleep(max(retry, todo_after) + checks.MONITOR_SECONDS + todo_after)
        await self._until_idle()

    async def _until_idle(self) -> None:
        try:
            async with asyncio.timeout(checks.MONITOR_SECONDS):
                for instance in self.instances:
                    await instance.until_idle()
        except TimeoutError:
            expect(False, NOT_BLOCKED, "the queues do not drain")

    async def _release(self) -> bool:
        """Operators must be able to free every key. Returns whether any was held."""
        rounds = 10 + 5 * sum(map(len, self.ledger.sent.values()))
        for round in range(rounds):
            held = [state for state in await self._states() if state.head.hold]
            if not held:
                return round > 0
            for state in held:
                await self.operators.release(state)
            await self._until_idle()
        raise AssertionError(f"{NOT_STRANDED}: operators cannot release {held[0].head.key}")

    # Checking

    def _content(self, key: Key, fields: Fields) -> Any:
        if self._simulation.content:
            return self._simulation.content(fields)
        transaction = self.engine.ledger.correction(key, fields, "", 0)
        reading = self.engine.workflows[key.workflow].parse(transaction)
        return None if reading.flaw else reading.fingerprint

    async def _states(self) -> list[KeyState]:
        repository, workflows = self.engine.repository, self.engine.workflows
        return [loaded.state for name in workflows async for loaded in repository.all(name)]

    async def _check(self) -> None:
        engine, ledger = self.engine, self.ledger
        self.records.clear()
        for state in await self._states():
            key = state.head.key
            record = self.records[key] = self._untrimmed(await checks.read_record(engine, state))
            if record.head.erased:
                asked = any(
                    (a.key, a.kind) == (key, "erase") for a in self.operators.asked.values()
                )
                expect(asked or engine.settings.retention_days, NOTHING_LOST, f"{key} was erased")
                await checks.check_tombstone(state, record, ledger.sent.get(key, []))
            elif (key in ledger.sent or _has_sends(record)) and not self._has_no_model(key):
                self._audit(key).check(record)
            await checks.check_not_stranded(engine, record)
            workflow, astray = engine.workflows[key.workflow], self._dead_lettered(key)
            EffectsAudit(workflow, record, self.witness, astray, self.storm.buried).check()
        check_idempotency_keys(made for calls in self.witness.calls.values() for made in calls)
        overdue = engine.backend.clock() - checks.MONITOR_SECONDS
        SendsAudit(self.records, self.storm.dead_lettered).check(overdue)
        for key in ledger.sent:
            expect(key in self.records, NOTHING_LOST, f"nothing is stored for {key}")
        for excess in self.witness.excesses:
            expect(False, CONCURRENCY, excess)
        await checks.check_unreadables(engine, ledger.unreadable)
        if ledger.feed:
            await checks.check_left_alone(self.world.broker, ledger.feed, ledger.old_dead_letters)
        for queue in self.world.broker.queues:
            if queue not in self.world.app.inputs:
                messages = self.messages.setdefault(queue, [])
                if (relayed := self.storm.relayed.get(queue)) is not None:
                    messages[:] = relayed
                else:
                    messages += await self.world.broker.take(queue, 1_000_000)
                self.received[queue] = checks.first_copies(messages)
        checks.check_outgoing(self.received, self.records)

    def _untrimmed(self, record: Record) -> Record:
        """With whatever retention has taken from a handler's history."""
        swept = {} if record.head.erased else self.witness.swept[record.head.key]
        trimmed = {n: entry for n, entry in sorted(swept.items()) if n not in record.history}
        judged = (entry for entry in trimmed.values() if isinstance(entry, Judged))
        applied = [it.transaction.id for it in judged if it.outcome in ("applied", "parked")]
        export = record.export | {"applied": applied + record.export["applied"]}
        return record._replace(history=trimmed | record.history, export=export)

    def _dead_lettered(self, key: Key) -> set[str]:
        return {name for of, name in self.storm.dead_lettered if of == key}

    def _has_no_model(self, key: Key) -> bool:
        """A source's queue, unlike the storm, may give up on one that competes with another."""
        return any((key, name) in self.ledger.contested for name in self._dead_lettered(key))

    def _audit(self, key: Key) -> Audit:
        storm, model = self.storm, self._simulation.model
        model = model.get(key.workflow) if isinstance(model, Mapping) else model
        workflow, oldest = (self._versions[at].convoy.workflows[key.workflow] for at in (-1, 0))
        return Audit(
            key,
            workflow,
            self.ledger.sent.get(key, []),
            self.ledger.resendings(key),
            self._content,
            model() if model else None,
            self.operators.asked,
            self._dead_lettered(key),
            {name for of, name in storm.dead_lettered - storm.delivered if of == key},
            {name for of, name in storm.in_turn if of == key},
            {op.name for op in workflow.ops.values() if not oldest.find_op(op.name)},
            partial(self.witness.may_have_begun, key),
        )


def _has_sends(record: Record) -> bool:
    judged = (it.transaction for it in record.history.values() if isinstance(it, Judged))
    return any(it.origin for it in (*judged, *record.waiting))
