"""What the app declares."""

from typing import Any

from convoy.operate.results import Result


class SourceView(Result, frozen=True):
    """Without a `path`, only files and its webhook feed it."""

    name: str
    path: str | None
    sessions: bool
    is_ledger: bool
    handler: bool


class StateView(Result, frozen=True):
    name: str
    to: list[str]
    final: bool
    polls: bool


class LifecycleView(Result, frozen=True):
    """It starts in the first state."""

    kind: str
    states: list[StateView]


class OperatorOp(Result, frozen=True):
    """`schema` is the JSON Schema of its fields, and `when` the states that allow it."""

    name: str
    description: str
    when: list[str]
    schema: dict[str, Any]


class WorkflowView(Result, frozen=True):
    """A handler has no `lifecycles`."""

    name: str
    id_field: str
    per_customer: bool
    version: int
    lifecycles: list[LifecycleView]
    operator_ops: list[OperatorOp]
    attempts: int
    on_reject: str
    role: str
    order_by: str | None
    window_seconds: float | None
