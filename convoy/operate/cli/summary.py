"""Saying what is left for a person to do, with the commands that do it."""

from convoy.core.keys import Key
from convoy.core.storage.records import REJECTED
from convoy.operate import asides, offers
from convoy.operate.cli.output import counted, say
from convoy.operate.cli.site import Site
from convoy.operate.results.keys import WindowView
from convoy.operate.trouble import EXAMPLES, Trouble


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
    page = await site.operations.keys.subqueue(key, REJECTED, limit=EXAMPLES)
    for parked in page.items:
        say(f"  {key}: {parked.transaction.id!r}: {parked.reason}")
        for step in rejection_steps(site, key, parked.transaction.id):
            say(f"    {step}")
