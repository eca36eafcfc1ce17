"""A key's hold: why its line stands still, when to try again, and when to call a person."""

from msgspec.structs import replace

from convoy.core.messages import Transaction
from convoy.core.step import Step, Verdict
from convoy.core.stored import Blocked, Hold, HoldKind, Outcome


class Holds:
    def __init__(self, step: Step, counted: str | None) -> None:
        self._step = step
        self._head = step.head
        self._counted = counted
        self.counting: str | None = None
        """The blocker whose next attempt this step counted, to be run once that is committed."""

    @property
    def attempt_is_counted(self) -> bool:
        return self._head.hold is not None and self._head.hold.blocker == self._counted

    @property
    def lets_through(self) -> bool:
        hold = self._head.hold
        if hold is None or self.attempt_is_counted:
            return True
        return hold.retry_at is not None and hold.retry_at <= self._step.clock()

    async def block(self, position: str, transaction: Transaction, verdict: Verdict) -> None:
        """Hold the key behind a transaction that had its turn and did not settle."""
        retry, now = self._step.workflow.retry, self._step.clock()
        hold = self._continued("retrying", position, transaction.id, verdict.reason)
        if self.attempt_is_counted:  # the count stood in for a verdict, and here is one
            hold, self._counted = replace(hold, attempts=hold.attempts - 1), None
        if verdict.kind == "count_first":
            if hold.attempts < retry.attempts:
                self._head.hold, self.counting = self._after_failure(hold), hold.blocker
                return
            hold = replace(hold, kind="poison")
        elif verdict.kind == "not_yet":
            snoozes = hold.snoozes + 1
            hold = replace(hold, snoozes=snoozes, retry_at=now + retry.delay(snoozes))
        else:
            hold = self._after_failure(hold)
            if verdict.kind != "failed" or hold.attempts >= retry.attempts:
                malformed = verdict.kind == "malformed"
                hold = replace(hold, kind="poison", retry_at=None, malformed=malformed)
        if await self._set(hold):
            outcome: Outcome = "poison" if hold.kind == "poison" else "retrying"
            self._step.outcomes.append((transaction, outcome))

    def _after_failure(self, hold: Hold) -> Hold:
        attempts = hold.attempts + 1
        delay = self._step.workflow.retry.delay(attempts)
        return replace(hold, attempts=attempts, retry_at=self._step.clock() + delay)

    async def wait(self, kind: HoldKind, position: str, id: str | None, reason: str) -> None:
        """Hold the key until a transaction arrives or an operator acts."""
        await self._set(self._continued(kind, position, id, reason))

    def _continued(self, kind: HoldKind, position: str, id: str | None, reason: str) -> Hold:
        if hold := self._head.hold:
            return replace(hold, kind=kind, reason=reason, retry_at=None)
        blocker = str(self._step.state.next_number())
        return Hold(kind, blocker, position, id, reason, self._step.clock())

    async def _set(self, hold: Hold) -> bool:
        before, self._head.hold = self._head.hold, hold
        # The same "not yet", however often, is one entry in the history.
        news = not before or (before.reason, before.attempts) != (hold.reason, hold.attempts)
        if news := news or hold.kind == "poison":
            now = self._step.clock()
            self._step.state.record(
                Blocked(now, hold.kind, hold.transaction, hold.reason, hold.attempts)
            )
        await self.flag(reword=news)
        return news

    async def reword(self, reason: str) -> None:
        if (hold := self._head.hold) and hold.reason != reason:
            self._head.hold = replace(hold, reason=reason)
            await self.flag(reword=True)

    async def flag(self, *, reword: bool = False) -> None:
        """Raise the hold's to-do: at once if only a person can end it, else when it lasts."""
        hold, step = self._head.hold, self._step
        if hold is None or (hold.flagged and not reword):
            return
        lasted = step.clock() >= hold.since + step.workflow.todo_after.total_seconds()
        if lasted or hold.kind in ("poison", "recovered"):
            who = f"{hold.transaction!r} blocks the key" if hold.transaction else "The key waits"
            await step.todo("hold", hold.kind, f"{who}: {hold.reason}", hold.transaction)
            self._head.hold = replace(hold, flagged=True)

    async def lift(self) -> None:
        self._head.hold = None
        await self._step.state.close_todo("hold")
