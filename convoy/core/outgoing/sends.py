"""Sends: transactions that one key's rules address to another, and the bounces that answer them.

A send is an entry in its sender's outbox, so it exists if and only if the rule that made it was
committed. It leaves as a pack, and is removed by a later commit. It may therefore leave twice, and
its id makes the second a repeat.

All sends to one workflow share a run of the outbox, which always leaves from its oldest entry on.
Whoever sends one has thus sent all before it, or knows that they were sent. That holds for an
instance that has lost its lock too, so the first copies arrive in order.

A bounce is a send that the receiver makes, in the commit that refuses a send for good. So a send
with `if_rejected` either takes effect or comes back, and never both.

A delayed send waits under its time, and the alarm moves it to the outbox.

Both ends keep the whole transaction in their history. A restore needs that: it has copies of keys
from different moments, and repeats what `recorded` lists.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator

from msgspec.structs import replace

from convoy.core import ids, jsontext
from convoy.core.errors import TooLarge
from convoy.core.intake.packing import packs
from convoy.core.keys import Key, digest
from convoy.core.outgoing import outbox
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Chain, Origin, Pack, Send, Transaction
from convoy.core.storage.records import HELD, Delayed, Judged, Sent

MAX_DELAYED = 10_000
"""For each key. It also stops a timer that sets two each time it fires."""

KEYS_OF = "keys of "
"""With a workflow's name, the destination in the outbox. No queue's name has a space."""

read = jsontext.reader(Send)


def dispatch(
    state: KeyState, to: Key, transaction: Transaction, now: float, *, forget: bool = False
) -> None:
    """Send it once this draft is committed. `forget` is for what stems from before an erasure."""
    transaction = _placed(state, transaction, now)
    if not forget:
        state.record(Sent(now, to, transaction))
    post(state, Send(to, transaction))


def _placed(state: KeyState, transaction: Transaction, now: float) -> Transaction:
    """To its receivers, each sender is a source with a queue of its own."""
    source = "!" + digest(state.head.key.partition.encode(), 6)
    return replace(transaction, at=now, source=source, place=(state.next_number(), 0))


def post(state: KeyState, send: Send) -> None:
    outbox.post(state, KEYS_OF + send.to.workflow, "", send)


def bounce(
    state: KeyState, refused: Transaction, reason: str, now: float, *, forget: bool = False
) -> None:
    origin = refused.origin
    assert origin and origin.if_rejected
    back = Origin(state.head.key, refused.id, chain=chain_after(refused), refusal=reason)
    answer = replace(origin.if_rejected, id=ids.of_bounce(refused.id), origin=back)
    dispatch(state, origin.key, answer, now, forget=forget)


def chain_after(cause: Transaction) -> Chain | None:
    """That of whatever is sent because of a transaction."""
    if cause.origin is None:
        return None
    root, hops = cause.origin.chain or (cause.id, 1)
    return Chain(root, hops + 1)


def without_bounce(transaction: Transaction) -> Transaction:
    origin = transaction.origin
    return replace(transaction, origin=origin and replace(origin, if_rejected=None))


def as_packs(sends: Iterable[Send], most: int) -> Iterator[Pack]:
    """Each receiver's in order, with up to `most` in a pack."""
    by_receiver: dict[Key, list[Transaction]] = {}
    for send in sends:
        by_receiver.setdefault(send.to, []).append(send.transaction)
    for to, transactions in by_receiver.items():
        yield from packs(to, transactions, most, False)


# Delayed sends


def schedule(state: KeyState, to: Key, transaction: Transaction, now: float, due: float) -> None:
    if state.head.delayed and state.head.delayed.count >= MAX_DELAYED:
        raise TooLarge(f"a key may have at most {MAX_DELAYED:,} delayed sends waiting")
    due = round(due, 6)  # as its entry's name has it
    state.record(Sent(now, to, replace(transaction, at=now), due))
    keep_until(state, Send(to, transaction), due)


def keep_until(state: KeyState, send: Send, due: float) -> None:
    before = state.head.delayed or Delayed(0, due)
    state.payloads.put(entries.delayed(due, state.next_number()), send)
    state.head.delayed = Delayed(before.count + 1, min(before.due, due))


async def release_due(state: KeyState, now: float, has_room: Callable[[], bool]) -> None:
    head = state.head
    if head.delayed is None or head.delayed.due > now:
        return
    count = head.delayed.count
    async for name, raw in state.payloads.items(entries.DELAYED, entries.end_of(entries.DELAYED)):
        if (due := entries.time_in(name)) > now or not has_room():
            head.delayed = Delayed(count, due)
            return
        state.payloads.delete(name)
        count, send = count - 1, read(raw)
        dispatch(state, send.to, send.transaction, now, forget=head.erased is not None)
    head.delayed = None


# Both ends' records


async def recorded(state: KeyState) -> AsyncIterator[Send]:
    """The sends and bounces that have gone to a key's outbox, in order. Any is safe to repeat.

    It has none from before an erasure, or that retention has trimmed from a handler's history.
    """
    async for _, entry in state.history():
        if isinstance(entry, Sent) and entry.due is None:
            yield Send(entry.to, entry.transaction)


async def delayed(state: KeyState) -> AsyncIterator[Send]:
    """Those that wait for their time."""
    if state.head.delayed:
        async for _, raw in state.payloads.under(entries.DELAYED):
            yield read(raw)


async def received(state: KeyState) -> AsyncIterator[Transaction]:
    """The sends and bounces that a key has settled or has in line, once each. All have `origin`."""
    known: set[str] = set()
    async for transaction in _transactions(state):
        if transaction.origin and transaction.id not in known and ids.is_sent(transaction.id):
            known.add(transaction.id)
            yield transaction


async def _transactions(state: KeyState) -> AsyncIterator[Transaction]:
    async for _, entry in state.history():
        if isinstance(entry, Judged):
            yield entry.transaction
    async for _, queued in state.queued(HELD):
        if not queued.spent:
            yield queued.transaction
