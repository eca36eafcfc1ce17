"""From the names that an operator gives to the things that they name."""

from typing import get_args

from convoy.app import Convoy
from convoy.core.define.fields import identifier
from convoy.core.define.workflow import Workflow
from convoy.core.errors import ConvoyError, Malformed
from convoy.core.jsontext import show
from convoy.core.keys import Key
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import Head
from convoy.operate.paging import Place, check_limit
from convoy.operate.results import Page
from convoy.operate.results.keys import HeldFor
from convoy.runtime.admin import Admin
from convoy.runtime.unopened import Unopened


class NotFound(ConvoyError):
    """There is no such workflow, key or item."""


def workflow_named(app: Convoy | Admin, name: str) -> Workflow:
    if name not in app.workflows:
        known = ", ".join(app.workflows)
        raise NotFound(f"there is no workflow called {show(name)}; this app has {known}")
    return app.workflows[name]


def workflow_names(admin: Admin, name: str | None) -> list[str]:
    """That one workflow, or all of them."""
    return [workflow_named(admin, name).name] if name is not None else [*admin.workflows]


def refuse_blanks(**given: str | None) -> None:
    """An unset shell variable arrives as "", and must not pass for a parameter left out."""
    for name, value in given.items():
        if value is not None and not value.strip():
            raise Malformed(f"{name} is blank; give it a value")


def checked(name: str, value: str) -> str:
    try:
        return identifier(value)
    except ValueError as error:
        raise Malformed(f"{name} {error}") from None


def hold_type(type: str | None) -> HeldFor | None:
    """A `type` that chooses held keys. A to-do's type is not checked: rules invent those."""
    types: tuple[HeldFor, ...] = get_args(HeldFor)
    if type is None or type in types:
        return type
    raise Malformed(f"no hold is of the type {show(type)}; it is one of {', '.join(types)}")


def key_named(admin: Admin, workflow: str, id: str, customer: str | None = None) -> Key:
    """As in the ledger, a workflow whose keys are not per customer ignores the customer."""
    found = workflow_named(admin, workflow)
    owner = checked("customer", customer) if customer is not None and found.per_customer else ""
    return Key(found.name, found.key_id(checked("key", id)), owner)


async def stored(admin: Admin, key: Key) -> KeyState:
    state = await admin.load(key)
    if state is None:
        raise _not_stored(key)
    return state


async def stored_head(admin: Admin, key: Key) -> Head | Unopened:
    if (head := await admin.head(key)) is None:
        raise _not_stored(key)
    return head


def _not_stored(key: Key) -> NotFound:
    return NotFound(f"nothing is stored for {key}; check its spelling and its customer")


async def heads(
    admin: Admin, workflow: str, customer: str | None, cursor: str | None, limit: int
) -> Page[Head | Unopened]:
    """A page of all the keys of a workflow or a customer, whether they wait or not."""
    check_limit(limit)
    refuse_blanks(customer=customer)
    name, start = workflow_named(admin, workflow).name, Place.read(cursor).after or None
    found, more = await admin.heads(name, customer, start, limit)
    return Page(found, more and Place(after=more).cursor)
