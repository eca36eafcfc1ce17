"""A key's entities, as they are stored.

They are not read through the workflow: an operator most needs to see what its code cannot read.
"""

from collections.abc import AsyncIterator

from convoy.core import jsontext
from convoy.core.define.lifecycle import Entity
from convoy.core.define.workflow import Workflow
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.operate import offers
from convoy.operate.results import moment
from convoy.operate.results.keys import EntityView


async def entity_names(
    state: KeyState, after: str, kind: str | None, *, unfinished: bool
) -> AsyncIterator[str]:
    prefix = entries.entity(kind) if kind else ""
    if unfinished:
        for name in sorted(state.head.live):
            if name > after and name.startswith(prefix):
                yield name
        return
    async for name in state.entity_names(max(after, prefix)):
        if not name.startswith(prefix):
            return
        yield name


async def entity_view(state: KeyState, workflow: Workflow, name: str) -> EntityView | None:
    snapshot = await state.snapshot(name)
    if snapshot is None:
        return None
    kind, _ = entries.kind_and_id(name)
    entity = Entity.model_validate(jsontext.decode(snapshot.data))
    lifecycle = workflow.by_kind.get(kind)
    current = lifecycle.renamed.get(entity.state, entity.state) if lifecycle else entity.state
    watch = state.head.live.get(name)
    due = moment(watch.due) if watch and watch.due is not None else None
    about = kind, entity.id, current, entity.entered, watch is None, due, snapshot.data
    return EntityView(*about, await offers.for_entity(state, workflow, name))
