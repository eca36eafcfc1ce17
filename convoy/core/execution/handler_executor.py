"""The executor of a handler: one call for each transaction, and that call is an effect."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from inspect import isawaitable
from typing import Any

from convoy.core.define.handler import Handler
from convoy.core.define.workflow import Parsed
from convoy.core.errors import Hopeless
from convoy.core.execution.attempt import attempt
from convoy.core.execution.context import Context
from convoy.core.execution.draft import Draft
from convoy.core.execution.executor import Verdict
from convoy.core.execution.machine import Machine
from convoy.core.storage.messages import Transaction


class HandlerExecutor:
    def apply(
        self, draft: Draft, transaction: Transaction, parsed: Parsed, *, held: bool
    ) -> Awaitable[Verdict]:
        machine = Machine(draft, transaction)
        context = Context(machine, draft.environment, held)
        return attempt(draft, machine, _call(draft, machine, parsed, context))

    async def run_due(self, draft: Draft, *, batch: bool = False, thorough: bool = False) -> None:
        """A handler has no monitor rules."""


async def _call(draft: Draft, machine: Machine, parsed: Parsed, context: Context) -> None:
    handler, effects = draft.workflow, machine.open_effects()
    assert isinstance(handler, Handler) and parsed.definition is not None and effects
    call = partial(parsed.definition.rule, parsed.op, context)
    await effects.open_call()
    if handler.is_async:
        result = await machine.in_time(effects.perform("call", handler.name, None, call))
    else:
        in_thread = partial(_in_thread, draft, machine, call)
        result = await effects.perform("call", handler.name, None, in_thread)
    if result is not None and isinstance(result, Generator | AsyncGenerator):
        raise Hopeless("the handler is a generator, so its body did not run; remove its `yield`")


async def _in_thread(draft: Draft, machine: Machine, call: Callable[[], Any]) -> Any:
    """A thread cannot be cancelled, so it has no time limit, and keeps its key meanwhile."""
    result = await draft.environment.in_thread(draft.head.key, call)
    return await machine.in_time(result) if isawaitable(result) else result
