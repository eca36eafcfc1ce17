"""`Op`: a pydantic model that takes its fields as ledgers spell them."""

import re
from datetime import date
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar, get_args

from pydantic import (
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    FutureDatetime,
    JsonValue,
    NaiveDatetime,
    PastDatetime,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from convoy.core import jsontext
from convoy.core.errors import Malformed
from convoy.core.jsontext import Clash, show
from convoy.core.spelling import fold_field, others, pick

# What .NET and Go write for a time that was never set.
_ZERO_TIME = re.compile(r"0001-01-01([T ]00:00:00(\.0+)?(Z|[+-]\d\d:?\d\d)?)?", re.IGNORECASE)
_TIMES = (date, AwareDatetime, NaiveDatetime, PastDatetime, FutureDatetime)
_M = TypeVar("_M", bound=BaseModel)


class Op(BaseModel):
    """The fields that an op declares. They match in any case and in snake_case.

    Convoy only settles which value belongs to which name. All else is pydantic's.
    """

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _match_names(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        names, optional, times, required, _, plain_json, extra = declared(cls)
        fields = {}
        for name, value in pick(given, names).items():
            if type(value) is str:
                if name in times and _ZERO_TIME.fullmatch(value):
                    continue
                if not value and name in optional:
                    continue
            elif type(value) is Clash:
                raise ValueError(f"{_spelled(name)} {value}")
            fields[name] = _with_floats(value) if name in plain_json else value
        if not required <= fields.keys():  # a null may be the value of a field with no default
            stated = pick(dict.fromkeys(given, True), names)
            fields = dict.fromkeys(required & stated.keys()) | fields
        if extra:
            rest = others(given, names).items()
            fields |= {name: it for name, it in rest if extra == "allow" or it not in (None, "")}
        return fields

    @classmethod
    def read(cls, given: Any) -> Self:
        """Raises `Malformed`, naming each field, its value and the cause."""
        return read(cls, given)


def read(kind: type[_M], given: Any) -> _M:
    try:
        model: _M = kind.__pydantic_validator__.validate_python(given)
    except ValidationError as error:
        raise malformed(error) from None
    return model


def malformed(error: ValidationError) -> Malformed:
    return Malformed("; ".join(map(describe, error.errors()[:5])))


class Declared(NamedTuple):
    """The names under which pydantic looks for a model's fields."""

    names: tuple[str, ...]
    optional: frozenset[str]
    times: frozenset[str]
    """Those of the optional ones that hold a time."""
    required: frozenset[str]
    choices: tuple[tuple[str, ...], ...]
    """The names of each required field."""
    plain_json: frozenset[str]
    """Those that hold a `JsonValue`, which has floats and no decimals."""
    extra: str | None
    """`allow` or `forbid`, if the model minds other fields."""

    def has(self, name: str) -> bool:
        return not others({name: None}, self.names)

    def are_in(self, given: dict[str, Any]) -> bool:
        """Whether each required field is given, well or badly."""
        return all(pick(given, names) for names in self.choices)


@cache
def declared(model: type[BaseModel]) -> Declared:
    named = [
        (_names_of(field, name, model.model_config), field)
        for name, field in model.model_fields.items()
    ]
    fields = {name: field for names, field in named for name in names}
    choices = tuple(names for names, field in named if field.is_required())
    required = frozenset(name for names in choices for name in names)
    optional, extra = frozenset(fields) - required, model.model_config.get("extra")
    times = frozenset(name for name in optional if _is_time(fields[name].annotation))
    plain = frozenset(name for name, field in fields.items() if _has_json(field.annotation))
    minded = None if extra == "ignore" else extra
    return Declared(tuple(fields), optional, times, required, choices, plain, minded)


def _names_of(field: FieldInfo, own_name: str, config: ConfigDict) -> tuple[str, ...]:
    alias = field.validation_alias if config.get("validate_by_alias", True) else None
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
    names = [str(each.path[0]) if isinstance(each, AliasPath) else each for each in choices]
    if not names or config.get("validate_by_name") or config.get("populate_by_name"):
        names.append(own_name)
    return tuple({fold_field(name): name for name in reversed(names)}.values())


def _is_time(annotation: Any) -> bool:
    if parts := get_args(annotation):
        return any(map(_is_time, parts))
    return isinstance(annotation, type) and issubclass(annotation, _TIMES)


def _has_json(annotation: Any) -> bool:
    return annotation is JsonValue or any(map(_has_json, get_args(annotation)))


def _with_floats(value: Any) -> Any:
    return jsontext.decode(jsontext.write(value))


def describe(problem: Any) -> str:
    """One of pydantic's errors, in the ledger's terms."""
    field = ".".join(_spelled(str(part)) for part in problem["loc"])
    if problem["type"] == "missing" or (field and problem["input"] is None):
        return f"{field} is missing"
    if problem["type"] == "extra_forbidden":
        return f"{field} is not one of its fields"
    if problem["type"] == "value_error":
        return f"{field} {problem['ctx']['error']}".strip()
    return f"{field} {show(problem['input'])} is not valid: {problem['msg']}".strip()


def _spelled(name: str) -> str:
    return to_camel(name) if name.islower() else name
