"""Keys that a newer version of their workflow has been at.

Older code must run no rule for such a key, as it could misread what the newer stored. It keeps the
key's transactions in line, and looks again later. That is normal in a rolling deploy, where a newer
instance is moments away, and lasts for good after a rollback, which is when it needs a to-do.
"""

from convoy.core.execution.draft import Draft
from convoy.core.storage.entries import Cause
from convoy.core.storage.records import HELD

RECHECK_SECONDS = 15 * 60
"""The longest that a suspended key goes without looking whether its rules may run again."""
_FIRST_RECHECK_SECONDS = 60


def stamp(draft: Draft) -> None:
    draft.head.workflow_version = draft.workflow.version


async def note_wait(draft: Draft) -> None:
    head, now = draft.head, draft.clock()
    watched = any(it.batch or (it.due and it.due <= now) for it in head.live.values())
    if not (draft.outdated and (watched or draft.state.count(HELD))):
        head.outdated_since = None
        await draft.state.close_todo(Cause.VERSION)
        return
    head.outdated_since = head.outdated_since or now
    if draft.has_lasted(head.outdated_since):
        needed, running = head.workflow_version, draft.workflow.version
        text = f"The key waits for version {needed} of its workflow, and {running} is running."
        await draft.todo(Cause.VERSION, "newer_version", text)


def rules_resume_at(draft: Draft, now: float) -> float:
    """When to look again whether a suspended key's rules may run. Zero if it is not suspended."""
    if draft.paused:
        return now + RECHECK_SECONDS
    if draft.outdated:
        waited = now - (draft.head.outdated_since or now)
        return now + min(max(waited, _FIRST_RECHECK_SECONDS), RECHECK_SECONDS)
    return 0
