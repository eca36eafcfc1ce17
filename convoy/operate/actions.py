"""What operators can do. Each action is a request through the key's session."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from convoy.core import jsontext
from convoy.core.errors import ConvoyError, Malformed
from convoy.core.jsontext import show
from convoy.core.keys import Key
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import FORMAT, Action, ActionKind, Transaction
from convoy.core.storage.records import HELD, REJECTED, Acted
from convoy.operate import history
from convoy.operate.lookup import NotFound, refuse_blanks, stored
from convoy.operate.results import KeyName
from convoy.operate.results.actions import Receipt
from convoy.operate.results.keys import WindowView
from convoy.runtime.admin import Admin
from convoy.runtime.patience import patiently

_T = TypeVar("_T")


class Refused(ConvoyError):
    """The action does not apply to the key as it is now."""


class Ticket(NamedTuple):
    """A request that has been sent. `Actions.result` says what came of it."""

    key: Key
    id: str


class Actions:
    """Without `blocker`, an action is meant for whatever blocks the key at the time of asking.

    A `transaction` is a dict or JSON text. A key judges each request id, from `new_id`, only once.
    With `unsent`, requests are left there for the caller to send, who has found their keys.
    """

    def __init__(
        self,
        admin: Admin,
        by: str,
        new_id: Callable[[], str] = lambda: uuid4().hex,
        unsent: list[Action] | None = None,
    ) -> None:
        self._unsent = unsent
        self._new_id = new_id
        self._admin = admin
        self._by = by

    async def retry(self, key: Key, blocker: str | None = None) -> Ticket:
        """Try the blocking transaction again now, with all its attempts anew."""
        return await self._send(key, "retry", await self._blocker(key, blocker))

    async def skip(self, key: Key, blocker: str | None = None) -> Ticket:
        """Set the blocking transaction aside, or give up on the gap."""
        return await self._send(key, "skip", await self._blocker(key, blocker))

    async def replace(self, key: Key, transaction: Any, blocker: str | None = None) -> Ticket:
        """Put a corrected transaction in the blocking one's place, and go on in order."""
        return await self._send(key, "replace", await self._blocker(key, blocker), transaction)

    async def correct(self, key: Key, position: str, transaction: Any) -> Ticket:
        """Apply a corrected transaction in place of a rejected one."""
        refuse_blanks(position=position)
        return await self._send(key, "correct", position, transaction)

    async def dismiss(self, key: Key, position: str, source: str | None = None) -> Ticket:
        """Let a rejection stand, or give up on a transaction that was moved to `source`."""
        refuse_blanks(position=position, source=source)
        return await self._send(key, "dismiss", position, source=source)

    async def move(self, key: Key, source: str, target: str, destination: str | None) -> Ticket:
        """Move a transaction to another subqueue or, with no destination, back in line.

        `target` is its position or, from `held`, the blocker.
        """
        refuse_blanks(source=source, target=target, destination=destination)
        return await self._send(key, "move", target, source=source, destination=destination)

    async def apply(self, key: Key, transaction: Any) -> Ticket:
        """Apply one of the workflow's operator ops, even while the key is held."""
        return await self._send(key, "apply", transaction=transaction)

    async def close(self, key: Key, cause: str) -> Ticket:
        """Close a to-do that a rule raised. The engine's own close when their cause goes."""
        refuse_blanks(cause=cause)
        return await self._send(key, "close", cause)

    async def erase(self, key: Key) -> Ticket:
        """Forget a key's payloads for good. Its ids stay, so a replay cannot bring it back."""
        if self._unsent is None:
            await self._admin.make_erasable(key)
        return await self._send(key, "erase")

    async def rewind(self, key: Key, id: str) -> Ticket:
        """Undo a transaction's wild value of `order_by`, and bring back what it made late."""
        refuse_blanks(id=id)
        return await self._send(key, "rewind", id)

    async def position(self, key: Key, id: str, subqueue: str = REJECTED) -> str:
        """Where the first transaction with this id is parked."""
        async for position, parked in (await stored(self._admin, key)).queued(subqueue):
            if parked.transaction.id == id:
                return position
        raise NotFound(f"{key} has no transaction {show(id)} in its {show(subqueue)} subqueue")

    async def result(self, ticket: Ticket) -> Acted | None:
        """What the key's consumer made of a request, or None if it has not got to it."""
        found = await patiently(partial(self._look_up, ticket), seconds=10)
        return found and found[2]

    async def _look_up(self, ticket: Ticket) -> tuple[KeyState, int, Acted] | None:
        if (state := await self._admin.load(ticket.key)) is None:
            return None
        state.pages.lenient = True  # its consumer may have yet to find that a page is lost
        if (seen := await state.seen(entries.action(ticket.id))) is None:
            return None
        if isinstance(entry := await state.entry(seen.where), Acted):
            return state, entries.number_of(seen.where), entry
        erased = state.head.erased or 0
        return state, 0, Acted(erased, ticket.id, "erase", "", True, "the key was erased")

    async def wait(self, ticket: Ticket, seconds: float = 60) -> Acted | None:
        return await _until(partial(self.result, ticket), lambda it: it is not None, seconds)

    async def receipt(self, ticket: Ticket, seconds: float = 60) -> Receipt:
        """What came of a request, waiting this long at most for its key's consumer."""
        read = partial(patiently, partial(self._receipt, ticket), seconds=10)
        return (await _until(read, lambda it: not it[1], seconds))[0]

    async def _receipt(self, ticket: Ticket) -> tuple[Receipt, bool]:
        """And whether there will soon be more to say."""
        receipt = partial(Receipt, KeyName.of(ticket.key), ticket.id)
        if (found := await self._look_up(ticket)) is None:
            return receipt("pending", "its key's consumer has not got to it yet"), True
        state, number, acted = found
        if not acted.done:
            first = await history.forestalled(state, number, acted)
            return receipt("refused", acted.detail + first), False
        if acted.tries is None:
            return receipt("done", acted.detail), False
        outcome, text = await history.sequel(state, number, acted.tries)
        is_coming = outcome == "waiting" and await self._may_have_turn(state, acted.tries)
        return receipt("done", acted.detail + text, outcome), is_coming

    async def _may_have_turn(self, state: KeyState, id: str) -> bool:
        head = state.head
        is_blocked = head.hold and (head.hold.transaction != id or head.hold.retry_at is None)
        if is_blocked or head.outdated_since or (head.window and head.window.wait):
            return False
        return state.count(HELD) > 0 and not await self._admin.is_paused(head.key.workflow)

    async def outcome(self, key: Key, id: str) -> Receipt:
        """What has come of the request with this id, so far. One never sent stays `pending`."""
        refuse_blanks(id=id)
        await stored(self._admin, key)
        return await self.receipt(Ticket(key, id), 0)

    async def _blocker(self, key: Key, given: str | None) -> str:
        refuse_blanks(blocker=given)
        if given is not None:
            return given
        state = await stored(self._admin, key)
        if state.head.hold is None:
            if not state.count(HELD):
                raise Refused(f"{key} is not held")
            paused = await self._admin.is_paused(key.workflow)
            waits = "its workflow is paused" if paused else "its transactions await their turns"
            if not paused and (window := WindowView.of(state.head.window)):
                waits = window.reason or waits
            raise Refused(f"{key} has no blocker: {waits}")
        return state.head.hold.blocker

    async def _send(
        self,
        key: Key,
        kind: ActionKind,
        target: str = "",
        transaction: Any = None,
        *,
        source: str | None = None,
        destination: str | None = None,
    ) -> Ticket:
        admin, id = self._admin, self._new_id()
        if self._unsent is None:
            await stored(admin, key)  # a mistyped key must not get a history, or a tombstone
        if kind in ("replace", "correct", "apply"):
            fields = jsontext.parse(transaction) if isinstance(transaction, str) else transaction
            transaction = fit_to_send(admin, key, kind, fields, id)
        action = Action(
            id, kind, self._by, target, transaction, source, destination, format=FORMAT, key=key
        )
        if self._unsent is None:
            await admin.request([action])
        else:
            self._unsent.append(action)
        return Ticket(key, id)


async def _until(
    read: Callable[[], Awaitable[_T]], is_final: Callable[[_T], bool], seconds: float
) -> _T:
    delay = 0.02
    while not is_final(result := await read()) and seconds > 0:
        await asyncio.sleep(delay)
        seconds, delay = seconds - delay, min(2 * delay, 1)
    return result


def fit_to_send(admin: Admin, key: Key, kind: ActionKind, fields: Any, id: str) -> Transaction:
    """The transaction that an operator wrote, if it is well formed and meant for this key."""
    reader, workflow = admin.ledger, admin.workflows[key.workflow]
    if kind == "apply" and not workflow.lifecycles:
        raise Malformed(f"{workflow.name} is a handler, and has no operator ops")
    transaction = reader.correction(key, fields, id, admin.clock())
    reader.check_meant_for(key, fields)
    if flaw := workflow.parse(transaction, operator=kind == "apply").flaw:
        raise Malformed(f"the transaction is malformed: {flaw}")
    return transaction
