"""What a run has left unsettled, in its own keys or in all."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from itertools import product

from convoy.core.intake.source import Delivery
from convoy.core.keys import Key, session_for
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import REJECTED
from convoy.operate import asides
from convoy.operate.census import WAITING
from convoy.runtime.admin import Admin
from convoy.runtime.sidings import Aside
from convoy.runtime.unopened import Unopened

EXAMPLES = 5


@dataclass
class Trouble:
    counts: Counter[str] = field(default_factory=Counter)
    """Of `held` keys, their `waiting` transactions, and `rejected` and `unreadable` ones.

    Those that wait only for a window are counted as `inWindow`, and their keys are not held."""
    held: list[Key] = field(default_factory=list)
    aside: list[Aside | Unopened] = field(default_factory=list)
    in_window: list[Key] = field(default_factory=list)
    rejected: list[Key] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """The lists hold only the first few."""

    def __bool__(self) -> bool:
        return self.counts.total() > 0


async def find_trouble(
    admin: Admin,
    messages: Iterable[tuple[str, bytes]] | None,
    ledger: str,
    kept: Collection[str] = (),
    also: Iterable[Key] = (),
    unopened: Iterable[Unopened] = (),
) -> Trouble:
    """What is unsettled among all that these (id, body) messages name, or else everywhere.

    `kept` has the ids of unreadable messages that came with them, and were never sent. `also` has
    keys that were sent to in another way.
    """
    aside: dict[Key, Aside | Unopened] = {it.key: it for it in unopened}
    aside |= await asides.listed(admin, admin.workflows)
    keys = {*aside, *[state.head.key async for state in _unsettled(admin)]}
    unreadables = {it.id async for it in admin.unreadables.open()}
    if messages is not None and (keys or unreadables):  # only now are they worth reading again
        named_keys = keys.intersection(also)
        named_unreadables = unreadables.intersection(kept)
        for id, body in messages:
            found = admin.ledger.unpack(Delivery(body, id, session_for(ledger), 0, 0))
            named_keys |= keys.intersection(found.transactions)
            named_unreadables |= unreadables & {item.id for item in found.unreadable}
        keys, unreadables = named_keys, named_unreadables
    trouble = Trouble(Counter(unreadable=len(unreadables)))
    trouble.unreadable = sorted(unreadables)[:EXAMPLES]
    named = [it for key, it in aside.items() if key in keys]
    trouble.counts.update(held=len(named), waiting=sum(asides.as_held(it).waiting for it in named))
    trouble.aside = named[:EXAMPLES]
    async for state in _unsettled(admin):
        key, waiting, rejected = state.head.key, state.waiting, state.count(REJECTED)
        if key in keys:
            window = None if state.head.hold else state.head.window  # damage keeps its wait
            in_window = waiting if window and window.wait and key not in aside else 0
            held = state.is_held and not in_window and key not in aside
            waiting -= in_window
            trouble.counts.update(held=held, waiting=waiting, rejected=rejected, inWindow=in_window)
            kinds = (
                (trouble.held, held),
                (trouble.in_window, in_window),
                (trouble.rejected, rejected),
            )
            for examples, count in kinds:
                if count and len(examples) < EXAMPLES:
                    examples.append(key)
    return trouble


async def _unsettled(admin: Admin) -> AsyncIterator[KeyState]:
    for workflow in admin.workflows:
        async for _, state in admin.listed(workflow, "parked"):
            if state.is_held:
                yield state
        async for _, state in admin.listed(workflow, "todo"):
            if state.count(REJECTED) and not state.is_held:
                yield state


async def look_over(admin: Admin) -> tuple[int, list[Unopened]]:
    """How many wake-ups the keys wait for, and the listed keys that cannot be opened.

    The queues cannot tell the first, as they also hold wake-ups that are no longer needed.
    """
    wake_ups, unopened = 0, {}
    for workflow, reason in product(admin.workflows, WAITING):
        async for _, found in admin.all_listed(workflow, reason):
            if isinstance(found, Unopened):
                unopened[found.key] = found
            elif reason == "due":
                wake_ups += found.head.alarm is not None
    return wake_ups, [*unopened.values()]
