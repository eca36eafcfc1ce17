"""What is the same for every key of a workflow."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from convoy.core.define.workflow import Workflow
from convoy.core.http import Http
from convoy.core.intake.ledger import LedgerReader
from convoy.core.keys import Key
from convoy.core.settings import Settings
from convoy.core.storage.messages import Transaction

EffectKind = Literal["call", "step", "request"]


class Effect(NamedTuple):
    key: Key
    transaction: str
    number: int
    kind: EffectKind
    name: str
    """A handler's, a step's, or a request's method and URL."""
    idempotency_key: str


Perform = Callable[[Effect, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""With this, the test kit sees each effect, and can strike just before or after it."""


class Environment(Struct, frozen=True):
    workflow: Workflow
    settings: Settings
    http: Http
    clock: Callable[[], float]
    perform: Perform | None
    in_thread: Callable[[Key, Callable[[], Any]], Awaitable[Any]]
    effectful: set[str]
    """The ops, as ledgers spell them, that had an effect when they last ran on this instance."""
    forwarded: Callable[[], Awaitable[float]]
    """The time up to which what was enqueued on the sources has been sent on to its keys."""
    ledger: LedgerReader
    """It knows the app's other workflows, and so can read a send."""
    installation: Callable[[], str]
    """Its id, which keeps this app's idempotency keys apart from those of any other."""

    def expects_effect(self, transaction: Transaction) -> bool:
        """A guess, which saves running a rule only to postpone it."""
        return transaction.op in self.effectful or not self.workflow.lifecycles
