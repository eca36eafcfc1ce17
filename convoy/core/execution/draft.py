"""A draft: the work that goes into one commit of one key."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from convoy.core.execution.entities import Entities
from convoy.core.execution.environment import Environment
from convoy.core.execution.executor import Executor
from convoy.core.outgoing.replies import Replies
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Outcome, Todo

# A draft stops running rules at whichever comes first. The rest waits for the next draft.
DRAFT_TRANSACTIONS = 500
DRAFT_BYTES = 400_000
DRAFT_SECONDS = 20


class Resume(NamedTuple):
    """Asks for another draft as soon as this one is committed."""

    charged: str | None = None
    """The blocker whose next attempt that commit counts as a failure."""


class Checkpoints(Protocol):
    """What a draft may know of its invocation, and the one write that it may make by itself."""

    @property
    def is_current(self) -> bool:
        """Whether this invocation has read or committed the key, and not only guessed at it."""

    @property
    def contested(self) -> bool:
        """Whether it then found that another had committed the key."""

    async def write(self, change: Callable[[KeyState], None]) -> None:
        """Store one change to the key as it was last committed, and none of the draft's own."""


class Draft:
    """A key's state, and all that deciding its next commit needs to know.

    It is bounded in rules run, bytes written and time taken, so that its commit fits the store and
    its invocation keeps its lock. Whoever has more to do asks `may_run` first.
    """

    def __init__(
        self,
        state: KeyState,
        environment: Environment,
        executor: Executor,
        checkpoints: Checkpoints,
        started: float,
        *,
        paused: bool,
        suspect: bool,
    ) -> None:
        self.state = state
        self.head = state.head
        self.environment = environment
        self.checkpoints = checkpoints
        self.workflow, self.settings = environment.workflow, environment.settings
        self.clock = environment.clock
        self.paused = paused
        self.outdated = state.head.workflow_version > self.workflow.version
        """A newer version of the workflow has been at this key."""
        self.suspended = paused or self.outdated
        """No rule may run."""
        self.suspect = suspect
        """The message keeps coming back, perhaps because a rule kills the worker."""
        self.charged: str | None = None
        """From the `Resume` that this draft answers."""
        self.resume: Resume | None = None
        self.outcomes: list[tuple[Transaction, Outcome]] = []
        """To be reported once the draft is committed, as are its `polls`."""
        self.polls = 0
        self.monitor_failures = 0
        self.runs = 0
        self.had_effect = False
        self._recorded = state.recorded
        self._stop_at = started + DRAFT_SECONDS
        self.executor = executor
        self.entities: Entities = state.entities or Entities(self.workflow)
        state.entities = self.entities

    @property
    def replies(self) -> Replies:
        return Replies(self.state, self.settings, self.workflow.role)

    @property
    def has_room(self) -> bool:
        return (
            self.runs < DRAFT_TRANSACTIONS
            and self.state.payloads.written < DRAFT_BYTES
            and self.clock() < self._stop_at
        )

    @property
    def is_full(self) -> bool:
        """Past this, even putting a transaction in line might outgrow the commit."""
        return self.state.payloads.written >= 2 * DRAFT_BYTES

    @property
    def may_run(self) -> bool:
        return not self.suspended and not self.suspect and not self.resume and self.has_room

    @property
    def is_clean(self) -> bool:
        """Whether the key is known to be as it is stored, in all that bears on the next rule."""
        return (
            not self.runs and self.state.recorded == self._recorded and self.checkpoints.is_current
        )

    def has_lasted(self, since: float) -> bool:
        """Whether trouble that began then has gone on long enough for a to-do."""
        return self.clock() >= since + self.workflow.todo_after.total_seconds()

    async def todo(self, cause: str, type: str, text: str, transaction: str | None = None) -> None:
        todo = Todo(type, self.workflow.role, text, self.clock(), transaction)
        await self.state.open_todo(cause, todo)
