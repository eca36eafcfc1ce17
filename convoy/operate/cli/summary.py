"""What a run came to, and what it left for a person to do."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from itertools import product

from convoy.core.intake.source import Delivery
from convoy.core.keys import Key, session_for
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import REJECTED
from convoy.operate import asides, offers
from convoy.operate.census import WAITING
from convoy.operate.cli.output import counted, say
from convoy.operate.cli.site import Site
from convoy.operate.results import WindowView
from convoy.runtime.admin import Admin
from convoy.runtime.sidings import Aside
from convoy.runtime.unopened import Unopened

_EXAMPLES = 5
_OUTCOMES = {
    "applied": "applied",
    "parked": "parked in a subqueue by a rule",
    "duplicate": "seen before, so not judged again",
    "dropped": "dropped, as they may repeat what was erased",
    "rejected": "rejected",
    "skipped": "skipped",
    "tested": "traced as a test",
    "polls": "polled on schedule",
}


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
    trouble.unreadable = sorted(unreadables)[:_EXAMPLES]
    named = [it for key, it in aside.items() if key in keys]
    trouble.counts.update(held=len(named), waiting=sum(asides.as_held(it).waiting for it in named))
    trouble.aside = named[:_EXAMPLES]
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
                if count and len(examples) < _EXAMPLES:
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


def print_unopened(unopened: list[Unopened], trouble: Trouble) -> None:
    """Those that are no part of the trouble, as the files did not name them."""
    told = {it.key for it in trouble.aside}
    for it in [it for it in unopened if it.key not in told][:_EXAMPLES]:
        say(f"{it.key}: {asides.reason_of(it)}.")


def print_outcomes(counts: Counter[str], stand_ins: Counter[str]) -> None:
    lines = [(counts[outcome], words) for outcome, words in _OUTCOMES.items()]
    lines += [
        (calls, f"answered by a local stand-in, not a real service: {route}")
        for route, calls in stand_ins.items()
    ]
    for count, words in lines:
        if count:
            say(f"{count:>9,}  {words}")


async def print_trouble(site: Site, trouble: Trouble) -> None:
    counts = trouble.counts
    if trouble.held or trouble.aside:
        say()
        say(f"Held: {counted(counts['held'], 'key')}, with {counts['waiting']:,} waiting")
        for key in trouble.held:
            await print_hold(site, key)
        for it in trouble.aside:
            say(f"  {it.key}: {asides.reason_of(it)}")
    if trouble.in_window:
        say()
        say(f"Not applied yet, in an open window: {counted(counts['inWindow'], 'transaction')}")
        for key in trouble.in_window:
            await print_hold(site, key)
    if trouble.rejected:
        say()
        say(f"Rejected: {counted(counts['rejected'], 'transaction')}")
        for key in trouble.rejected:
            await _print_rejections(site, key)
    if trouble.unreadable:
        say()
        say(f"Unreadable, and kept as received: {counts['unreadable']:,}")
        for id in trouble.unreadable:
            if kept := await site.admin.unreadables.get(id):
                say(f"  {kept.reason}")
                say(f"    {site.command('unreadables', id)}")
    if counts.total() > counts["inWindow"]:
        say()
        say(f"All that needs a person: {site.command('todos')}")


async def print_hold(site: Site, key: Key) -> None:
    """Why the key's transactions wait, if they do, and the commands that can end that."""
    state = await site.admin.load(key)
    if state is None or not state.is_held:
        return
    hold, state.pages.lenient = state.head.hold, True
    if hold is None:
        paused = await site.admin.is_paused(key.workflow)
        why = "its workflow is paused" if paused else "its line has yet to move"
        steps = [site.command("resume", key.workflow) if paused else site.command("show", key=key)]
        if not paused and (window := WindowView.of(state.head.window)) and window.reason:
            why, steps = window.reason, [site.command("run")] if site.embedded else []
    elif hold.kind == "damaged":
        why = f"it is damaged: {hold.reason}; restore that row and retry, or erase the key"
        steps = [site.command("retry", key=key), site.command("erase", key=key)]
    elif hold.kind == "gap":
        why, steps = f"{hold.reason}; send it, or give up on it", [site.command("skip", key=key)]
    else:
        why = f"{hold.transaction!r} is {hold.kind}: {hold.reason}"
        offered = await offers.for_hold(state, site.admin.workflows[key.workflow])
        mends = ("retry",), ("replace", "CORRECTED_JSON"), ("skip",)
        steps = [site.command(*words, key=key) for words in mends if words[0] in offered]
    say(f"  {key}: {why}")
    for step in steps:
        say(f"    {step}")


def rejection_steps(site: Site, key: Key, id: str) -> list[str]:
    return [
        site.command("correct", id, "CORRECTED_JSON", key=key),
        site.command("dismiss", id, key=key),
    ]


async def _print_rejections(site: Site, key: Key) -> None:
    page = await site.operations.keys.subqueue(key, REJECTED, limit=_EXAMPLES)
    for parked in page.items:
        say(f"  {key}: {parked.transaction.id!r}: {parked.reason}")
        for step in rejection_steps(site, key, parked.transaction.id):
            say(f"    {step}")
