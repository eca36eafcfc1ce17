"""One item of a ledger as a `Transaction`: its id, op, number and what its sender asks to hear.

Nothing here refuses an item. What is wrong with it becomes its `flaw`, which travels to its key.
"""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from convoy.core import jsontext
from convoy.core.define.fields import Whole, identifier
from convoy.core.define.op import Op
from convoy.core.errors import Malformed
from convoy.core.intake.asks import ASKS, Asks
from convoy.core.intake.envelopes import ALIAS
from convoy.core.intake.source import Delivery
from convoy.core.jsontext import show
from convoy.core.spelling import others
from convoy.core.storage.messages import Transaction

BODY, FLAW = "convoy.body", "convoy.flaw"
"""Carry a foreign message to its handler as it is, and what is wrong with it."""
MAX_NESTING = 64
MAX_SEQUENCE = 10**12 - 1


class Numbering(Op):
    sequence: Whole | None = None
    end_of_sequence: bool = False


def identifier_in(fields: dict[str, Any], name: str) -> str:
    try:
        return identifier(fields[name])
    except KeyError:
        raise Malformed(f"{name} is missing") from None
    except ValueError as error:
        raise Malformed(f"{name} {error}") from None


def read_transaction(
    item: Any,
    fields: dict[str, Any],
    id: str,
    delivery: Delivery,
    position: int,
    needs_op: bool,
    flaw: str | None = None,
) -> Transaction:
    """Reads each part by itself, so that one flaw does not cost the id or the place in line."""
    flaws = [flaw] if flaw else []
    op, sequence, end, reply, alias, derived = "", None, False, None, None, True
    if ALIAS in fields:
        item = others(item, (ALIAS,))
        with suppress(Malformed):
            alias = identifier_in(fields, ALIAS)
    if "id" in fields:
        if type(fields["id"]) is Decimal:
            alias = id  # format 1 could not read `7.0`, and may have kept it under this one
        try:
            id, derived = identifier_in(fields, "id"), False
        except Malformed as error:
            flaws.append(str(error))
    try:
        op = identifier_in(fields, "op") if needs_op or "op" in fields else ""
    except Malformed as error:
        flaws.append(str(error))
    if "sequence" in fields or "endOfSequence" in fields:
        try:
            sequence = _sequence(fields)
            end = _is_end(fields)
        except Malformed as error:
            flaws.append(str(error))
    if delivery.reply_to or not ASKS.keys().isdisjoint(fields):
        try:
            reply = Asks.read(item if fields else {}).reply(
                id, delivery.reply_to, delivery.correlation_id
            )
        except Malformed as error:
            flaws.append(str(error))
    body, flaw = encode_item(item)
    place = (delivery.number, position)
    if flaws:
        flaw = "; ".join(dict.fromkeys([*flaws, flaw] if flaw else flaws))
    return Transaction(
        id, op, Raw(body), delivery.at, place, sequence, end, flaw, reply, False, derived, alias
    )


def without_its_id(transaction: Transaction, derived_id: str) -> Transaction:
    flaw = f"id {show(transaction.id)} has a form that is reserved for rules' sends"
    return replace(transaction, id=derived_id, derived=True, alias=None, flaw=flaw)


def read_verbatim(
    item: dict[str, Any], fields: dict[str, Any], id: str, delivery: Delivery, position: int
) -> Transaction:
    """The engine reads what is round the body, and nothing in it."""
    body, flaw = item[BODY], str(item[FLAW]) if item.get(FLAW) else None
    if type(body) is not dict:
        body, flaw = {BODY: body}, f"{BODY} is not a JSON object"
    fields = {"id": fields["id"]} if "id" in fields else {}
    delivery = replace(delivery, reply_to=None)
    return replace(
        read_transaction(body, fields, id, delivery, position, False, flaw), verbatim=True
    )


def without_bad_numbering(fields: dict[str, Any]) -> dict[str, Any]:
    try:
        _sequence(fields)
        _is_end(fields)
    except Malformed:
        return others(fields, ("sequence", "endOfSequence"))
    return fields


def _is_end(fields: dict[str, Any]) -> bool:
    return "endOfSequence" in fields and Numbering.read(fields).end_of_sequence


def _sequence(fields: dict[str, Any]) -> int | None:
    sequence = fields.get("sequence")
    if type(sequence) is not int:
        sequence = Numbering.read({"sequence": sequence}).sequence
    if sequence is not None and not 1 <= sequence <= MAX_SEQUENCE:
        raise Malformed(f"sequence {show(sequence)} is not between 1 and {MAX_SEQUENCE:,}")
    return sequence


def encode_item(item: Any) -> tuple[bytes, str | None]:
    """The item as JSON that any reader can take, and the flaw that it has, if any."""
    try:
        body = jsontext.strict.encode(item)
    except Malformed as clash:
        flaw = str(clash)
    except UnicodeEncodeError:
        flaw = "it holds half a surrogate pair, which is not valid Unicode"
    else:
        is_shallow = (
            len(body) <= 2 * MAX_NESTING or body.count(b"[") + body.count(b"{") <= MAX_NESTING
        )
        if is_shallow or nesting(item) <= MAX_NESTING:
            return body, None
        flaw = f"it is nested over {MAX_NESTING} levels deep"
    return jsontext.write({"text": jsontext.write(item).decode()}), flaw


def nesting(item: Any) -> int:
    depth, level = 0, [item]
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [v for value in level for v in (value.values() if type(value) is dict else value)]
    return depth
