"""The executor of a workflow: an op's rule, then whatever its move sets off."""

from collections.abc import Awaitable

from convoy.core.define.lifecycle import STOP
from convoy.core.define.workflow import NEW, Parsed
from convoy.core.errors import Reject
from convoy.core.execution import journal, monitoring
from convoy.core.execution.attempt import attempt
from convoy.core.execution.context import Context
from convoy.core.execution.draft import Draft
from convoy.core.execution.executor import Verdict
from convoy.core.execution.machine import Machine
from convoy.core.storage.messages import Transaction


class LifecycleExecutor:
    def apply(
        self, draft: Draft, transaction: Transaction, parsed: Parsed, *, held: bool
    ) -> Awaitable[Verdict]:
        machine = Machine(draft, transaction)
        context = Context(machine, draft.environment, held)
        return attempt_op(draft, machine, run_op(draft, machine, context, parsed))

    def run_due(
        self, draft: Draft, *, batch: bool = False, thorough: bool = False
    ) -> Awaitable[None]:
        return monitoring.run_due(draft, batch=batch, thorough=thorough)


async def attempt_op(draft: Draft, machine: Machine, work: Awaitable[None]) -> Verdict:
    """The verdict is on the machine's transaction."""
    verdict = await attempt(draft, machine, work)
    transaction, effectful = machine.transaction, draft.environment.effectful
    assert transaction
    if machine.effects and machine.effects.wanted:
        effectful.add(transaction.op)
    else:
        effectful.discard(transaction.op)
    if machine.refused and (
        doubt := await journal.doubt(draft.state, transaction.id, verdict.reason)
    ):
        return Verdict("hopeless", draft.settings.fit_to_keep(doubt))
    return verdict


async def run_op(draft: Draft, machine: Machine, context: Context, parsed: Parsed) -> None:
    main, id, definition = draft.workflow.main, draft.head.key.id, parsed.definition
    assert definition is not None
    found = await machine.load(main, id)
    if (found.state if found else NEW) not in definition.when:
        status = f"is {found.state}" if found else "does not exist"
        machine.refused = True
        raise Reject(f"{definition.name} is not allowed, as the {main.kind} {status}")
    entity = found or main.entity()
    if found is None:
        machine.add(entity, id)
    if (target := definition.rule(entity, parsed.op, context)) is not None:
        target = await machine.target_in(target)
        if target == STOP or (target is not None and machine.stays(entity, target)):
            target = None
    if found is None and entity.previous is None:  # now that it has its fields
        await machine.enter(entity, context)
    if target is not None:
        await machine.move(entity, target, context)
