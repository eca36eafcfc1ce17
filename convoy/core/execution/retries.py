"""When rules that did not get through are next run. Transactions and monitor runs share this."""

from convoy.core import jitter
from convoy.core.execution.draft import Draft


def after_failure(draft: Draft, failures: int) -> float:
    """Jitter ends when the delays stop growing.

    The keys are well apart by then, and more of it would shorten the outage that they ride out.
    """
    retry = draft.workflow.retry
    delay = retry.delay(failures)
    if failures == 1 or delay > retry.delay(failures - 1):
        delay = jitter.shorten(delay, draft.head.key, failures)
    return draft.clock() + delay


def after_not_yet(draft: Draft, snoozes: int, asked: float | None = None) -> float:
    """Always with jitter, so that a key does not compete with the same keys at every try."""
    key = draft.head.key
    if asked:
        return draft.clock() + jitter.lengthen(asked, key, snoozes)
    return draft.clock() + jitter.shorten(draft.workflow.retry.delay(snoozes), key, snoozes)
