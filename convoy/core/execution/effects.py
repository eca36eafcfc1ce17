"""Effects: what a transaction's rules do to the outside, which no failed commit can take back.

An effect is a handler's call, a step, or an op's HTTP request other than GET and HEAD. Ordinary
rules run many to a commit, on state that may be stale, and are run again if that commit fails. Done
so, effects would be repeated by the hundred, and out of order. So each must pass a gate:

- All before it is committed, and the key was read or committed by this very invocation. If not,
  the rule is *unwound*: it is taken back, the step is committed without it, and it runs again as
  the first of the next. A crash can then repeat only the transaction that was in flight.
- No other effect of the key is running, so the branches of a `gather` take turns.
- No commit of this invocation has conflicted. If one has, it may have lost its lock, and must not
  go on calling beside the real holder. It gives its message back instead.

A step's result must be durable before the rule goes on, although the rule's own changes must not
be. So a *checkpoint* writes the head as it was last committed, with only the transaction's journal
added. It is conditional like any commit, and so it also fences.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from inspect import isawaitable
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from msgspec.structs import replace

from convoy.core import ids, jsontext
from convoy.core.errors import ConvoyError, Hopeless, Misconfigured, Overruled
from convoy.core.execution import journal, numbers
from convoy.core.execution.environment import Effect, EffectKind
from convoy.core.execution.executor import Verdict
from convoy.core.execution.step import Step
from convoy.core.http import HttpReply
from convoy.core.keys import digest
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Journal, StepRun

_T = TypeVar("_T")
_LONGEST_NAME = 200
_OUTLIVED = "a task outlived the rule that started it, and may have no effect"


class Unwind(BaseException):
    """Ends a rule that may not act. It is no `Exception`, so that the rule does not catch it."""


class _Running(NamedTuple):
    """The step or request that a task is within. What that calls in turn is part of it."""

    effects: "Effects"
    idempotency_key: str


_running: ContextVar[_Running | None] = ContextVar("running", default=None)


class Effects:
    """Those of one attempt at one transaction. Most have none, so this costs little until used."""

    wanted = False
    """Whether the rules asked for any."""
    postponed = False
    _began = False
    _was_stored = False
    _ending = False
    _closed = False
    _journal: Journal | None = None
    _is_numbered = False
    _writing: "asyncio.Future[None] | None" = None
    _holder: "asyncio.Task[Any] | None" = None

    def __init__(self, step: Step, transaction: Transaction) -> None:
        self._step = step
        self._transaction = transaction
        self._may_act = step.is_clean

    @cached_property
    def idempotency_key(self) -> str:
        return _key_of(self._step.head.key.partition, ids.normal(self._transaction.id))

    @property
    def number(self) -> int:
        self._is_numbered = True
        return numbers.of(self._step.head, self._transaction.id)

    @cached_property
    def _turn(self) -> asyncio.Lock:
        return asyncio.Lock()

    @cached_property
    def _asked(self) -> Counter[str]:
        return Counter()

    @cached_property
    def _unsuccessful(self) -> dict[tuple[str, ...], str]:
        return {}

    # The three kinds

    async def open_call(self) -> None:
        """Pass the gate for a handler's call, which is the whole rule."""
        await self._begin()

    def perform(
        self, kind: EffectKind, name: str, key: str, work: Callable[[], Awaitable[_T]]
    ) -> Awaitable[_T]:
        step = self._step
        effect = Effect(step.head.key, self._transaction.id, self.number, kind, name, key)
        return step.environment.perform(effect, work)

    async def request(
        self, method: str, url: str, body: Any, send: Callable[[str], Awaitable[HttpReply]]
    ) -> HttpReply:
        """`send` takes the idempotency key, which stands for the rule's nth request to that URL.

        A rule that tries an unsuccessful request again, with the same body, keeps its key.
        """
        within = _running.get()
        scope = (
            within.idempotency_key if within and within.effects is self else self.idempotency_key
        )
        name = f"{method} {url.partition('?')[0]}"
        request = scope, method, url, repr(body)
        if (key := self._unsuccessful.pop(request, None)) is None:
            self._asked[scope + name] += 1
            key = _key_of(scope, name, self._asked[scope + name])
        succeeded = False
        try:
            perform = partial(self.perform, "request", name, key, partial(send, key))
            reply = await self._in_turn(key, perform)
            succeeded = reply.status < 300
            return reply
        finally:
            if not succeeded:
                self._unsuccessful[request] = key

    async def step(self, name: str, function: Callable[[str], Any]) -> Any:
        if (
            not isinstance(name, str)
            or not 0 < len(name) <= _LONGEST_NAME
            or not name.isprintable()
        ):
            raise Hopeless(f"a step's name is printable text of up to {_LONGEST_NAME} characters")
        if not callable(function):
            raise Hopeless(f"step {name!r} takes a function of its key, and not that call's result")
        if self._asked[name]:  # it would get the first one's result, and never run
            raise Hopeless(f"two steps are called {name!r}; give each a name of its own")
        self._asked[name] += 1
        key = _key_of(self.idempotency_key, name)

        async def call() -> Any:
            result = function(key)
            return await result if isawaitable(result) else result

        async def run() -> Any:
            assert self._journal is not None
            if not (earlier := self._journal.steps.get(name)) or not earlier.done:
                # A time-out can move an entity, and its op must then not be rejected quietly.
                await self._note(
                    name, StepRun(self._step.clock()), bool(self._step.workflow.lifecycles)
                )
                returned = await self.perform("step", name, key, call)
                result = journal.pack(name, returned, self._journal)
                await self._note(name, StepRun(self._step.clock(), True, result), True)
            return journal.unpack(self._journal.steps[name].result)

        try:
            return await self._in_turn(key, run)
        except BaseException:
            self._asked[name] -= 1  # it kept nothing, so the rule may try it again
            raise

    # The gate

    async def _in_turn(self, key: str, work: Callable[[], Awaitable[_T]]) -> _T:
        within = _running.get()
        if within and within.effects is self:
            if self._closed:
                raise Misconfigured(_OUTLIVED)
            return await self._as(key, work)
        async with self._turn:
            await self._begin()
            self._holder = asyncio.current_task()
            try:
                return await self._as(key, work)
            finally:
                self._holder = None

    async def _as(self, key: str, work: Callable[[], Awaitable[_T]]) -> _T:
        token = _running.set(_Running(self, key))
        try:
            return await work()
        finally:
            _running.reset(token)

    async def _begin(self) -> None:
        step, self.wanted = self._step, True
        if self._writing:  # the rule has stopped waiting for a step whose result is on its way
            await asyncio.shield(self._writing)
        if self._ending:
            raise Misconfigured(_OUTLIVED)
        if step.checkpoints.contested:
            step.state.pages.failure = Overruled("another instance has been at the key")
        self.postponed = not self._may_act
        if self.postponed or step.state.pages.failure:
            raise Unwind
        if not self._began:
            self._journal = await journal.read(step.state, self._transaction.id)
            reply = self._transaction.reply
            self._was_stored = self._journal is not None
            if self._journal is None:
                self._journal = Journal()
                if reply and reply.receive_by is not None:  # or it could expire after a crash
                    await self._checkpoint()
            self._began = step.had_effect = True

    async def _note(self, name: str, run: StepRun, durably: bool) -> None:
        assert self._journal is not None
        if self._closed:
            return
        is_news = run.done or not self._journal.steps
        if run.done or name not in self._journal.steps:
            self._journal = replace(self._journal, steps={**self._journal.steps, name: run})
        if durably and is_news:
            await self._checkpoint()

    async def _checkpoint(self) -> None:
        """The write is a task of its own. Cancelled halfway, it would leave the ETag unknown."""
        step, id, written = self._step, self._transaction.id, self._journal
        assert written is not None

        async def write(after: "asyncio.Future[None] | None") -> None:
            if after:
                await after
            try:
                await step.checkpoints.write(lambda stored: journal.write(stored, id, written))
            except ConvoyError as error:
                step.state.pages.failure = error

        self._writing = asyncio.ensure_future(write(self._writing))
        await asyncio.shield(self._writing)
        if step.state.pages.failure:
            raise Unwind

    # Ending

    async def wait_for_stragglers(self) -> None:
        """When one branch of a `gather` raises, another's effect may be in flight."""
        self._ending = True
        if self._holder:
            holder, limit = self._holder, self._step.workflow.rule_time_limit.total_seconds()
            with suppress(TimeoutError):
                async with asyncio.timeout(limit), self._turn:
                    pass
            if self._holder:
                holder.cancel()
        self._closed = True
        if self._writing:
            await self._writing

    def finish(self, verdict: Verdict) -> None:
        """Put in the key what outlasts the attempt. Call it after any rolling back."""
        state, id = self._step.state, self._transaction.id
        # An attempt that crashed may have gone further than this one, and used the number.
        if self._is_numbered or self._began or verdict.kind == "rejected":
            numbers.give(state.head, id)
        if self._journal is not None:
            told = journal.tell(state, id, self._journal)
            is_settled = verdict.kind == "accepted" or (
                verdict.kind == "rejected" and not told.steps
            )
            # The commit replaces the head that a checkpoint wrote, journal and all.
            if self._was_stored or not is_settled:
                journal.write(state, id, None if is_settled else told)


def _key_of(*parts: str | int) -> str:
    """A UUID, which is the form that services most often ask for."""
    return str(UUID(digest(jsontext.write(parts)), version=4))
