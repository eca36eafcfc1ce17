"""How the app stands, and the work that it has done."""

from datetime import datetime
from typing import Literal

from convoy.operate.results import Result
from convoy.operate.results.lists import HeldKey


class QueueStatus(Result, frozen=True):
    """`backlog` is `active` plus `parked`. The broker's figures are null if it did not say.

    With a `source`, the queue or subscription is somebody else's, which that source reads.
    """

    name: str
    active: int | None
    scheduled: int | None
    dead_letters: int | None
    parked: int
    backlog: int | None
    error: str | None
    source: str | None = None


class LanesView(Result, frozen=True):
    """How many sessions a workflow's keys share, or 0 for one each.

    `inTurns` is `concurrency`. While they change, new transactions wait at their sources.
    """

    count: int
    in_turns: bool
    changing_since: datetime | None = None
    changing_to: int | None = None


class WorkflowStatus(Result, frozen=True):
    """Unless `complete`, time ran out, and the figures are floors. Ask again to go on."""

    name: str
    paused: bool
    held_keys: int
    parked: int
    todos: int
    oldest: HeldKey | None
    complete: bool
    paused_by: str | None = None
    subqueues: dict[str, int] = {}
    """How many keys have each."""
    lanes: LanesView | None = None


class Concern(Result, frozen=True):
    level: Literal["bad", "warn"]
    text: str


class Status(Result, frozen=True):
    """`todos` includes `unreadables`. Unless `complete`, the counts are floors."""

    at: datetime
    queues: list[QueueStatus]
    workflows: list[WorkflowStatus]
    todos: int
    todo_types: dict[str, int]
    todo_roles: dict[str, int]
    unreadables: int
    complete: bool
    concerns: list[Concern] = []
    """All that is not well, the worst first."""
    unreadable_sources: dict[str, int] = {}


class Series(Result, frozen=True):
    """`counts`, by outcome, and `worstLagsMs` have a figure for each period. `lagMs` is a mean."""

    name: str
    kind: str
    last_active: datetime | None
    lag_ms: int | None
    worst_lags_ms: list[int]
    counts: dict[str, list[int]]


class Work(Result, frozen=True):
    """The counts of other instances can be up to a minute behind."""

    start: datetime
    period_seconds: int
    periods: int
    workflows: list[Series]
    sources: list[Series]
