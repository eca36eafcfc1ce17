"""Deferred requests, polls and deadlines: running the monitor rules that are due."""

from typing import Any

from msgspec.structs import replace

from convoy.core.define.lifecycle import Backoff
from convoy.core.errors import SteppedBack
from convoy.core.execution import retries
from convoy.core.execution.attempt import attempt
from convoy.core.execution.context import Context
from convoy.core.execution.draft import Draft
from convoy.core.execution.executor import Verdict
from convoy.core.execution.machine import Machine
from convoy.core.http import Http, HttpReply
from convoy.core.storage.entries import Cause, history, kind_and_id
from convoy.core.storage.records import HELD, Polled, Watch

_PROMPT_RERUNS = 3
_RERUN = Backoff()
_WORKER_STOPPED = Verdict("failed", "the worker stopped while they ran")


async def run_due(draft: Draft, *, batch: bool, thorough: bool) -> None:
    """Rules here may call the outside, so each sees only what is committed of its entity.

    A `thorough` pass also asks entities that seem to need nothing, as their rules may be new.
    """
    if draft.suspended:
        if thorough and not draft.outdated:
            _prompt_idle(draft)
        return
    now, committed = draft.clock(), draft.head.live
    touched: set[str] = set()
    for name, watch in committed.items():
        due = watch.due is not None and watch.due <= now
        swept = watch.poll_at is None and (thorough or (batch and watch.batch))
        if not due and not swept:
            await _raise_todo_if_due(draft, name)
        elif name in touched or not draft.has_room:
            if not due and (later := draft.head.live.get(name)):
                draft.state.set_watch(name, replace(later, poll_at=now))
        elif draft.suspect:
            await _retry_later(draft, name, watch, _WORKER_STOPPED)
        else:
            machine = Machine(draft)
            verdict = await attempt(draft, machine, _run(draft, machine, name, watch))
            if verdict.kind == "accepted":
                touched.update(machine.saved)
            else:
                await _retry_later(draft, name, watch, verdict)


def prompt_all(draft: Draft) -> None:
    """Have the monitor rules that wait for each batch run just after this commit."""
    for name, watch in draft.head.live.items():
        if watch.batch and not watch.timed:
            draft.state.set_watch(name, replace(watch, poll_at=draft.clock()))


def _prompt_idle(draft: Draft) -> None:
    """Have all monitor rules run once they may, so that a pause does not swallow a sweep."""
    for name, watch in draft.head.live.items():
        if watch.poll_at is None:
            draft.state.set_watch(name, replace(watch, poll_at=draft.clock()))


async def _run(draft: Draft, machine: Machine, name: str, watch: Watch) -> None:
    kind, id = kind_and_id(name)
    entity = await machine.load(draft.workflow.by_kind[kind], id)
    assert entity is not None
    if watch.poll_at is not None and watch.poll_at <= machine.time:
        polling, polls = machine.state_of(entity).polling, watch.polls + 1
        # Polling that has run out ends quietly: the monitor batch takes over.
        delay = polling.delay(polls) if polling and polls <= polling.attempts else None
        watch = replace(watch, polls=polls, poll_at=delay and machine.time + delay)
        if not watch.snoozes:  # or the history has this poll already
            draft.state.record(Polled(machine.time, kind, id))
        draft.polls += 1
    untroubled = replace(watch, failures=0, snoozes=0, timed=False, todo_at=None, entry=None)
    draft.state.set_watch(name, untroubled)
    await draft.state.close_todo(Cause.monitor(name))
    http = _Observed(draft.environment.http)
    environment = replace(draft.environment, http=http)
    context = Context(machine, environment, HELD in draft.head.subqueues)
    await machine.as_rules(machine.monitor(entity, context))
    if (after := machine.watch(entity)) and not machine.has_moved(entity):
        if http.stepped_back and after.poll_at is None:
            # The rules caught it. Each batch comes in the same order, and might never let them in.
            snoozes = watch.snoozes + 1
            after = replace(after, poll_at=retries.after_not_yet(draft, snoozes), snoozes=snoozes)
        draft.state.set_watch(name, _paced(after, machine.time))


class _Observed:
    """One run's HTTP client. It notes a `SteppedBack`, even if the rules catch it."""

    def __init__(self, http: Http) -> None:
        self._http = http
        self.stepped_back = False

    async def request(self, method: str, url: str, **options: Any) -> HttpReply:
        try:
            return await self._http.request(method, url, **options)
        except SteppedBack:
            self.stepped_back = True
            raise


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


async def _retry_later(draft: Draft, name: str, watch: Watch, verdict: Verdict) -> None:
    """This spends no poll. Once failures have used up the retries, each monitor batch tries again.

    A "not yet" is no failure. It can go on without end, so the history has it only when it is news.
    """
    now, failures, snoozes = draft.clock(), watch.failures, watch.snoozes
    if waiting := verdict.kind == "not_yet":
        snoozes += 1
        poll_at: float | None = retries.after_not_yet(draft, snoozes, verdict.after)
        news = verdict.reason != await _last_reason(draft, watch)
    else:
        failures += 1
        draft.monitor_failures += 1
        news = failures <= draft.workflow.retry.attempts
        poll_at = retries.after_failure(draft, failures) if news else None
    polled = Polled(now, *kind_and_id(name), verdict.reason, waiting)
    entry = draft.state.record(polled) if news else watch.entry
    todo_at = watch.todo_at if watch.entry else now + draft.workflow.todo_after.total_seconds()
    deadline = watch.deadline if watch.deadline and watch.deadline > now else None
    watch = Watch(
        poll_at, watch.polls, deadline, failures, batch=watch.batch or not waiting,
        snoozes=snoozes, timed=bool(verdict.after), todo_at=todo_at, entry=entry,
    )  # fmt: skip
    draft.state.set_watch(name, watch)
    if poll_at is None or todo_at is None or todo_at <= now:
        await _raise_todo(draft, name, verdict.reason)


async def _raise_todo_if_due(draft: Draft, name: str) -> None:
    """It does not wait for the next try, which may be a day away."""
    watch = draft.head.live.get(name)
    if watch and watch.todo_at is not None and watch.todo_at <= draft.clock() and draft.has_room:
        await _raise_todo(draft, name, await _last_reason(draft, watch) or "see the history")


async def _raise_todo(draft: Draft, name: str, reason: str) -> None:
    watch, (kind, id) = draft.head.live[name], kind_and_id(name)
    trouble = "keep failing" if watch.failures else "keep having to wait"
    text = f"The monitor rules of {kind} {id!r} {trouble}: {reason}"
    await draft.todo(Cause.monitor(name), "monitor_failed", text)
    draft.state.set_watch(name, replace(watch, todo_at=None))


async def _last_reason(draft: Draft, watch: Watch) -> str | None:
    entry = await draft.state.entry(history(watch.entry)) if watch.entry else None
    return entry.error if isinstance(entry, Polled) else None
