"""From a request and a key's state to the next state. Nothing here is committed or sent."""

from decimal import localcontext

from convoy.core.define.fields import EXACT
from convoy.core.execution import sending, versions
from convoy.core.execution.draft import Checkpoints, Draft, Resume
from convoy.core.execution.environment import Environment
from convoy.core.execution.handler_executor import HandlerExecutor
from convoy.core.execution.lifecycle_executor import LifecycleExecutor
from convoy.core.ordering import actions, arrival, ranked, retention, turns
from convoy.core.outgoing import alarm, index, outbox, sends, summary
from convoy.core.outgoing.outbox import Flushed
from convoy.core.storage import entries, erasure
from convoy.core.storage.entries import Cause
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.messages import Action, AnyRequest, Notice, Pack, Sweep, Wake
from convoy.core.storage.records import HELD, Seen

Input = AnyRequest | Resume | Flushed
_RULES, _CALLS = LifecycleExecutor(), HandlerExecutor()


def begin(
    state: KeyState,
    environment: Environment,
    checkpoints: Checkpoints,
    started: float,
    *,
    paused: bool,
    suspect: bool,
) -> Draft:
    state.begin_commit()
    executor = _RULES if environment.workflow.lifecycles else _CALLS
    return Draft(state, environment, executor, checkpoints, started, paused=paused, suspect=suspect)


async def decide(draft: Draft, input: Input) -> Input | None:
    """Change `draft.state`. Returns what to decide next, once this is committed."""
    rest: Input | None = None
    with localcontext(EXACT):
        if draft.head.window and not isinstance(input, Flushed):
            await ranked.prepare(draft, input.token if isinstance(input, Wake) else None)
        match input:
            case Pack():
                rest = await arrival.receive(draft, input)
            case Wake():
                alarm.fire(draft.state, input.token, draft.clock())
                await _run_due(draft)
            case Sweep(reason="finished"):
                rest = input if await retention.apply(draft) else None
            case Sweep():
                await _run_due(draft, batch=True, thorough=input.row is None)
            case Action():
                await actions.perform(draft, input)
            case Notice():
                await _notify(draft, input)
            case Resume():
                draft.charged = input.charged
            case Flushed():
                await _note_flush(draft, input)
        if draft.state.count(HELD) and not isinstance(input, Flushed):
            await turns.catch_up(draft)
        draft.entities.flush(draft.state.payloads)
    for main_entity in draft.workflow.main_entity(draft.head.key.id):
        await summary.note_state(draft.state, main_entity)
    if draft.outdated or draft.head.outdated_since:
        await versions.note_wait(draft)
    plan(draft, swept=isinstance(input, Sweep))
    return rest or draft.resume


def plan(draft: Draft, *, swept: bool = False) -> None:
    """Set the alarm and the index rows that the key needs after this draft."""
    state, now, todo_after = draft.state, draft.clock(), draft.workflow.todo_after.total_seconds()
    due = alarm.next_due(state, now, versions.rules_resume_at(draft, now), todo_after)
    alarm.set_for(state, due, now, swept=swept)
    index.plan(state, due, now, swept=swept, kept_since=retention.kept_since(draft))


async def _run_due(draft: Draft, *, batch: bool = False, thorough: bool = False) -> None:
    if draft.head.delayed:
        await sends.release_due(draft.state, draft.clock(), lambda: draft.has_room)
    await draft.executor.run_due(draft, batch=batch, thorough=thorough)
    if draft.head.chain:
        sending.end_chain(draft.state)


async def _notify(draft: Draft, notice: Notice) -> None:
    if not await draft.state.seen(name := entries.notice(notice.id)):
        draft.state.ids.put(name, Seen(""))
        id, reply, now = notice.transaction, notice.reply, draft.clock()
        await draft.replies.acknowledge(
            id, reply, "not_reached", "unreadable", now, reason=notice.reason
        )


async def _note_flush(draft: Draft, flushed: Flushed) -> None:
    state, now = draft.state, draft.clock()
    if flushed.purged:
        erasure.note_purged(state)
    for queue, names in flushed.sent.items():
        outbox.note_sent(state, queue, names, now)
        await state.close_todo(Cause.unsent(queue))
    for queue, reason in flushed.failed.items():
        if draft.has_lasted(outbox.note_failure(state, queue, now)):
            text = f"Messages for {queue!r} are kept, as it does not take them: {reason}"
            await draft.todo(Cause.unsent(queue), "unsent", draft.settings.fit_to_keep(text))
