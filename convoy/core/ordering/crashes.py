"""Transactions whose rules kill the worker.

A rule that raises has its attempt counted. One that takes the process down leaves nothing behind,
and would be tried for ever. The only sign is that its message keeps being delivered again, and the
message does not say which of its transactions is to blame.

So a message that has come too often is a *suspect*: its draft runs no rule, and only marks as many
transactions as one draft could have run. Each of those is then *charged* with a failure, in a
commit of its own, before it runs. If it comes to any verdict, the charge is taken back and the
transaction is cleared. If it does not, the charge stands, and enough of them make it poison.
"""

from convoy.core.execution import draft as limits
from convoy.core.execution.draft import Draft, Resume
from convoy.core.execution.executor import Verdict
from convoy.core.ordering import holds
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD

SUSPECT_DELIVERIES = 4
"""From this delivery on, a message is a suspect."""

SUSPECT = Verdict("suspect", "the worker stopped while its rules ran")


def mark_suspects(draft: Draft) -> None:
    if draft.suspect:
        draft.head.suspects = min(draft.state.count(HELD), limits.DRAFT_TRANSACTIONS)


def is_charged(draft: Draft) -> bool:
    """Whether the blocker's next attempt is already on record as a failure."""
    return draft.head.hold is not None and draft.head.hold.blocker == draft.charged


def needs_charge(draft: Draft) -> bool:
    return draft.head.suspects > 0 and not is_charged(draft)


async def charge(draft: Draft, position: str, transaction: Transaction) -> None:
    if holds.attempts(draft) < draft.workflow.retry.attempts:
        blocker = holds.presume_failure(draft, position, transaction.id, SUSPECT.reason)
        draft.resume = Resume(charged=blocker)
    else:  # its last charge stood, and `block` counts that failure again
        holds.take_back_failure(draft)
        await holds.block(draft, position, transaction, SUSPECT)


def take_back_charge(draft: Draft) -> None:
    if is_charged(draft):
        holds.take_back_failure(draft)
        draft.charged = None


def clear_one(draft: Draft) -> None:
    draft.head.suspects -= 1


def clear_all(draft: Draft) -> None:
    draft.head.suspects = 0
