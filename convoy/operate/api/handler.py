"""From an HTTP request to an operation, and from its result or error to a response."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import azure.functions as func
import msgspec

from convoy import Outcome
from convoy.app import Convoy
from convoy.core import jsontext
from convoy.core.errors import ConvoyError, Interrupted, Malformed, TooLarge
from convoy.core.jsontext import show
from convoy.operate.actions import Refused
from convoy.operate.api import guard, openapi
from convoy.operate.api.rights import Right
from convoy.operate.api.routes import BY_RIGHT, Endpoint
from convoy.operate.lookup import NotFound
from convoy.operate.results import Problem, to_json
from convoy.operate.results.actions import Receipt
from convoy.runtime.telemetry import log

_STATUSES = {Malformed: 400, NotFound: 404, Refused: 409, TooLarge: 413, Interrupted: 503}
_SIGNED_IN = "X-MS-CLIENT-PRINCIPAL-NAME"
"""App Service authentication sets it, and lets no caller do so."""
_HEADERS = {
    "Content-Type": "application/json; charset=utf-8",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
}


async def answer(convoy: Convoy, request: func.HttpRequest, right: Right) -> func.HttpResponse:
    """Answer a request to a right's function. Checking the function key is the host's job."""
    path = (request.route_params.get("path") or "").strip("/")
    if guard.is_foreign(request):
        return problem(403, guard.CROSS_SITE)
    if path == openapi.PATH and request.method == "GET":
        return _respond(200, openapi.document())
    if (route := BY_RIGHT[right].get(path)) is None:
        return problem(404, f"there is no route {show(path)} here; {openapi.PATH} lists them")
    if request.method != route.method:
        return problem(405, f"{path or right.route} takes {route.method}", {"Allow": route.method})
    # No form can send JSON, and no script on another site can without the browser asking first.
    media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if route.method == "POST" and media_type != "application/json":
        return problem(415, "send the parameters as JSON, with Content-Type: application/json")
    try:
        given = _parameters(route, request)
        result = await route.call(convoy.admin(), given, request.headers.get(_SIGNED_IN) or None)
    except ConvoyError as error:
        status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 500)
        return problem(status, str(error))
    except Exception:  # its text could hold anything
        log.exception("%s %s failed", route.method, path, extra={"action": "api_error"})
        return problem(500, "the call failed unexpectedly; the app's log has the cause")
    if isinstance(result, Receipt) and result.status == "refused":
        return problem(409, result.detail)
    pending = isinstance(result, Receipt | Outcome) and result.status == "pending"
    return _respond(202 if pending else 200, result)


def _parameters(route: Endpoint, request: func.HttpRequest) -> dict[str, Any]:
    given = query = {name: text for name, text in request.params.items() if name != "code"}
    if route.method == "POST":
        if query:
            raise Malformed("a POST takes its parameters in the body, and none in the query")
        if len(request.get_body()) > guard.MAX_BODY_BYTES:
            raise TooLarge(guard.TOO_LARGE)
        given = jsontext.parse(request.get_body())
    try:
        jsontext.strict.encode(given)  # half a surrogate pair could be neither sent nor stored
        parameters = msgspec.convert(given, route.takes, strict=route.method == "POST")
    except (msgspec.ValidationError, UnicodeEncodeError, RecursionError) as error:
        known = ", ".join(route.takes.__struct_fields__) or "no parameters"
        raise Malformed(f"{str(error)[:200]}; {route.path or route.name} takes {known}") from None
    return msgspec.structs.asdict(parameters)


def problem(status: int, text: str, headers: Mapping[str, str] = {}) -> func.HttpResponse:
    return _respond(status, Problem(status, HTTPStatus(status).phrase, text), headers)


def _respond(status: int, body: Any, headers: Mapping[str, str] = {}) -> func.HttpResponse:
    return func.HttpResponse(to_json(body), status_code=status, headers={**_HEADERS, **headers})
