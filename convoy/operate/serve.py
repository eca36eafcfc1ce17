"""The embedded app as a running service, with its HTTP functions on loopback.

Every account on the machine can reach loopback, so a token stands in for Azure's function keys.
It is new at each start. The console's address has it in the fragment, which browsers put in no
request and no referrer. It is never a cookie, which they would send to every port of the host.

To keep other pages in the same browser from the anonymous functions too, the server answers only
to its own name, which defeats DNS rebinding, and only to its own origin.
"""

import asyncio
import secrets
from collections.abc import Callable

import azure.functions as func
from aiohttp import web

from convoy.core.errors import Misconfigured, Unavailable
from convoy.local.database import Database
from convoy.local.embedded import Embedded
from convoy.local.host import Host
from convoy.operate.api import guard
from convoy.operate.api.handler import problem
from convoy.runtime.telemetry import log

_LOOPBACK = "127.0.0.1"
_KEY_HEADER = "x-functions-key"
_NO_TOKEN = f"send the token from the address that `convoy serve` printed, as {_KEY_HEADER}"
_SCRUB_SECONDS = 1
_SCRUB_AGAIN_SECONDS = 300
_ALWAYS = {
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


async def serve(embedded: Embedded, port: int, on_ready: Callable[[str], object]) -> None:
    """Run until cancelled. `on_ready` gets the console's address. Port 0 takes any free one."""
    console = embedded.app.console
    token = secrets.token_hex(16)

    async def reply_to(request: web.BaseRequest) -> func.HttpResponse:
        if not guard.is_loopback(request.headers.get("Host", "")):
            return problem(421, "this server answers only to localhost and 127.0.0.1")
        opens_console = request.method == "GET" and request.path in ("/", console)
        if guard.is_cross_site(request.headers, request.host) and not opens_console:
            return problem(403, guard.CROSS_SITE)
        if request.path == "/":
            return func.HttpResponse(status_code=302, headers={"Location": console})
        url, headers = f"http://{request.host}{request.rel_url}", request.headers.copy()
        given = headers.popall(_KEY_HEADER, [""])[0]  # so that no function can log it
        has_token = secrets.compare_digest(given.encode(errors="replace"), token.encode())
        if not has_token and _needs_key(embedded.host, request.method, url):
            return problem(401, _NO_TOKEN)
        try:
            body = await request.clone(client_max_size=guard.MAX_BODY_BYTES).read()
        except web.HTTPRequestEntityTooLarge:
            return problem(413, guard.TOO_LARGE)
        return await embedded.host.call(request.method, url, dict(headers), body)

    async def answer(request: web.BaseRequest) -> web.Response:
        reply = await reply_to(request)
        headers = {"Content-Type": reply.mimetype, **_ALWAYS}
        headers |= {name.title(): value for name, value in reply.headers.items()}
        return web.Response(status=reply.status_code, body=reply.get_body(), headers=headers)

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    await runner.setup()
    scrubbing = asyncio.create_task(_keep_scrubbed(embedded.database))
    try:
        try:
            await web.TCPSite(runner, _LOOPBACK, port).start()
        except OSError as error:
            raise Misconfigured(f"cannot listen on port {port}: {error.strerror}") from None
        async with embedded.host.running() as host:
            on_ready(f"http://{_LOOPBACK}:{runner.addresses[0][1]}{console}#token={token}")
            while True:
                await host.until_idle()  # raises if the host has failed
                await asyncio.sleep(1)
    finally:
        scrubbing.cancel()
        await runner.cleanup()


def _needs_key(host: Host, method: str, url: str) -> bool:
    found = host.route(method, url)
    level = found and found[0].function.trigger.get("authLevel")
    return str(level).lower() != "anonymous"


async def _keep_scrubbed(database: Database) -> None:
    """Any commit may be an erasure, whose text stays in the files until they are scrubbed."""
    committed = asyncio.Event()
    database.after_commit.append(committed.set)
    try:
        while True:
            committed.clear()
            try:
                database.scrub()
            except Unavailable as error:
                log.warning("Erased text may still be in the data folder. %s", error)
                await asyncio.sleep(_SCRUB_AGAIN_SECONDS)  # each try stalls the server
            else:
                await committed.wait()
                await asyncio.sleep(_SCRUB_SECONDS)
    finally:
        database.after_commit.remove(committed.set)
