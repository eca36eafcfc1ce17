"""What travels on a workflow's queue. Messages outlive releases, so this is a stored format."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from convoy.core import jsontext
from convoy.core.errors import Malformed, NewerFormat
from convoy.core.keys import Key

FORMAT = 2
"""Of rows and messages alike. Raise it with any change that an earlier release would misread."""

TEST_OP = "convoy.test"
"""Travels a transaction's whole route, reports each hop, and changes nothing."""

Acknowledgment = Literal[
    "reached",  # it is stored with its key
    "not_reached",  # it names no key
    "received",  # its rule accepted it
    "not_received",  # it was rejected or skipped
]


class Reply(Struct, frozen=True, omit_defaults=True):
    """What a sender wants to hear about its transaction, and where."""

    correlation_id: str
    acknowledgments: tuple[Acknowledgment, ...] = ()
    ack_queue: str | None = None
    receive_by: float | None = None
    response_queue: str | None = None
    trace_route: bool = False


def is_behind(place: tuple[int, int], at: float, other: tuple[int, int], other_at: float) -> bool:
    """Whether one came later than another, on the queue of one source.

    Its numbers and its times rise together, and the numbers are finer. But a queue that is made
    again, as for a restore, numbers from 1 again.
    """
    return place > other if -1 <= at - other_at <= 1 else at > other_at


class Chain(NamedTuple):
    """Sends that have caused one another, with no pause."""

    root: str
    """The id of the first."""
    hops: int


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a send or a bounce comes from. No source sets it, so no producer can."""

    key: Key
    cause: str | None = None
    """The transaction there whose rule sent it, or that it is the bounce of."""
    if_rejected: "Transaction | None" = None
    chain: Chain | None = None
    refusal: str | None = None
    """Set in a bounce: why its send was refused."""

    @property
    def is_bounce(self) -> bool:
        return self.refusal is not None


class Transaction(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a producer sent for one key, with what the engine must know of it before any rule."""

    id: str
    op: str
    fields: Raw
    """All that the producer wrote, as a JSON object."""
    at: float
    place: tuple[int, int]
    """Its message's number on its source's queue, and its position in that message."""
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
    source: str = ""
    """The declared source whose queue it has its place in, if that is not the ledger."""
    verbatim: bool = False
    """Its fields are a foreign message's body, of which none means anything to the engine."""
    origin: Origin | None = None
    occasion: str = ""
    """Set by an operator's action that may run an id's rule twice, so that its sends are new."""
    submitted: bool = False
    """It is a submit or stands in the place of one, so its response is kept."""

    @property
    def has_bounce(self) -> bool:
        return self.origin is not None and self.origin.if_rejected is not None

    def came_after(self, other: "Transaction") -> bool:
        """Each queue numbers its own messages, so between two queues only the time can tell."""
        if self.source == other.source:
            return is_behind(self.place, self.at, other.place, other.at)
        return self.at > other.at

    def in_place_of(self, other: "Transaction") -> "Transaction":
        return replace(
            self,
            place=other.place,
            source=other.source,
            at=other.at,
            origin=self.origin or other.origin,
            occasion=other.occasion,
            submitted=self.submitted or other.submitted,
        )


class Send(Struct, frozen=True, array_like=True, gc=False):
    """A send or a bounce, as its sender keeps it."""

    to: Key
    transaction: Transaction


class Request(Struct, kw_only=True, omit_defaults=True, tag_field="type", tag=str.lower):
    """A message in a key's session. Any of them is safe to repeat."""

    format: int
    key: Key


class Pack(Request):
    """One key's transactions from one ledger message, in order."""

    transactions: list[Transaction]
    recovered: bool = False
    """They come from a dead-letter queue, so later ones may have overtaken them."""
    corrected: bool = False
    """They stand for what was unreadable, and have its place."""
    in_turn: bool = False
    """They are `recovered`, but nothing older is to follow. Only a later one can make them wait."""


class Wake(Request):
    """A wake-up: the message that is scheduled for the key's alarm."""

    token: int


class Sweep(Request):
    """The monitor batch asking the key to do whatever is due."""

    reason: str = "due"
    row: str | None = None
    """The index row that prompted it, to be deleted if the key does not refer to it. With
    none, it is an operator's or follows a deployment, and runs the monitor rules of every
    unfinished entity."""


class Notice(Request):
    """Asks for the negative acknowledgment of a transaction that has no key of its own."""

    id: str
    transaction: str
    reply: Reply
    reason: str


ActionKind = Literal[
    "retry", "skip", "replace", "correct", "dismiss", "move", "apply", "close", "erase", "rewind"
]


class Action(Request):
    """An operator's request. `convoy.core.ordering.actions` says what each kind needs."""

    id: str
    kind: ActionKind
    by: str
    target: str = ""
    """The blocker, parked item or to-do that it is meant for."""
    transaction: Transaction | None = None
    source: str | None = None
    destination: str | None = None


AnyRequest = Pack | Wake | Sweep | Notice | Action


class Bundle(Struct, tag_field="type", tag=str.lower):
    """What one message carries: in a lane, the requests of many keys.

    Under epoch 0, which is until a workflow first has lanes, a request travels bare.
    """

    format: int
    epoch: int
    """Of the route that it was sent under."""
    ordered: bool
    """Whether its packs have a place to keep, which those that were scheduled have not."""
    requests: list[AnyRequest]


def bundled(epoch: int, ordered: bool, requests: list[bytes]) -> bytes:
    """A bundle of requests that are already encoded."""
    return jsontext.encode(Bundle(FORMAT, epoch, ordered, [*map(Raw, requests)]))  # type: ignore[list-item]


class _Stamp(Struct):
    format: int


_T = TypeVar("_T")
_stamp = jsontext.reader(_Stamp)


def stamped_reader(kind: type[_T]) -> Callable[[bytes], _T]:
    """For a row or a message. It raises `NewerFormat` if a later release wrote that."""
    decode = jsontext.reader(kind)

    def read(data: bytes) -> _T:
        try:
            value = decode(data)
        except jsontext.DecodeError:
            _require_known(_stamp(data).format)
            raise
        _require_known(value.format)  # type: ignore[attr-defined]
        return value

    return read


def _require_known(found: int) -> None:
    if found > FORMAT:
        raise NewerFormat(f"found format {found}, and this release reads up to {FORMAT}; upgrade")


_body: Callable[[bytes], AnyRequest | Bundle] = stamped_reader(AnyRequest | Bundle)  # type: ignore[arg-type]


def decode_bundle(body: bytes) -> Bundle:
    """Any message of a workflow's queue."""
    found = _decode(body)
    return found if isinstance(found, Bundle) else Bundle(found.format, 0, True, [found])


def decode_request(body: bytes) -> AnyRequest:
    if isinstance(found := _decode(body), Bundle):
        raise Malformed("it is a bundle of requests, where one was expected")
    return found


def _decode(body: bytes) -> AnyRequest | Bundle:
    try:
        return _body(body)
    except (jsontext.DecodeError, ValueError, RecursionError):
        raise Malformed("not one of Convoy's own messages; send to the ledger queue") from None
