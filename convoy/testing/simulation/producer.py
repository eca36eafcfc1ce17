"""A generated ledger, cut into messages, and all that is known of it without the engine."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from random import Random
from typing import Any, NamedTuple

from convoy.core import jsontext
from convoy.core.define.workflow import Workflow
from convoy.core.intake.feeds import Feed
from convoy.core.keys import Key
from convoy.core.storage.messages import Transaction
from convoy.ports import Message

Fields = dict[str, Any]
Item = Mapping[str, Any] | bytes | timedelta
"""A transaction, a whole message's body, or a time to wait."""
Content = Callable[[Key, Fields], Hashable | None]
"""What tells a repeat from a conflict. None for a malformed transaction."""

TAG = "simulationTag"
"""Added to a transaction that has no id, to know it again under the id that it is given."""
_UUID = re.compile(r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}")


class Alone(dict[str, Any]):
    """An object to send as a message's whole body: an envelope or, with an `op`, a transaction."""


class Sent(NamedTuple):
    name: str
    """Its id, or its tag."""
    fields: Fields
    content: Hashable
    malformed: bool
    by: str | None = None
    """The operator who wrote it, if the producer did not."""
    verbatim: bool = False
    """It is a foreign body for a handler, in which no field means anything to the engine."""

    @classmethod
    def of(cls, name: str, fields: Fields, content: Hashable | None, by: str | None) -> "Sent":
        if content is None:
            return cls(name, fields, json.dumps(fields, default=str), True, by)
        return cls(name, fields, content, False, by)

    @property
    def identity(self) -> Hashable:
        return self.name, self.content, self.by

    @property
    def number(self) -> int | None:
        number = self.fields.get("sequence")
        return number if type(number) is int and number > 0 and not self.verbatim else None

    @property
    def ends(self) -> bool:
        return self.fields.get("endOfSequence") is True and not self.verbatim

    @property
    def is_bare(self) -> bool:
        """It has neither an id nor a number."""
        return TAG in self.fields and (self.verbatim or lacks_id(self.fields)) and not self.number


def lacks_id(fields: Fields) -> bool:
    return fields.get("id") in (None, "")


def label_of(message: Message) -> str:
    """What the simulation calls it. A foreign one need not have an id of its own."""
    return (message.properties or {}).get(TAG, message.id)


def opened(transaction: Transaction) -> tuple[str, Fields]:
    """The name and the fields of a transaction that the engine has."""
    fields = jsontext.parse(bytes(transaction.fields))
    if transaction.flaw and fields.keys() == {"text"}:  # it gave one field twice
        fields = jsontext.parse(fields["text"].encode())
    return fields.get(TAG) or _name(transaction.id), fields


def _name(id: object) -> str:
    return _UUID.sub(lambda uuid: uuid[0].lower(), _text(id))


def _text(id: object) -> str:
    return str(int(id) if isinstance(id, Decimal) else id)


