"""Commands for planned downtime, erasure and sweeps."""

from functools import partial
from typing import Annotated

from typer import Option

from convoy.core.errors import Malformed
from convoy.core.keys import Key
from convoy.operate.cli.acting import act, act_on_all
from convoy.operate.cli.asking import confirm
from convoy.operate.cli.invoking import NEEDS_ATTENTION
from convoy.operate.cli.options import (
    AnyKey,
    Azure,
    Customer,
    Data,
    DryRun,
    Json,
    WorkflowName,
    Yes,
)
from convoy.operate.cli.output import counted, emit, note, say
from convoy.operate.cli.settling import catch_up, take_in
from convoy.operate.cli.site import Site, current_app, open_site
from convoy.operate.lookup import stored, workflow_named
from convoy.operate.paging import answers
from convoy.operate.results import KeyName
from convoy.operate.results.actions import Target
from convoy.runtime.unopened import Unopened


async def pause(workflow: WorkflowName, data: Data = None, azure: Azure = False) -> None:
    """Stop a workflow's rules. Its transactions wait in order, and no attempts are spent."""
    workflow_named(current_app(azure=azure).convoy, workflow)  # before a folder is made for it
    async with open_site(data, azure, create=True) as site:
        switch = await site.operations.control.pause(workflow)
        say(f"Paused {workflow}. A running app notices within {switch.within_seconds:g} s.")
        say(f"To go on: {site.command('resume', workflow)}")


async def resume(workflow: WorkflowName, data: Data = None, azure: Azure = False) -> None:
    """Let a paused workflow's rules run again, and wake the keys that waited."""
    async with open_site(data, azure) as site:
        await site.operations.control.resume(workflow)
        await catch_up(site)
        say(f"Resumed {workflow}. To see what still waits: {site.command('status')}")


async def erase(
    workflow: WorkflowName,
    key: AnyKey = None,
    customer: Customer = None,
    all: Annotated[bool, Option("--all", help="Every key of --customer, in place of KEY.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Erase a key's data for good, or all of a customer's in a workflow.

    A tombstone of ids stays, so that a replay cannot bring the key back.
    """
    if all == (key is not None) or (all and not customer):
        raise Malformed("give a KEY, or else --customer ID with --all")
    async with open_site(data, azure) as site:
        operations = site.operations
        if not dry_run:
            await take_in(site)  # what is still queued must be erased too
        if key is None:
            pages = partial(operations.bulk.erase_customer, workflow, str(customer))
            question = f"Erase every key ({{}}) of {customer!r} in {workflow} for good?"
            code = await act_on_all(site, pages, question, dry_run=dry_run, yes=yes, as_json=json)
        else:
            named = await operations.find(workflow, key, customer)
            extent = await _extent(site, named)
            if dry_run:
                if json:
                    emit(Target(KeyName.of(named), extent, None))
                else:
                    say(f"It would erase {named}, with its {extent}.")
                return 0
            if not yes:
                confirm(f"Erase {named}, with its {extent}, for good?")
            await site.admin.make_erasable(named)  # now, as `act` reads the key first
            code = await act(site, named, partial(operations.actions.erase, named), json)
        site.scrub()
        return code


async def _extent(site: Site, key: Key) -> str:
    if isinstance(head := await site.admin.head(key), Unopened) and head.is_ruined:
        return "ruined head and an unknown number of transactions"
    return counted((await stored(site.admin, key)).head.transactions, "transaction")


async def sweep(workflow: WorkflowName, data: Data = None, azure: Azure = False) -> int:
    """Have every key do what is due and list itself again. It is safe to repeat.

    The monitor batch does this by itself when a time-out changes, or retention is turned on.
    """
    async with open_site(data, azure) as site:
        count, unopened = 0, []
        async for page in answers(partial(site.operations.control.sweep, workflow)):
            count += len(page.items)
            unopened += page.unopened
        await catch_up(site)
        say(f"Woke {counted(count, 'key')} of {workflow}.")
        for trouble in unopened:
            note(f"{trouble}.")
        return NEEDS_ATTENTION if unopened else 0
