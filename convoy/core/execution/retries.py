"""When rules that did not get through are next run. Transactions and monitor runs share this."""

from convoy.core import jitter
from convoy.core.execution.step import Step


def next_try(step: Step, tries: int, after: float | None = None) -> float:
    """Following so many failures, or so many "not yet"s, of which the last may have said when."""
    key = step.head.key
    if after:
        return step.clock() + jitter.lengthen(after, key, tries)
    return step.clock() + jitter.shorten(step.workflow.retry.delay(tries), key, tries)
