"""What a run came to."""

from typing import NamedTuple

from convoy.local.embedded import Embedded
from convoy.operate import asides
from convoy.operate.cli.output import counted, say
from convoy.operate.cli.site import Site
from convoy.operate.cli.stalls import tally
from convoy.operate.cli.summary import print_trouble
from convoy.operate.trouble import EXAMPLES, Trouble
from convoy.runtime.unopened import Unopened

_OUTCOMES = {
    "applied": "applied",
    "parked": "parked in a subqueue by a rule",
    "duplicate": "duplicate, so not applied again",
    "dropped": "dropped, as they may repeat what was erased",
    "rejected": "rejected",
    "skipped": "skipped",
    "tested": "traced as a test",
    "polls": "polled on schedule",
    "monitor_failed": "failed in a monitor rule; `convoy show` on the key says why",
}


class Ran(NamedTuple):
    embedded: Embedded
    sent: int
    stuck: int
    wake_ups: int
    unopened: list[Unopened]
    """Also those that are no part of the `trouble`, as the files did not name them."""
    trouble: Trouble

    @property
    def has_failed(self) -> bool:
        return bool(self.trouble or self.stuck or tally(self.embedded)["dropped"])

    def as_json(self) -> dict[str, object]:
        return {
            "sent": self.sent,
            "outcomes": tally(self.embedded),
            "standIns": self.embedded.http.calls,
            "unsettled": +self.trouble.counts,
            "stuck": self.stuck,
            "scheduled": self.wake_ups,
        }

    async def tell(self, site: Site, seconds: float, *, of_files: bool) -> None:
        say(f"Sent {counted(self.sent, 'transaction')} and ran for {seconds:.1f} s.")
        self._tell_outcomes()
        if self.wake_ups:
            later = counted(self.wake_ups, "wake-up")
            say(f"{later} set for later; go on with: {site.command('run')}")
        told = {it.key for it in self.trouble.aside}
        for it in [it for it in self.unopened if it.key not in told][:EXAMPLES]:
            say(f"{it.key}: {asides.reason_of(it)}.")
        await (self._tell_failure(site) if self.has_failed else self._tell_success(site, of_files))

    def _tell_outcomes(self) -> None:
        counts = tally(self.embedded)
        lines = [(counts[outcome], words) for outcome, words in _OUTCOMES.items()]
        lines += [
            (calls, f"answered by a local stand-in, not a real service: {route}")
            for route, calls in self.embedded.http.calls.items()
        ]
        for count, words in lines:
            if count:
                say(f"{count:>9,}  {words}")
        if not self.embedded.broker.try_hosting():
            say("Another process is running the app, and has the counts of what it did.")

    async def _tell_failure(self, site: Site) -> None:
        await print_trouble(site, self.trouble)
        if self.stuck:
            say(f"Gave up on {counted(self.stuck, 'message')}, still queued: nothing was moving.")
            say(f"Mend any error above, then go on with: {site.command('run')}")
        if tally(self.embedded)["dropped"]:
            say(f"Each erased key that dropped something has a to-do: {site.command('todos')}")

    async def _tell_success(self, site: Site, of_files: bool) -> None:
        if (status := await site.operations.overview.status(seconds=1)).todos:
            todos = "at least " * (not status.complete) + counted(status.todos, "to-do")
            say(f"The folder has {todos}: {site.command('todos')}")
        say(f"Nothing {'in the files ' if of_files else ''}is held or awaits a correction.")
        if tally(self.embedded)["duplicate"]:
            say("Each duplicate keeps its first outcome, which the export shows.")
        tallies = site.admin.tallies()
        busiest = max(tallies, key=lambda name: tallies[name].total())
        say(f"To see the results: {site.command('export', busiest)}")
