"""All of Convoy's JSON, which is of two kinds.

Others' JSON is read by `parse`, without losing a digit or a field: fractions become decimals, and
what JSON forbids is kept for the reader to refuse by name. `write` gives it back as it came.

Convoy's own records are written by `encode` and read by a `reader` of their type. They are known to
be sound, so this is many times faster.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from types import UnionType
from typing import Any, TypeVar, overload

import msgspec

from convoy.core.errors import Malformed

_LONGEST_INT = 4300  # int() and msgspec refuse a longer one, so it is kept as text

_may_be_unfit = re.compile(rb"null|NaN|Infinity").search

_T = TypeVar("_T")
Reader = Callable[[bytes | msgspec.Raw], _T]
DecodeError = msgspec.DecodeError
UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)
"""What a row raises that is not as it was written."""

# Convoy's own

encode = msgspec.json.Encoder().encode
"""Decimals become text."""
encode_sorted = msgspec.json.Encoder(order="deterministic", enc_hook=str).encode
encode_for_clients = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
decode = msgspec.json.Decoder().decode
decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


@overload
def reader(kind: type[_T]) -> Reader[_T]: ...
@overload
def reader(kind: UnionType) -> Reader[Any]: ...
def reader(kind: Any) -> Reader[Any]:
    return msgspec.json.Decoder(kind).decode


def reader_of_numbers(fraction: Callable[[str], Any]) -> Reader[Any]:
    return msgspec.json.Decoder(float_hook=fraction).decode


# Others'


def show(value: object) -> str:
    """A value as it may appear in a message: short, and with no control characters."""
    if isinstance(value, bool):
        return str(value).lower()
    text = str(value) if isinstance(value, Decimal) else repr(value)
    return text if len(text) <= 80 else text[:79] + "…"


class NotANumber:
    """`NaN` or `Infinity`, which JSON forbids and some producers write."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


class Clash:
    """Stands for the value of a field that was given twice, differently."""

    def __init__(self, name: str, first: Any, second: Any) -> None:
        self.name, self.first, self.second = name, first, second

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Clash) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"is given twice, as {show(self.first)} and as {show(self.second)}"

    def error(self) -> Malformed:
        plain = self.name.isidentifier() and len(self.name) <= 80
        return Malformed(f"{self.name if plain else show(self.name)} {self}")


def merged(name: str, first: Any, second: Any) -> Any:
    """What a field that is given twice comes to. A null says nothing, and `"42"` is `42`."""
    if first is None or second is None:
        return second if first is None else first
    numbers = {type(first), type(second)} <= {int, Decimal}
    agree = first == second if numbers else str(first) == str(second)
    return first if agree else Clash(name, first, second)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    fields = {}
    for name, value in pairs:
        fields[name] = merged(name, fields.get(name), value)
    return fields


_OPTIONS: dict[str, Any] = {
    "object_pairs_hook": _object,
    "parse_float": Decimal,
    "parse_int": lambda digits: int(digits) if len(digits) <= _LONGEST_INT else digits,
    "parse_constant": NotANumber,
}
decoder = json.JSONDecoder(**_OPTIONS)


def _as_valid(value: object) -> str:
    if isinstance(value, Clash):
        raise value.error()
    if isinstance(value, NotANumber):
        return value.text
    raise TypeError(f"JSON cannot express a {type(value).__name__}")


def _as_written(value: object) -> msgspec.Raw:
    if isinstance(value, Clash):  # its name has just been written, so this makes two members
        return msgspec.Raw(b"%b,%b:%b" % tuple(map(write, (value.first, value.name, value.second))))
    return msgspec.Raw(_as_valid(value).encode())


_faithful = msgspec.json.Encoder(decimal_format="number", enc_hook=_as_written)
strict = msgspec.json.Encoder(decimal_format="number", enc_hook=_as_valid)
"""Writes valid JSON only: NaN becomes text, and a `Clash` or half a surrogate pair raises."""


def parse(body: bytes | str) -> Any:
    """Flaws and all: the result may hold a `Clash` or a `NotANumber`."""
    if type(body) is bytes and (found := parse_if_sound([body])):
        return found[0]
    return _parse(body, _OPTIONS)


def parse_if_sound(documents: list[bytes]) -> list[Any] | None:
    """None if any of them may have a flaw.

    msgspec is far faster, but keeps only the last of a name that is given twice. Each member has a
    colon, so none was lost if they are all still there. (An escaped one would add one.)
    """
    if b"\\u003" not in (text := b"".join(documents)):
        with suppress(ValueError, ArithmeticError, RecursionError):
            if encode(values := [*map(decode_exactly, documents)]).count(b":") == text.count(b":"):
                return values
    return None


def parse_unambiguous(body: bytes | str) -> Any:
    """For values that go straight to a rule, which must never meet a `Clash`."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = _object(pairs)
        for value in fields.values():
            if type(value) is Clash:
                raise value.error()
        return fields

    if type(body) is bytes and (found := parse_if_sound([body])):
        return found[0]
    return _parse(body, _OPTIONS | {"object_pairs_hook": checked})


def _parse(body: bytes | str, options: dict[str, Any]) -> Any:
    try:
        return json.loads(body, **options)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise Malformed(explain(error)) from None


def explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    if isinstance(error, ArithmeticError):
        return "a number's exponent is out of range"
    return f"not JSON: {error}"


def encode_given(value: Any, encode: Callable[[Any], bytes] = encode) -> bytes:
    """For a caller's own values. A NaN or an infinity would become null, or text."""
    if _may_be_unfit(text := encode(value)) and not is_finite(value):
        raise Malformed("a value holds NaN or infinity, which JSON cannot express")
    return text


def is_finite(value: Any) -> bool:
    """False if a float or a decimal anywhere in it is NaN or infinite."""

    def check(it: Any) -> bool:
        if isinstance(it, dict | list | tuple):
            return all(map(check, it.values() if isinstance(it, dict) else it))
        if isinstance(it, Decimal):
            return it.is_finite()
        return not isinstance(it, float) or math.isfinite(it)

    return check(msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=_as_float_or_none))


def _as_float_or_none(value: object) -> float | None:
    return float(value) if isinstance(value, float) else None  # NumPy's is a subclass


def write_given(value: Any) -> bytes:
    """For a caller's own transaction. Raises `Malformed` for all that JSON cannot express."""
    try:
        return encode_given(value, write)
    except RecursionError as error:
        raise Malformed(explain(error)) from None
    except (AttributeError, TypeError, ValueError):
        raise Malformed("it holds a value that JSON cannot express") from None


def write(value: Any) -> bytes:
    """JSON that `parse` reads back as `value`, flaws included."""
    try:
        return _faithful.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, default=str).encode()
