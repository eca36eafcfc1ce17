"""What a draft asks of whatever runs users' code, and what it gets back."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct

from convoy.core.define.workflow import Parsed
from convoy.core.storage.messages import Transaction

if TYPE_CHECKING:
    from convoy.core.execution.draft import Draft

VerdictKind = Literal[
    "accepted",  # its rules ran to their end, and what they did stands
    "rejected",  # a rule said no, or the entity's state does not allow the op
    "not_yet",  # a rule asked to be tried later
    "failed",  # a rule raised or ran out of time, and may do better another time
    "hopeless",  # a rule is wrong in a way that only other code can mend
    "malformed",  # no rule ran, as the transaction cannot be read as any op
    "postponed",  # it has an effect, which must wait until this draft is committed
    "suspect",  # no rule ran, as it may be what killed the worker
]


class Verdict(Struct, frozen=True):
    """What came of a transaction's turn, or of a run of monitor rules."""

    kind: VerdictKind
    reason: str = ""
    subqueue: str | None = None
    """Where the rule that accepted the transaction parked it."""
    after: float | None = None
    """The seconds that a "not yet" asked for."""
    final: bool = False
    """Whether a rejection is an ordinary no, which neither holds the key nor raises a to-do."""


ACCEPTED = Verdict("accepted")
POSTPONED = Verdict("postponed")


class Executor(Protocol):
    """Runs a draft's rules. Unless they are accepted, it leaves the key's state as it was."""

    def apply(
        self, draft: "Draft", transaction: Transaction, parsed: Parsed, *, held: bool
    ) -> Awaitable[Verdict]:
        """Run a well-formed transaction. `held` says whether others wait behind it."""

    def run_due(
        self, draft: "Draft", *, batch: bool = False, thorough: bool = False
    ) -> Awaitable[None]:
        """Run the monitor rules that are due. `batch` adds untimed ones, and `thorough` all."""
