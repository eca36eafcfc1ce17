"""The OpenAPI document, made from the route table."""

from functools import cache
from typing import Any

import msgspec

from convoy.operate.api.rights import OPERATE, READ, SUBMIT
from convoy.operate.api.routes import ENDPOINTS, SUBMITTING, Endpoint
from convoy.operate.results import Problem
from convoy.operate.results.actions import Receipt

PATH = "openapi.json"

_OPERATING, _READING, _SUBMITTING = (
    {"url": f"../{right.route}", "description": f"With a key of the function {right.function}."}
    for right in (OPERATE, READ, SUBMIT)
)


@cache
def document() -> dict[str, Any]:
    routes = (*ENDPOINTS, SUBMITTING)
    types = [Problem, *(each for route in routes for each in (route.takes, route.gives))]
    (problem, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    paths = {}
    for route, takes, gives in zip(routes, schemas[::2], schemas[1::2], strict=True):
        operation = _operation(route, gives, problem)
        if route.method == "GET":
            operation["parameters"] = _in_query(components.pop(route.takes.__name__))
            operation["servers"] = [_OPERATING, _READING]
        else:
            operation["requestBody"] = {"required": True, **_json(takes)}
        if route is SUBMITTING:
            operation["servers"] = [_SUBMITTING]
        paths[f"/{route.path}"] = {route.method.lower(): operation}
    key = {"type": "apiKey", "in": "header", "name": "x-functions-key"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Convoy", "version": "1"},
        "servers": [_OPERATING],
        "security": [{"functionKey": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"functionKey": key}},
    }


def _operation(route: Endpoint, gives: Any, problem: Any) -> dict[str, Any]:
    responses = {
        "200": {"description": "The result.", **_json(gives)},
        "401": {"description": "The function key is missing or wrong."},
        "default": {"description": "What went wrong, and what to do.", **_json(problem)},
    }
    if route.gives is Receipt or route is SUBMITTING:
        responses["202"] = {"description": "Sent, and not yet judged.", **_json(gives)}
    if route.gives is Receipt:
        responses["409"] = {"description": "The key refused it.", **_json(problem)}
    return {"operationId": route.name, "description": route.description, "responses": responses}


def _in_query(takes: Any) -> list[Any]:
    return [
        {"name": name, "in": "query", "required": name in takes["required"], "schema": schema}
        for name, schema in takes["properties"].items()
    ]


def _json(schema: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
