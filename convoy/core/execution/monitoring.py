"""Deferred requests, polls and deadlines: running the monitor rules that are due."""

from collections.abc import Callable

from msgspec.structs import replace

from convoy.core.define.lifecycle import Backoff
from convoy.core.execution.attempt import attempt
from convoy.core.execution.context import Context
from convoy.core.execution.machine import Machine
from convoy.core.execution.step import Step
from convoy.core.storage.entries import Cause, kind_and_id
from convoy.core.storage.records import HELD, Polled, Watch

_PROMPT_RERUNS = 3
_RERUN = Backoff()


async def run_due(
    step: Step, new_machine: Callable[[], Machine], *, batch: bool, thorough: bool
) -> None:
    """Rules here may call the outside, so each sees only what is committed of its entity.

    A `thorough` pass also asks entities that seem to need nothing, as their rules may be new.
    """
    if step.suspended:
        return
    now, committed = step.clock(), step.head.live
    touched: set[str] = set()
    for name, watch in committed.items():
        due = watch.due is not None and watch.due <= now
        swept = watch.poll_at is None and (thorough or (batch and watch.batch))
        if not due and not swept:
            continue
        if name in touched or not step.has_room:
            if not due and (later := step.head.live.get(name)):
                step.state.set_watch(name, replace(later, poll_at=now))
        elif step.suspect:
            await _retry_later(step, name, watch, "the worker stopped while they ran")
        else:
            machine = new_machine()
            verdict = await attempt(step, machine, _run(step, machine, name, watch))
            if verdict.kind == "accepted":
                touched.update(machine.saved)
            else:
                await _retry_later(step, name, watch, verdict.reason)


def prompt_all(step: Step) -> None:
    """Have the monitor rules that wait for each batch run just after this commit."""
    for name, watch in step.head.live.items():
        if watch.batch:
            step.state.set_watch(name, replace(watch, poll_at=step.clock()))


async def _run(step: Step, machine: Machine, name: str, watch: Watch) -> None:
    kind, id = kind_and_id(name)
    entity = await machine.load(step.workflow.by_kind[kind], id)
    assert entity is not None
    if watch.poll_at is not None and watch.poll_at <= machine.time:
        polling, polls = machine.state_of(entity).polling, watch.polls + 1
        # Polling that has run out ends quietly: the monitor batch takes over.
        delay = polling.delay(polls) if polling and polls <= polling.attempts else None
        watch = replace(watch, polls=polls, poll_at=delay and machine.time + delay)
        step.state.record(Polled(machine.time, kind, id))
        step.polls += 1
    step.state.set_watch(name, replace(watch, failures=0))
    await step.state.close_todo(Cause.monitor(name))
    await machine.monitor(entity, Context(machine, step.environment, step.state.count(HELD) > 0))
    if (after := machine.watch(entity)) and not machine.has_moved(entity):
        step.state.set_watch(name, _paced(after, machine.time))


def _paced(watch: Watch, now: float) -> Watch:
    """Rules that keep asking to run again at once would spin, so they are made to wait longer.

    Those that catch up on missed periods do not: each deadline is less far behind than the last.
    """
    if watch.due is None or watch.due > now:
        return replace(watch, reruns=0, behind=0)
    behind = now - watch.due
    reruns = 0 if behind <= watch.behind - 1 else watch.reruns + 1
    watch = replace(watch, reruns=reruns, behind=behind)
    if reruns <= _PROMPT_RERUNS:
        return watch
    soonest = now + _RERUN.delay(reruns - _PROMPT_RERUNS)
    poll_at, deadline = (
        at and (at if at > now else soonest) for at in (watch.poll_at, watch.deadline)
    )
    return replace(watch, poll_at=poll_at, deadline=deadline)


async def _retry_later(step: Step, name: str, watch: Watch, reason: str) -> None:
    """A failure spends no poll. Once the retries run out, each monitor batch tries again."""
    now, retry, failures = step.clock(), step.workflow.retry, watch.failures + 1
    kind, id = kind_and_id(name)
    retrying = failures <= retry.attempts
    poll_at = now + retry.delay(failures) if retrying else None
    deadline = watch.deadline if watch.deadline and watch.deadline > now else None
    step.state.set_watch(name, Watch(poll_at, watch.polls, deadline, failures, batch=True))
    if retrying:
        step.state.record(Polled(now, kind, id, reason))
    waited = sum(map(retry.delay, range(1, min(failures, retry.attempts))))
    if not retrying or waited >= step.workflow.todo_after.total_seconds():
        text = f"The monitor rules of {kind} {id!r} keep failing: {reason}"
        await step.todo(Cause.monitor(name), "monitor_failed", text)
