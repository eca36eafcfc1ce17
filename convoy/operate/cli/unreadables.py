"""The command for what no key could be read from."""

from contextlib import suppress
from typing import Annotated

import msgspec
from typer import Argument, Option

from convoy.core import jsontext
from convoy.core.errors import Malformed
from convoy.core.keys import Key
from convoy.operate.cli.asking import confirm, given_json
from convoy.operate.cli.invoking import NEEDS_ATTENTION
from convoy.operate.cli.options import Azure, Data, Json, Yes
from convoy.operate.cli.output import counted, emit, listing, say, stdout, when
from convoy.operate.cli.settling import catch_up, take_in
from convoy.operate.cli.site import Site, open_site
from convoy.operate.cli.summary import print_trouble
from convoy.operate.paging import every
from convoy.operate.trouble import Trouble, find_trouble
from convoy.operate.unreadables import read_again


async def unreadables(
    id: Annotated[str | None, Argument(metavar="ID", help="Without it, list them.")] = None,
    raw: Annotated[bool, Option("--raw", help="Write its bytes, for a file or a pipe.")] = False,
    correct: Annotated[
        str | None,
        Option(metavar="JSON", help="Send this in its place; - is the standard input."),
    ] = None,
    retry: Annotated[
        bool, Option("--retry", help="Have its source read it again; without an ID, all of them.")
    ] = False,
    dismiss: Annotated[bool, Option("--dismiss", help="Close its to-do, and keep it.")] = False,
    erase: Annotated[bool, Option("--erase", help="Forget its text for good.")] = False,
    settled: Annotated[
        bool, Option("--all", help="Also list corrected and dismissed ones, whose text is kept.")
    ] = False,
    yes: Yes = False,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """List the messages and transactions that name no key, or show or settle one."""
    if sum((raw, correct is not None, retry, dismiss, erase)) > (id is not None or retry):
        raise Malformed("give an ID, and one of --raw, --correct, --retry, --dismiss and --erase")
    async with open_site(data, azure) as site:
        operations = site.operations.unreadables
        if retry:
            return await _retry(site, id, json)
        if id is None:
            await _list(site, settled, json)
            return 0
        if correct is not None:
            return await _correct(site, id, jsontext.write(given_json(correct)), json)
        if dismiss:
            result = await operations.dismiss(id)
        elif erase:
            if not yes:
                await operations.show(id)
                confirm(f"Erase the unreadable message {id} for good?")
            result = await operations.erase(id)
            site.scrub()
        else:
            await _show(site, id, raw, json)
            return 0
        if json:
            emit(result)
        else:
            say(f"The unreadable message {id} is {result.status}.")
        return 0


async def _correct(site: Site, id: str, body: bytes, as_json: bool) -> int:
    result = await site.operations.unreadables.correct(id, body.decode())
    if site.embedded is None:
        if as_json:
            emit(result)
        else:
            say(f"Sent the correction of {id}. It has yet to be judged: {site.command('todos')}")
        return 0
    await take_in(site)
    await catch_up(site)
    if result.source:
        trouble = await find_trouble(site.admin, (), "", also=await _keys_of(site, id, body))
    else:
        trouble = await find_trouble(site.admin, [(id, body)], result.ledger)
    if as_json:
        emit({**msgspec.to_builtins(result), "unsettled": +trouble.counts})
    elif trouble:
        say(f"Sent the correction of {id}, but what it names is not settled.")
        await print_trouble(site, trouble)
    else:
        say(f"The unreadable message {id} is corrected.")
    return NEEDS_ATTENTION if trouble else 0


async def _retry(site: Site, id: str | None, as_json: bool) -> int:
    kept = site.admin.unreadables
    tried = {id} if id else {it.id async for it in kept.open() if it.source}
    result, trouble = await site.operations.unreadables.retry(id), Trouble()
    if site.embedded and result.read:
        await catch_up(site)
        read = tried - {it.id for it in result.unreadable}
        keys = {key for it in read for key in await _keys_of(site, it, await kept.body(it))}
        trouble = await find_trouble(site.admin, (), "", also=keys)
    if as_json:
        emit({**msgspec.to_builtins(result), "unsettled": +trouble.counts})
    else:
        say(f"{counted(result.read, 'message')} can now be read.")
        for it in result.unreadable:
            say(f"{it.id} is still unreadable: {it.reason}")
        if trouble:
            await print_trouble(site, trouble)
    return NEEDS_ATTENTION if trouble or result.unreadable else 0


async def _keys_of(site: Site, id: str, body: bytes) -> list[Key]:
    """Those that its source finds in `body`. Trouble at any other is none of its doing."""
    kept = await site.admin.unreadables.get(id)
    with suppress(Malformed):  # another operator has settled it, and nothing was sent
        if kept:
            return [*read_again(site.admin, kept, body).transactions]
    return []


async def _list(site: Site, settled: bool, as_json: bool) -> None:
    operations = site.operations.unreadables

    async def total() -> int:
        counts = await operations.counts()
        return counts.open + (counts.corrected + counts.dismissed) * settled

    shown = await listing(
        every(operations.kept if settled else operations.open),
        as_json,
        ("ID", "STATUS", "RECEIVED", "LEDGER", "BYTES", "STARTS", "REASON"),
        lambda it: (
            it.id,
            it.status,
            it.received_at,
            it.ledger,
            it.size,
            it.excerpt[:40],
            it.reason,
        ),
        "Nothing is unreadable.",
        total,
    )
    if shown:
        say()
        say(f"To see one: {site.command('unreadables', shown[0].id)}")
        if sum(it.status == "open" for it in shown) > 1:
            say(f"To dismiss many: {site.command('bulk', 'dismiss')} --type unreadable --dry-run")
        if sum(it.status == "open" and it.source is not None for it in shown) > 1:
            say(f"To retry many: {site.command('bulk', 'retry')} --type unreadable --dry-run")


async def _show(site: Site, id: str, raw: bool, as_json: bool) -> None:
    it = await site.operations.unreadables.show(id)
    if raw and not stdout().isatty():
        stdout().buffer.write(it.body)
    elif as_json:
        emit(it)
    else:
        way = f"to the source {it.source}" if it.source else f"on the {it.queue} queue"
        say(f"{id} is {it.status}. It came {way} at {when(it.received_at)}.")
        say(f"Reason: {it.reason}")
        if it.by:
            say(f"Settled by: {it.by}")
        for each in it.became:
            why = f": {each.reason}" if each.reason else ""
            say(f"It became {each.id!r} in {each.key.key}, which is {each.outcome}{why}")
        if it.transactions > len(it.became):
            say(f"These are the first {len(it.became)} of {it.transactions:,}.")
        if it.source and it.ledger:
            say(f"Session: {it.ledger}")
        if it.properties:
            say(f"Properties: {jsontext.write(it.properties).decode()}")
        for line in ["", *it.text.split("\n"), ""]:
            say(f"  {line}".rstrip())
        if it.status == "open":
            if it.source:
                say(f"{site.command('unreadables', id)} --retry")
            say(f"{site.command('unreadables', id)} --correct CORRECTED_JSON")
            say(f"{site.command('unreadables', id)} --dismiss")
