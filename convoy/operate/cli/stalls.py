"""Telling an embedded app that is slow from one that has stopped making progress."""

import asyncio
from collections import Counter
from typing import NamedTuple

from convoy.core.define.handler import Handler
from convoy.core.execution.draft import DRAFT_SECONDS
from convoy.local.embedded import Embedded

PATIENCE_SECONDS = 15.0
"""How long timers may keep setting timers, or a function keep failing, with nothing gained."""
_POLL_ROUNDS = 5
"""How often a backlog of polls may go round, however long that takes, with nothing gained."""
_NO_GAIN = ("polls", "monitor_failed", "retrying")


def tally(embedded: Embedded) -> Counter[str]:
    """The outcomes and the polls that this process has committed."""
    return sum(embedded.app.convoy.admin(embedded.backend).tallies().values(), Counter())


async def in_feeds(embedded: Embedded) -> int:
    """The messages in the sources' queues. Dead letters do not count: old ones are left alone."""
    feeds = embedded.app.convoy.feeds.values()
    return sum([(await embedded.broker.depth(feed.path)).active for feed in feeds])


class Reading(NamedTuple):
    """How things stand. Only the queues' figures cover what another process does."""

    ledger: int
    """The messages in its queue, and in those of the other sources."""
    active: int
    queued: int
    """The active messages, and the scheduled ones."""
    outcomes: int
    polls: int
    failures: int

    @classmethod
    async def take(cls, embedded: Embedded) -> "Reading":
        convoy, broker = embedded.app.convoy, embedded.broker
        depths = {name: await broker.depth(name) for name in convoy.queues}
        fed = await in_feeds(embedded)
        active, counts = fed + sum(it.active + it.dead for it in depths.values()), tally(embedded)
        return cls(
            ledger=fed + depths[convoy.queues[0]].active,
            active=active,
            queued=active + sum(it.scheduled for it in depths.values()),
            outcomes=counts.total() - sum(counts[it] for it in _NO_GAIN),
            polls=counts["polls"],
            failures=sum(listener.failed for listener in embedded.host.listeners),
        )


class Watch:
    """Watches for a gain: a new outcome, a change in the ledger queue, or a new low in all."""

    def __init__(self, embedded: Embedded, start: Reading) -> None:
        self.latest = start
        self._embedded = embedded
        self._best = start
        """The reading at the last gain, with the lows since the last outcome."""
        self._clock = asyncio.get_running_loop().time
        self._since = self._clock()
        rules = max(w.rule_time_limit for w in embedded.app.convoy.workflows.values())
        self._longest_draft = DRAFT_SECONDS + rules.total_seconds()
        self._in_line = 0

    async def has_stalled(self) -> bool:
        before, best = self.latest, self._best
        now = self.latest = await Reading.take(self._embedded)
        if now.outcomes != best.outcomes or now.ledger != best.ledger:
            self._best = now
        elif now.active < best.active or now.queued < best.queued:
            self._best = now._replace(
                active=min(now.active, best.active), queued=min(now.queued, best.queued)
            )
        # Each poll queues the next, so a long round of them shows no gain until it is over.
        in_round = now.active and before.polls < now.polls <= best.polls + _POLL_ROUNDS * now.queued
        if self._best is not best or in_round:
            self._since = self._clock()
        may_be_working = now.active and now.failures == self._best.failures
        patience = PATIENCE_SECONDS + (self._longest_draft if may_be_working else 0)
        if self._clock() - self._since <= patience:
            return False
        if may_be_working and (self._is_in_thread() or await self._lines_have_moved()):
            self._since = self._clock()
            return False
        return True

    def _is_in_thread(self) -> bool:
        """A plain `def` has no limit but `functionTimeout`, and the process could not end first."""
        convoy = self._embedded.app.convoy
        threaded = {
            convoy.queue_of(name)
            for name, it in convoy.workflows.items()
            if isinstance(it, Handler) and not it.is_async
        }
        return any(lock.queue.path in threaded for lock in self._embedded.broker.locks())

    async def _lines_have_moved(self) -> bool:
        """Whether the keys' backlogs have changed since the last call. It reads all those keys.

        A key works through its line on one message at a time, which no queue's depth shows.
        """
        admin = self._embedded.app.convoy.admin(self._embedded.backend)
        before, self._in_line = self._in_line, 0
        for workflow in admin.workflows:
            async for _, state in admin.listed(workflow, "parked"):
                self._in_line += 0 if state.head.hold else state.waiting
        return self._in_line != before
