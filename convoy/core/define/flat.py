"""Seeing what rules did to an entity, without writing it out and reading it back.

That round trip is the only sure test that an entity can be stored, and it costs more than most
rules do. But most entities are *flat*: each value is immutable, or is a list or dict of such. Rules
get a copy of one, and what they changed is whatever is no longer the very same object. If that is
only small values of the right type, in fields with no validation, the round trip cannot fail.

In any doubt, the entity is written out and read back after all.
"""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain, compress
from operator import is_, is_not
from types import NoneType
from typing import Any, Self

from msgspec import Struct
from pydantic import BaseModel

from convoy.core.define.lifecycle import Entity

_IMMUTABLE = frozenset({NoneType, str, int, bool, float, Decimal, datetime, date, timedelta})
_CONTAINERS = frozenset({list, dict})
_FLAT = _IMMUTABLE | _CONTAINERS
_SMALL_BYTES = 250
_UNCONSTRAINED: list[tuple[dict[str, str], type]] = [
    ({"type": "str"}, str),
    ({"type": "int"}, int),
    ({"type": "bool"}, bool),
    ({"type": "decimal"}, Decimal),
    ({"type": "datetime", "microseconds_precision": "truncate"}, datetime),
]
"""As pydantic describes a field that is only annotated with the type."""

_set_values, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


class Flat(Struct, frozen=True):
    """A flat entity as it would come from the store. No rule ever has hold of its values."""

    kind: type[Entity]
    values: dict[str, Any]
    containers: list[str]
    """The names of its lists and dicts."""
    plain: dict[str, tuple[type, ...]]

    @classmethod
    def of(cls, entity: Entity) -> Self | None:
        """For an entity that was just read, and that nobody else will use."""
        if entity.__pydantic_extra__ != {} or entity.__pydantic_post_init__:  # as for private ones
            return None
        plain, values = _plain_fields(type(entity)), entity.__dict__
        kinds = [*map(type, values.values())]
        if not _FLAT.issuperset(kinds):
            return None
        containers = [*compress(values, map(_CONTAINERS.__contains__, kinds))]
        for value in map(values.get, containers):
            if value and not _IMMUTABLE.issuperset(map(type, _parts(value))):
                return None
        return cls(type(entity), values, containers, plain)

    def copy(self) -> Entity:
        """As `model_copy` would make it, at a fifth of the cost."""
        values, entity = self.values.copy(), object.__new__(self.kind)
        for name in self.containers:
            values[name] = values[name].copy()
        _set_values(entity, values)
        _set_given(entity, set(values))
        _set_extra(entity, {})
        _set_private(entity, None)
        return entity

    def after(self, copy: Entity) -> "Flat | None":
        """What a copy has become: `self` if the same, None if it may not come back as it is."""
        values, before, changes = copy.__dict__, self.values, {}
        if copy.__pydantic_extra__ or [*values] != [*before]:
            return None
        for name, value in compress(values.items(), map(is_not, values.values(), before.values())):
            if name in self.containers:
                if not _holds_the_same(value, before[name]):
                    return None
            elif type(value) in self.plain.get(name, ()) and _is_ordinary(value):
                changes[name] = value
            else:
                return None
        return Flat(self.kind, before | changes, self.containers, self.plain) if changes else self


def _parts(container: Any) -> Any:
    return chain(container, container.values()) if type(container) is dict else container


def _holds_the_same(value: Any, before: Any) -> bool:
    if type(value) is not type(before) or len(value) != len(before):
        return False
    return not value or all(map(is_, _parts(value), _parts(before)))


def _is_ordinary(value: Any) -> bool:
    if (kind := type(value)) is datetime:
        return bool(value.tzinfo is UTC)
    is_sound = value.isascii() if kind is str else kind is not Decimal or value.is_finite()
    return bool(is_sound and value.__sizeof__() <= _SMALL_BYTES)


@cache
def _plain_fields(kind: type[Entity]) -> dict[str, tuple[type, ...]]:
    """The fields with no constraint, validator, serializer or alias, and the types they take."""
    model: Any = kind.__pydantic_core_schema__
    bare: Any = Entity.__pydantic_core_schema__
    if (
        model.keys() != bare.keys()
        or model["custom_init"]
        or model["schema"].keys() != bare["schema"].keys()
        or model["schema"]["computed_fields"]
        or kind.model_config != Entity.model_config
    ):
        return {}
    plain = {}
    for name, field in model["schema"]["fields"].items():
        schema, nothing = field["schema"], []
        if schema.keys() == {"type", "schema", "default"}:
            schema = schema["schema"]
        if schema.keys() == {"type", "schema"} and schema["type"] == "nullable":
            schema, nothing = schema["schema"], [NoneType]
        for unconstrained, type_ in _UNCONSTRAINED:
            if schema == unconstrained and field.keys() <= {"type", "schema", "metadata"}:
                plain[name] = (type_, *nothing)
    return plain
