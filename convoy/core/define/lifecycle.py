"""Lifecycles as tables: states, the ways between them, and the rules that each runs."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Final, Generic, Never, Protocol, TypeAlias, cast

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_snake
from typing_extensions import TypeVar

from convoy.core.errors import Misconfigured
from convoy.core.storage import entries

if TYPE_CHECKING:
    from convoy.core.execution.context import Context

# Left out, as in a plain `State`, the kind of entity is `Any`.
E = TypeVar("E", bound="Entity", default=Any)
E_co = TypeVar("E_co", bound="Entity", default=Any, covariant=True)
_E_contra = TypeVar("_E_contra", bound="Entity", contravariant=True)

NextState: TypeAlias = str | Awaitable[str | None] | None
Rule: TypeAlias = Callable[[E, "Context"], NextState]
"""Takes the entity and the `Context`. Returns the state to move to, `STOP`, or None to go on."""

STOP: Final = "<stop>"
"""Returned by a rule to skip the rules after it and stay in the state."""


class Entity(BaseModel):
    """Something with a lifecycle. Subclasses add the fields; the engine keeps these four."""

    # Fields that this version does not know survive it, for the version that does.
    model_config = ConfigDict(extra="allow", validate_by_name=True, validate_by_alias=False)

    id: str = ""
    state: str = ""
    previous: str | None = None
    entered: datetime = datetime.fromtimestamp(0, UTC)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _unchecked_fields(type(self)):  # as pydantic would, at a third of the cost
            self.__dict__[name] = value
            self.__pydantic_fields_set__.add(name)
            return
        if name in _KEPT_BY_THE_ENGINE:
            raise AttributeError(f"the engine sets {name}; to change state, return the new one")
        if name not in self.__dict__ and name[0] != "_" and not hasattr(self, name):
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        super().__setattr__(name, value)


_KEPT_BY_THE_ENGINE = frozenset(Entity.model_fields)


@cache
def _unchecked_fields(kind: type[Entity]) -> frozenset[str]:
    """Those that a rule may set, with nothing to validate."""
    if kind.model_config.get("validate_assignment") or kind.model_config.get("frozen"):
        return frozenset()
    settable = frozenset(name for name, field in kind.model_fields.items() if not field.frozen)
    return settable - _KEPT_BY_THE_ENGINE


@dataclass(frozen=True)
class Backoff:
    """Growing delays, in seconds, and how many of them there are."""

    attempts: int = 10
    first: float = 1
    factor: float = 2
    longest: float = 900

    def __post_init__(self) -> None:
        if self.attempts < 1 or self.factor < 1 or not 0 < self.first <= self.longest:
            raise Misconfigured(f"{self} needs attempts ≥ 1, factor ≥ 1 and 0 < first ≤ longest")

    def delay(self, after_attempt: int) -> float:
        return min(self.longest, self.first * self.factor ** min(after_attempt - 1, 64))


@dataclass(frozen=True)
class Reusable(Generic[E_co]):
    """A rule that tells its lifecycle where it can lead."""

    rule: Rule[E_co]
    leads_to: tuple[str, ...] = ()
    timed: bool = False
    """It depends on time alone and sets its own deadline, so the monitor batch need not run it."""
    waits: bool = False
    """It counts on being run again, which only a monitor rule is."""
    asks_forwarders: bool = False
    """It needs the app's forwarders to say when they are behind."""

    def __call__(self: "Reusable[E]", entity: E, context: "Context") -> NextState:
        return self.rule(entity, context)


