"""What tells one installation of an app from another, and what its deployments must not change.

Both are one row, which the first instance to work writes, and which a backup copies. Nothing in the
settings could stand for it: a restore changes the table's name, and may change the namespace.
"""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import Final

from msgspec import Struct

from convoy.core.errors import Conflict
from convoy.core.intake.declared import Addressing
from convoy.core.jsontext import encode
from convoy.core.storage.messages import FORMAT, stamped_reader
from convoy.ports import Backend, Row, Store, Write
from convoy.runtime.leases import Lease

PARTITION: Final = "!installation"
_ROW: Final = "app"


class _Record(Struct):
    format: int
    id: str
    workflows: dict[str, Addressing]

    def check(self, workflows: Mapping[str, Addressing]) -> None:
        for name, addressing in workflows.items():
            addressing.check_follows(self.workflows.get(name, addressing), name)


_read_record = stamped_reader(_Record)


class Installation:
    def __init__(self, backend: Backend, workflows: Mapping[str, Addressing]) -> None:
        self.id = ""
        """Part of every idempotency key. It is empty until `confirm` has returned."""
        self.is_checked = False
        self._store = backend.store
        self._workflows = workflows
        self._registered = Lease(backend.clock, inf, self._register)
        self._checked = Lease(backend.clock, inf, self._check)

    async def confirm(self) -> None:
        """Raises `Misconfigured` if this code would not find the keys where they are."""
        self.id = await self._registered.get() or await self._register()
        self.is_checked = True

    async def check(self) -> None:
        """Like `confirm`, but it only looks, as an operator's code may never be deployed."""
        self.is_checked = await self._checked.get() or await self._check()

    async def _check(self) -> bool:
        if row := await self._store.read(PARTITION, _ROW):
            _read_record(row.data).check(self._workflows)
        return True

    async def _register(self) -> str:
        return _read_record((await register(self._store, self._workflows)).data).id


async def register(store: Store, workflows: Mapping[str, Addressing]) -> Row:
    """The row, once it has these workflows. It keeps those that an app has dropped."""
    while True:
        row = await store.read(PARTITION, _ROW)
        was = _read_record(row.data) if row else _Record(FORMAT, secrets.token_hex(16), {})
        was.check(workflows)
        now = _Record(FORMAT, was.id, {**was.workflows, **workflows})
        if row and now.workflows == was.workflows:
            return row
        with suppress(Conflict):
            write = Write(_ROW, data := encode(now), row and row.etag)
            return Row(PARTITION, _ROW, data, await store.commit(PARTITION, [write]))
