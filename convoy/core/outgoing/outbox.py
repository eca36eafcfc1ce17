"""A key's outbox: the messages that are committed, and not yet known to be sent.

Each destination has a run of entries of its own, so one that is down holds up no other. An entry is
removed by the commit after its send.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from convoy.core import jitter, jsontext
from convoy.core.define.lifecycle import Backoff
from convoy.core.errors import TooLarge
from convoy.core.keys import digest
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState, changed
from convoy.core.storage.records import Outgoing, Unsent

MAX_OUTGOING_BYTES = 250_000
_RESEND = Backoff(first=5, longest=300)
_outgoing = jsontext.reader(Outgoing)


class Flushed(NamedTuple):
    """What came of the work that follows a commit."""

    sent: Mapping[str, Sequence[str]]
    """By queue, the outbox entries that it accepted."""
    failed: Mapping[str, str]
    """By queue, why it accepted none."""
    purged: bool
    """Whether the rows that an erasure cut loose were deleted."""


def new_message_id(state: KeyState, now: float) -> str:
    """With the time in it, so that a key restored from a backup does not reuse one."""
    return f"{digest(f'{state.head.key.partition} {now}'.encode())}-{state.next_number()}"


def post(
    state: KeyState,
    queue: str,
    id: str,
    body: object,
    *,
    correlation_id: str | None = None,
    content_type: str = "application/json",
) -> None:
    """Send a message once this draft is committed."""
    data, queue, head = jsontext.encode(body), queue.lower(), state.head
    if len(data) > MAX_OUTGOING_BYTES:
        raise TooLarge(f"a message of {len(data):,} bytes is over {MAX_OUTGOING_BYTES:,}")
    # The session is ignored by a plain queue, and keeps the order on one with sessions.
    message = Outgoing(id, Raw(data), head.key.session, correlation_id, content_type)
    state.payloads.put(entries.outgoing(queue, state.next_number()), message)
    unsent = head.outbox.get(queue) or Unsent(0)
    head.outbox = changed(head.outbox, queue, replace(unsent, count=unsent.count + 1))


async def oldest(state: KeyState, queue: str, most: int) -> dict[str, Outgoing]:
    """The next messages for a queue, by entry name."""
    found: dict[str, Outgoing] = {}
    start, size = entries.outgoing(queue), 0
    stop = entries.end_of(start)
    while len(found) < most and size < 4 * MAX_OUTGOING_BYTES:
        page = await state.payloads.scan(start, stop)
        if not page:
            break
        found.update({name: _outgoing(raw) for name, raw in page})
        size += sum(len(raw) for _, raw in page)
        start = entries.just_after(page[-1][0])
    return found


def note_sent(state: KeyState, queue: str, names: Sequence[str], now: float) -> None:
    head = state.head
    for name in names:
        state.payloads.delete(name)
    left = head.outbox[queue].count - len(names)
    head.outbox = changed(head.outbox, queue, Unsent(left, retry_at=now) if left else None)


def note_failure(state: KeyState, queue: str, now: float) -> float:
    """Returns since when the queue has been failing."""
    head, unsent = state.head, state.head.outbox[queue]
    failures, since = unsent.failures + 1, unsent.failing_since or now
    retry_at = now + jitter.shorten(_RESEND.delay(failures), head.key, failures)
    unsent = Unsent(unsent.count, retry_at, failures, since)
    head.outbox = changed(head.outbox, queue, unsent)
    return since
