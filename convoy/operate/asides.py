"""Keys whose trouble is not in their heads: those set aside from their lanes, and those unopened.

A key that is set aside may be held as well. It is one held key, which shows as set aside, since no
action reaches it before that ends.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import Final, TypeVar

from convoy.core.errors import ConvoyError, Unavailable
from convoy.core.keys import Key
from convoy.operate.groups import group_of
from convoy.operate.paging import Looks, Place
from convoy.operate.results import KeyName, moment
from convoy.operate.results.keys import HeldFor, HoldView, TodoView
from convoy.operate.results.lists import HeldKey
from convoy.runtime.admin import Admin
from convoy.runtime.sidings import Aside, read_aside
from convoy.runtime.unopened import Unopened

ASIDE: Final = "aside"
"""The kind of the hold of a key that is set aside, and the type of its to-do."""

_SOURCE: Final = "}"  # in a list, they sort after every workflow and before unreadable messages
_T = TypeVar("_T")


async def listed(admin: Admin, workflows: Iterable[str]) -> dict[Key, Aside]:
    """By workflow, and then by partition."""
    rows = [row for name in sorted(workflows) async for row in admin.index(name, ASIDE)]
    return {(it := read_aside(row.data)).key: it for row in rows}


async def walk(
    asides: Iterable[Aside], view: Callable[[Aside], Awaitable[_T | None]], start: Place
) -> Looks[_T]:
    for it in asides:
        place = Place(it.key.partition, source=_SOURCE + it.key.workflow)
        if (place.source, place.item) > (start.source, start.item):
            yield place, await view(it)


async def in_line(admin: Admin, key: Key) -> int:
    """How many transactions it had waiting before it was set aside, if its head can tell."""
    try:
        state = await admin.load(key)
    except Unavailable:
        raise
    except ConvoyError:
        return 0
    return state.waiting if state else 0


def as_held(it: Aside | Unopened, in_line: int = 0) -> HeldKey:
    since, reason = moment(it.since), reason_of(it)
    if isinstance(it, Unopened):
        hold = HoldView(_type_of(it), "", None, reason, since, 0, None, group_of(reason))
        return HeldKey(KeyName.of(it.key), hold, 0, since)
    hold = HoldView(ASIDE, "", None, reason, since, 0, moment(it.recheck_at), group_of(reason))
    return HeldKey(KeyName.of(it.key), hold, in_line + it.transactions, since)


def as_todo(admin: Admin, it: Aside | Unopened) -> TodoView:
    type = _type_of(it)
    text = f"The key cannot be opened: {it.reason}"
    if isinstance(it, Aside):
        text = f"The key is tried again each minute, and keeps what comes for it; {reason_of(it)}"
    about = KeyName.of(it.key), type, type, admin.workflows[it.key.workflow].role
    return TodoView(*about, text, moment(it.since), None, False, group_of(text))


def _type_of(it: Aside | Unopened) -> HeldFor:
    if isinstance(it, Aside):
        return ASIDE
    return "damaged" if it.is_ruined else "newer_version"


def reason_of(it: Aside | Unopened) -> str:
    trouble = "is set aside from its lane" if isinstance(it, Aside) else "cannot be opened"
    return f"it {trouble}: {it.reason}"
