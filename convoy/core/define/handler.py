"""A handler: a workflow with no lifecycle, whose one op is a call of a plain function."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from convoy.core import jsontext
from convoy.core.define import content
from convoy.core.define.op import Op, malformed, read
from convoy.core.define.workflow import (
    LEDGER_FIELDS,
    HandlerOptions,
    OpDefinition,
    Parsed,
    Workflow,
    can_hold_key,
)
from convoy.core.errors import Misconfigured
from convoy.core.jsontext import show
from convoy.core.spelling import fold, others
from convoy.core.storage.messages import Transaction

DEFAULT_KEY = "key"
_CALL = "call"
_JSONPATH = re.compile(r"^\$\.|\[\d+\]")


class Handler(Workflow[Any]):
    """It takes every transaction of its keys, whatever its `op`, which may be left out."""

    needs_op = False
    is_source = False
    """Whether it takes foreign messages, with its keys and ids at these paths in their bodies."""
    key_path: str | None = None
    id_path: str | None = None

    def __init__(self, name: str, key: str, function: Callable[..., Any], **options: Any) -> None:
        if unknown := options.keys() - HandlerOptions.__optional_keys__:
            raise Misconfigured(f"A handler has no option {min(unknown)!r}")
        self.concurrency = options.pop("concurrency", None)
        ignore_case = options.pop("ignore_case", False)
        if type(ignore_case) is not bool:
            raise Misconfigured(f"`ignore_case` of {name} must be True or False")
        super().__init__(name, key, (), **options)
        self.ignores_case = ignore_case
        parameters = [*inspect.signature(function).parameters]
        if len(parameters) != 2:
            raise Misconfigured(f"The handler {name} must take the message's body and the context")
        target = routine_of(function)
        self.is_async = inspect.iscoroutinefunction(target)
        body = get_type_hints(target, include_extras=True).get(parameters[0], dict)
        self._model = body if isinstance(body, type) and issubclass(body, BaseModel) else None
        self._adapter = None if self._model or _is_plain_dict(body) else _adapter(name, body)
        self.ops[_CALL] = OpDefinition(_CALL, function, self._model or Op, (), False, _CALL)

    @classmethod
    def of_foreign(
        cls,
        name: str,
        key: str | None,
        id: str | None,
        function: Callable[..., Any],
        **options: Any,
    ) -> Self:
        """The ledger can still feed it: by the field `key` names, if that is a ledger's field."""
        for option, path in (("key", key), ("id", id)):
            if path is not None and not _is_path(path):
                raise Misconfigured(
                    f"`{option}` of {name} must be a path such as lines.0.id, not {show(path)}"
                )
        field = key if key and "." not in key and can_hold_key(key) else DEFAULT_KEY
        handler = cls(name, field, function, **{"ignore_case": key is None, **options})
        handler.is_source, handler.key_path, handler.id_path = True, key, id
        return handler

    def _check_lifecycles(self) -> None:
        """It has none."""

    def op(self, **options: Any) -> Any:
        raise Misconfigured(f"{self.name} is a handler, which takes all ops in its one function")

    def find_op(self, op: str) -> OpDefinition:
        return self.ops[_CALL]

    def parse(
        self, transaction: Transaction, *, operator: bool = False, from_rule: bool = False
    ) -> Parsed:
        if operator:
            return Parsed("", flaw=f"{self.name} is a handler, and has no operator ops")
        return super().parse(transaction)

    def _read(self, transaction: Transaction, definition: OpDefinition) -> Parsed:
        body: Any
        stated: Any
        if self._model and not transaction.verbatim:
            stated = body = self.fields_of(transaction, self._model)
        elif self._model:
            stated = body = read(self._model, jsontext.decode_exactly(transaction.fields))
        else:
            stated = body = jsontext.decode_exactly(transaction.fields)
            if not transaction.verbatim:
                self.check_strays(transaction, Op)
                # How it is addressed and numbered is no part of what it says.
                stated = others(body, (*LEDGER_FIELDS, self.key))
                if transaction.derived:  # as when an operator's correction leaves it out
                    body = {"id": transaction.id, **others(body, ("id",))}
                elif transaction.origin:
                    body = {"id": transaction.id, **body}
            try:
                body = self._adapter.validate_python(body) if self._adapter else body
            except ValidationError as error:
                raise malformed(error) from None
        return Parsed(
            content.fingerprint(fold(transaction.op), stated, transaction.fields), definition, body
        )


def _is_path(path: object) -> bool:
    """JSONPath would find nothing, and so make every message unreadable."""
    return isinstance(path, str) and all(path.split(".")) and not _JSONPATH.search(path)


def value_at(body: Any, path: str) -> Any:
    """What lies at a dotted path, in which a number picks from a list. None if it is empty."""
    for name in path.split("."):
        if type(body) is list and name.isdecimal() and int(name) < len(body):
            body = body[int(name)]
        else:
            body = body.get(name) if type(body) is dict else None
    return None if body == "" else body


def routine_of(function: Any) -> Any:
    """What a partial or a callable object comes to call."""
    if isinstance(function, partial):
        return routine_of(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


def _is_plain_dict(annotation: Any) -> bool:
    return annotation in (dict, Any, object, Mapping, dict[str, Any], Mapping[str, Any])


def _adapter(name: str, annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        raise Misconfigured(
            f"The first parameter of the handler {name} must be a dict or a pydantic model"
        ) from None
