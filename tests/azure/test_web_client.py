"""The Http port, against servers on loopback."""

import asyncio
import gzip
import traceback
from decimal import Decimal

import pytest
from aiohttp import web

from convoy.core.errors import NotYet, Unreachable
from convoy.runtime.http import MAX_REPLY_BYTES, WebClient
from tests.support.proxy import Proxy
from tests.support.web import serving

SECRET = "hunter2"


@pytest.fixture
async def client():
    client = WebClient()
    yield client
    await client.close()


@pytest.fixture
async def port():
    async def answer(request):
        match request.path.strip("/").split("/")[0]:
            case "echo":
                assert request.content_type == "application/json"
                return web.Response(
                    body=await request.read(), status=int(request.headers["Status"])
                )
            case "moved":
                return web.Response(status=307, headers={"Location": "/cookie"})
            case "cookie":
                text = request.headers.get("Cookie", "none")
                return web.Response(text=text, headers={"Set-Cookie": "customer=first"})
            case "bytes":
                body = gzip.compress(bytes(int(request.query["n"])))
                return web.Response(body=body, headers={"Content-Encoding": "gzip"})
            case "trickle":
                response = web.StreamResponse()
                await response.prepare(request)
                for _ in range(3000):
                    await response.write(b".")
                    await asyncio.sleep(0.01)
                return response
        return await asyncio.Future()

    async with serving(answer) as port:
        yield port


async def test_amounts_make_the_round_trip_exactly_whatever_the_status(client, port):
    sent = {"amount": Decimal("12345678901234567890.10")}
    url = f"http://127.0.0.1:{port}/echo"
    reply = await client.request("POST", url, json=sent, headers={"Status": "503"})
    assert (reply.status, reply.body) == (503, b'{"amount":12345678901234567890.10}')
    assert reply.json() == sent


async def test_a_redirect_is_not_followed(client, port):
    assert (await client.request("GET", f"http://127.0.0.1:{port}/moved")).status == 307


async def test_no_cookie_passes_from_one_call_to_the_next(client, port):
    for _ in range(2):  # by name, since a cookie jar ignores numeric addresses anyway
        assert (await client.request("GET", f"http://localhost:{port}/cookie")).body == b"none"


async def test_a_reply_is_bounded_once_unpacked(client, port):
    url = f"http://127.0.0.1:{port}/bytes?n="
    assert (await client.request("GET", f"{url}{MAX_REPLY_BYTES}")).body == bytes(MAX_REPLY_BYTES)
    with pytest.raises(Unreachable, match="over 1,048,576 bytes"):
        await client.request("GET", f"{url}{MAX_REPLY_BYTES + 1}")


async def test_calls_to_a_stalled_service_leave_room_for_others(client, port):
    base = f"http://127.0.0.1:{port}"
    stalled = [asyncio.create_task(client.request("GET", base, timeout=60)) for _ in range(110)]
    await asyncio.sleep(0)
    assert (await client.request("GET", f"{base}/cookie")).status == 200
    for call in stalled:
        call.cancel()
    await asyncio.wait(stalled)


@pytest.mark.parametrize(
    ("url", "header", "reason"),
    [
        ("http://me:{secret}@127.0.0.1:{port}/silent/{secret}", SECRET, "no answer within"),
        ("http://127.0.0.1:{port}/trickle", SECRET, "no answer within"),
        ("http://me:{secret}@127.0.0.1:{hangs_up}/", SECRET, "connection failed"),
        ("http://127.0.0.1:{port}/cookie", f"{SECRET}\r\nInjected: 1", "character"),
        ("http://me:{secret}/", SECRET, "not a valid"),
        ("ftp://me:{secret}@127.0.0.1:{port}/", SECRET, "not a valid"),
        ("{secret}", SECRET, "not a valid"),
    ],
)
async def test_a_failure_gives_its_reason_and_no_secret(client, port, url, header, reason):
    async with Proxy(port) as proxy:
        proxy.refusing = True
        url = url.format(port=port, hangs_up=proxy.port, secret=SECRET) + f"?code={SECRET}"
        timeout = 0.2 if reason == "no answer within" else 30
        with pytest.raises(Unreachable, match=reason) as failure:
            await client.request("GET", url, headers={"X-Key": header}, timeout=timeout)
    assert SECRET not in "".join(traceback.format_exception(failure.value))


async def test_headers_are_found_in_any_case_and_stay_out_of_the_replys_text(client):
    async def answer(request):
        headers = [("Retry-After", "7"), ("Link", "<a>"), ("link", "<b>"), ("Set-Cookie", SECRET)]
        return web.Response(status=429, headers=headers)

    async with serving(answer) as port:
        reply = await client.request("GET", f"http://127.0.0.1:{port}/")
    assert (reply.headers["RETRY-after"], reply.headers.get("Link")) == ("7", "<a>, <b>")
    assert SECRET not in repr(reply)
    with pytest.raises(NotYet) as told:
        reply.raise_for_status()
    assert told.value.after == 7
