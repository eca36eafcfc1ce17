"""Effects: what a transaction's rules do to the outside, which no failed commit can take back.

An effect is a handler's call, a step, or an op's HTTP request other than GET and HEAD. Ordinary
rules run many to a commit, on state that may be stale, and are run again if that commit fails. Done
so, effects would be repeated by the hundred, and out of order. So each must pass a gate:

- All before it is committed, and the key was read or committed by this very invocation. If not,
  the rule is *unwound*: it is taken back, the draft is committed without it, and it runs again as
  the first of the next. A crash can then repeat only the transaction that was in flight.
- No other effect of the key is running, so the branches of a `gather` take turns. Those
  that a step asks for take turns within the step's own.
- No commit of this invocation has conflicted. If one has, it may have lost its lock, and must not
  go on calling beside the real holder. It gives its message back instead.

A step's result must be durable before the rule goes on, although the rule's own changes must not
be. So a *checkpoint* writes the head as it was last committed, with only the transaction's journal
added. It is conditional like any commit, and so it also fences.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cached_property, partial
from inspect import isawaitable
from typing import Any, TypeVar
from uuid import UUID

from msgspec.structs import replace

from convoy.core import ids, jsontext
from convoy.core.errors import ConvoyError, Hopeless, Misconfigured, Overruled
from convoy.core.execution import journal, numbers
from convoy.core.execution.draft import Draft
from convoy.core.execution.environment import Effect, EffectKind
from convoy.core.execution.executor import Verdict
from convoy.core.execution.scope import Scope
from convoy.core.http import HttpReply
from convoy.core.keys import digest
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Journal, StepRun

Send = Callable[[str], Awaitable[HttpReply]]
"""Makes a request under an idempotency key."""

_T = TypeVar("_T")
_LONGEST_NAME = 200
_PAUSE_SECONDS = 0.1
_OUTLIVED = "a task outlived the rule or the step that started it, and may have no effect"


class Unwind(BaseException):
    """Ends a rule that may not act. It is no `Exception`, so that the rule does not catch it."""


_within: ContextVar[Scope | None] = ContextVar("within", default=None)
"""The scope of the step that a task is part of."""
within_rule: ContextVar[bool] = ContextVar("within_rule", default=False)
"""Whether a task is part of a workflow's `async` rule, and of no step, so that all it does may yet
be rolled back. A handler's call and a step are effects, which have passed the gate."""


