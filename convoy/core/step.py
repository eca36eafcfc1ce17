"""One step of one key: the work that goes into one commit, and the running of its rules."""

import asyncio
import sys
from collections.abc import Awaitable
from traceback import walk_tb
from typing import Literal

from msgspec import Struct

from convoy.core.context import Context, Surroundings
from convoy.core.errors import ConvoyError, NotYet, Reject
from convoy.core.lifecycle import STOP
from convoy.core.machine import Loaded, Machine
from convoy.core.messages import Transaction
from convoy.core.op import Op
from convoy.core.replies import Replies
from convoy.core.state import KeyState
from convoy.core.stored import Outcome, Todo
from convoy.core.workflow import NEW, Handler

# A step stops running rules at whichever comes first. The rest waits for the next step.
STEP_TRANSACTIONS = 500
STEP_BYTES = 400_000
STEP_SECONDS = 20


class Verdict(Struct, frozen=True):
    kind: Literal["accepted", "rejected", "not_yet", "failed", "malformed", "count_first"]
    reason: str = ""
    subqueue: str | None = None
    """Where the rule that accepted the transaction parked it."""


class Step:
    def __init__(
        self, state: KeyState, world: Surroundings, started: float, *, paused: bool, suspect: bool
    ) -> None:
        self.state = state
        self.head = state.head
        self.world = world
        self.workflow = world.workflow
        self.clock = world.clock
        self.replies = Replies(state, world.settings, world.workflow.role)
        self.paused = paused
        self.outdated = state.head.workflow_version > world.workflow.version
        """A newer version of the workflow has been at this key."""
        self.suspended = paused or self.outdated
        """No rule may run."""
        self.suspect = suspect
        """The message keeps coming back, perhaps because a rule kills the worker."""
        self.outcomes: list[tuple[Transaction, Outcome]] = []
        self.polls = 0
        self._stop_at = started + STEP_SECONDS
        self._runs = 0
        self._spares: Loaded = {}

    @property
    def has_room(self) -> bool:
        return (
            self._runs < STEP_TRANSACTIONS
            and self.state.payloads.written < STEP_BYTES
            and self.clock() < self._stop_at
        )

    @property
    def is_full(self) -> bool:
        """Past this, even parking might outgrow the commit."""
        return self.state.payloads.written >= 2 * STEP_BYTES

    @property
    def may_run(self) -> bool:
        return not self.suspended and not self.suspect and self.has_room

    async def todo(self, cause: str, type: str, text: str, transaction: str | None = None) -> None:
        todo = Todo(type, self.workflow.role, text, self.clock(), transaction)
        await self.state.open_todo(cause, todo)

    def machine(self, transaction: Transaction | None = None) -> Machine:
        return Machine(self.state, self.workflow, self.clock(), transaction, self._spares)

    async def apply(
        self, transaction: Transaction, handler: Handler, op: Op, *, held: bool
    ) -> Verdict:
        machine = self.machine(transaction)
        context = Context(machine, self.world, held)
        return await self.attempt(machine, self._apply(machine, context, handler, op))

    async def _apply(self, machine: Machine, context: Context, handler: Handler, op: Op) -> None:
        main, id = self.workflow.main, self.head.key.id
        found = await machine.load(main, id)
        if (found.state if found else NEW) not in handler.when:
            status = f"is {found.state}" if found else "does not exist"
            raise Reject(f"{handler.name} is not allowed, as the {main.kind} {status}")
        entity = found or main.entity()
        if found is None:
            machine.add(entity, id)
        target = await machine.call(handler.rule, entity, op, context)
        if found is None and entity.previous is None:
            await machine.enter(entity, context)
        if target is not None and target != STOP:
            await machine.move(entity, target, context)

    async def attempt(self, machine: Machine, work: Awaitable[None]) -> Verdict:
        """Keep all that the rules did, or none of it."""
        self._runs += 1
        marked, raised = self.state.mark(), None
        try:
            async with machine:
                await work
                machine.save()
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                raise
            raised = error
        # The engine's trouble is known by where it arose, not by its type: a rule can raise any
        # error, and can catch any.
        if failure := self.state.pages.failure:
            raise failure
        if raised is None:
            verdict = Verdict("accepted", subqueue=machine.parked_in)
        else:
            self.state.roll_back(marked)
            verdict = self._verdict_on(raised)
        if verdict.kind in ("accepted", "rejected"):
            self.head.workflow_version = self.workflow.version
            self.head.last_active = machine.time
        return verdict

    def _verdict_on(self, error: BaseException) -> Verdict:
        text = str(error)
        if isinstance(error, TimeoutError) and not text:
            text = f"timed out (rules have {self.workflow.rule_time_limit.total_seconds():g} s)"
        elif not isinstance(error, ConvoyError) or not text:
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
            text += _raised_at(error)
        reason = self.world.settings.fit_to_keep(text)
        if isinstance(error, Reject):
            return Verdict("rejected", reason)
        return Verdict("not_yet" if isinstance(error, NotYet) else "failed", reason)


def _is_being_cancelled() -> bool:
    """If not, the rule only awaited something else that was."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _raised_at(error: BaseException) -> str:
    """The line of the app's own code that an error came through last."""
    place = ""
    for frame, line in walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        library = package in sys.stdlib_module_names or "-packages" in frame.f_code.co_filename
        if package != "convoy" and not library:
            place = f" (in {module}, line {line})"
    return place
