"""From a request and a key's state to the next state. Nothing here is committed or sent."""

from collections.abc import Mapping, Sequence
from decimal import localcontext
from typing import NamedTuple

from msgspec.structs import replace

from convoy.core import actions, arrival, erasure, monitoring, waiting
from convoy.core.fields import EXACT
from convoy.core.lifecycle import Backoff
from convoy.core.line import Line
from convoy.core.messages import Action, AnyRequest, Notice, Pack, Sweep, Wake
from convoy.core.state import changed
from convoy.core.step import Step
from convoy.core.stored import Route, Seen

_RESEND = Backoff(first=5, longest=300)


class Counted(NamedTuple):
    """A blocker's attempt is on record, so it may run."""

    blocker: str


class Flushed(NamedTuple):
    """What came of the work that follows a commit."""

    sent: Mapping[str, Sequence[str]]
    """By queue, the outbox entries that it accepted."""
    failed: Mapping[str, str]
    """By queue, why it accepted none."""
    purged: bool


Input = AnyRequest | Counted | Flushed


async def decide(step: Step, input: Input) -> Input | None:
    """Change `step.state`. Returns what to decide next, once this is committed."""
    line = Line(step, input.blocker if isinstance(input, Counted) else None)
    rest = None
    step.head.version += 1
    with localcontext(EXACT):
        match input:
            case Pack():
                rest = await arrival.receive(line, input)
            case Wake():
                waiting.ring(step, input.token)
                await monitoring.run_due(step)
            case Sweep(reason="finished"):
                _retire(step)
            case Sweep():
                await monitoring.run_due(step, batch=True, thorough=input.row is None)
            case Action():
                await actions.perform(line, input)
            case Notice():
                await _notify(step, input)
            case Flushed():
                await _record(step, input)
        if line.length and not isinstance(input, Flushed):
            await line.tend()
    if step.outdated or step.head.outdated_since:
        await _mind_version(line)
    waiting.plan(step, swept=isinstance(input, Sweep))
    return rest or (Counted(line.holds.counting) if line.holds.counting else None)


def _retire(step: Step) -> None:
    keep, finished = step.world.settings.retention_seconds, waiting.finished_at(step.head)
    if keep and finished and int(finished) + keep <= step.clock():
        erasure.drop_payloads(step.state, step.clock())


async def _mind_version(line: Line) -> None:
    """Waiting for a newer version is normal in a rolling deploy, and for good after a rollback."""
    step, head, now = line.step, line.step.head, line.step.clock()
    watches = head.live.values()
    has_work = line.length or any(w.batch or (w.due and w.due <= now) for w in watches)
    if not (step.outdated and has_work):
        head.outdated_since = None
        await step.state.close_todo("version")
        return
    head.outdated_since = head.outdated_since or now
    if now >= head.outdated_since + step.workflow.todo_after.total_seconds():
        needed, running = head.workflow_version, step.workflow.version
        text = f"The key waits for version {needed} of its workflow, and {running} is running."
        await step.todo("version", "newer_version", text)


async def _notify(step: Step, notice: Notice) -> None:
    if not await step.state.seen(f"n/{notice.id}"):
        step.state.ids.put(f"n/{notice.id}", Seen(""))
        id, reply, now = notice.transaction, notice.reply, step.clock()
        await step.replies.acknowledge(
            id, reply, "not_reached", "unreadable", now, reason=notice.reason
        )


async def _record(step: Step, flushed: Flushed) -> None:
    head, now = step.head, step.clock()
    if flushed.purged:
        head.purge_below, head.purge_ids_below = None, 0
    for queue, names in flushed.sent.items():
        for name in names:
            step.state.payloads.delete(name)
        left = head.outbox[queue].count - len(names)
        head.outbox = changed(head.outbox, queue, Route(left, retry_at=now) if left else None)
        await step.state.close_todo(f"unsent/{queue}")
    for queue, reason in flushed.failed.items():
        route = head.outbox[queue]
        failures, since = route.failures + 1, route.failing_since or now
        retry_at = now + _RESEND.delay(failures)
        route = replace(route, retry_at=retry_at, failures=failures, failing_since=since)
        head.outbox = changed(head.outbox, queue, route)
        if now >= since + step.workflow.todo_after.total_seconds():
            text = f"Messages for {queue!r} are kept, as it does not take them: {reason}"
            await step.todo(f"unsent/{queue}", "unsent", step.world.settings.fit_to_keep(text))
