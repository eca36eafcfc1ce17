"""Reusable rules, for any state of any lifecycle.

Where a rule takes a duration, a count or a name, it also takes a function of the entity and the
context, so that the value can come from a field or an app setting.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypeVar

from pydantic.alias_generators import to_pascal

from convoy.core.define.fields import require_text
from convoy.core.define.lifecycle import E, Entity, Reusable, Rule
from convoy.core.errors import Misconfigured
from convoy.core.execution.context import Context

_T = TypeVar("_T")
Given: TypeAlias = _T | Callable[[E, Context], _T]


def _value(given: Given[_T, E], entity: E, context: Context) -> _T:
    return given(entity, context) if callable(given) else given


def _require_duration(given: object) -> None:
    if not (isinstance(given, timedelta) or callable(given)):
        raise Misconfigured(f"a duration is a timedelta, not {given!r}")


def has_come(moment: datetime, entity: Entity, context: Context) -> bool:
    """Whether it is that time yet. If not, the entity's monitor rules will run again then."""
    if context.now < moment:
        context.wake_at(entity, moment)
    return context.now >= moment


def prompted(*leads_to: str) -> Callable[[Rule[E]], Reusable[E]]:
    """Mark a monitor rule that the monitor batch need not run.

    Whatever can change its mind must prompt it: a deadline of its own, or another entity's rule
    through `context.defer` or `context.monitor`.
    """
    return lambda rule: Reusable(rule, leads_to, timed=True)


def go(to: str) -> Reusable:
    """Enter: move on, as no rule before this one led elsewhere."""
    return Reusable(lambda entity, context: to, (to,), timed=True)


def wait_until(moment: Callable[[E], datetime | None], then: str) -> Reusable[E]:
    """Monitor: move on at a time that the entity gives. None means never."""

    def rule(entity: E, context: Context) -> str | None:
        when = moment(entity)
        return then if when and has_come(when, entity, context) else None

    return Reusable(rule, (then,), timed=True, waits=True)


def time_out(after: Given[timedelta, E], then: str) -> Reusable[E]:
    """Monitor: move on once the entity has been in the state this long."""
    _require_duration(after)

    def rule(entity: E, context: Context) -> str | None:
        when = entity.entered + _value(after, entity, context)
        return then if has_come(when, entity, context) else None

    return Reusable(rule, (then,), timed=True, waits=True)


def retry(
    times: Given[int, E], every: Given[timedelta, E], through: str | tuple[str, ...]
) -> Reusable[E]:
    """Monitor, for an error state: after a wait, go back through a state, up to so many times.

    Given several states, it goes back to whichever of them the entity failed in.
    """
    _require_duration(every)
    ways = (through,) if isinstance(through, str) else through

    async def rule(entity: E, context: Context) -> str | None:
        names = _names_of_retries(entity, context)
        made = max([await context.recall(name) or 0 for name in names])
        when = entity.entered + _value(every, entity, context)
        if made >= _value(times, entity, context) or not has_come(when, entity, context):
            return None
        context.remember(names[0], made + 1)
        return entity.previous if entity.previous in ways else ways[0]

    return Reusable(rule, ways, timed=True, waits=True)


def _names_of_retries(entity: Entity, context: Context) -> list[str]:
    """What its count in this state is remembered by, and then whatever that may have been."""
    lifecycle = context._machine.lifecycles[type(entity)]
    # The kind outlasts a renamed class. Version 0.1.0 used the class's name, mostly the same.
    kinds = dict.fromkeys([to_pascal(lifecycle.kind), type(entity).__name__])
    former = [old for old, new in lifecycle.renamed.items() if new == entity.state]
    return [f"retries/{kind}/{it}/{entity.id}" for kind in kinds for it in (entity.state, *former)]


def raise_todo(
    type: Given[str, E],
    text: Given[str, E],
    *,
    role: Given[str, E] | None = None,
    after: Given[timedelta, E] | None = None,
) -> Reusable[E]:
    """Enter: raise a to-do. With `after` it is a monitor rule, and waits that long first."""
    named = {"type": type, "text": text, "role": "" if role is None else role}
    require_text(**{name: value for name, value in named.items() if not callable(value)})
    if after is not None:
        _require_duration(after)

    async def rule(entity: E, context: Context) -> None:
        if after and not has_come(entity.entered + _value(after, entity, context), entity, context):
            return
        for_role = _value(role, entity, context) if role else None
        await context.todo(
            entity, _value(type, entity, context), _value(text, entity, context), for_role
        )

    return Reusable(rule, timed=True, waits=bool(after))


def complete_todos(*, exempt: Given[tuple[str, ...], E] = ()) -> Reusable[E]:
    """Enter or exit: close the entity's to-dos, except those of the exempt types."""

    async def rule(entity: E, context: Context) -> None:
        await context.complete_todos(entity, exempt=_value(exempt, entity, context))

    return Reusable(rule, timed=True)


def notify_requester(
    body: Callable[[E, Context], Any], *, when: Given[bool, E] = True
) -> Reusable[E]:
    """Enter: respond to whoever asked to hear about the entity, if anyone did."""

    def rule(entity: E, context: Context) -> Awaitable[None] | None:
        if _value(when, entity, context) and context.has_requester(entity):
            return context.respond(body(entity, context), entity)
        return None

    return Reusable(rule, timed=True)
