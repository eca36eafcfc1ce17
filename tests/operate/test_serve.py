"""The loopback server answers its own pages and plain clients that have its token."""

import asyncio
from urllib.parse import urlsplit

import aiohttp
import pytest

from convoy.core.errors import Misconfigured
from convoy.operate.api.routes import ENDPOINTS
from convoy.operate.serve import serve
from tests.operate.desk import order


@pytest.fixture
def data(tmp_path):
    return tmp_path


async def fetch(served, path, headers=None, method="GET", *, token=True, **options):
    headers = {**({"x-functions-key": served.token} if token else {}), **(headers or {})}
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, served.origin + path, headers=headers, **options) as response,
    ):
        await response.read()
        return response


async def problem(served, *request, **options):
    response = await fetch(served, *request, **options)
    body = await response.json()
    assert (set(body), body["status"]) == ({"status", "title", "detail"}, response.status)
    return response.status


async def test_its_root_leads_to_the_console_which_cannot_be_framed(served):
    response = await fetch(served, "/", token=False)

    assert (str(response.url), response.content_type) == (served.console, "text/html")
    assert response.url.host == "127.0.0.1"
    assert response.headers["X-Frame-Options"] == "DENY"


async def test_without_the_token_nothing_is_read_or_changed(served):
    await served.send(order("A", "1"))
    calls = [(route.method, f"/api/convoy/{route.path}") for route in ENDPOINTS]
    calls += [("GET", "/API/Convoy/status/"), ("GET", f"/api/convoy/status?code={served.token}")]
    calls += [(method, "/api/stand-in/head-end") for method in ("GET", "POST")]
    key = {"workflow": "orders", "key": "A"}

    for method, path in calls:
        assert await problem(served, path, method=method, token=False, json=key) == 401, path
    for wrong in ("", served.token[:-1], served.token + "0", "é"):
        assert await problem(served, "/api/convoy/status", {"x-functions-key": wrong}) == 401

    shown = await (await fetch(served, "/api/convoy/key", params=key)).json()
    assert (shown["state"], shown["erased"]) == ("open", None)


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example:80", "127.0.0.1.x"])
async def test_it_does_not_answer_to_another_name(served, host):
    assert await problem(served, "/api/convoy/status", {"Host": host}) == 421


@pytest.mark.parametrize("path", ["/api/convoy/status", "/api/stand-in/payments"])
@pytest.mark.parametrize(
    "headers", [{"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "cross-site"}]
)
async def test_no_function_is_open_to_another_site(served, path, headers):
    assert await problem(served, path, headers) == 403


async def test_a_link_from_another_site_still_opens_the_console(served):
    assert (await fetch(served, "/api/console", {"Sec-Fetch-Site": "cross-site"})).status == 200


async def test_a_body_that_is_too_large_is_refused_in_json(served):
    assert await problem(served, "/api/convoy/pause", method="POST", json=" " * 2_100_000) == 413


async def test_erased_text_leaves_the_files_while_the_server_runs(served, data):
    def is_stored(text):
        return any(text in file.read_bytes() for file in data.glob("convoy.db*"))

    await served.send([*order("A", "SECRET"), *order("B", "BYSTANDER")])
    await served.send(b"SECRET, and not JSON")
    assert is_stored(b"SECRET")
    [kept] = (await (await fetch(served, "/api/convoy/unreadables")).json())["items"]

    key = {"workflow": "orders", "key": "A"}
    await fetch(served, "/api/convoy/key/erase", method="POST", json=key)
    await fetch(served, "/api/convoy/unreadable/erase", method="POST", json={"id": kept["id"]})
    for _ in range(200):
        if is_stored(b"SECRET"):
            await asyncio.sleep(0.1)

    assert not is_stored(b"SECRET") and is_stored(b"BYSTANDER")


async def test_a_taken_port_is_a_clear_error(served):
    port = urlsplit(served.console).port
    with pytest.raises(Misconfigured, match=f"cannot listen on port {port}"):
        await serve(served.embedded, port, print)
