"""The API's routes. Each names an operation, whose signature says what it takes and gives.

A GET takes its parameters from the query and a POST from a JSON body. None is in the path, where
Azure's front end would mangle or refuse a key such as `PO/1#2`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, getdoc, signature
from typing import Any, Literal, get_type_hints

import msgspec

from convoy.core.keys import Key
from convoy.operate.actions import Actions, Ticket
from convoy.operate.api import rights, web_apps
from convoy.operate.bulk import Bulk
from convoy.operate.control import Control
from convoy.operate.keys import Keys
from convoy.operate.lookup import checked
from convoy.operate.operations import Operations
from convoy.operate.overview import Overview
from convoy.operate.results.actions import Receipt
from convoy.operate.unreadables import Unreadables
from convoy.runtime.admin import Admin

WAIT_SECONDS = 10
"""How long a call waits for its action before it answers `pending`."""

_BY = "the API"
_KEY: list[Any] = [("workflow", str), ("key", str), ("customer", str | None, None)]


@dataclass(frozen=True)
class Endpoint:
    method: Literal["GET", "POST"]
    path: str
    part: str | None
    """The attribute of `Operations` that has the operation. With None, it is its own."""
    operation: Callable[..., Awaitable[Any]]

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.part, self.operation.__name__)))

    @property
    def description(self) -> str:
        return getdoc(self.operation) or ""

    @cached_property
    def takes(self) -> type[msgspec.Struct]:
        fields: list[Any] = []
        for name, parameter in [*signature(self.operation).parameters.items()][1:]:
            if self._hints[name] is Key:
                fields += _KEY
            elif name == "blocker":  # a client that repeats a call must not hit the next blocker
                fields.append((name, str))
            elif parameter.default is Parameter.empty:
                fields.append((name, self._hints[name]))
            else:
                fields.append((name, self._hints[name], parameter.default))
        if self.method == "POST" and self is not SUBMITTING:
            fields.append(("by", str, _BY))
        title = self.name.title().replace(".", "").replace("_", "") + "Request"
        # A mistyped filter must not widen a bulk action to every key.
        return msgspec.defstruct(title, fields, kw_only=True, forbid_unknown_fields=True)

    @property
    def gives(self) -> Any:
        return Receipt if self._hints["return"] is Ticket else self._hints["return"]

    async def call(self, admin: Admin, given: dict[str, Any], signed_in: str | None) -> Any:
        operations = Operations(admin, checked("by", given.pop("by", _BY)), signed_in)
        if "key" in given:
            names = (given.pop(name) for name, *_ in _KEY)
            given["key"] = await operations.find(*names)
        receiver = getattr(operations, self.part) if self.part else operations
        result = await self.operation(receiver, **given)
        if isinstance(result, Ticket):
            return await operations.actions.receipt(result, WAIT_SECONDS)
        return result

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.operation, include_extras=True)


ENDPOINTS = (
    Endpoint("GET", "status", "overview", Overview.status),
    Endpoint("GET", "workflows", None, Operations.workflows),
    Endpoint("GET", "sources", None, Operations.sources),
    Endpoint("GET", "caller", None, Operations.caller),
    Endpoint("GET", "work", "overview", Overview.work),
    Endpoint("GET", "causes", "overview", Overview.causes),
    Endpoint("GET", "sends", "overview", Overview.sends),
    Endpoint("GET", "sends/count", "overview", Overview.count_sends),
    Endpoint("GET", "held", "overview", Overview.held),
    Endpoint("GET", "todos", "overview", Overview.todos),
    Endpoint("GET", "subqueues", "overview", Overview.subqueues),
    Endpoint("GET", "export", "keys", Keys.export_page),
    Endpoint("GET", "keys", "keys", Keys.find),
    Endpoint("GET", "keys/count", "keys", Keys.count),
    Endpoint("GET", "search", "keys", Keys.search),
    Endpoint("GET", "search/count", "keys", Keys.count_search),
    Endpoint("GET", "key", "keys", Keys.show),
    Endpoint("GET", "key/entity", None, web_apps.entity),
    Endpoint("GET", "key/history", "keys", Keys.history),
    Endpoint("GET", "key/history/count", "keys", Keys.count_history),
    Endpoint("GET", "key/subqueue", "keys", Keys.subqueue),
    Endpoint("GET", "key/todos", "keys", Keys.todos),
    Endpoint("GET", "key/sends", "keys", Keys.sends),
    Endpoint("GET", "key/table/count", "keys", Keys.count_table),
    Endpoint("GET", "key/entities", "keys", Keys.entities),
    Endpoint("GET", "key/entities/count", "keys", Keys.count_entities),
    Endpoint("GET", "key/entities/one", "keys", Keys.entity),
    Endpoint("GET", "key/receipt", "actions", Actions.outcome),
    Endpoint("POST", "key/retry", "actions", Actions.retry),
    Endpoint("POST", "key/skip", "actions", Actions.skip),
    Endpoint("POST", "key/replace", "actions", Actions.replace),
    Endpoint("POST", "key/correct", "actions", Actions.correct),
    Endpoint("POST", "key/dismiss", "actions", Actions.dismiss),
    Endpoint("POST", "key/move", "actions", Actions.move),
    Endpoint("POST", "key/rewind", "actions", Actions.rewind),
    Endpoint("POST", "key/apply", "actions", Actions.apply),
    Endpoint("POST", "key/close", "actions", Actions.close),
    Endpoint("POST", "key/erase", "actions", Actions.erase),
    Endpoint("POST", "bulk", "bulk", Bulk.act),
    Endpoint("POST", "customer/erase", "bulk", Bulk.erase_customer),
    Endpoint("GET", "unreadables", "unreadables", Unreadables.open),
    Endpoint("GET", "unreadables/kept", "unreadables", Unreadables.kept),
    Endpoint("GET", "unreadables/counts", "unreadables", Unreadables.counts),
    Endpoint("GET", "unreadable", "unreadables", Unreadables.show),
    Endpoint("POST", "unreadable/correct", "unreadables", Unreadables.correct),
    Endpoint("POST", "unreadable/retry", "unreadables", Unreadables.retry),
    Endpoint("POST", "unreadable/dismiss", "unreadables", Unreadables.dismiss),
    Endpoint("POST", "unreadable/erase", "unreadables", Unreadables.erase),
    Endpoint("POST", "pause", "control", Control.pause),
    Endpoint("POST", "resume", "control", Control.resume),
    Endpoint("POST", "sweep", "control", Control.sweep),
    Endpoint("POST", "test", "control", Control.send_test),
    Endpoint("GET", "trace", "control", Control.trace),
)
SUBMITTING = Endpoint("POST", "", None, web_apps.submit)
BY_RIGHT = {
    rights.OPERATE: {route.path: route for route in ENDPOINTS},
    rights.READ: {route.path: route for route in ENDPOINTS if route.method == "GET"},
    rights.SUBMIT: {SUBMITTING.path: SUBMITTING},
}
