"""A source that an app declares, for messages that were not written with Convoy in mind.

Its function only translates. What it returns is read as a ledger is, so all that holds of a
ledger's transactions holds of a source's, through whichever door the message came.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from typing import Any

from msgspec.structs import replace

from convoy.core.define.fields import EXACT
from convoy.core.define.handler import routine_of
from convoy.core.errors import ConvoyError, Malformed, Misconfigured, Reject, described
from convoy.core.intake.feeds import Feed
from convoy.core.intake.incoming import Incoming
from convoy.core.intake.ledger import LedgerReader
from convoy.core.intake.source import LAST_NUMBER, Delivery, Unpacked, unreadable_message
from convoy.core.jsontext import Clash, NotANumber, show

Read = Callable[[Incoming], Mapping[str, Any] | Sequence[Mapping[str, Any]] | None]

_AS_PARSED = frozenset({str, int, bool, type(None), Clash, NotANumber})
"""The last two are flaws in the sender's JSON, which the ledger's reader judges."""


@dataclass(frozen=True)
class ForeignSource:
    name: str
    function: Read
    feed: Feed | None = None
    needs_session: bool = False
    """Whether its keys are session IDs, which no post and no line of a file has."""

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind(None)
        except TypeError:
            raise Misconfigured(f"The source {self.name} must take just the message") from None
        routine = routine_of(self.function)
        if inspect.iscoroutinefunction(routine) or inspect.isasyncgenfunction(routine):
            raise Misconfigured(
                f"The source {self.name} must be a plain `def`. It may be given a message many"
                " times and must answer alike, so leave other services to a rule or a handler."
            )
        if inspect.isgeneratorfunction(routine):
            raise Misconfigured(f"The source {self.name} must return a list, and not `yield`")

    def read(self, message: Incoming) -> list[dict[str, Any]]:
        """The message's transactions in the ledger's form, fit to be written as JSON.

        Raises the function's `Reject`, and `Malformed` with the cause of any other failure.
        """
        try:
            with localcontext(EXACT):
                found = self.function(message)
            items = () if found is None else found if isinstance(found, list | tuple) else (found,)
            return [self._transaction(item) for item in items]
        except (Reject, Malformed):
            raise
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, ConvoyError) else described(error)
            raise Malformed(f"the source {self.name} raised {cause}") from error

    def _transaction(self, item: object) -> dict[str, Any]:
        if not isinstance(item, Mapping):
            raise self._returned(f"{_kind(item)} as a transaction, which must be a dict")
        return self._object(item)

    def _object(self, given: Mapping[Any, Any]) -> dict[str, Any]:
        fields = dict(given)
        for name, value in fields.items():
            if not isinstance(name, str):
                raise self._returned(f"a field named {show(name)}, which is not text")
            if type(value) not in _AS_PARSED:
                fields[name] = self._value(value, name)
        return fields

    def _value(self, value: object, field: str) -> object:
        if type(value) in _AS_PARSED or (type(value) is Decimal and value.is_finite()):
            return value
        if isinstance(value, Mapping):
            return self._object(value)
        if isinstance(value, list | tuple):
            return [self._value(item, field) for item in value]
        if isinstance(value, str):  # as a StrEnum is
            return str.__str__(value)
        if isinstance(value, int):
            return int(value)
        why = "JSON cannot express"
        if isinstance(value, float):
            why = "may have lost digits; use message.json(), a Decimal or text"
        raise self._returned(f"{_kind(value)} in {show(field)}, which {why}")

    def _returned(self, what: str) -> Malformed:
        return Malformed(f"the source {self.name} returned {what}")


def _kind(value: object) -> str:
    return show(value) if isinstance(value, Decimal | None) else f"a {type(value).__name__}"


class SourceReader:
    """A declared source as the engine reads it: into each key's transactions, with their ids."""

    def __init__(self, source: ForeignSource, ledger: LedgerReader) -> None:
        self.name = source.name
        self.feed = source.feed
        self._source = source
        self._ledger = ledger

    def unpack(self, delivery: Delivery, origin: str | None = None) -> Unpacked:
        """Never raises. `origin` is that of an earlier message for which this one stands.

        A message is read whole or not at all. Were part of it sent on, mended code might put that
        part at another position, and so give it a second id.
        """
        # Its ReplyTo and CorrelationId are meant for somebody else.
        delivery = replace(delivery, reply_to=None, correlation_id=None)
        origin = origin or delivery.origin_in(self.name)
        message = Incoming(delivery.body, delivery.id, delivery.session, delivery.properties)
        try:
            unpacked = self._ledger.unpack_items(self._source.read(message), delivery, origin)
            for item in unpacked.unreadable:
                if item.key is None:
                    raise Malformed(f"the source {self.name} gave no key: {item.reason}")
        except (Malformed, Reject, TypeError, ValueError, RecursionError) as error:
            # The last three are the encoder's, as for a number of thousands of digits.
            kept = unreadable_message(delivery, str(error))
            return Unpacked({}, [kept._replace(id=origin, source=self.name)])
        # A post is numbered by its time, which says nothing of its place in the source's queue.
        numbering = self.name if delivery.number <= LAST_NUMBER else f"{self.name}/posts"
        for transactions in unpacked.transactions.values():
            transactions[:] = [replace(it, source=numbering) for it in transactions]
        return unpacked
