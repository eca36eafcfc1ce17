"""The actions that can work on a hold, an entity or a to-do, as things stand."""

from contextlib import suppress

from msgspec.structs import replace

from convoy.core import jsontext
from convoy.core.define.workflow import NEW, OpDefinition, Workflow
from convoy.core.storage import entries
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import ActionKind
from convoy.core.storage.records import HELD, Todo
from convoy.operate.results.keys import Offer, TodoView

RUN_RULES: tuple[ActionKind, ...] = ("correct", "apply")
"""These are refused while the workflow is paused."""


def while_paused(actions: list[ActionKind]) -> list[ActionKind]:
    return [it for it in actions if it not in RUN_RULES]


def todo_while_paused(todo: TodoView) -> TodoView:
    return replace(todo, actions=while_paused(todo.actions), offers=[])


async def for_hold(state: KeyState, workflow: Workflow) -> list[ActionKind]:
    hold = state.head.hold
    if hold is None:
        return []
    if hold.kind in ("gap", "damaged"):
        return ["skip" if hold.kind == "gap" else "retry"]
    front = await state.queued_at(HELD, hold.position)
    if front is None:
        return []
    it, origin = front.transaction, front.transaction.origin
    is_flawed = bool(hold.malformed and workflow.parse(it).flaw)
    is_owed = bool(origin and (origin.is_bounce or origin.if_rejected))
    is_fixed = is_owed or bool(origin and workflow.is_internal(it.op))  # its sender has committed
    works: dict[ActionKind, bool] = {
        "retry": not is_flawed,
        "replace": is_flawed or not is_fixed,
        "skip": True,
        "move": not is_owed,
    }
    return [action for action, can in works.items() if can]


async def for_todo(state: KeyState, workflow: Workflow, cause: str, todo: Todo) -> list[ActionKind]:
    """Besides the operator ops of its entity."""
    if cause in (Cause.HOLD, Cause.DAMAGE):
        return await for_hold(state, workflow)
    if cause.startswith(Cause.rejection("")):
        return ["dismiss"] if state.head.erased else ["correct", "dismiss"]
    return ["close"] if todo.closable else []


async def for_entity(state: KeyState, workflow: Workflow, name: str | None) -> list[Offer]:
    """The ops that have a field named for its kind, with what the entity fills in."""
    if name is None:
        return []
    kind, id = entries.kind_and_id(name)
    ops = [op for op in await _allowed(state, workflow) if kind in op.fields.model_fields]
    if not ops or not (snapshot := await state.snapshot(name)):
        return []
    own = jsontext.decode(snapshot.data) | {kind: id}
    return [
        Offer(op.name, {it: own[it] for it in op.fields.model_fields if it in own}, kind, id)
        for op in ops
        if await _suits(op, state, workflow, name)
    ]


async def for_key(state: KeyState, workflow: Workflow) -> list[Offer]:
    """The ops that name no entity."""
    names = [*workflow.main_entity(state.head.key.id), *state.head.live]
    return [
        Offer(op.name, {})
        for op in await _allowed(state, workflow)
        if op.fields.model_fields.keys().isdisjoint(workflow.by_kind)
        and (not op.offered or any([await _suits(op, state, workflow, it) for it in names]))
    ]


async def _allowed(state: KeyState, workflow: Workflow) -> list[OpDefinition]:
    ops = [op for op in workflow.ops.values() if op.operator]
    if not ops or state.head.erased or state.is_damaged:
        return []
    main = await state.snapshot(workflow.main_entity(state.head.key.id)[0])
    now = jsontext.decode(main.data)["state"] if main else NEW
    return [op for op in ops if workflow.main.renamed.get(now, now) in op.when]


async def _suits(op: OpDefinition, state: KeyState, workflow: Workflow, name: str) -> bool:
    if op.offered is None:
        return name in state.head.live
    lifecycle = workflow.by_entity[op.offered.entity]
    if entries.kind_and_id(name)[0] != lifecycle.kind:
        return False
    if snapshot := await state.snapshot(name):
        with suppress(Exception):  # it is users' code, and the op itself has the last word
            return op.offered.test(workflow.restore(lifecycle, snapshot))
    return snapshot is not None
