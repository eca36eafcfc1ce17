"""The rows of the lists that go across keys."""

from datetime import datetime
from typing import Self

from convoy.core.storage.messages import ActionKind
from convoy.core.storage.records import HoldKind
from convoy.operate.results import KeyName, Result
from convoy.operate.results.keys import HoldView, Summary, WindowView
from convoy.runtime.listing import KeySummary


class HeldKey(Result, frozen=True):
    """With no `hold`, nothing blocks it: it is paused, in its `window`, or its line is moving."""

    key: KeyName
    hold: HoldView | None
    waiting: int
    since: datetime
    window: WindowView | None = None
    actions: list[ActionKind] = []
    summary: Summary | None = None


class ListedKey(Result, frozen=True):
    """`state` is null until its main entity has been started, and `hold` unless it is held."""

    key: KeyName
    state: str | None
    hold: HoldKind | None
    last_active: datetime | None
    transactions: int
    waiting: int
    todos: int
    summary: Summary | None = None
    matched: str | None = None
    """In a search, what was found in it, unless that is its name."""

    @classmethod
    def of(cls, it: KeySummary) -> Self:
        name = KeyName(it.workflow, it.id, it.customer)
        return cls(name, it.state, it.hold, it.last_active, it.transactions, it.waiting, it.todos)


class CauseView(Result, frozen=True):
    """The holds or to-dos whose reasons fit one `pattern`. Lists and `bulk` choose it by `group`.

    `actions` and `ops` are those that can work on at least one of them.
    """

    workflow: str | None
    type: str | None
    role: str | None
    group: str
    pattern: str
    example: str
    count: int
    since: datetime
    actions: list[ActionKind]
    ops: list[str]


class Causes(Result, frozen=True):
    """The largest groups first. `total` and `groups` count those beyond the `limit` too."""

    items: list[CauseView]
    total: int
    groups: int
    complete: bool


class SubqueueView(Result, frozen=True):
    key: KeyName
    name: str
    count: int
