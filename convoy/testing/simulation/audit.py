"""One key's history, held against its ledger.

The model cannot know whether an operator's skip beat the producer's correction, or a late number
the skip of its gap. The history says who won each such race. All else follows from the ledger,
and is checked: whose turn it was, what became of it, and that nothing is missing.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from convoy.core.define.workflow import Workflow
from convoy.core.keys import Key
from convoy.core.storage import records
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Acted, Blocked, Entry, Head, Judged, Todo
from convoy.testing.simulation.model import Model
from convoy.testing.simulation.operators import Asked
from convoy.testing.simulation.producer import Content, Fields, Sent, opened
from convoy.testing.simulation.turns import Turn, Turns

ORDER, ONCE, NOTHING_LOST = "Order", "Once", "Nothing lost"
NOT_BLOCKED, NOT_STRANDED = "No key blocks another", "No key is stranded"
OUTCOME, OPERATORS, OUTGOING = "Outcome", "Operators", "Outgoing messages"


def expect(holds: object, promise: str, otherwise: str) -> None:
    if not holds:
        raise AssertionError(f"{promise}: {otherwise}")


class Record(NamedTuple):
    """All that is stored of a key."""

    head: Head
    export: dict[str, Any]
    history: dict[int, Entry]
    waiting: list[Transaction]
    todos: list[Todo]


class Audit:
    def __init__(
        self,
        key: Key,
        workflow: Workflow,
        ledger: Sequence[Sent],
        resendings: Counter[str],
        content: Content,
        model: Model | None,
        asked: Mapping[str, Asked],
        dead_lettered: Collection[str],
        only_recovered: Collection[str],
        in_turn: Collection[str],
        new_ops: Collection[str],
        may_have_begun: Callable[[str], bool],
    ) -> None:
        self._key = key
        self._workflow = workflow
        self._ledger = list(ledger)
        self._resendings = resendings
        self._content = content
        self._model = model
        self._asked = asked
        self._dead_lettered = dead_lettered
        self._only_recovered = only_recovered
        self._in_turn = in_turn
        self._furthest = (0, 0)
        self._new_ops = new_ops
        self._may_have_begun = may_have_begun
        self._turns = Turns(ledger, dead_lettered)
        self._standing = {sent.name: sent for sent in reversed(ledger)}
        """By name, the content that is to have the turn, until it has had it."""
        self._turn = {name: self._turns.of(sent) for name, sent in self._standing.items()}
        self._settled: set[Hashable] = set()
        self._applied: list[str] = []
        self._skipped: set[str] = set()
        self._rejected: dict[int, Fields] = {}
        self._blocks: list[Blocked] = []
        self._acted: set[str] = set()

    def check(self, record: Record) -> None:
        entries = [it for it in record.history.items() if not isinstance(it[1], records.Sent)]
        for (number, entry), following in zip_longest(entries, [e for _, e in entries[1:]]):
            match entry:
                case Judged():
                    self._judged(number, entry, following)
                case Acted():
                    self._action(entry)
                case Blocked():
                    self._blocks.append(entry)
        self._check_nothing_is_lost(record)
        self._check_the_hold(record)
        expected = {"applied": self._applied, **(self._model.export() if self._model else {})}
        shown = {name: record.export.get(name) for name in expected}
        self._expect(shown == expected, OUTCOME, f"its export has {shown}, not {expected}")

    def _expect(self, holds: object, promise: str, otherwise: str) -> None:
        if not holds:
            expect(False, promise, f"{self._key}: {otherwise}")

    # Transactions

    def _judged(self, number: int, entry: Judged, following: Entry | None) -> None:
        name, fields = opened(entry.transaction)
        asked = self._meant(following)
        if entry.outcome == "skipped":
            meant = asked and (asked.kind, asked.transaction) == ("skip", entry.transaction.id)
            self._expect(meant, OPERATORS, f"nobody asked to skip {name!r}")
            self._skipped.add(entry.transaction.id)
        if entry.supersedes:
            meant = asked and (asked.entry, asked.fields) == (entry.supersedes, fields)
            self._expect(meant, OPERATORS, f"nobody asked for this correction of {name!r}")
            self._resolve(entry.supersedes)
            self._settled.add((name, self._content(self._key, fields), None))
            self._ruled(entry, fields)
        elif entry.outcome == "rejected" and "may be a resend" in (entry.reason or ""):
            self._resendings[name] -= 1
        elif name not in self._turn:  # the app's own, such as a send or a stand-in's answer
            if entry.outcome in ("applied", "parked"):
                self._ruled(entry, fields)
        else:
            self._settle(self._find(name, fields), entry, following)
        if entry.outcome == "rejected" and not entry.final:
            self._rejected[number] = fields

    def _find(self, name: str, fields: Fields) -> Sent:
        found = [sent for sent in self._ledger if (sent.name, sent.fields) == (name, fields)]
        self._expect(found, NOTHING_LOST, f"{name!r} is kept as {fields}, which nobody sent")
        return found[0]

    def _settle(self, sent: Sent, entry: Judged, following: Entry | None) -> None:
        name, standing = sent.name, self._standing.get(sent.name)
        if self._is_a_repeat_in_disguise(sent, entry, following):
            return
        self._expect(sent.identity not in self._settled, ONCE, f"{name!r} was judged twice")
        self._settled.add(sent.identity)
        if not standing or standing.identity != sent.identity:
            self._expect(entry.outcome == "rejected", ONCE, f"{name!r} was reused, and not refused")
            correcting = standing and standing.malformed
            self._expect(not correcting, OUTCOME, f"the correction of {name!r} was refused")
            if turn := self._turns.of(sent):
                self._take(turn, entry)
        elif entry.outcome == "replaced":
            correction = self._standing[name] = self._replacement(sent, entry, following)
            if turn := self._turn[name]:
                turn = self._turns.renumber(turn, entry.transaction.sequence)
                self._turn[name] = self._turns.correct(turn, correction)
        else:
            del self._standing[name]
            turn = self._turn[name]
            if turn:
                turn = self._turns.renumber(turn, entry.transaction.sequence)
                owed = entry.outcome == "applied" and self._turns.lower_number(turn)
                self._expect(not owed, ORDER, f"{name!r} was resent as {owed}, and did not move")
            if turn is None or turn.sent.number in self._turns.given_up:
                refused = entry.outcome == "rejected"
                self._expect(refused, ORDER, f"{name!r} has a spent number, and was not refused")
            elif self._take(turn, entry) and entry.outcome != "skipped":
                if self._workflow.is_internal(entry.transaction.op):
                    refused = entry.outcome == "rejected"
                    self._expect(refused, OUTCOME, f"{name!r} is internal, and was not refused")
                    return
                self._expect(not sent.malformed, OUTCOME, f"{name!r} is malformed, and not held")
                self._ruled(entry, sent.fields)

    def _is_a_repeat_in_disguise(self, sent: Sent, entry: Judged, following: Entry | None) -> bool:
        """A version that does not know an op can only compare text, so a new `sentAt` fools it.

        The repeat then corrects the first while that waits, or is refused if that was skipped.
        """
        copies = [other for other in self._ledger if other.identity == sent.identity]
        if sent.fields.get("op") not in self._new_ops or all(c == sent for c in copies):
            return False
        asked = self._meant(following)
        if entry.outcome == "replaced":
            return not (asked and asked.kind == "replace")
        return entry.outcome == "rejected" and entry.transaction.id in self._skipped

    def _replacement(self, old: Sent, entry: Judged, following: Entry | None) -> Sent:
        name, id = old.name, entry.transaction.id
        asked = self._meant(following)
        if asked and asked.kind == "replace" and asked.fields and isinstance(following, Acted):
            self._expect(asked.transaction == id, OPERATORS, f"nobody asked to replace {name!r}")
            new = Sent.of(name, asked.fields, self._content(self._key, asked.fields), following.by)
            new = new._replace(verbatim=old.verbatim)
            self._ledger.append(new)
            self._settled.add((name, new.content, None))  # the producer's would be a repeat
            return new
        last = self._blocks[-1] if self._blocks else None
        poison = old.malformed or (last and (last.kind, last.transaction) == ("poison", id))
        self._expect(poison, ONCE, f"{name!r} was sound, and other content took its place")
        later = [s for s in self._ledger if s.name == name and s.identity not in self._settled]
        self._expect(later, NOTHING_LOST, f"{name!r} was replaced, and nobody had corrected it")
        return later[0]

    def _take(self, turn: Turn, entry: Judged) -> bool:
        """Returns whether it is for its rule to judge."""
        name, reply = turn.sent.name, entry.transaction.reply
        expired = reply and reply.receive_by is not None and reply.receive_by <= entry.at
        too_late = turn.optional and "was already used" in (entry.reason or "")
        if entry.outcome == "tested" or ((expired or too_late) and entry.outcome == "rejected"):
            turn.empty, turn.refused, turn.ends = True, True, turn.ends and not too_late
            return False
        if self._turns.is_past_the_end(turn, entry.reason):
            refused = entry.outcome in ("rejected", "skipped")
            self._expect(refused, ORDER, f"{name!r} follows the end, and was not refused")
            return False
        ahead = self._turns.take(turn)
        self._expect(not ahead, ORDER, f"{name!r} went before {', '.join(ahead)}")
        self._furthest = max(self._furthest, turn.place)
        kept_its_turn = name in self._in_turn and turn.place == self._furthest
        if name in self._only_recovered and not kept_its_turn:
            held = any(block.kind == "recovered" for block in self._blocks)
            self._expect(held, ORDER, f"{name!r} was a dead letter, and did not hold its key")
        return True

    def _ruled(self, entry: Judged, fields: Fields) -> None:
        id, accepted = entry.transaction.id, entry.outcome != "rejected"
        if accepted:
            self._expect(id not in self._applied, ONCE, f"{id!r} took effect twice")
            self._applied.append(id)
        if self._model:
            waits = self._model.waits(fields, [*self._rejected.values()])
            self._expect(not waits, OUTCOME, f"{id!r} should have waited")
            agrees = self._model.apply({**fields, "id": id}) == accepted
            self._expect(agrees, OUTCOME, f"{id!r} was {entry.outcome}, unlike in the model")

    # Operators

    def _meant(self, entry: Entry | None) -> Asked | None:
        return self._asked.get(entry.by) if isinstance(entry, Acted) and entry.done else None

    def _action(self, entry: Acted) -> None:
        self._expect(entry.id not in self._acted, ONCE, f"{entry.by}'s request was judged twice")
        self._acted.add(entry.id)
        asked = self._meant(entry)
        if asked and asked.kind == "dismiss":
            self._resolve(asked.entry or 0)
        elif asked and asked.kind == "skip" and asked.missing:
            numbers = [int(number) for number in re.findall(r"\d+", entry.detail)]
            meant = numbers[0] == asked.missing
            self._expect(meant, OPERATORS, f"{entry.by} {entry.detail}, meaning {asked.missing}")
            self._turns.given_up.update(range(numbers[0], numbers[-1] + 1))

    def _resolve(self, entry: int) -> None:
        self._expect(entry in self._rejected, ONCE, f"rejection {entry} was resolved twice")
        del self._rejected[entry]

    # What is left

    def _check_nothing_is_lost(self, record: Record) -> None:
        waiting = [opened(transaction) for transaction in record.waiting]
        kept = self._settled | {
            self._find(name, fields).identity for name, fields in waiting if name in self._turn
        }
        for sent in self._ledger:
            self._expect(sent.identity in kept, NOTHING_LOST, f"there is no trace of {sent.fields}")
        self._expect(not +self._resendings, NOTHING_LOST, f"{+self._resendings} resent vanished")
        self._expect(not -self._resendings, ONCE, f"{-self._resendings} were not resent so often")
        listed = sum(todo.type == "rejected" for todo in record.todos)
        problem = f"{len(self._rejected)} rejections stand, with {listed} to-dos"
        self._expect(listed == len(self._rejected), NOTHING_LOST, problem)
        heard = {entry.by for entry in record.history.values() if isinstance(entry, Acted)}
        for by, asked in self._asked.items():
            lost = asked.key == self._key and asked.confirmed and by not in heard
            self._expect(not lost, NOTHING_LOST, f"there is no trace of {by}'s {asked.kind}")

    def _check_the_hold(self, record: Record) -> None:
        """With the faults long gone, a key waits only for a reason of its own."""
        hold, turns = record.head.hold, self._turns
        if hold is None:
            self._expect(not record.waiting, NOT_STRANDED, "it is not held, and its line stands")
            return
        if hold.kind == "gap":
            first, given_back = turns.first_missing(), record.head.next_sequence in turns.given_back
            is_passed = record.waiting or first < max(turns.numbers, default=0)
            is_missing = given_back or (first not in turns.numbers and is_passed)
            justified = not turns.ended and bool(is_missing)
        else:
            name, fields = opened(record.waiting[0])
            if hold.kind == "recovered":
                justified = name in self._dead_lettered or name not in self._turn
            elif hold.kind == "poison" and hold.malformed:
                flawed = any(it.malformed and it.fields == fields for it in self._ledger)
                justified = flawed or self._content(self._key, fields) is None
            elif hold.kind == "poison":
                begun = self._may_have_begun(record.waiting[0].id)
                out_of_retries = hold.attempts >= self._workflow.retry.attempts
                in_doubt = "its effects have begun" in hold.reason and begun
                justified = out_of_retries or in_doubt or self._workflow.on_reject == "hold"
            else:
                justified = not self._model or self._model.waits(fields, [*self._rejected.values()])
        self._expect(justified, NOT_BLOCKED, f"nothing in its ledger explains {hold}")
