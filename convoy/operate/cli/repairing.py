"""Commands that release held keys and settle what was set aside."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Argument, Option

from convoy.core.errors import Malformed
from convoy.core.keys import Key
from convoy.core.storage.records import HELD, REJECTED
from convoy.operate.actions import Actions, Refused, Ticket
from convoy.operate.census import UNREADABLE
from convoy.operate.choosing import BulkKind
from convoy.operate.cli.acting import act, act_on_all, act_on_blocker, take_in_unless_it_adds
from convoy.operate.cli.asking import given_json
from convoy.operate.cli.options import (
    Azure,
    Customer,
    Data,
    DryRun,
    Error,
    Group,
    Json,
    KeyId,
    Role,
    Type,
    WorkflowName,
    Yes,
)
from convoy.operate.cli.output import note
from convoy.operate.cli.settling import take_in
from convoy.operate.cli.site import Site, open_site
from convoy.operate.lookup import hold_type

_Blocker = Annotated[
    str | None,
    Option(metavar="TOKEN", help="Act only on this blocker, as `convoy show --json` gives it."),
]
_Id = Annotated[str, Argument(metavar="ID", help="The transaction's id.")]
_Corrected = Annotated[
    str, Argument(metavar="JSON", help="All its fields, and any op; - is the standard input.")
]
_From = Annotated[str, Option("--from", metavar="SUBQUEUE")]
_To = Annotated[
    str | None, Option("--to", metavar="SUBQUEUE", help="Without it, its place in line.")
]
_Action = StrEnum("_Action", get_args(BulkKind))  # type: ignore[misc]


async def retry(
    workflow: WorkflowName,
    key: KeyId,
    blocker: _Blocker = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Try the blocking transaction again, and release the rest in order."""
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        send = partial(actions.retry, named, blocker)
        return await act_on_blocker(site, named, send, json, release_suffices=True)