class Effects:
    """Those of one attempt at one transaction."""

    wanted = False
    """Whether the rules asked for any."""
    postponed = False
    mistake: Hopeless | None = None
    """It counts even if the rule catches it, or the rule might think a done effect had failed."""
    _began = False
    _was_stored = False
    _closed = False
    _was_unwound = False
    _journal: Journal | None = None
    is_numbered = False
    _outermost: Scope | None = None
    _writing: "asyncio.Future[None] | None" = None

    def __init__(self, draft: Draft, transaction: Transaction, *, may_act: bool) -> None:
        """`may_act` is whether the draft was clean when the transaction's turn began."""
        self._draft = draft
        self._transaction = transaction
        self._may_act = may_act

    @property
    def idempotency_key(self) -> str:
        draft, id = self._draft, ids.normal(self._transaction.id)
        return _key_of(draft.environment.installation(), draft.head.key.partition, id)

    @property
    def number(self) -> int:
        self.is_numbered = True
        return numbers.of(self._draft.head, self._transaction.id)

    @property
    def _scope(self) -> Scope:
        if (within := _within.get()) and within.owner is self:
            return within
        self._outermost = self._outermost or Scope(self, self.idempotency_key)
        return self._outermost

    def refuse_within_step(self, what: str) -> None:
        """For what is committed with the rule: a later attempt would skip it with the step."""
        if (within := _within.get()) and within.owner is self:
            raise self._give_up(f"{what} is called within a step; call it after the step")

    @cached_property
    def _names(self) -> list[str]:
        """Of the steps that have returned or are running, in the order that they began."""
        return []

    # The three kinds

    def open_call(self) -> Awaitable[None]:
        """Pass the gate for a handler's call, which is the whole rule."""
        return self._begin(None)

    def perform(
        self, kind: EffectKind, name: str, key: str | None, work: Callable[[], Awaitable[_T]]
    ) -> Awaitable[_T]:
        """`key` is None for the transaction's own."""
        draft, id = self._draft, self._transaction.id
        if draft.environment.perform is None:
            return work()
        effect = Effect(draft.head.key, id, self.number, kind, name, key or self.idempotency_key)
        return draft.environment.perform(effect, work)

    async def request(
        self, method: str, url: str, body: Any, own_key: str | None, send: Send
    ) -> HttpReply:
        scope, name = self._scope, f"{method} {url.partition('?')[0]}"
        request = digest(repr((method, url, body)).encode(errors="replace"))
        async with scope.turn():
            await self._begin(scope)
            if not (own_key or scope.is_the_only(name, request)):
                raise self._give_up(
                    f"it made a second, different {method} to one URL, and a retry could not tell"
                    " which of them had landed; put each in a step of its own. Only the first was"
                    " sent, and it keeps its idempotency key there if its body is the same"
                )
            key = own_key or self._key_for(scope, name, request)
            reply = await self.perform("request", name, key, partial(send, key))
            scope.answered[name] += reply.status < 300
            return reply

    def _key_for(self, scope: Scope, name: str, request: str) -> str:
        assert self._journal is not None
        key = _key_of(scope.idempotency_key, name, scope.answered[name] + 1)
        assert self._outermost is not None
        if scope is self._outermost:
            scope.sent[key] = request
        else:
            in_use = self._outermost.sent
            self._journal, key = journal.hand_over(self._journal, request, key, in_use)
        return key

    async def step(self, name: str, function: Callable[[str], Any]) -> Any:
        if (
            not isinstance(name, str)
            or not 0 < len(name) <= _LONGEST_NAME
            or not name.isprintable()
        ):
            raise self._give_up(f"a step's name is up to {_LONGEST_NAME} printable characters")
        if not callable(function):
            raise self._give_up(f"step {name!r} takes a function of its key, and not its result")
        async with (scope := self._scope).turn():
            await self._begin(scope)
            if name in self._names:  # it would get the first one's result, and never run
                raise self._give_up(f"two steps are called {name!r}; give each a name of its own")
            begun = len(self._names)
            self._names.append(name)
            try:
                return await self._result_of(name, function)
            except BaseException:
                del self._names[begun:]  # the rule may try it again, with the steps within it
                raise

    async def _result_of(self, name: str, function: Callable[[str], Any]) -> Any:
        draft = self._draft
        assert self._journal is not None
        if not (earlier := self._journal.steps.get(name)) or not earlier.done:
            # A time-out can move an entity, and its op must then not be rejected quietly.
            await self._note(name, StepRun(draft.clock()), bool(draft.workflow.lifecycles))
            returned = await self._run(name, function)
            try:
                result = journal.pack(name, returned, self._journal)
            except Hopeless as error:
                raise self._give_up(str(error)) from None
            await self._note(name, StepRun(draft.clock(), True, result), True)
        return journal.unpack(self._journal.steps[name].result)

    async def _run(self, name: str, function: Callable[[str], Any]) -> Any:
        scope = Scope(self, key := _key_of(self.idempotency_key, name))

        async def call() -> Any:
            result = function(key)
            return await result if isawaitable(result) else result

        token, rule = _within.set(scope), within_rule.set(False)
        try:
            return await self.perform("step", name, key, call)
        finally:
            within_rule.reset(rule)
            _within.reset(token)
            await self._end(scope)

    # The gate

    async def _begin(self, scope: Scope | None) -> None:
        draft, self.wanted = self._draft, True
        if self._writing:  # the rule has stopped waiting for a step whose result is on its way
            await asyncio.shield(self._writing)
        if self._closed or (scope and scope.is_ending):
            raise Misconfigured(_OUTLIVED)
        if draft.checkpoints.contested:
            draft.state.pages.failure = Overruled("another instance has been at the key")
        self.postponed = not self._may_act
        if self.postponed or draft.state.pages.failure or self.mistake:
            if self._was_unwound:  # a loop with a bare `except` would never let its time run out
                await asyncio.sleep(_PAUSE_SECONDS)
            self._was_unwound = True
            raise Unwind
        if not self._began:
            self._journal = await journal.read(draft.state, self._transaction.id)
            self._was_stored = self._journal is not None
            if self._journal is None:
                self._journal = Journal()
                if self._may_be_overtaken_by_time():
                    await self._checkpoint()
            self._began = draft.had_effect = True

    def _may_be_overtaken_by_time(self) -> bool:
        """Whether a deadline could get it rejected after a crash, as if no effect had begun."""
        reply, live = self._transaction.reply, self._draft.head.live
        if reply is not None and reply.receive_by is not None:
            return True
        return bool(live) and any(watch.batch or watch.due is not None for watch in live.values())

    def _give_up(self, reason: str) -> Hopeless:
        self.wanted, self.mistake = True, self.mistake or Hopeless(reason)
        return self.mistake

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
        draft, id, written = self._draft, self._transaction.id, self._journal
        assert written is not None

        async def write(after: "asyncio.Future[None] | None") -> None:
            if after:
                await after
            try:
                await draft.checkpoints.write(lambda stored: journal.write(stored, id, written))
            except ConvoyError as error:
                draft.state.pages.failure = error

        self._writing = asyncio.ensure_future(write(self._writing))
        await asyncio.shield(self._writing)
        if draft.state.pages.failure:
            raise Unwind

    # Ending

    def _end(self, scope: Scope) -> Awaitable[None]:
        return scope.end(self._draft.workflow.rule_time_limit.total_seconds())

    def close(self) -> None:
        """A task that has outlived the rule may begin none."""
        self._closed = True

    async def wait_for_stragglers(self) -> None:
        if self._outermost:
            await self._end(self._outermost)
        self.close()
        if self._writing:
            await self._writing

    def finish(self, verdict: Verdict) -> None:
        """Put in the key what outlasts the attempt. Call it after any rolling back."""
        state, id = self._draft.state, self._transaction.id
        # An attempt that crashed may have gone further than this one, and used the number.
        if self.is_numbered or self._began or verdict.kind == "rejected":
            numbers.give(state.head, id)
        if self._journal is not None:
            told = self._journal
            if self._outermost or self._was_stored:
                sent = self._outermost.sent if self._outermost else {}
                told = journal.tell(state, id, journal.note_requests(told, sent))
            # An operator can have a rejected or a parked one run again.
            may_return = verdict.kind == "rejected" or verdict.subqueue is not None
            is_settled = not told.steps if may_return else verdict.kind == "accepted"
            # The commit replaces the head that a checkpoint wrote, journal and all.
            if self._was_stored or not is_settled:
                journal.write(state, id, None if is_settled else told)


def _key_of(*parts: str | int) -> str:
    """A UUID, which is the form that services most often ask for."""
    return str(UUID(digest(jsontext.write(parts)), version=4))
