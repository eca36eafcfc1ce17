"""A workflow: one queue, the lifecycles of what lives under its keys, and its ops."""

import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import localcontext
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Final,
    Generic,
    Literal,
    NamedTuple,
    TypedDict,
    TypeVar,
    get_type_hints,
)

import msgspec
from pydantic import BaseModel

from convoy.core import jsontext
from convoy.core.define import content, layout, order, round_trip
from convoy.core.define.fields import EXACT, is_text
from convoy.core.define.layout import Layout
from convoy.core.define.lifecycle import Backoff, E_co, Entity, Lifecycle, NextState
from convoy.core.define.op import Op, declared, read
from convoy.core.define.order import Late, Order
from convoy.core.errors import Malformed, Misconfigured
from convoy.core.jsontext import show
from convoy.core.settings import Settings
from convoy.core.spelling import fold, others
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Snapshot

if TYPE_CHECKING:
    from convoy.core.execution.context import Context
    from convoy.core.execution.view import KeyView

NEW: Final = "<new>"
"""In an op's `when`: the key's main entity does not exist yet, and the op starts it."""

ANY_OP: Final = "*"
"""The name of the op that takes those that no other does."""

_N = TypeVar("_N", bound=NextState)
_M = TypeVar("_M", bound=BaseModel)
_O = TypeVar("_O", bound=Op)
_NAME = re.compile(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?")
LEDGER_FIELDS: Final = (
    *("id", "op", "workflow", "customerId", "sequence", "endOfSequence"),
    *("ack", "ackQueue", "receiveBy", "responseQueue", "correlationId", "traceRoute"),
)
"""The fields that mean something to the engine, besides the key's ID."""


def is_fit_name(name: str) -> bool:
    """For a workflow or a source. They share one set of names, as a handler can be both."""
    return _NAME.fullmatch(name) is not None and name != "ledger"


def can_hold_key(field: str) -> bool:
    """Not if the ledger gives it another meaning. A key may be a customer, so `customerId` can."""
    taken = (*(name for name in LEDGER_FIELDS if name != "customerId"), "transactions")
    return is_text(field) and bool(others({field: None}, taken))


class OpDefinition(NamedTuple):
    """An op as it was registered."""

    name: str
    rule: Callable[..., Any]
    fields: type[BaseModel]
    when: tuple[str, ...]
    operator: bool
    folded: str
    internal: bool = False
    offered: "Offered | None" = None


class Offered(NamedTuple):
    """The entities for which an operator op is worth offering."""

    entity: type[Entity]
    test: Callable[[Any], bool]


class _ByEntity(dict[type[Entity], Lifecycle]):
    def __missing__(self, kind: type[Entity]) -> Lifecycle:
        raise Misconfigured(f"the workflow has no lifecycle for {kind.__name__}")


class Parsed(msgspec.Struct, frozen=True):
    """A transaction as the present code understands it: an op, or else a flaw."""

    fingerprint: str
    definition: OpDefinition | None = None
    op: Any = None
    """What the rule is given."""
    flaw: str | None = None


class HandlerOptions(TypedDict, total=False):
    """The options of a `Workflow` that a handler takes too, and the last two, which are its own."""

    per_customer: bool
    version: int
    retry: Backoff
    rule_time_limit: timedelta
    todo_after: timedelta
    on_reject: Literal["continue", "hold"]
    role: str
    export: Callable[[Any], Awaitable[Mapping[str, Any]]]
    summary: Callable[[Any], Awaitable[Mapping[str, Any]]]
    order_by: str
    window: float | timedelta
    late: Late
    lanes: int
    concurrency: int
    ignore_case: bool


@dataclass(eq=False)
class Workflow(Generic[E_co]):
    """One kind of key, such as orders: its queue, its entities' lifecycles, and its ops.

    It is generic in its main entity. To mypy, a list of several kinds of lifecycle is one of
    `object`, with no first item, so such a workflow names its own: `Workflow[Room](...)`.
    """

    name: str
    """Also the name of its queue."""
    key: str = ""
    """The ledger field that holds the key's ID."""
    lifecycles: Sequence[Lifecycle[E_co]] | list[object] | tuple[object, ...] = ()
    """The first is that of the key's main entity, which ops receive."""
    per_customer: bool = True
    version: int = 1
    retry: Backoff = field(default=Backoff(attempts=40))
    """For rules that raise. The default goes on for about seven and a half hours."""
    rule_time_limit: timedelta = timedelta(seconds=30)
    todo_after: timedelta = timedelta(minutes=15)
    """How long a gap, a retry or a failing destination lasts before it raises a to-do."""
    on_reject: Literal["continue", "hold"] = "continue"
    role: str = "operations"
    """Who gets the engine's own to-dos."""
    export: Callable[["KeyView"], Awaitable[Mapping[str, Any]]] | None = None
    """`async (view: KeyView) -> dict`: a key's line in `convoy export`."""
    order_by: str | None = None
    """The field, or dotted path, that orders a key whose sender has no gapless numbers."""
    window: float | timedelta | None = None
    """How many seconds a transaction waits for lower ones, from when it was enqueued."""
    late: Late = "reject"
    """What becomes of one that is below the last applied."""
    lanes: int | None = None
    """How many sessions its keys share, or 0 for one each. By default, `CONVOY_LANES`."""
    concurrency: int | None = field(default=None, init=False)
    """Only a handler has one."""
    summary: Callable[["KeyView"], Awaitable[Mapping[str, Any]]] | None = None
    """`async (view: KeyView) -> dict`: what a key means, for its page and for lists."""
    id_field: str = field(default="", kw_only=True)
    """What 0.1.0 called `key`."""
    ops: dict[str, OpDefinition] = field(default_factory=dict, init=False)
    ignores_case: bool = field(default=False, init=False)
    """Whether its keys' IDs do, as they do by default where they are session IDs."""
    has_internal_ops: bool = field(default=False, init=False)
    needs_op: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not is_fit_name(self.name):
            raise Misconfigured(
                f"{self.name!r} cannot name a workflow and its queue: use up to 40 lower-case"
                " letters, digits and hyphens, and not 'ledger'"
            )
        self.key, self.id_field = (self.key or self.id_field), (self.id_field or self.key)
        if problem := next(self._problems(), None):
            raise Misconfigured(f"The {problem}, in the workflow {self.name}")
        self.order: Order | None = None
        if self.order_by and self.window:
            self.order = Order(self.order_by, order.seconds_in(self.window), self.late)
        lifecycles = [it for it in self.lifecycles if isinstance(it, Lifecycle)]
        self.by_kind: dict[str, Lifecycle] = {it.kind: it for it in lifecycles}
        self.by_entity = _ByEntity({it.entity: it for it in lifecycles})
        self._check_lifecycles()

    def _check_lifecycles(self) -> None:
        if not 0 < len(self.lifecycles) == len(self.by_kind) == len(self.by_entity):
            raise Misconfigured(f"{self.name} needs one lifecycle for each kind of entity")
        for lifecycle in self.by_kind.values():
            if not all(1 < version <= self.version for version in lifecycle.migrations):
                raise Misconfigured(
                    f"Migrations of {lifecycle.kind} are named for the version that they lead"
                    f" to, from 2 up to the workflow's, which is {self.version}"
                )
        self.prefixes = tuple(it.prefix for it in self.by_kind.values())
        self.main: Lifecycle = next(iter(self.by_kind.values()))

    @property
    def asks_forwarders(self) -> bool:
        """Whether its keys must be able to learn that a source has a backlog."""
        return bool(self.order) or any(it.asks_forwarders for it in self.by_kind.values())

    def key_id(self, name: str) -> str:
        """The ID of the key that goes by this name, through whichever door the name came."""
        if not self.ignores_case:
            return name
        # A capital sigma has two lower cases. `casefold` knows that, but makes ß and ss one too.
        return name.lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")

    def main_entity(self, id: str) -> list[str]:
        """The entry that holds a key's main entity, unless this is a handler, which has none."""
        return [self.main.prefix + id] if self.lifecycles else []

    def _problems(self) -> Iterator[str]:
        if not can_hold_key(self.key):
            yield f"key cannot be {show(self.key)}; name a field such as orderId"
        if self.key != self.id_field:
            yield "id_field is another name for key, so give only one"
        if not is_text(self.role):
            yield f"role must be text, not {show(self.role)}"
        if type(self.version) is not int or self.version < 1:
            yield f"version must be a whole number from 1, not {show(self.version)}"
        if self.on_reject not in ("continue", "hold"):
            yield f"on_reject must be 'continue' or 'hold', not {show(self.on_reject)}"
        if not isinstance(self.retry, Backoff):
            yield f"retry must be a Backoff, not {show(self.retry)}"
        if not isinstance(self.todo_after, timedelta) or self.todo_after < timedelta(0):
            yield f"todo_after must be a timedelta of zero or more, not {show(self.todo_after)}"
        limit = self.rule_time_limit
        if not isinstance(limit, timedelta) or not timedelta(0) < limit <= timedelta(minutes=5):
            yield "rule time limit must be a timedelta within five minutes"
        for name, function in (("export", self.export), ("summary", self.summary)):
            if function is not None and not callable(function):
                yield f"{name} must be an async function, not {show(function)}"
        yield from order.problems(self.order_by, self.window, self.late)
        yield from layout.problems(self.lanes, self.concurrency)

    def layout(self, settings: Settings) -> Layout:
        if self.concurrency:
            return Layout(self.concurrency, in_turns=True)
        return Layout(settings.lanes if self.lanes is None else self.lanes)

    def op(
        self,
        *,
        when: str | Collection[str],
        name: str | None = None,
        operator: bool = False,
        internal: bool = False,
        offered: Callable[[Any], bool] | None = None,
    ) -> Callable[[Callable[[E_co, _O, "Context"], _N]], Callable[..., _N]]:
        """Register `rule(entity, op, context)` for the op of the same name.

        The second parameter's annotation declares the op's fields. In a state outside `when`,
        the transaction is rejected. An `operator` op cannot come through the ledger: operators
        apply it directly, even to a held key. The op named `*` takes those that no other does.
        Only a send or a bounce can name an `internal` one.

        `offered(entity)` says where operators are offered it. Its annotation names the kind.
        """
        states = (when,) if isinstance(when, str) else tuple(when)

        def register(rule: Callable[..., _N]) -> Callable[..., _N]:
            op_name = name or rule.__name__
            parameters = list(inspect.signature(rule).parameters)
            if len(parameters) != 3:
                raise Misconfigured(f"{op_name} must take the entity, the op and the context")
            if unknown := set(states) - {NEW, *self.main.states}:
                raise Misconfigured(f"{op_name} is allowed in {min(unknown)!r}: no such state")
            if not states:
                raise Misconfigured(f"{op_name} is allowed in no state; name one in `when`")
            if operator and fold(op_name) == ANY_OP:
                raise Misconfigured(f"An operator op needs a name of its own, and not {ANY_OP}")
            if operator and internal:
                raise Misconfigured(f"{op_name} can be for operators or internal, but not both")
            if fold(op_name) in self.ops:
                raise Misconfigured(f"{self.name} already has an op called {op_name}")
            fields = get_type_hints(rule).get(parameters[1], Op)
            if not (isinstance(fields, type) and issubclass(fields, Op)):
                raise Misconfigured(f"{op_name}'s second parameter must be a subclass of Op")
            definition = OpDefinition(op_name, rule, fields, states, operator, fold(op_name))
            if offered:
                definition = definition._replace(offered=self._offered(definition, offered))
            self.ops[definition.folded] = definition._replace(internal=internal)
            self.has_internal_ops |= internal
            return rule

        return register

    def _offered(self, op: OpDefinition, test: Callable[[Any], bool]) -> Offered:
        kind = get_type_hints(test).get(next(iter(inspect.signature(test).parameters), ""))
        if not op.operator or kind is None or kind not in self.by_entity:
            raise Misconfigured(
                f"`offered` of {op.name} is for an operator op, and takes a function whose"
                f" parameter is annotated with one of the entities of {self.name}"
            )
        return Offered(kind, test)

    def find_op(self, op: str) -> OpDefinition | None:
        return self.ops.get(op) or self.ops.get(fold(op))

    def is_internal(self, op: str) -> bool:
        definition = self.find_op(op) or self.ops.get(ANY_OP)
        return definition is not None and definition.internal

    def forgery(self, transaction: Transaction) -> str | None:
        """Why it is refused, if it names an internal op and no rule sent it."""
        if transaction.origin is None and self.is_internal(transaction.op):
            return f"op {show(transaction.op)} is internal, so only a rule's send can name it"
        return None

    def _catch_all(self, op: str) -> OpDefinition | None:
        """As if it had been declared under this name, which so becomes part of the content."""
        definition = self.ops.get(ANY_OP)
        return definition and definition._replace(name=f"op {show(op)}", folded=fold(op))

    def starts_key(self, transaction: Transaction) -> bool:
        """Whether a key that receives this is most likely new."""
        definition = self.find_op(transaction.op)
        return definition is not None and definition.when == (NEW,)

    def parse(
        self, transaction: Transaction, *, operator: bool = False, from_rule: bool = False
    ) -> Parsed:
        """`from_rule` is for a send that has no origin yet. Only rules hear of internal ops."""
        flaw = transaction.flaw
        definition = self.find_op(transaction.op) or self._catch_all(transaction.op)
        if flaw is None and definition and definition.operator == operator:
            try:
                return self._read(transaction, definition)
            except Malformed as error:
                flaw = str(error)
            except Exception as error:  # the op's own types and validators are users' code
                flaw = f"its fields could not be read: {type(error).__name__}"
        elif flaw is None and not operator and ANY_OP in self.ops:
            flaw = f"op {show(transaction.op)} is for operators only"
        elif flaw is None:
            inside = from_rule or transaction.origin is not None
            ops = (it for it in self.ops.values() if inside or not it.internal)
            known = ", ".join(it.name for it in ops if it.operator == operator)
            flaw = f"op {show(transaction.op)} is not one of {known or 'the ops: there are none'}"
        return Parsed(content.fingerprint_of_text(bytes(transaction.fields)), flaw=flaw)

    def _read(self, transaction: Transaction, definition: OpDefinition) -> Parsed:
        op = self.fields_of(transaction, definition.fields)
        return Parsed(
            content.fingerprint(definition.folded, op, transaction.fields), definition, op
        )

    def check_strays(self, transaction: Transaction, kind: type[BaseModel]) -> None:
        for stray, likely in transaction.strays:
            if not declared(kind).has(stray) and not (self.order and likely == "sequence"):
                raise Malformed(f"it has {show(stray)} and no {likely}; call that field {likely}")

    def fields_of(self, transaction: Transaction, kind: type[_M]) -> _M:
        """Raises `Malformed`."""
        given, own = jsontext.decode_exactly(transaction.fields), declared(kind)
        if transaction.strays:
            self.check_strays(transaction, kind)
        if own.extra:  # the ledger's own fields are not extra ones
            unknown = others(given, (*LEDGER_FIELDS, self.key))
            given = {name: it for name, it in given.items() if name in unknown or own.has(name)}
        return read(kind, given)

    def restore(self, lifecycle: Lifecycle, snapshot: Snapshot) -> Entity:
        """The entity as this version of the workflow knows it."""
        data = bytes(snapshot.data)
        if snapshot.version < self.version:
            fields = jsontext.decode(data)
            with localcontext(EXACT):
                for version in sorted(lifecycle.migrations):
                    if version > snapshot.version:
                        fields = lifecycle.migrations[version](fields)
            data = jsontext.encode_given(fields)
        entity: Entity = round_trip.read(lifecycle.entity, data)
        if renamed := lifecycle.renamed:
            fields = vars(entity)
            for name in ("state", "previous"):
                fields[name] = renamed.get(fields[name], fields[name])
        if entity.state not in lifecycle.states:
            raise Misconfigured(
                f"{lifecycle.kind} is in state {entity.state!r}, which this version of"
                f" {self.name} does not have; add it to the lifecycle's `renamed`"
            )
        return entity
