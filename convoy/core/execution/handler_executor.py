"""The executor of a handler: one call for each transaction, and that call is an effect."""

from collections.abc import AsyncGenerator, Generator
from functools import partial
from inspect import isawaitable
from typing import Any

from convoy.core.define.handler import Handler
from convoy.core.define.workflow import Parsed
from convoy.core.errors import Hopeless
from convoy.core.execution.attempt import attempt
from convoy.core.execution.context import Context
from convoy.core.execution.effects import Effects
from convoy.core.execution.executor import Verdict
from convoy.core.execution.machine import Machine
from convoy.core.execution.step import Step
from convoy.core.storage.messages import Transaction


class HandlerExecutor:
    def __init__(self, step: Step) -> None:
        self._step = step

    def expects_effect(self, transaction: Transaction) -> bool:
        return True

    async def apply(self, transaction: Transaction, parsed: Parsed, *, held: bool) -> Verdict:
        step = self._step
        machine = Machine(step.state, step.workflow, step.clock(), transaction, {})
        effects = Effects(step, transaction)
        context = Context(machine, step.environment, held, effects)
        return await attempt(step, machine, self._call(machine, effects, parsed, context), effects)

    async def _call(
        self, machine: Machine, effects: Effects, parsed: Parsed, context: Context
    ) -> None:
        step, handler = self._step, self._step.workflow
        assert isinstance(handler, Handler) and parsed.definition is not None
        call = partial(parsed.definition.rule, parsed.op, context)

        async def call_in_thread() -> Any:
            # A thread cannot be cancelled, so it has no time limit, and keeps its key meanwhile.
            result = await step.environment.in_thread(step.head.key, call)
            return await machine.in_time(result) if isawaitable(result) else result

        await effects.open_call()
        perform = partial(effects.perform, "call", handler.name, effects.idempotency_key)
        work = machine.in_time(perform(call)) if handler.is_async else perform(call_in_thread)
        if isinstance(await work, Generator | AsyncGenerator):
            raise Hopeless(
                "the handler is a generator, so its body did not run; remove its `yield`"
            )

    async def run_due(self, *, batch: bool = False, thorough: bool = False) -> None:
        """A handler has no monitor rules."""
