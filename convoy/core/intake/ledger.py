"""The ledger format: from a producer's message to each key's transactions, in order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from convoy.core import ids, jsontext
from convoy.core.define.handler import Handler, value_at
from convoy.core.define.op import declared
from convoy.core.define.workflow import Workflow
from convoy.core.errors import Malformed
from convoy.core.intake.asks import ASKS
from convoy.core.intake.envelopes import ALIAS, MAX_LEDGER_BYTES, Ambiguous, Shape, entries
from convoy.core.intake.plain import PlainReader
from convoy.core.intake.source import Delivery, Unpacked, Unreadable, unreadable_message
from convoy.core.intake.strays import strays
from convoy.core.intake.transactions import (
    BODY,
    encode_item,
    identifier_in,
    read_transaction,
    read_verbatim,
    without_bad_numbering,
    without_its_id,
)
from convoy.core.jsontext import show
from convoy.core.keys import NOTICES, Key, digest
from convoy.core.spelling import fold, others, pick_filled
from convoy.core.storage.messages import Transaction

LEDGER_QUEUE = "ledger"
MAX_TRANSACTION_BYTES = 250_000  # leaves room for an envelope in a 256 KB message
MAX_LEDGER_TRANSACTIONS = 200_000
_FIELDS_NAMED = 12
_KEPT_APART = 10  # more keyless transactions in one message are kept as one, with one to-do


class LedgerReader:
    """The built-in source, which reads the ledger queue and whatever the others return."""

    name = LEDGER_QUEUE

    def __init__(self, workflows: Sequence[Workflow]) -> None:
        self.workflows = {workflow.name: workflow for workflow in workflows}
        self._workflows = workflows
        self._by_name = {fold(workflow.name): workflow for workflow in workflows}
        self._handlers = {it.name: it for it in workflows if isinstance(it, Handler)}
        self._ranked = {it.name for it in workflows if it.order}
        self._key_fields = list(dict.fromkeys(workflow.key for workflow in workflows))
        self._names = (
            *("id", "op", "workflow", "customerId", "sequence", "endOfSequence"),
            *self._key_fields,
            *ASKS,
            ALIAS,
        )
        self._plain = PlainReader(workflows, (*self._names, BODY))

    def unpack(self, delivery: Delivery) -> Unpacked:
        """Never raises: whatever cannot be read comes back as unreadable."""
        try:
            if len(delivery.body) > MAX_LEDGER_BYTES:
                raise Malformed(f"it is over {MAX_LEDGER_BYTES:,} bytes")
            document = jsontext.parse(delivery.body)
            try:
                items = entries(document, self.shape_of)
            except Ambiguous as doubt:  # it names a key, so it can hold that key
                return self.unpack_items([document], delivery, delivery.origin, str(doubt))
            return self.unpack_items(items, delivery, delivery.origin)
        except Malformed as error:
            return Unpacked({}, [unreadable_message(delivery, str(error))])
        except RecursionError as error:
            return Unpacked({}, [unreadable_message(delivery, jsontext.explain(error))])

    def shape_of(self, outer: dict[str, Any]) -> Shape:
        """It is an envelope only if it could not be a transaction: it lacks a key or a field."""
        try:
            fields = pick_filled(outer, self._names)
            workflow = self._workflow(outer, fields)
        except Malformed:
            return "envelope"
        if workflow.key not in fields or (workflow.needs_op and "op" not in fields):
            return "envelope"
        if (definition := workflow.find_op(str(fields.get("op")))) is None:
            return "either"
        if declared(definition.fields).has("transactions"):
            return "transaction"
        return "either" if declared(definition.fields).are_in(outer) else "envelope"

    def unpack_items(
        self, items: list[Any], delivery: Delivery, origin: str, flaw: str | None = None
    ) -> Unpacked:
        """Those with no id get one from `origin` and their position. Raises `Malformed`."""
        if len(items) > MAX_LEDGER_TRANSACTIONS:
            raise Malformed(f"it has over {MAX_LEDGER_TRANSACTIONS:,} transactions")
        unpacked, keyless = Unpacked(defaultdict(list), []), []
        may_be_plain, at, number = not (flaw or delivery.reply_to), delivery.at, delivery.number
        for position, item in enumerate(items):
            if may_be_plain and type(item) is dict and (plain := self._plain.read(item)):
                (id, op, key), (body, unfit) = plain, encode_item(item)
                transaction = Transaction(id, op, Raw(body), at, (number, position), flaw=unfit)
            else:
                found = self._read(item, f"{origin}-{position}", delivery, position, flaw)
                if isinstance(found, Unreadable):
                    keyless.append(found)
                    continue
                key, transaction = found
                if ids.is_sent(transaction.id) or ids.is_sent(transaction.alias or ""):
                    transaction = without_its_id(transaction, f"{origin}-{position}")
            if len(transaction.fields) > MAX_TRANSACTION_BYTES:
                kept, transaction = _too_large(key, transaction)
                unpacked.unreadable.append(kept)
            unpacked.transactions[key].append(transaction)
        unpacked.unreadable.extend(keyless if len(keyless) <= _KEPT_APART else [_as_one(keyless)])
        return unpacked

    def _read(
        self, item: Any, derived_id: str, delivery: Delivery, position: int, flaw: str | None
    ) -> tuple[Key, Transaction] | Unreadable:
        fields = pick_filled(item, self._names) if type(item) is dict else {}
        try:
            key = self._key(item, fields)
        except Malformed as error:
            lost = read_transaction(item, fields, derived_id, delivery, position, False, flaw)
            return Unreadable(derived_id, jsontext.write(item), str(error), None, (lost,))
        needs_op, fields = key.workflow not in self._handlers, self._heeded(key, fields)
        if needs_op or BODY not in item:
            transaction = read_transaction(
                item, fields, derived_id, delivery, position, needs_op, flaw
            )
        else:
            transaction = read_verbatim(item, fields, derived_id, delivery, position)
        given_id = transaction.id if "id" in fields else None
        if found := strays(item, given_id, "sequence" in fields):
            unclaimed = (it for it in found if others({it[0]: None}, self._names))
            transaction = replace(transaction, strays=tuple(unclaimed))
        return key, transaction

    def addressed(self, item: dict[str, Any]) -> tuple[Key, Transaction]:
        """A transaction that a rule wrote, which is yet to get its id and its place."""
        found = self._read(item, "", Delivery(b"", "", None, 0, 0), 0, None)
        if isinstance(found, Unreadable):
            raise Malformed(found.reason)
        return found[0], replace(found[1], derived=False, alias=None, strays=())

    def correction(self, key: Key, item: Any, id: str, now: float) -> Transaction:
        """A transaction that an operator wrote. It needs no key, and `id` serves if it has none."""
        if type(item) is not dict:
            raise Malformed(f"a transaction is a JSON object, and this is {show(item)}")
        needs_op, delivery = key.workflow not in self._handlers, Delivery(b"", id, "", 0, now)
        if not needs_op and self._handlers[key.workflow].is_source:
            transaction = read_verbatim({BODY: item}, {}, id, delivery, 0)
        else:
            if not needs_op:  # a handler is given the whole body, and may read its key from it
                own = self._fields_of(key)
                lacking = others(own, tuple(pick_filled(item, tuple(own))))
                item = item | {name: value for name, value in lacking.items() if value}
            fields = self._heeded(key, pick_filled(item, self._names))
            transaction = read_transaction(item, fields, id, delivery, 0, needs_op)
        if len(transaction.fields) > MAX_TRANSACTION_BYTES:
            raise Malformed(f"the transaction is over {MAX_TRANSACTION_BYTES:,} bytes")
        return transaction

    def check_meant_for(self, key: Key, item: dict[str, Any]) -> None:
        """A correction that names another key was pasted in the wrong place."""
        fields, own = pick_filled(item, self._names), self._fields_of(key)
        if (handler := self._handlers.get(key.workflow)) and handler.is_source:
            own = {handler.key_path: key.id} if handler.key_path else {}
            fields = {path: value_at(item, path) for path in own}
        for name, value in own.items():
            if fields.get(name) is not None and identifier_in(fields, name) != value:
                raise Malformed(f"its {name} is {show(fields[name])}, so it is not meant for {key}")

    def _heeded(self, key: Key, fields: dict[str, Any]) -> dict[str, Any]:
        """Under `order_by`, `sequence` only fills old gaps, so an invalid one is no flaw."""
        return without_bad_numbering(fields) if key.workflow in self._ranked else fields

    def _fields_of(self, key: Key) -> dict[str, str]:
        workflow = self.workflows[key.workflow]
        customer = {"customerId": key.customer} if workflow.per_customer else {}
        return {workflow.key: key.id, **customer}

    def _key(self, item: Any, fields: dict[str, Any]) -> Key:
        if type(item) is not dict:
            raise Malformed(f"a transaction is a JSON object, and this is {show(item)}")
        workflow = self._workflow(item, fields)
        has_customer = workflow.per_customer and "customerId" in fields
        customer = identifier_in(fields, "customerId") if has_customer else ""
        if workflow.key not in fields:
            raise _keyless(item, [workflow.key])
        if (id := workflow.key_id(identifier_in(fields, workflow.key))) == NOTICES:
            raise Malformed(f"{workflow.key} {id!r} is reserved for Convoy itself")
        return Key(workflow.name, id, customer)

    def _workflow(self, item: dict[str, Any], fields: dict[str, Any]) -> Workflow:
        if "workflow" in fields:
            if named := self._by_name.get(fold(identifier_in(fields, "workflow"))):
                return named
            known = ", ".join(workflow.name for workflow in self._workflows)
            raise Malformed(f"workflow {show(fields['workflow'])} is not one of {known}")
        for workflow in self._workflows:
            if workflow.key in fields:
                return workflow
        raise _keyless(item, self._key_fields)


def _keyless(item: dict[str, Any], key_fields: list[str]) -> Malformed:
    names = [show(name) for name, value in item.items() if value not in (None, "")]
    more = f" and {len(names) - _FIELDS_NAMED:,} more" if len(names) > _FIELDS_NAMED else ""
    has = f"its fields are {', '.join(names[:_FIELDS_NAMED])}{more}" if names else "it is empty"
    return Malformed(f"it has no {' or '.join(key_fields)}; {has}")


def _as_one(keyless: list[Unreadable]) -> Unreadable:
    return Unreadable(
        keyless[0].id,
        b"[" + b",".join(item.body for item in keyless) + b"]",
        f"{len(keyless):,} transactions have no key; of the first, {keyless[0].reason}",
        transactions=tuple(transaction for item in keyless for transaction in item.transactions),
    )


def kept_prefix(key: Key) -> str:
    """What the ids of a key's oversize transactions start with, for erasure to find them."""
    return digest(key.partition.encode()) + "."


def _too_large(key: Key, transaction: Transaction) -> tuple[Unreadable, Transaction]:
    body = bytes(transaction.fields)
    id = kept_prefix(key) + digest(body, 8)
    reason = f"it is {len(body):,} bytes, and the limit is {MAX_TRANSACTION_BYTES:,}"
    stand_in = replace(
        transaction,
        fields=Raw(jsontext.write({"keptAs": id})),
        flaw=f"{reason}; it is kept whole as unreadable {id}",
    )
    return Unreadable(id, body, reason, key), stand_in