async def skip(
    workflow: WorkflowName,
    key: KeyId,
    blocker: _Blocker = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Set the blocking transaction aside, or give up on the gap, and release the rest in order.

    Whatever its calls and steps have already done outside is not undone.
    """
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        return await act_on_blocker(site, named, partial(actions.skip, named, blocker), json)


async def replace(
    workflow: WorkflowName,
    key: KeyId,
    transaction: _Corrected,
    blocker: _Blocker = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Put a corrected transaction in the blocking one's place, and release the rest in order."""
    corrected = given_json(transaction)
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        send = partial(actions.replace, named, corrected, blocker)
        return await act_on_blocker(site, named, send, json)


async def correct(
    workflow: WorkflowName,
    key: KeyId,
    id: _Id,
    transaction: _Corrected,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Apply a corrected transaction in place of a rejected one, ahead of all that waits."""
    corrected = given_json(transaction)
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        await take_in(site)
        position = await actions.position(named, id)
        return await act(site, named, partial(actions.correct, named, position, corrected), json)


async def dismiss(
    workflow: WorkflowName,
    key: KeyId,
    id: _Id,
    source: _From = REJECTED,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Let a rejection stand, or give up on a transaction that was moved to a subqueue."""
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        await take_in(site)
        position = await actions.position(named, id, source)
        return await act(site, named, partial(actions.dismiss, named, position, source), json)


async def move(
    workflow: WorkflowName,
    key: KeyId,
    id: _Id,
    source: _From = HELD,
    destination: _To = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Move a transaction between a key's subqueues. Only the blocking one can leave `held`."""
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):

        async def send() -> Ticket:
            target = await actions.position(named, id, source)
            if source == HELD:
                hold = (await site.operations.keys.show(named)).hold
                if hold is None or hold.transaction_id != id:
                    raise Refused(f"{id!r} does not block {named}, and nothing leaves out of turn")
                target = hold.blocker
            return await actions.move(named, source, target, destination)

        return await (act_on_blocker if source == HELD else act)(site, named, send, json)


async def rewind(
    workflow: WorkflowName,
    key: KeyId,
    id: _Id,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Undo a transaction's wild value of order_by, and bring back what it made late."""
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        return await act(site, named, partial(actions.rewind, named, id), json)


async def apply(
    workflow: WorkflowName,
    key: KeyId,
    op: Annotated[str, Argument(metavar="OP", help="`convoy show` lists a key's operator ops.")],
    fields: Annotated[
        list[str] | None, Argument(metavar="FIELD=VALUE", help="Or one JSON object of fields.")
    ] = None,
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Apply one of the workflow's operator ops to a key, even while it is held."""
    transaction = {**_fields(fields or []), "op": op}
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        return await act(site, named, partial(actions.apply, named, transaction), json)


async def close(
    workflow: WorkflowName,
    key: KeyId,
    cause: Annotated[str, Argument(metavar="CAUSE", help="As `convoy show` gives it.")],
    customer: Customer = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Close a to-do that a rule raised. The engine's own close when their cause goes away."""
    async with _at_key(workflow, key, customer, data, azure) as (site, actions, named):
        return await act(site, named, partial(actions.close, named, cause), json)


async def bulk(
    action: Annotated[_Action, Argument(metavar="ACTION")],
    workflow: Annotated[
        str | None,
        Argument(
            metavar="WORKFLOW",
            help="A workflow's or a handler's name. Unreadable messages have none.",
        ),
    ] = None,
    fields: Annotated[
        list[str] | None,
        Argument(
            metavar="FIELD=VALUE",
            help="For replace and correct, what to change. For apply, op=OP and its fields.",
        ),
    ] = None,
    type: Type = None,
    role: Role = None,
    error: Error = None,
    group: Group = None,
    customer: Customer = None,
    source: Annotated[
        str | None, Option("--from", metavar="SUBQUEUE", help="For move.  [default: held]")
    ] = None,
    destination: _To = None,
    dry_run: DryRun = False,
    run: Annotated[
        str | None, Option(metavar="NAME", help="Carry on a run that was interrupted.")
    ] = None,
    yes: Yes = False,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Act on all that matches, as in: convoy bulk retry orders --error "timed out"

    retry, skip and replace choose held keys; correct and dismiss, rejected transactions; move,
    what is in a subqueue; close, to-dos; and apply, the keys that have such a to-do.
    With `--type unreadable`, retry and dismiss choose unreadable messages.
    """
    of_blockers = action in ("retry", "skip", "replace", "move") and source in (None, HELD)
    if of_blockers and type != UNREADABLE:
        hold_type(type)  # before any folder is opened
    async with open_site(data, azure) as site:
        pages = partial(
            site.operations.bulk.act, cast(BulkKind, action.value), workflow,
            customer=customer, type=type, role=role, error=error, group=group, source=source,
            destination=destination, fields=_fields(fields) if fields else None,
        )  # fmt: skip
        run = (await pages(preview=True, run=run, limit=1)).run
        pages = partial(pages, run=run)
        if not dry_run:
            await take_in_unless_it_adds(site, pages, of_blockers=of_blockers)
            note(f"If this is interrupted, repeat it with --run {run} to act on nothing twice.")
        question = f"{action.value.capitalize()} all that matches ({{}})?"
        return await act_on_all(site, pages, question, dry_run=dry_run, yes=yes, as_json=json)


@asynccontextmanager
async def _at_key(
    workflow: str, id: str, customer: str | None, data: Path | None, azure: bool
) -> AsyncIterator[tuple[Site, Actions, Key]]:
    async with open_site(data, azure) as site:
        yield site, site.operations.actions, await site.operations.find(workflow, id, customer)


def _fields(words: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if word.startswith("{"):
            fields |= given_json(word)
        elif equals:
            fields[name] = value
        else:
            raise Malformed(f"{word!r} is neither FIELD=VALUE nor a JSON object")
    return fields
