"""A transaction's journal: that its effects have begun, and what its steps returned.

It is kept under the transaction's id until that applies, so it serves every later attempt, and a
correction too.
"""

from collections.abc import Container
from decimal import Decimal
from math import isfinite
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from convoy.core import ids, jsontext
from convoy.core.errors import Hopeless
from convoy.core.http import HttpReply
from convoy.core.storage import entries
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import Journal, Stepped

MAX_RESULT_BYTES = 200_000
"""Of all of one transaction's steps."""

_BYTES_PER_STEP = 200  # its times and marks, here and in the history
_MOST_REQUESTS = 200
_journal = jsontext.reader(Journal)


async def read(state: KeyState, id: str) -> Journal | None:
    if not state.head.has_journals:
        return None
    raw = await state.payloads.get(entries.journal(ids.normal(id)))
    return _journal(raw) if raw else None


def write(state: KeyState, id: str, journal: Journal | None) -> None:
    name = entries.journal(ids.normal(id))
    if journal is not None:
        state.head.has_journals = True
        state.payloads.put(name, journal)
    elif state.head.has_journals:
        state.payloads.delete(name)


def tell(state: KeyState, id: str, journal: Journal) -> Journal:
    """Put in the history each step that it lacks."""
    for name, run in journal.steps.items():
        if not run.told:
            state.record(Stepped(run.at, id, name, run.done))
    steps = {name: replace(run, told=True) for name, run in journal.steps.items()}
    return replace(journal, steps=steps)


def note_requests(journal: Journal, sent: dict[str, str]) -> Journal:
    requests = [*(journal.requests | sent).items()][:_MOST_REQUESTS]
    return replace(journal, requests=dict(requests))


def hand_over(
    journal: Journal, request: str, heir: str, in_use: Container[str]
) -> tuple[Journal, str]:
    """The key for a step's request, which would by itself be `heir`.

    A deploy that wraps a held transaction's call in a step must not have it sent as new. So the
    first step to make a request that an earlier attempt made outside any takes over its key.
    """
    for wanted in (heir, request):
        for key, holder in journal.requests.items():
            if holder == wanted and key not in in_use:
                return replace(journal, requests={**journal.requests, key: heir}), key
    return journal, heir


async def doubt(state: KeyState, id: str, refusal: str) -> str | None:
    """Why a transaction that the engine would reject needs a person instead, if it does."""
    if (journal := await read(state, id)) is None:
        return None
    write(state, id, tell(state, id, journal))
    steps = ", ".join(map(repr, journal.steps))
    return f"{refusal}, but its effects have begun" + (f", with the steps {steps}" if steps else "")


# A result comes back as it was given. Floats are written with an `e`, and decimals never are.


def pack(name: str, result: Any, journal: Journal) -> Raw:
    try:
        data = jsontext.encode(_plain(result))
    except (TypeError, ValueError, RecursionError) as error:
        raise Hopeless(f"the result of step {name!r} is not JSON: {error}") from None
    size = len(data) + sum(
        2 * len(n) + len(r.result) + _BYTES_PER_STEP for n, r in journal.steps.items()
    )
    if size > MAX_RESULT_BYTES:
        raise Hopeless(
            f"with step {name!r}, {len(journal.steps):,} steps take {size:,} bytes, and the limit"
            f" is {MAX_RESULT_BYTES:,}; use fewer, and return only what the rule needs"
        )
    return Raw(data)


def unpack(result: Raw) -> Any:
    return _results(result)


_results = jsontext.reader_of_numbers(lambda text: float(text) if "e" in text else Decimal(text))


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict) and all(type(name) is str for name in value):
        return {name: _plain(item) for name, item in value.items()}
    if type(value) is float and isfinite(value):
        return Raw(f"{value:.17e}".encode())
    if type(value) is Decimal and value.is_finite():
        text = str(value).upper()
        return Raw((text if "." in text or "E" in text else f"{text}E+0").encode())
    if isinstance(value, dict):
        raise TypeError("it has a dict whose keys are not all text")
    if isinstance(value, HttpReply):
        raise TypeError("it holds an HttpReply; return `reply.raise_for_status().json()`")
    if isinstance(value, float | Decimal):
        raise TypeError(f"it holds {value}")
    raise TypeError(f"it holds a {type(value).__name__}")
