"""Storing an entity so that it comes back as it was, or not at all."""

from datetime import date
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError

from convoy.core.define.fields import STORED
from convoy.core.errors import Misconfigured

_DATA = (str, int, float, Decimal, date, list, dict, set, tuple)  # unlike a lock or a client
_M = TypeVar("_M", bound=BaseModel)


def write(entity: BaseModel) -> bytes:
    try:
        return _dump(entity)
    except PydanticSerializationError:
        for name in vars(entity):  # pydantic does not say which
            try:
                _dump(entity, include={name})
            except PydanticSerializationError as error:
                raise _unfit(entity, name, str(error)) from None
        raise


def read(kind: type[_M], data: bytes, context: object = STORED) -> _M:
    entity: _M = kind.__pydantic_validator__.validate_json(data, by_name=True, context=context)
    return entity


def read_back(entity: _M, data: bytes, *, changed: bool) -> _M:
    """A copy of the entity from its stored form. Raises, naming the field, unless it is equal.

    Whatever differs would otherwise be a wrong value in the next rule, with nothing to show for it.
    """
    try:
        copy = read(type(entity), data, context=None if changed else STORED)
    except ValidationError as error:
        problem = error.errors()[0]
        raise _unfit(entity, ".".join(map(str, problem["loc"])), problem["msg"]) from None
    if vars(copy) != vars(entity) or copy.__pydantic_extra__ != entity.__pydantic_extra__:
        for name in (*type(entity).model_fields, *(entity.__pydantic_extra__ or ())):
            if not _is_kept(entity, name, getattr(copy, name, None)):
                raise _unfit(entity, name, "it would come back as another value")
    if private := entity.__pydantic_private__:
        for name, value in private.items():
            if isinstance(value, _DATA) and value != (copy.__pydantic_private__ or {}).get(name):
                raise _unfit(entity, name, "it is private, and only fields are stored")
    return copy


def _is_kept(entity: BaseModel, name: str, back: Any) -> bool:
    """Assignments are not validated, so a rule may give `"1.5"` for a `Decimal`, and mean it."""
    value = getattr(entity, name)
    if type(value) is type(back) or value == back:
        return bool(value == back)
    try:
        validator = entity.__pydantic_validator__
        converted = validator.validate_assignment(entity.model_copy(), name, value)
    except ValidationError:
        return False
    return bool(getattr(converted, name) == back)


def _dump(entity: BaseModel, include: set[str] | None = None) -> bytes:
    serializer = entity.__pydantic_serializer__
    return serializer.to_json(entity, include=include, round_trip=True, warnings=False)


def _unfit(entity: BaseModel, field: str, why: str) -> Misconfigured:
    name = ".".join(filter(None, (type(entity).__name__, field)))
    return Misconfigured(f"{name} cannot be stored and read back as it is: {why}")
