"""A key as its workflow's `export` and `summary` see it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from decimal import localcontext
from typing import Any, TypeVar

from convoy.core.define.fields import EXACT
from convoy.core.define.lifecycle import Entity
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Damaged
from convoy.core.jsontext import is_finite, show
from convoy.core.keys import Key
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, TOOK_EFFECT, Judged

DAMAGED = "damaged"
"""The state in the export of a key that has lost a page."""
EXPORT_ERROR = "exportError"
"""Stands in a key's line for those of its workflow's fields that JSON cannot express."""

_E = TypeVar("_E", bound=Entity)


def standing(state: KeyState, workflow: Workflow, main_state: str | None) -> str | None:
    """The one word for a key. None if its main entity was never started."""
    if state.head.erased:
        return "erased"
    return main_state if workflow.lifecycles else "active"


def names_in_export(key: Key, workflow: Workflow) -> dict[str, Any]:
    customer = {"customerId": key.customer or None} if workflow.per_customer else {}
    return {workflow.key: key.id, **customer}


class KeyView:
    """A key, to read. It runs no rule and changes nothing."""

    def __init__(self, state: KeyState, workflow: Workflow) -> None:
        self.key = state.head.key
        self._state = state
        self._workflow = workflow

    async def main(self) -> Any:
        """The key's main entity, or None if it was never started, or was erased."""
        if not self._workflow.lifecycles:
            return None
        main = self._workflow.main
        snapshot = await self._state.snapshot(entries.entity(main.kind, self.key.id))
        return snapshot and self._workflow.restore(main, snapshot)

    async def all(self, kind: type[_E]) -> list[_E]:
        """Every entity of a kind, finished or not, by id."""
        lifecycle = self._workflow.by_entity[kind]
        snapshots = self._state.snapshots(lifecycle.kind)
        entities = [self._workflow.restore(lifecycle, snapshot) async for snapshot in snapshots]
        return [entity for entity in entities if isinstance(entity, kind)]

    async def get(self, kind: type[_E], id: str) -> _E | None:
        lifecycle = self._workflow.by_entity[kind]
        snapshot = await self._state.snapshot(entries.entity(lifecycle.kind, id))
        entity = snapshot and self._workflow.restore(lifecycle, snapshot)
        return entity if isinstance(entity, kind) else None

    async def recall(self, name: str) -> Any:
        """What a rule remembered under this name, or None."""
        return await self._state.recall(name)

    async def applied(self) -> AsyncIterator[tuple[str, Any]]:
        """The id of each transaction that took effect, in order, with what its rule was given."""
        async for _, entry in self._state.history():
            if isinstance(entry, Judged) and entry.outcome in TOOK_EFFECT:
                yield entry.transaction.id, self._workflow.parse(entry.transaction).op

    async def export(self) -> dict[str, Any]:
        """The line that `convoy export` prints."""
        names = names_in_export(self.key, self._workflow)
        with suppress(Damaged):
            if not self._state.is_damaged:
                return names | await self._findings()
        return names | {"state": DAMAGED}  # what is left of it would pass for the whole

    async def _findings(self) -> dict[str, Any]:
        workflow = self._workflow
        with localcontext(EXACT):
            main = await self.main()
            more = await workflow.export(self) if workflow.export else {}
        return {
            "state": standing(self._state, workflow, main and main.state),
            **_expressible(more),
            **await self._outcomes(),
        }

    async def _outcomes(self) -> dict[str, list[str]]:
        applied: dict[int, str] = {}
        rejected: dict[int, str] = {}
        async for number, entry in self._state.history():
            if isinstance(entry, Judged) and entry.outcome not in ("replaced", "tested"):
                for outcomes in (applied, rejected):
                    outcomes.pop(entry.supersedes or 0, None)
                took_effect = entry.outcome in TOOK_EFFECT
                (applied if took_effect else rejected)[number] = entry.transaction.id
        waiting = []
        async for _, queued in self._state.queued(HELD):
            if not queued.spent:
                waiting.append(queued.transaction.id)
                for outcomes in (applied, rejected):
                    outcomes.pop(queued.entry or 0, None)
        return {
            "applied": [*applied.values()],
            "rejected": [*rejected.values()],
            "waiting": waiting,
        }


def _expressible(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """An encoder would write null for a float's NaN, and for a decimal's what is not JSON."""
    if not (flawed := [name for name, value in fields.items() if not is_finite(value)]):
        return fields
    error = f"its export gave NaN or infinity in {', '.join(map(show, flawed))}"
    return {name: fields[name] for name in fields if name not in flawed} | {EXPORT_ERROR: error}
