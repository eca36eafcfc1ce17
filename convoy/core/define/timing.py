"""A fingerprint of all that decides when a workflow's idle entities are next due.

An entity keeps the deadline that its rules last set, so when this changes, they must run again. A
wait can be a constant, a function or a setting. So the fingerprint covers the app's own code and
values that the timed rules can reach, and each setting that any of those names. It may change
needlessly, as with a new Python, which costs one sweep.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

from pydantic import BaseModel

from convoy.core.define.lifecycle import Lifecycle, Reusable
from convoy.core.keys import digest

_VALUES = (str, bytes, int, float, Decimal, timedelta, date, time, Enum, type(None))


def fingerprint(lifecycles: Iterable[Lifecycle], settings: Mapping[str, str]) -> str:
    values = [value for it in lifecycles for value in _Reach(it).values()]
    names = {it.upper() for it in values if isinstance(it, str)}
    stems = tuple(it for it in names if it.endswith("_") and it.strip("_"))  # as of an f-string
    named = [it for it in settings if it.upper() in names or it.upper().startswith(stems)]
    return digest(ascii((values, [(it, settings[it]) for it in sorted(named)])).encode())


class _Reach:
    """What one lifecycle's timing depends on."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._package = lifecycle.entity.__module__.partition(".")[0]

    def values(self) -> Iterator[object]:
        pending, seen = [*self._roots()], {}
        while pending:
            if issubclass(type(it := pending.pop()), _VALUES):
                yield it
            elif id(it) not in seen:
                seen[id(it)] = it  # kept, so that its id is not used again
                with suppress(Exception):  # it may be anything, such as a proxy that is not bound
                    pending += self._parts(it)

    def _roots(self) -> Iterator[object]:
        lifecycle = self._lifecycle
        for name, state in lifecycle.states.items():
            if state.final or state.needs_batch:  # each batch runs whatever rules it then has
                yield name, state.final
            elif state.monitor:
                yield name, state.monitor, lifecycle.entity, lifecycle.migrations

    def _parts(self, it: object) -> Iterable[object]:
        match it:
            case list() | tuple():
                return it
            case set() | frozenset():
                return sorted(it, key=repr)
            case dict():
                return [*it, *it.values()]
            case tzinfo():
                return [str(it)]
            case Reusable():
                return [it.rule]
            case FunctionType():
                return self._used_by(it)
            case CodeType():
                return [it.co_code, *it.co_names, *it.co_consts]
            case MethodType():
                return [it.__func__, it.__self__]
            case partial():
                return [it.func, it.args, it.keywords]
            case property():
                return [it.fget]
            case type():
                return self._declared_by(it)
        if self._is_own(type(it).__module__):
            return [type(it), getattr(it, "__dict__", None), *_slots(it)]
        return [getattr(it, "__wrapped__", None)] if _is_wrapper(it) else []

    def _used_by(self, function: FunctionType) -> Iterator[object]:
        for cell in function.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # it was never assigned
                continue
        if not self._is_own(function.__globals__.get("__name__")):
            return
        yield function.__code__, function.__defaults__, function.__kwdefaults__
        names, scopes = [*_names_in(function.__code__)], [function.__globals__]
        for scope in scopes:
            for found in (scope[name] for name in names if name in scope):
                if not isinstance(found, ModuleType):
                    yield found
                elif self._is_own(found.__name__) and all(vars(found) is not it for it in scopes):
                    scopes.append(vars(found))

    def _declared_by(self, kind: type) -> Iterator[object]:
        for base in kind.__mro__:
            if self._is_own(base.__module__):
                yield [
                    it for name, it in vars(base).items() if name == "__call__" or "__" not in name
                ]
        if issubclass(kind, BaseModel) and self._is_own(kind.__module__):
            yield [
                (name, it.validation_alias, it.default) for name, it in kind.model_fields.items()
            ]

    def _is_own(self, module: str | None) -> bool:
        """Whether it is the app's, and no library's."""
        package = (module or "").partition(".")[0]
        if package == "convoy" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package == self._package or "-packages" not in file


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _slots(it: object) -> list[object]:
    return [getattr(it, name, None) for name in getattr(type(it), "__slots__", ())]


def _is_wrapper(it: object) -> bool:
    """As `functools.cache` makes. Other objects may answer to any name, without end."""
    return isinstance(it, staticmethod | classmethod) or type(it).__module__ == "functools"
