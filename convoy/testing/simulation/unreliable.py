"""A workflow whose ops fail, hang or kill their instance when the storm says so."""

import asyncio
from collections.abc import Callable
from copy import copy
from inspect import isawaitable
from typing import Any

from convoy.core.define.workflow import Workflow
from convoy.core.execution.context import Context
from convoy.ports import current_backend
from convoy.testing.simulation.storm import Fault, Storm
from convoy.testing.wires import WiredBus


def unreliable(workflow: Workflow) -> Workflow:
    twin = copy(workflow)
    twin.ops = {
        name: handler._replace(rule=_cursed(handler.rule)) for name, handler in workflow.ops.items()
    }
    return twin


def _cursed(rule: Callable[..., Any]) -> Callable[..., Any]:
    async def run(entity: object, op: object, context: Context) -> Any:
        result = rule(entity, op, context)
        result = await result if isawaitable(result) else result
        # It goes wrong once its work is done, which leaves the most to take back.
        backend = current_backend.get()
        assert backend and isinstance(backend.bus, WiredBus)
        wire = backend.bus.wire
        assert isinstance(wire.faults, Storm)
        match wire.faults.curse_on(context.key, context.transaction_id):
            case Fault.FAILING_RULE:
                raise RuntimeError("the simulation made this rule fail")
            case Fault.HANGING_RULE:
                await asyncio.Event().wait()
            case Fault.DEADLY_RULE:
                await wire.crash()
        return result

    return run
