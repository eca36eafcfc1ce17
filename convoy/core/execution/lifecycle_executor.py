"""The executor of a workflow: an op's rule, then whatever its move sets off."""

from convoy.core.define.lifecycle import STOP
from convoy.core.define.op import Op
from convoy.core.define.workflow import NEW, OpDefinition, Parsed
from convoy.core.errors import Reject
from convoy.core.execution import journal, monitoring
from convoy.core.execution.attempt import attempt
from convoy.core.execution.context import Context
from convoy.core.execution.effects import Effects
from convoy.core.execution.executor import Verdict
from convoy.core.execution.machine import Entities, Machine
from convoy.core.execution.step import Step
from convoy.core.storage.messages import Transaction


class LifecycleExecutor:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._cache: Entities = {}
        self._refused = False
        """The last rejection was the engine's, and not a rule's."""

    def _machine(self, transaction: Transaction | None = None) -> Machine:
        step = self._step
        return Machine(step.state, step.workflow, step.clock(), transaction, self._cache)

    def expects_effect(self, transaction: Transaction) -> bool:
        return transaction.op in self._step.environment.effectful

    async def apply(self, transaction: Transaction, parsed: Parsed, *, held: bool) -> Verdict:
        assert parsed.definition is not None and parsed.op is not None
        step, machine = self._step, self._machine(transaction)
        effects, effectful = Effects(step, transaction), step.environment.effectful
        context = Context(machine, step.environment, held, effects)
        work = self._apply(machine, context, parsed.definition, parsed.op)
        verdict = await attempt(step, machine, work, effects)
        if effects.wanted or effectful:
            (effectful.add if effects.wanted else effectful.discard)(transaction.op)
        if verdict.kind == "rejected" and self._refused:
            self._refused = False
            if doubt := await journal.doubt(step.state, transaction.id, verdict.reason):
                return Verdict("hopeless", step.settings.fit_to_keep(doubt))
        return verdict

    async def _apply(
        self, machine: Machine, context: Context, definition: OpDefinition, op: Op
    ) -> None:
        main, id = self._step.workflow.main, self._step.head.key.id
        found = await machine.load(main, id)
        if (found.state if found else NEW) not in definition.when:
            status = f"is {found.state}" if found else "does not exist"
            self._refused = True
            raise Reject(f"{definition.name} is not allowed, as the {main.kind} {status}")
        entity = found or main.entity()
        if found is None:
            machine.add(entity, id)
        target = await machine.call(definition.rule, entity, op, context)
        if target is not None and (target == STOP or machine.stays(entity, target)):
            target = None
        if found is None and entity.previous is None:  # now that it has its fields
            await machine.enter(entity, context)
        if target is not None:
            await machine.move(entity, target, context)

    async def run_due(self, *, batch: bool = False, thorough: bool = False) -> None:
        await monitoring.run_due(self._step, self._machine, batch=batch, thorough=thorough)
