"""The order that a key's transactions are owed, worked out from its ledger alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from convoy.testing.simulation.producer import Sent


@dataclass(eq=False)
class Turn:
    sent: Sent
    place: tuple[int, int]
    """A numbered one stands at its number, and any other behind the highest number before it."""
    empty: bool
    """Nothing is judged at this turn. It only uses up a number."""
    lost_its_place: bool
    """The ledger does not say where it stands, as when it has no number and was dead-lettered."""
    ends: bool
    optional: bool = False
    """Another had its number, and gave it back unless an operator stepped in first."""
    refused: bool = False
    """It is empty because its transaction was turned away, and not because that was a repeat."""
    may_be_early: bool = False
    """It stood behind a number that was given back, and goes as soon as nothing is ahead."""


class Turns:
    def __init__(self, ledger: Sequence[Sent], dead_lettered: Collection[str]) -> None:
        self.numbers: set[int] = set()
        """All that the ledger holds."""
        self.given_up: set[int] = set()
        self.given_back: set[int] = set()
        """Those of transactions that were sent again under a lower one."""
        self.ended = False
        self._taken: set[int] = set()
        # With a number astray, what follows it unnumbered cannot know to wait for it.
        self._one_line = not any(s.number and s.name in dead_lettered for s in ledger)

        self._line: list[Turn] = []
        names, identities = set(), set()
        given_back = self.given_back
        for index, sent in enumerate(ledger, 1):
            repeat = sent.identity in identities
            if sent.number and sent.number not in self.numbers:
                self.numbers.add(sent.number)
                higher = (t for t in self._line if t.place > (sent.number, 0))
                given_back.update(t.sent.number or 0 for t in higher if t.sent.name == sent.name)
                self._line.append(Turn(sent, (sent.number, 0), repeat, False, sent.ends))
            elif sent.number and sent.number in given_back and not repeat:
                self._line.append(Turn(sent, (sent.number, 0), False, True, sent.ends, True))
            elif not sent.number and sent.name not in names:
                place, astray = (max(self.numbers, default=0), index), sent.name in dead_lettered
                self._line.append(Turn(sent, place, False, astray, sent.ends))
            names.add(sent.name)
            identities.add(sent.identity)
        for turn in self._line:
            if not turn.sent.number and turn.place[0] in given_back:
                turn.lost_its_place = turn.may_be_early = True
        self._line.sort(key=lambda turn: turn.place)

    def of(self, sent: Sent) -> Turn | None:
        """None for one that is to be refused on arrival: it reuses an id or a number."""
        turns = (t for t in self._line if not t.empty and t.sent.identity == sent.identity)
        return next((turn for turn in turns if turn.sent.number not in self.given_up), None)

    def correct(self, turn: Turn, correction: Sent) -> Turn:
        """The turn of a correction: that of what it corrects, unless its own number says more."""
        own = self.of(correction)
        if own and own.place < turn.place:
            self._vacate(turn)
            return own
        if own and not turn.sent.number and own.place[0] != turn.place[0] + 1:
            self._line.remove(turn)
            own.ends = own.ends or turn.ends
            return own
        if own:
            own.empty = True
        if not (own and turn.sent.number):
            turn.ends = turn.ends or correction.ends
        return turn

    def renumber(self, turn: Turn, number: int | None) -> Turn:
        """The turn of one that was judged under the lower number of a repeat, if it was."""
        for lower in self._repeats_before(turn):
            if lower.sent.number == number:
                self._vacate(turn)
                lower.empty = False
                return lower
        return turn

    def lower_number(self, turn: Turn) -> int | None:
        if turn.may_be_early:
            return None
        numbers = (lower.sent.number for lower in self._repeats_before(turn))
        return next((number for number in numbers if number not in self.given_up), None)

    def _repeats_before(self, turn: Turn) -> list[Turn]:
        repeats = (t for t in self._before(turn) if t.empty and not t.refused)
        return [t for t in repeats if t.sent.name == turn.sent.name]

    def _vacate(self, turn: Turn) -> None:
        self._line.remove(turn)
        self._taken.add(turn.sent.number or 0)

    def is_past_the_end(self, turn: Turn, reason: str | None) -> bool:
        if turn.may_be_early and "follows the end" not in (reason or ""):
            return self.ended
        passed = (t for t in self._before(turn) if t.empty and t.sent.number not in self.given_up)
        return self.ended or any(t.ends for t in passed)

    def take(self, turn: Turn) -> list[str]:
        """Returns whatever should have come before it and has not."""
        ahead = [
            repr(other.sent.name)
            for other in self._before(turn)
            if not (other.empty or other.lost_its_place or turn.lost_its_place)
            and other.sent.number not in self.given_up
            and (self._one_line or bool(other.sent.number) == bool(turn.sent.number))
        ]
        if number := turn.sent.number:
            if not ahead and (missing := self.first_missing()) < number:
                ahead.append(f"sequence {missing}")
            self._taken.add(number)
        self._line.remove(turn)
        self.ended = self.ended or turn.ends
        return ahead

    def first_missing(self) -> int:
        spent = self._taken | self.given_up | {t.sent.number for t in self._line if t.empty}
        return next(number for number in range(1, len(spent) + 2) if number not in spent)

    def _before(self, turn: Turn) -> list[Turn]:
        return self._line[: self._line.index(turn)]
