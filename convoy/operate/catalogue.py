"""A workflow's definition, as data that a person or a page can read."""

from inspect import getdoc

from convoy.core.define.lifecycle import Lifecycle
from convoy.core.define.workflow import Workflow
from convoy.operate.results.catalogue import LifecycleView, OperatorOp, StateView, WorkflowView


def describe(workflow: Workflow) -> WorkflowView:
    return WorkflowView(
        workflow.name,
        workflow.key,
        workflow.per_customer,
        workflow.version,
        [*map(_lifecycle, workflow.by_kind.values())],
        operator_ops(workflow),
        workflow.retry.attempts,
        workflow.on_reject,
        workflow.role,
        workflow.order_by,
        workflow.order.seconds if workflow.order else None,
    )


def operator_ops(workflow: Workflow) -> list[OperatorOp]:
    return [
        OperatorOp(op.name, getdoc(op.rule) or "", [*op.when], op.fields.model_json_schema())
        for op in workflow.ops.values()
        if op.operator
    ]


def _lifecycle(lifecycle: Lifecycle) -> LifecycleView:
    states = [
        StateView(name, state.targets, state.final, state.polling is not None)
        for name, state in lifecycle.states.items()
    ]
    return LifecycleView(lifecycle.kind, states)