@dataclass(frozen=True, kw_only=True)
class State(Generic[E_co]):
    to: Sequence[str] = ()
    """Where it can lead, besides where its reusable rules do."""
    enter: Sequence[Rule[E_co]] = ()
    monitor: Sequence[Rule[E_co]] = ()
    """Run on entry, at each poll and deadline, and by the monitor batch."""
    exit: Sequence[Rule[E_co]] = ()
    deferred: bool = False
    """First run the monitor rules just after the commit that enters the state, not within it."""
    polling: Backoff | None = None
    """Defer the monitor rules, and run them again after each delay while the state stands."""
    final: bool = False
    resting: bool = False
    """An entity may stay here for good without being finished."""

    def __post_init__(self) -> None:
        for place in ("enter", "monitor", "exit"):
            rules = getattr(self, place)
            if not isinstance(rules, Sequence) or not all(map(callable, rules)):
                raise Misconfigured(f"A state's {place} must be a list of rules")
            for rule in rules:
                if isinstance(rule, Reusable) and rule.waits and place != "monitor":
                    raise Misconfigured(
                        f"A rule that waits for a time would run only once in `{place}`;"
                        " list it in `monitor`"
                    )
                if isinstance(rule, Reusable) and rule.leads_to and place == "exit":
                    raise Misconfigured("An exit rule cannot lead anywhere; list it in `enter`")
        if not isinstance(self.polling, Backoff | None):
            raise Misconfigured("A state's polling must be a Backoff")

    @property
    def targets(self) -> list[str]:
        reusable = [rule for rule in (*self.enter, *self.monitor) if isinstance(rule, Reusable)]
        return list(dict.fromkeys([*self.to, *(to for rule in reusable for to in rule.leads_to)]))

    @cached_property
    def needs_batch(self) -> bool:
        return not all(isinstance(rule, Reusable) and rule.timed for rule in self.monitor)


Migration = Callable[[dict[str, Any]], dict[str, Any]]


class _StateFor(Protocol[_E_contra]):
    """A `State` whose rules can take this entity.

    `State[E]` does not say so, as it is covariant. Were it not, mypy would take a dict of states
    for one of `object` as soon as one state's rules were written for a base class.
    """

    @property
    def enter(self) -> Sequence[Rule[_E_contra]]: ...


_States: TypeAlias = Mapping[str, _StateFor[E]] | Callable[[E], Never]
"""Never a function. But mypy reads an argument that may be one last, so the entity's class alone
decides `E`, which one state without rules would otherwise turn into `Any`."""


class Lifecycle(Generic[E]):
    """The states of one kind of entity, starting in the first. Checked as it is defined.

    `migrations[n]` turns the entity's stored fields from workflow version `n - 1` into version
    `n`. `renamed` maps former names of states to present ones.
    """

    def __init__(
        self,
        entity: type[E],
        states: _States[E],
        *,
        kind: str | None = None,
        migrations: Mapping[int, Migration] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        self.entity = entity
        self.kind = kind or to_snake(entity.__name__)
        self.prefix = entries.entity(self.kind)
        """What the names of its entities' entries start with."""
        self.states = dict(cast("Mapping[str, State]", states))
        self.migrations = dict(migrations or {})
        self.renamed = dict(renamed or {})
        self.targets = {name: state.targets for name, state in self.states.items()}
        if problem := next(iter(self._problems()), None):
            raise Misconfigured(f"The lifecycle of {self.kind} {problem}")
        self.initial = next(iter(self.states))
        self.asks_forwarders = any(
            isinstance(rule, Reusable) and rule.asks_forwarders
            for state in self.states.values()
            for rule in state.monitor
        )

    def _problems(self) -> Iterable[str]:
        if not self.states:
            yield "has no states"
        for name in (self.kind, *self.states):
            if not name.isidentifier():
                yield f"uses the name {name!r}; use letters, digits and underscores"
        for name, targets in [*self.targets.items(), ("renamed", self.renamed.values())]:
            for target in targets:
                if target not in self.states:
                    yield f"leads from {name!r} to {target!r}, which is not one of its states"
        reachable = self._reachable_from(next(iter(self.states)))
        ends = {name for name, state in self.states.items() if state.final or state.resting}
        for name, state in self.states.items():
            if name not in reachable:
                yield f"never reaches {name!r}; add it to another state's `to`"
            if not self._reachable_from(name) & ends:
                yield f"has no way out of {name!r}; lead it to a final or resting state"
            if state.final and (state.targets or state.monitor):
                yield f"goes on after {name!r}, which is final"
            if (state.deferred or state.polling) and not state.monitor:
                yield f"defers the monitor rules of {name!r}, which has none"

    def _reachable_from(self, start: str) -> set[str]:
        found, frontier = {start}, [start]
        while frontier:
            new = set(self.targets[frontier.pop()]) - found
            found |= new
            frontier += new
        return found

    def mermaid(self) -> str:
        lines = [f"[*] --> {self.initial}"]
        for name, state in self.states.items():
            lines += [f"{name} --> {to}" for to in (["[*]"] if state.final else state.targets)]
        return "\n    ".join(["stateDiagram-v2", *lines])
