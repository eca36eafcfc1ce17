"""Ordered, durable processing on Azure Functions."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convoy.app import Convoy
    from convoy.core import errors, rules
    from convoy.core.context import Context
    from convoy.core.errors import NotYet, Reject
    from convoy.core.fields import Amount, Id, Moment
    from convoy.core.lifecycle import STOP, Backoff, Entity, Lifecycle, State
    from convoy.core.op import Op
    from convoy.core.view import KeyView
    from convoy.core.workflow import NEW, Workflow

__version__ = "0.1.0"
__all__ = [
    "NEW", "STOP", "Amount", "Backoff", "Context", "Convoy", "Entity", "Id", "KeyView",
    "Lifecycle", "Moment", "NotYet", "Op", "Reject", "State", "Workflow", "errors", "rules",
]  # fmt: skip

_HOMES = {
    "app": ("Convoy",),
    "core.context": ("Context",),
    "core.errors": ("NotYet", "Reject"),
    "core.fields": ("Amount", "Id", "Moment"),
    "core.op": ("Op",),
    "core.lifecycle": ("STOP", "Backoff", "Entity", "Lifecycle", "State"),
    "core.view": ("KeyView",),
    "core.workflow": ("NEW", "Workflow"),
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `convoy --help` need not wait for pydantic or Azure."""
    if name in ("errors", "rules"):
        return import_module(f"convoy.core.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"convoy.{home}"), name)
    raise AttributeError(f"module 'convoy' has no attribute {name!r}")
