"""Commands that feed the app and run it."""

import asyncio
import signal
import sys
import time
from contextlib import suppress
from typing import Annotated
from urllib.parse import urljoin

from typer import Argument, Option

from convoy.azure.webhooks import function_name, route_of
from convoy.core.errors import Malformed
from convoy.files.csv_cells import DecimalMark
from convoy.local.embedded import Embedded
from convoy.operate.api.rights import READ, SUBMIT
from convoy.operate.cli import feeding
from convoy.operate.cli.invoking import NEEDS_ATTENTION
from convoy.operate.cli.options import Azure, Data, Json
from convoy.operate.cli.output import counted, emit, say
from convoy.operate.cli.progress import progress_bar
from convoy.operate.cli.run_report import Ran
from convoy.operate.cli.settling import settle
from convoy.operate.cli.site import current_app, open_site
from convoy.operate.cli.stalls import tally
from convoy.operate.lookup import refuse_blanks
from convoy.operate.trouble import find_trouble, look_over
from convoy.producer import Producer

_FILES_HELP = "JSON, JSON Lines or CSV; - is the standard input."
_Ledger = Annotated[
    str, Option("--ledger", metavar="NAME", help="Order holds within a ledger of one name.")
]
_Batch = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Give lines with no id one from this name and their position. Under a new name every"
        " line counts as new; under the same name, the file may grow at its end.",
    ),
]
_Decimal = Annotated[
    DecimalMark | None,
    Option(help="The decimal mark of CSV files whose numbers could be read in two ways."),
]
_Source = Annotated[
    str | None,
    Option(metavar="NAME", help="Give each JSON value or CSV row to this source as a message."),
]
_NotOnAzure = Annotated[bool, Option("--azure", hidden=True)]


async def run(
    files: Annotated[list[str] | None, Argument(metavar="FILE", help=_FILES_HELP)] = None,
    ledger: _Ledger = "files",
    batch: _Batch = None,
    source: _Source = None,
    decimal: _Decimal = None,
    data: Data = None,
    azure: _NotOnAzure = False,
    json: Json = False,
) -> int:
    """Send the files, in order, as one ledger, and run the functions until nothing is due soon.

    Exit 0: all is applied, now or before, or a person has skipped or dismissed it.
    1: something is rejected, held or unreadable. 2: a file was refused, and nothing was sent.
    """
    if azure:
        raise Malformed("on Azure the deployed app does the running; use `convoy send --azure`")
    refuse_blanks(ledger=ledger)
    started = time.monotonic()
    with feeding.read(files or [], batch, decimal, source, azure) as read:
        async with open_site(data, azure, create=bool(files)) as site:
            assert site.embedded is not None
            admin, spool = site.admin, read.spool
            await read.send(site, ledger)
            await admin.run_monitor_batch()
            stuck = await _settle_in_view(site.embedded, spool.transactions)
            wake_ups, unopened = await look_over(admin)
            trouble = await find_trouble(
                admin, spool if files else None, ledger, read.unreadable, unopened=unopened
            )
            ran = Ran(site.embedded, spool.transactions, stuck, wake_ups, unopened, trouble)
            if json:
                emit(ran.as_json())
            else:
                await ran.tell(site, time.monotonic() - started, of_files=bool(files))
            return NEEDS_ATTENTION if ran.has_failed else 0


async def send(
    files: Annotated[list[str], Argument(metavar="FILE", help=_FILES_HELP)],
    ledger: _Ledger = "files",
    batch: _Batch = None,
    source: _Source = None,
    decimal: _Decimal = None,
    data: Data = None,
    azure: Azure = False,
) -> int:
    """Send the files, in order, as one ledger. Sending a file again changes nothing.

    Exit 1: the source could not read some of their messages, which are kept as unreadable.
    """
    refuse_blanks(ledger=ledger)
    with feeding.read(files, batch, decimal, source, azure) as read:
        spool, after = read.spool, ""
        if azure and not data and not source:
            from convoy.azure.bus import AzureBus  # a producer has no table, and needs none

            if batch is None:
                spool.require_ids("--batch NAME")
            app = current_app(azure=True)
            async with AzureBus(app.settings, connection=app.convoy.connection) as bus:
                await Producer(bus, ledger, app.convoy.prefix).send_spool(spool)
        else:
            async with open_site(data, azure, create=True) as site:
                await read.send(site, ledger)
                if site.embedded:
                    after = f" Unless `convoy serve` is running, go on with: {site.command('run')}"
        say(f"Sent {counted(spool.transactions, 'transaction')} to the ledger {ledger!r}.{after}")
        if read.unreadable:
            kept = counted(len(read.unreadable), "message")
            say(f"Kept {kept} that {source} could not read: {site.command('unreadables')}")
    return NEEDS_ATTENTION if read.unreadable else 0


async def serve(
    port: Annotated[int, Option(min=0, max=65535, help="On loopback; 0 takes any.")] = 7071,
    data: Data = None,
    azure: _NotOnAzure = False,
) -> None:
    """Run the app until Ctrl-C, with the console and the HTTP API. `convoy send` feeds it."""
    from convoy.operate import serve as server  # its web server is slow to import

    if azure:
        raise Malformed(f"on Azure the deployed app serves the console, at {current_app().console}")
    async with open_site(data, azure, create=True, timers=True) as site:
        keys = server.function_keys(site.app)

        def announce(address: str) -> None:
            say(f"The console is at {address}")
            for source in site.app.convoy.webhooks:
                webhook = urljoin(address, f"{route_of(source)}?code={keys[function_name(source)]}")
                say(f"The source {source} takes posts at {webhook}")
            for verb, right in (("submit", SUBMIT), ("read", READ)):
                url, key = urljoin(address, right.route), keys[right.function]
                say(f"To {verb}, call {url} with the header x-functions-key: {key}")
            say(f"Feed it with: {site.command('send', 'FILE')}")
            sys.stdout.flush()

        assert site.embedded is not None
        _cancel_on_sigterm()
        with suppress(asyncio.CancelledError):  # Ctrl-C is how it is meant to end
            await server.serve(site.embedded, port, announce, keys)


def _cancel_on_sigterm() -> None:
    """As Ctrl-C does, so that the counts of the work are stored. Background jobs ignore SIGINT."""
    task = asyncio.current_task()
    assert task is not None

    def cancel(*_: object) -> None:
        if not task.done():
            task.get_loop().call_soon_threadsafe(task.cancel)

    signal.signal(signal.SIGTERM, cancel)


async def _settle_in_view(embedded: Embedded, total: int) -> int:
    with progress_bar() as progress:

        def draw() -> None:
            counts = tally(embedded)
            done = sum(counts[name] for name in ("applied", "parked", "duplicate", "rejected"))
            doing = f"Polling ({counts['polls']:,})" if counts["polls"] else "Applying"
            progress(doing, min(done, total or done), total or None)

        return await settle(embedded, on_look=draw)
