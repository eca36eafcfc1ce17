"""All that an operator can see and do. The commands, the HTTP API and the console share it.

    operations = Operations(convoy.admin(), by="night shift")
    key = operations.key("orders", "A-1")
    detail = await operations.keys.show(key)
    ticket = await operations.actions.retry(key, detail.hold.blocker)
    receipt = await operations.actions.receipt(ticket)

Results are the structs of `convoy.operate.results`. Lists come a `Page` at a time, and
`convoy.operate.paging.every` goes through them all. Every error is a `ConvoyError` that is fit to
show: `NotFound`, `Refused`, `Malformed`, `TooLarge`, or `Interrupted` if Azure did not answer.
"""

from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.keys import Key
from convoy.operate.actions import Actions
from convoy.operate.bulk import Bulk
from convoy.operate.catalogue import describe
from convoy.operate.control import Control
from convoy.operate.keys import Keys
from convoy.operate.lookup import key_named
from convoy.operate.overview import Overview
from convoy.operate.results import Caller
from convoy.operate.results.catalogue import SourceView, WorkflowView
from convoy.operate.unreadables import Unreadables
from convoy.runtime.admin import Admin


class Operations:
    """`by` is who the keys' histories will say acted, unless somebody is `signed_in`."""

    def __init__(self, admin: Admin, by: str, signed_in: str | None = None) -> None:
        self.admin, self._signed_in = admin, signed_in
        by = signed_in or by
        self.overview = Overview(admin)
        self.keys = Keys(admin)
        self.actions = Actions(admin, by)
        self.bulk = Bulk(admin, by)
        self.unreadables = Unreadables(admin, by)
        self.control = Control(admin, by)

    def key(self, workflow: str, id: str, customer: str | None = None) -> Key:
        """The key with these names. The workflow must exist, and the key need not."""
        return key_named(self.admin, workflow, id, customer)

    async def find(self, workflow: str, id: str, customer: str | None = None) -> Key:
        """As `key`, but one in this very case may be from before its handler read a queue."""
        key = self.key(workflow, id, customer)
        exact = Key(key.workflow, id, key.customer)
        return exact if exact != key and await self.admin.load(exact) else key

    async def workflows(self) -> list[WorkflowView]:
        """The app's workflows, with their lifecycles and operator ops."""
        return [*map(describe, self.admin.workflows.values())]

    async def sources(self) -> list[SourceView]:
        """The ledger, and the app's own sources."""
        views = [SourceView(LEDGER_QUEUE, LEDGER_QUEUE, True, True, False)]
        for name, source in self.admin.sources.items():
            path, sessions = (
                (source.feed.path, source.feed.sessions) if source.feed else (None, False)
            )
            views.append(SourceView(name, path, sessions, False, name in self.admin.workflows))
        return views

    async def caller(self) -> Caller:
        """Who is signed in. That name, if there is one, takes the place of `by`."""
        return Caller(self._signed_in)
