"""Commands that back the table up, restore it and verify it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from convoy.operate.cli.invoking import NEEDS_ATTENTION
from convoy.operate.cli.options import Azure, Data, Json
from convoy.operate.cli.output import counted, emit, say, table, when
from convoy.operate.cli.progress import progress_bar
from convoy.operate.cli.site import Site, current_app, open_site
from convoy.operate.results import moment
from convoy.runtime.backup import archive, restoring
from convoy.runtime.backup.reports import Flaw, Restored, Saved

_File = Annotated[Path, Argument(metavar="FILE", help="The backup.")]


async def backup(file: _File, data: Data = None, azure: Azure = False, json: Json = False) -> int:
    """Copy every key, unreadable message and pause to a new file, while the app runs.

    Exit 1: the file is written, but the keys that it names are damaged, outdated or not in it.
    """
    async with open_site(data, azure) as site:
        with progress_bar() as progress:
            saved = await site.admin.back_up(file, _namespace(site), progress)
    if json:
        emit(saved)
    else:
        say(f"Backed up {_extent(saved)} to {file}.")
        _say_flaws(saved)
    return NEEDS_ATTENTION if saved.damaged or saved.missed or saved.outdated else 0


async def restore(
    file: _File,
    keep_queued: Annotated[
        bool, Option("--keep-queued", help="Go on although Convoy's queues hold messages.")
    ] = False,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Load a backup into an empty store, and leave every workflow paused. Stop the app first.

    If it is interrupted, run it again. Exit 1: it is done, and names what needs a person.
    """
    with progress_bar(as_share=True) as progress, archive.reading(file, progress) as opened:
        checked = await restoring.check(opened, current_app(azure=azure).convoy.workflows)
        async with open_site(data, azure, create=True) as site:
            done = await site.admin.restore(checked, _namespace(site), keep_queued=keep_queued)
    if json:
        emit(done)
    else:
        _say_restored(site, done)
    in_doubt = done.backup.outdated or not all(it.settled for it in done.unmatched)
    return NEEDS_ATTENTION if done.backup.damaged or done.backup.missed or in_doubt else 0


async def verify(data: Data = None, azure: Azure = False, json: Json = False) -> int:
    """Read every key, name each damaged one, and repair the index. The app may be running.

    Exit 1: a key is damaged.
    """
    async with open_site(data, azure) as site:
        with progress_bar() as progress:
            found = await site.admin.verify(progress)
    if json:
        emit(found)
    else:
        say(f"Read {counted(found.keys, 'key')}." + ("" if found.damaged else " None is damaged."))
        _say_each("Damaged:", found.damaged)
        if found.listed or found.withdrawn:
            added = counted(found.listed, "row")
            say(f"Repaired the index: added {added}, and removed {found.withdrawn:,}.")
    return NEEDS_ATTENTION if found.damaged else 0


def _namespace(site: Site) -> str:
    if site.embedded:
        return ""
    from convoy.azure.bus import AzureBus  # its SDK is slow to import

    return cast(AzureBus, site.backend.bus).host.lower()


def _extent(saved: Saved) -> str:
    return f"{counted(saved.keys, 'key')} and {counted(saved.unreadables, 'unreadable message')}"


def _say_restored(site: Site, done: Restored) -> None:
    say(f"Restored {_extent(done.backup)} from a backup that began at {when(moment(done.began))}.")
    _say_flaws(done.backup)
    if done.repeated:
        say(f"Repeated {counted(done.repeated, 'send')} that had not arrived.")
    if done.unmatched:
        say("These arrived, but are not in their sender's copy:")
        todo = {True: "nothing", False: "check that the replay makes it"}
        rows = [
            (it.sender, it.cause, it.op, it.receiver, it.id, todo[it.settled])
            for it in done.unmatched
        ]
        table(("Sender", "Made by", "Op", "Receiver", "Id", "To do"), rows, "  ")
    say("What happened since is not here, so have the producers replay their ledgers.")
    say("The events, replies and effects of that time will then be repeated.")
    say("Every workflow is paused. To go on:")
    for workflow in done.paused:
        remark = "  # it was paused in the backup too" if workflow in done.backup.paused else ""
        say(f"  {site.command('resume', workflow)}{remark}")


def _say_flaws(saved: Saved) -> None:
    _say_each("Not in the backup:", saved.missed)
    _say_each("Outdated; pause their workflows for the next backup:", saved.outdated)
    _say_each("Damaged, and in the backup as they were found:", saved.damaged)


def _say_each(heading: str, flaws: Sequence[Flaw]) -> None:
    if flaws:
        say(heading)
    for flaw in flaws:
        say(f"  {flaw}")
