"""What a web request asks of Convoy: to submit a transaction, and to read a key.

A submit is a source whose message is a call. Like a post, it goes straight to its key's session,
so one that follows another's answer stands behind it. Calls that overlap on one instance go in the
order in which they were made.

Any instance may apply it, so its outcome is read from the table. The first read waits for about as
long as outcomes have lately taken, and so is usually the only one.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any, Final

from convoy.core.define.fields import identifier
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Damaged, Interrupted, Malformed, Unavailable
from convoy.core.execution.view import KeyView
from convoy.core.intake.ledger import LedgerReader
from convoy.core.intake.source import Unpacked
from convoy.core.intake.submits import Submit, read_submit
from convoy.core.jsontext import show
from convoy.core.keys import Key
from convoy.core.ordering.outcomes import PENDING, Outcome, outcome_of
from convoy.core.storage.messages import Transaction
from convoy.ports import Clock
from convoy.runtime import telemetry
from convoy.runtime.forwarder import Forwarder
from convoy.runtime.patience import patiently
from convoy.runtime.repository import Loaded, Repository

WAIT_SECONDS: Final = 5

_SEND_SECONDS: Final = 10  # however short the wait; a first send must also connect
_READ_SECONDS: Final = 3
_SOONEST, _LATEST_FIRST, _LONGEST_GAP = 0.002, 0.06, 1.0
# The first read's delay settles where these cancel out: with about one read in six too early.
_IF_IN_TIME, _IF_TOO_EARLY = 0.98, 1.1


@dataclass
class _Line:
    """The submits for one key that are yet to be sent. Whoever has the turn sends them all."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    unsent: list[Transaction] = field(default_factory=list)
    sent: int = 0
    callers: int = 0
    seen: Loaded | None = None
    """The key as last read. They go on to wait together, and need not each read its pages."""


class Client:
    """An instance has one, as it keeps the order of that instance's submits."""

    def __init__(
        self, ledger: LedgerReader, forwarder: Forwarder, repository: Repository, clock: Clock
    ) -> None:
        self._workflows = ledger.workflows
        self._clock = clock
        self._repository = repository
        self._ledger = ledger
        self._forwarder = forwarder
        self._lines: dict[Key, _Line] = {}
        self._latest = 0
        self._first_delay = dict.fromkeys(ledger.workflows, 0.02)

    async def submit(self, transaction: Mapping[str, Any], wait: float = WAIT_SECONDS) -> Outcome:
        if not (isinstance(wait, int | float) and 0 <= wait < inf):
            raise Malformed(f"wait is a number of seconds from 0, and this is {show(wait)}")
        now, until = self._clock(), asyncio.get_running_loop().time() + wait
        # No broker has numbered it, so its place is the microsecond in which it came.
        self._latest = max(self._latest + 1, int(now * 1_000_000))
        submit = read_submit(self._ledger, transaction, self._latest, now)
        with telemetry.span("submit", None, submit.key) as trace:
            try:
                async with asyncio.timeout(max(wait, _SEND_SECONDS)):
                    line = await self._send(submit, trace)
            except (TimeoutError, Interrupted):
                raise Unavailable(
                    "the send was not confirmed in time, and the transaction may still apply;"
                    " submit it again under the same id"
                ) from None
            return await self._outcome(submit, line, until)

    async def get(self, workflow: str, id: str, customer: str | None = None) -> Any:
        found = self.workflow(workflow)
        if not found.lifecycles:
            raise Malformed(f"{workflow} is a handler, and its keys have no entity")
        try:
            owner = identifier(customer) if customer is not None and found.per_customer else ""
            key = Key(workflow, identifier(id), owner)
        except ValueError as error:
            raise Malformed(f"the ID {error}") from None

        async def read() -> Any:
            if (loaded := await self._repository.load(key)) is None:
                return None
            with suppress(Damaged):
                if not loaded.state.is_damaged:  # or what is lost would pass for absent
                    return await KeyView(loaded.state, found).main()
            raise Unavailable(f"{key} has lost a row, and waits for an operator")

        try:
            return await patiently(read, _READ_SECONDS)
        except Interrupted as error:
            raise Unavailable(str(error)) from None

    def workflow(self, name: str) -> Workflow:
        if name not in (known := self._workflows):
            raise Malformed(f"workflow {show(name)} is not one of {', '.join(known)}")
        return known[name]

    async def _send(self, submit: Submit, trace: str | None) -> _Line:
        """If a send fails, its transactions stay at the front, so that no later one passes them."""
        line = self._lines.setdefault(submit.key, _Line())
        place = line.sent + len(line.unsent)
        line.unsent.append(submit.transaction)
        line.callers += 1
        try:
            async with line.turn:
                if place >= line.sent:
                    going = line.unsent.copy()
                    await self._forwarder.send(Unpacked({submit.key: going}, []), trace=trace)
                    del line.unsent[: len(going)]
                    line.sent += len(going)
        finally:
            line.callers -= 1
            if not line.callers:
                del self._lines[submit.key]
        return line

    async def _outcome(self, submit: Submit, line: _Line, until: float) -> Outcome:
        """It is durable by now, so trouble with the table only leaves it pending."""
        name, time = submit.key.workflow, asyncio.get_running_loop().time
        sent_at, delay = time(), self._first_delay[name]
        outcome, is_first = PENDING, True
        with suppress(TimeoutError):
            async with asyncio.timeout_at(max(until, sent_at) + _LONGEST_GAP):
                while True:
                    is_last = time() + delay >= until
                    await asyncio.sleep(min(delay, until - time()))
                    with suppress(Interrupted, Damaged):
                        outcome = await self._look(submit, line)
                    if is_first and not is_last:
                        self._learn(name, in_time=outcome != PENDING)
                    if outcome.status != "pending" or is_last:
                        break
                    is_first, delay = False, min((time() - sent_at) / 2, _LONGEST_GAP)
        return outcome

    async def _look(self, submit: Submit, line: _Line) -> Outcome:
        line.seen = loaded = await self._repository.load(submit.key, line.seen)
        workflow = self._workflows[submit.key.workflow]
        return await outcome_of(submit, loaded.state, workflow) if loaded else PENDING

    def _learn(self, workflow: str, *, in_time: bool) -> None:
        delay = self._first_delay[workflow] * (_IF_IN_TIME if in_time else _IF_TOO_EARLY)
        self._first_delay[workflow] = min(max(delay, _SOONEST), _LATEST_FIRST)
