"""Retention: forgetting what a key has had no use for in `CONVOY_RETENTION_DAYS`.

A workflow's key is erased whole, once it has finished and has been idle for that long. A handler's
key never finishes. Its history is trimmed instead, from the oldest entry on, and it stays usable.
Neither is touched while anything in it awaits an operator, who would need the history.
"""

from convoy.core import ids
from convoy.core.execution.draft import Draft
from convoy.core.ordering import arrival
from convoy.core.outgoing import salvage
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import TOOK_EFFECT, Entry, Head, Judged


def kept_since(draft: Draft) -> float | None:
    """The time that the key's retention period counts from, if it has begun."""
    head = draft.head
    if not draft.settings.retention_days:
        return None
    if draft.workflow.lifecycles:
        return _finished_at(head)
    head.history_since = head.history_since or head.last_active
    return None if head.subqueues or head.damage else head.history_since


def _finished_at(head: Head) -> float | None:
    """When a key that was once started last had anything to do, if nothing is left."""
    busy = head.live or head.subqueues or head.todos or head.outbox or head.damage
    return None if busy or head.latest_applied is None else head.last_active


async def apply(draft: Draft) -> bool:
    """Returns whether there is more to do in another draft."""
    keep, since = draft.settings.retention_seconds, kept_since(draft)
    if not (keep and since and int(since) + keep <= draft.clock()):
        return False
    if draft.workflow.lifecycles:
        await salvage.drop_payloads(draft.state, draft.clock(), draft.workflow.role)
        return False
    return await _trim(draft, before=draft.clock() - keep + 1) and draft.has_room


async def _trim(draft: Draft, before: float) -> bool:
    """A page of it, as that is how much one commit is sure to remove from the store."""
    state, head = draft.state, draft.head
    # With nothing in any subqueue, a batch that was received is not read again.
    received = [name for name, _ in await state.payloads.first_under(entries.QUEUED)]
    if unused := received or await _spent_journals(state):
        await state.payloads.expunge(unused)
        return True
    if await state.payloads.hasten_deletions():  # of what once waited in line, or was sent
        return True
    oldest: list[tuple[str, Entry]] = await state.oldest_history()
    if await _drop_responses(state, [entry for _, entry in oldest if entry.at < before]):
        return True
    old = [name for name, entry in oldest if entry.at < before]
    for _, entry in oldest:
        if entry.at < before and isinstance(entry, Judged):
            arrival.note_message(draft, entry.transaction)
    await state.payloads.expunge([*dict.fromkeys(old)])
    if len(old) < len(oldest):
        head.history_since = min(entry.at for _, entry in oldest if entry.at >= before)
    elif not oldest:
        head.history_since = None
        state.touch(None)
    return bool(old) and len(old) == len(oldest)


async def _drop_responses(state: KeyState, old: list[Entry]) -> bool:
    """Before their history goes, which is all that leads to them. Returns whether it had any."""
    judged = (it for it in old if isinstance(it, Judged) and it.outcome in TOOK_EFFECT)
    submits = (it.transaction.id for it in judged if it.transaction.submitted)
    names = [entries.response(ids.normal(id)) for id in submits]
    kept = {name for name in names if await state.payloads.get(name)}
    for name in kept:
        state.payloads.delete(name)
    return bool(kept)


async def _spent_journals(state: KeyState) -> list[str]:
    """With nothing in any subqueue, only a transaction that is still in its message needs one."""
    spent = []
    for name, _ in await state.payloads.first_under(entries.JOURNALS):
        id = name.removeprefix(entries.JOURNALS)
        corrected = id.rpartition("~")[0]  # a correction that failed may have had an id of its own
        if await state.seen_transaction(id) or await state.seen_transaction(corrected):
            spent.append(name)
    return spent