class Ledger:
    feed: Feed | None = None
    """Where its messages go, if not to the ledger queue."""

    def __init__(
        self, items: Iterable[Item], workflows: Sequence[Workflow], content: Content, random: Random
    ) -> None:
        self.messages: list[tuple[float, Message]] = []
        """Each with the seconds to wait before it."""
        self.sent: dict[Key, list[Sent]] = defaultdict(list)
        """Each key's transactions, in order."""
        self.unreadable: list[bytes] = []
        self.carried: dict[str, list[tuple[Key, str]]] = {}
        """By label, the keys and names of its transactions."""
        self.sendings: Counter[str] = Counter()
        """By label, how often it was sent."""
        self.sent_once: set[str] = set()
        """The labels of the messages that the producer never repeats."""
        self.astray: set[tuple[Key, str]] = set()
        """Transactions that may miss their turn with no fault: they expire, or are read again."""
        self.flawed: list[Fields] = []
        """Foreign bodies that hold their key, though their handler might take them."""
        self.old_dead_letters: list[str] = []
        self._workflows = workflows
        self._content = content
        self._random = random
        self._sessions = ["north", "south"][: random.randint(1, 2)]
        self._session_of: dict[Key, str] = {}
        self._open: dict[str, tuple[list[Fields], list[tuple[Key, str]]]] = {}
        self._delay = 0.0
        self._patience = random.choice([0, 0.05, 2, 20])
        self._take_all(items)
        self.contested = {
            (key, one.name)
            for key, sent in self.sent.items()
            for one in sent
            if _gains_a_number(sent) or any(_contest(one, other) for other in sent)
        }
        """Transactions whose outcome turns on which of two comes first."""

    def _take_all(self, items: Iterable[Item]) -> None:
        random = self._random
        cut = random.choice([0.1, 0.3, 1])
        for position, item in enumerate(items):
            if isinstance(item, bytes):
                self.unreadable.append(item)
                self._add(self._sessions[0], item, [])
            elif isinstance(item, Alone):
                self._take_alone(item)
            elif isinstance(item, Mapping):
                self._take(dict(item) if "id" in item else {**item, TAG: f"#{position}"})
            if isinstance(item, timedelta) or random.random() < cut:
                self._cut()
            if isinstance(item, timedelta):
                self._delay += item.total_seconds()
        self._cut()

    def include(self, message: Message) -> None:
        """Expect one that `meanwhile` is about to send: an array, with ids and keys throughout."""
        keyed = [(self.key(fields), fields) for fields in jsontext.parse(message.body)]
        self.carried[message.id] = [self._expect(key, it, it.get("id")) for key, it in keyed if key]

    def resendings(self, key: Key) -> Counter[str]:
        """How often each transaction with no id or number came again, in a message of its own."""
        bare = {it.name for it in self.sent.get(key, []) if it.is_bare}
        return Counter(
            {
                name: self.sendings[id] - 1
                for id, names in self.carried.items()
                for of, name in names
                if of == key and name in bare
            }
        )

    def _take_alone(self, document: Alone) -> None:
        """An envelope must have an id and a key, and its lines neither."""
        self._cut()
        if "op" in document:
            self._take(dict(document))
        else:
            id, lines = document["id"], document["transactions"]
            lines = [{**line, TAG: f"{id}#{n}"} for n, line in enumerate(lines, 1)]
            document = Alone(document, transactions=lines)
            defaults = {name: it for name, it in document.items() if name != "transactions"}
            for n, line in enumerate(lines, 1):
                self._take({**line, **defaults, "id": f"{id}/{n}" if len(lines) > 1 else id})
        [(session, (_, names))] = self._open.items()
        self._open.clear()
        self._add(session, jsontext.write(document), names)

    def _take(self, given: Fields) -> None:
        fields = jsontext.parse(jsontext.write(given))
        key, session = self.key(fields), self._random.choice(self._sessions)
        if key:  # only `sequence` orders a key across ledgers, so each keeps to one
            session = self._session_of.setdefault(key, session)
        items, names = self._open.setdefault(session, ([], []))
        items.append(fields)
        if key is None:
            self.unreadable.append(jsontext.write(fields))
            self._cut()  # many in one message would be kept as one
            return
        names.append(self._expect(key, fields, fields.get("id")))

    def _expect(
        self, key: Key, fields: Fields, id: object, verbatim: bool = False
    ) -> tuple[Key, str]:
        name = fields.get(TAG) or _name(id)
        content = None if fields in self.flawed else self._content(key, fields)
        self.sent[key].append(Sent.of(name, fields, content, None)._replace(verbatim=verbatim))
        return key, name

    def key(self, fields: Fields) -> Key | None:
        for workflow in self._workflows:
            if workflow.key in fields and fields.get("workflow") in (None, workflow.name):
                customer = fields.get("customerId", "") if workflow.per_customer else ""
                id = workflow.key_id(_text(fields[workflow.key]))
                return Key(workflow.name, id, _text(customer))
        return None

    def _cut(self) -> None:
        for session, (items, names) in self._open.items():
            self._add(session, jsontext.write(items), names)
        self._open.clear()

    def _add(self, session: str, body: bytes, names: list[tuple[Key, str]]) -> None:
        message = Message(body, f"message-{len(self.messages)}", session)
        self.messages.append((self._delay + self._patience * self._random.random(), message))
        self.carried[message.id] = names
        self._delay = 0


def _gains_a_number(sent: Sequence[Sent]) -> bool:
    """Where such a correction stands turns on every number that came before it."""
    unnumbered = {one.name for one in sent if not one.number}
    return any(one.number and one.name in unnumbered for one in sent)


def _contest(one: Sent, other: Sent) -> bool:
    if one.name == other.name:
        return (one.content, one.number, one.ends) != (other.content, other.number, other.ends)
    return one.number is not None and one.number == other.number
