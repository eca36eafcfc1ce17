"""What travels on a workflow's queue. Messages outlive releases, so this is a stored format."""

from typing import Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from convoy.core.errors import Malformed, NewerFormat
from convoy.core.keys import Key

FORMAT = 2
"""Of rows and messages alike. Raise it with any change that an earlier release would misread."""

Acknowledgment = Literal["reached", "not_reached", "received", "not_received"]


class Reply(Struct, frozen=True, omit_defaults=True):
    """What a sender wants to hear about its transaction, and where."""

    correlation_id: str
    acknowledgments: tuple[Acknowledgment, ...] = ()
    ack_queue: str | None = None
    receive_by: float | None = None
    response_queue: str | None = None
    trace_route: bool = False


class Transaction(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    op: str
    fields: Raw
    """All that the producer wrote, as a JSON object."""
    at: float
    place: tuple[int, int]
    """Its message's number on the ledger queue, and its position in that message."""
    sequence: int | None = None
    end: bool = False
    flaw: str | None = None
    """Why it is malformed whatever its op may declare."""
    reply: Reply | None = None
    overtaken: bool = False
    """It has its turn after later ones: it was dead-lettered, corrected or set aside."""
    derived: bool = False
    """It came with no id, and has one from its message."""
    alias: str | None = None
    """Another id under which it may have come before."""
    strays: tuple[tuple[str, str], ...] = ()
    """Fields that make it malformed unless its op declares them, each with its likely meaning."""


class Request(Struct, kw_only=True, omit_defaults=True, tag_field="type", tag=str.lower):
    format: int
    key: Key


class Pack(Request):
    """One key's transactions from one ledger message, in order."""

    transactions: list[Transaction]
    recovered: bool = False
    """They come from a dead-letter queue, so later ones may have overtaken them."""
    corrected: bool = False
    """They stand for what was unreadable, and have its place."""


class Wake(Request):
    """The key's alarm going off."""

    token: int


class Sweep(Request):
    """The monitor batch asking the key to do whatever is due."""

    reason: str = "due"
    row: str | None = None
    """The index row that prompted it, to be deleted if the key does not refer to it. With
    none, it is an operator's, and runs the monitor rules of every unfinished entity."""


class Notice(Request):
    """Asks for the negative acknowledgment of a transaction that has no key of its own."""

    id: str
    transaction: str
    reply: Reply
    reason: str


ActionKind = Literal[
    "retry", "skip", "replace", "correct", "dismiss", "move", "apply", "close", "erase"
]


class Action(Request):
    """An operator's request. `convoy.core.actions` says what each kind needs."""

    id: str
    kind: ActionKind
    by: str
    target: str = ""
    """The blocker, parked item or to-do that it is meant for."""
    transaction: Transaction | None = None
    source: str | None = None
    destination: str | None = None


AnyRequest = Pack | Wake | Sweep | Notice | Action


class _Stamp(Struct):
    format: int


_T = TypeVar("_T")
_stamps = msgspec.json.Decoder(_Stamp)
_requests: msgspec.json.Decoder[AnyRequest] = msgspec.json.Decoder(AnyRequest)
encode = msgspec.json.Encoder().encode


def decode_stamped(decoder: msgspec.json.Decoder[_T], data: bytes) -> _T:
    """Decode a row or message, unless a later release wrote it."""
    found = _stamps.decode(data).format
    if found > FORMAT:
        raise NewerFormat(f"found format {found}, and this release reads up to {FORMAT}; upgrade")
    return decoder.decode(data)


def decode_request(body: bytes) -> AnyRequest:
    try:
        return decode_stamped(_requests, body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise Malformed("not one of Convoy's own messages; send to the ledger queue") from None
