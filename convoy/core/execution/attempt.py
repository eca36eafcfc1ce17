"""Keeping all that some rules did, or none of it, and saying what came of them."""

import asyncio
from collections.abc import Awaitable

from convoy.core.errors import ConvoyError, Hopeless, NotYet, Reject, described
from convoy.core.execution import versions
from convoy.core.execution.draft import Draft
from convoy.core.execution.effects import Unwind
from convoy.core.execution.executor import ACCEPTED, POSTPONED, Verdict
from convoy.core.execution.machine import Machine

_BY_GRAVITY = ("rejected", "not_yet", "failed", "hopeless")


async def attempt(draft: Draft, machine: Machine, work: Awaitable[None]) -> Verdict:
    state, raised = draft.state, None
    draft.runs += 1
    state.mark()
    try:
        with machine:
            await work
            machine.save()
    except (Exception, SystemExit, asyncio.CancelledError, Unwind, BaseExceptionGroup) as error:
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            raise
        raised = error
    effects, postponed = machine.effects, False
    if effects and effects.wanted:
        postponed = effects.postponed
        await effects.wait_for_stragglers()
        raised = effects.mistake or raised
    elif effects:
        effects.close()
    # The engine's trouble is known by where it arose, not by its type: a rule can raise any error,
    # and can catch any.
    if failure := state.pages.failure:
        raise failure
    if raised is None and not postponed:
        verdict = Verdict("accepted", subqueue=machine.parked_in) if machine.parked_in else ACCEPTED
    else:
        state.roll_back()
        machine.take_back()
        if raised is None or postponed:
            return POSTPONED
        verdict = _verdict_on(raised, draft, machine)
    if (raised or effects) and (effects := machine.open_effects()):
        effects.finish(verdict)
    if verdict.kind in ("accepted", "rejected"):
        versions.stamp(draft)
        state.touch(machine.time)
    return verdict


def _is_being_cancelled() -> bool:
    """Whether this task is, rather than some other task that the rule awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _verdict_on(error: BaseException, draft: Draft, machine: Machine) -> Verdict:
    if isinstance(error, BaseExceptionGroup):  # as a `TaskGroup` raises
        verdicts = [_verdict_on(each, draft, machine) for each in error.exceptions]
        return max(
            verdicts, key=lambda it: (_BY_GRAVITY.index(it.kind), it.after or 0, not it.final)
        )
    text = str(error)
    if isinstance(error, TimeoutError) and machine.time_limit and machine.time_limit.expired:
        text = f"timed out (rules have {draft.workflow.rule_time_limit.total_seconds():g} s)"
    elif not isinstance(error, ConvoyError) or not text:
        text = described(error)
    reason = draft.settings.fit_to_keep(text, unforeseen=not isinstance(error, ConvoyError))
    match error:
        case Reject():
            return Verdict("rejected", reason, final=not error.todo)
        case NotYet():
            return Verdict("not_yet", reason, after=error.seconds_from(draft.clock()))
        case Hopeless():
            return Verdict("hopeless", reason)
    return Verdict("failed", reason)
