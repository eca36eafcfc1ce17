"""A workflow as a whole: pausing it, resuming it, waking its keys, and testing its route."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated
from uuid import uuid4

import msgspec

from convoy.core import jsontext
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.keys import Key
from convoy.core.outgoing.replies import iso
from convoy.core.storage.messages import FORMAT, TEST_OP, Sweep
from convoy.core.storage.records import Judged
from convoy.operate.lookup import heads, workflow_named
from convoy.operate.paging import repeatable
from convoy.operate.results import KeyName, moment
from convoy.operate.results.actions import Hop, Swept, Switch, Trace
from convoy.ports import Message
from convoy.runtime.admin import Admin
from convoy.runtime.unopened import Unopened

_TEST = "convoy-test"


class _Test(msgspec.Struct, rename="camel"):
    sent_at: Annotated[datetime, msgspec.Meta(tz=True)]


class Control:
    def __init__(self, admin: Admin, by: str | None = None) -> None:
        self._admin = admin
        self._by = by

    async def pause(self, workflow: str) -> Switch:
        """Stop a workflow's rules. Its transactions are accepted, and wait in order."""
        within = await self._admin.pause(workflow_named(self._admin, workflow).name, self._by)
        return Switch(workflow, True, within)

    async def resume(self, workflow: str) -> Switch:
        """Let a workflow's rules run again, and wake the keys that waited."""
        await self._admin.resume(workflow_named(self._admin, workflow).name)
        return Switch(workflow, False, 0)

    async def sweep(self, workflow: str, *, cursor: str | None = None, limit: int = 500) -> Swept:
        """Have every key, listed or not, do what is due and list itself again. Safe to repeat.

        Each call wakes a page of keys.
        """
        page = await heads(self._admin, workflow, None, cursor, limit)
        keys = [it.key for it in page.items if not isinstance(it, Unopened)]
        await self._admin.request([Sweep(format=FORMAT, key=key) for key in keys])
        unopened = [str(it) for it in page.items if isinstance(it, Unopened)]
        return Swept([*map(KeyName.of, keys)], page.cursor, unopened)

    async def send_test(self, workflow: str) -> Trace:
        """Send a test message through the ledger to a throwaway key. No rule runs for it."""
        key_field = workflow_named(self._admin, workflow).key
        key, now = Key(workflow, f"{_TEST}-{uuid4().hex[:12]}"), iso(self._admin.clock())
        test = {"id": _TEST, "op": TEST_OP, "workflow": workflow, key_field: key.id, "sentAt": now}
        await self._admin.send_to_ledger(Message(jsontext.write(test), key.id, _TEST))
        return Trace(KeyName.of(key), False, [])

    @repeatable
    async def trace(self, key: Key) -> Trace:
        """The route of the test message that was sent to this key, once it has arrived."""
        state = await self._admin.load(key)
        seen = await state.seen_transaction(_TEST) if state else None
        entry = await state.entry(seen.where) if state and seen else None
        if not isinstance(entry, Judged) or entry.outcome != "tested":
            return Trace(KeyName.of(key), False, [])
        hops = [
            Hop(f"{LEDGER_QUEUE} queue", "arrived", moment(entry.transaction.at)),
            Hop(f"{key.workflow} consumer", "committed", moment(entry.at)),
        ]
        with suppress(msgspec.DecodeError):  # a producer's own test need not say when it was sent
            test = jsontext.reader(_Test)(entry.transaction.fields)
            hops.insert(0, Hop("operator", "sent", test.sent_at))
        return Trace(KeyName.of(key), True, hops)
