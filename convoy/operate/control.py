"""A workflow as a whole: pausing it, resuming it, waking its keys, and testing its route."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated
from uuid import uuid4

import msgspec

from convoy.core import jsontext
from convoy.core.keys import Key
from convoy.core.ledger import LEDGER_QUEUE
from convoy.core.messages import FORMAT, Sweep
from convoy.core.replies import TEST_OP, iso
from convoy.core.stored import Judged
from convoy.core.waiting import RECHECK_SECONDS
from convoy.operate.lookup import heads, workflow_named
from convoy.operate.paging import repeatable
from convoy.operate.results import Hop, KeyName, Page, Switch, Trace, moment
from convoy.ports import Message
from convoy.runtime.engine import Engine
from convoy.runtime.pauses import PAUSE_DELAY_SECONDS
from convoy.runtime.sending import as_message

_TEST = "convoy-test"


class _Test(msgspec.Struct, rename="camel"):
    sent_at: Annotated[datetime, msgspec.Meta(tz=True)]


class Control:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._backend = engine.backend

    async def pause(self, workflow: str) -> Switch:
        """Stop a workflow's rules. Its transactions are accepted, and wait in order."""
        await self._engine.consumers[workflow_named(self._engine, workflow).name].pause.set(True)
        return Switch(workflow, True, PAUSE_DELAY_SECONDS)

    async def resume(self, workflow: str) -> Switch:
        """Let a workflow's rules run again, and wake the keys that waited."""
        await self._engine.consumers[workflow_named(self._engine, workflow).name].pause.set(False)
        # A key that met the pause is listed as due when it would have looked again by itself.
        await self._engine.monitors[workflow].sweep("due", self._backend.clock() + RECHECK_SECONDS)
        return Switch(workflow, False, 0)

    async def sweep(
        self, workflow: str, *, cursor: str | None = None, limit: int = 500
    ) -> Page[KeyName]:
        """Have every key, listed or not, do what is due and list itself again. Safe to repeat.

        It is for after a restore, or after turning retention on. Each call wakes a page of keys.
        """
        page = await heads(self._engine, workflow, None, cursor, limit)
        if sweeps := [as_message(Sweep(format=FORMAT, key=head.key)) for head in page.items]:
            await self._backend.bus.send(workflow, sweeps)
        return Page([KeyName.of(head.key) for head in page.items], page.cursor)

    async def send_test(self, workflow: str) -> Trace:
        """Send a test message through the ledger to a throwaway key. No rule runs for it."""
        id_field = workflow_named(self._engine, workflow).id_field
        key, now = Key(workflow, f"{_TEST}-{uuid4().hex[:12]}"), iso(self._backend.clock())
        test = {"id": _TEST, "op": TEST_OP, "workflow": workflow, id_field: key.id, "sentAt": now}
        await self._backend.bus.send(LEDGER_QUEUE, [Message(jsontext.write(test), key.id, _TEST)])
        return Trace(KeyName.of(key), False, [])

    @repeatable
    async def trace(self, key: Key) -> Trace:
        """The route of the test message that was sent to this key, once it has arrived."""
        loaded = await self._engine.repository.load(key)
        seen = await loaded.state.seen_transaction(_TEST) if loaded else None
        entry = await loaded.state.entry(seen.where) if loaded and seen else None
        if not isinstance(entry, Judged) or entry.outcome != "tested":
            return Trace(KeyName.of(key), False, [])
        hops = [
            Hop(f"{LEDGER_QUEUE} queue", "arrived", moment(entry.transaction.at)),
            Hop(f"{key.workflow} consumer", "committed", moment(entry.at)),
        ]
        with suppress(msgspec.DecodeError):  # a producer's own test need not say when it was sent
            test = msgspec.json.decode(entry.transaction.fields, type=_Test)
            hops.insert(0, Hop("operator", "sent", test.sent_at))
        return Trace(KeyName.of(key), True, hops)
