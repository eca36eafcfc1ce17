"""The sends that a key still has: those that are delayed, and those that have yet to leave."""

from collections.abc import AsyncIterator

from convoy.core.outgoing import sends
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.operate.results import KeyName, moment
from convoy.operate.results.keys import SendView, TransactionView

_UNSENT = entries.OUTGOING + sends.KEYS_OF


def number_waiting(state: KeyState) -> int:
    head = state.head
    unsent = (it.count for to, it in head.outbox.items() if to.startswith(sends.KEYS_OF))
    return sum(unsent) + (head.delayed.count if head.delayed else 0)


async def waiting_sends(state: KeyState, after: str) -> AsyncIterator[tuple[str, SendView]]:
    """With the names of their entries, which they are in the order of."""
    head = state.head
    for prefix, exist in ((entries.DELAYED, head.delayed), (_UNSENT, head.outbox)):
        start, stop = max(prefix, entries.just_after(after)), entries.end_of(prefix)
        if exist and start < stop:
            async for name, raw in state.payloads.items(start, stop):
                to, transaction = KeyName.of((it := sends.read(raw)).to), it.transaction
                due = moment(entries.time_in(name)) if prefix == entries.DELAYED else None
                yield name, SendView(KeyName.of(head.key), to, TransactionView.of(transaction), due)
