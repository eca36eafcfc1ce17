"""A key's line: which transaction has its turn, and what becomes of it.

A transaction that cannot have its turn is parked in the `held` subqueue at a position that sorts
where it belongs: a numbered one at its number, and any other behind all that is there already.
The front of the line is then either free to go or the subject of the key's one `Hold`.
"""

from msgspec import Raw
from msgspec.structs import replace

from convoy.core import positions
from convoy.core.holds import Holds
from convoy.core.messages import Transaction
from convoy.core.replies import iso
from convoy.core.state import history_name
from convoy.core.step import STEP_TRANSACTIONS, Step, Verdict
from convoy.core.stored import HELD, REJECTED, Judged, Outcome, Parked
from convoy.core.workflow import Reading

IN_LINE = f"q/{HELD}/"

Claim = str | None
"""A transaction's fingerprint if its id stands for it; None if the id belongs to another."""


def placeholder(transaction: Transaction) -> Parked:
    return Parked(replace(transaction, fields=Raw(b"{}"), reply=None, flaw=None), spent=True)


class Line:
    def __init__(self, step: Step, counted: str | None = None) -> None:
        self.step = step
        self.holds = Holds(step, counted)
        self._state = step.state
        self._head = step.head

    @property
    def length(self) -> int:
        return self._state.count(HELD)

    async def is_new_number(self, sequence: int | None) -> bool:
        head = self._head
        if sequence is None or sequence < head.next_sequence or head.erased:
            return False
        return sequence > head.highest_sequence or not await self._state.parked_at(
            HELD, positions.of_number(sequence)
        )

    @staticmethod
    def comes_before(sequence: int, position: str) -> bool:
        return positions.of_number(sequence) < position

    async def former_place(self, late: Transaction) -> str:
        """The position in line that a transaction which missed its turn would have followed."""
        position = positions.of_number(self._head.next_sequence - 1)
        async for waiting_at, waiting in self._state.parked(HELD):
            if waiting.transaction.place > late.place:
                break
            position = waiting_at
        return position

    def out_of_turn(self, transaction: Transaction) -> Transaction:
        """A transaction that missed its turn, marked if later ones have applied since."""
        latest = self._head.latest_applied
        return replace(transaction, overtaken=latest is not None and latest > transaction.place)

    async def reclaim(self, id: str, fingerprint: str) -> Claim:
        """Let an id stand for a correction. A late repeat of the original is still a duplicate."""
        if seen := await self._state.seen_transaction(id):
            self._state.note_content(id, seen.fingerprint)
        return fingerprint

    # Joining and leaving

    async def join(self, parked: Parked, reading: Reading, claim: Claim) -> None:
        transaction, verdict = parked.transaction, None
        in_turn = transaction.sequence in (None, self._head.next_sequence)
        if in_turn and not self.length and self.step.may_run:  # the usual case: nothing parks
            verdict = await self._judge(parked, reading, claim, held=False)
            if verdict is None:
                return
        position = await self.park(parked, claim)
        if verdict:
            await self.holds.block(position, transaction, verdict)
            return
        if not parked.spent:
            self.step.outcomes.append((transaction, "waiting"))
        await self.release()

    async def park(self, parked: Parked, claim: Claim, position: str | None = None) -> str:
        head, transaction = self._head, parked.transaction
        head.highest_sequence = max(head.highest_sequence, transaction.sequence or 0)
        if position is None and transaction.sequence is not None:
            position = positions.of_number(transaction.sequence)
        elif position is None:
            last = max(head.highest_sequence, head.next_sequence - 1)
            position = positions.behind_number(last, self._state.next_number())
        self._state.park(HELD, parked, position)
        if claim is not None:
            self._state.claim(transaction.id, IN_LINE + position, claim)
        if (deadline := _deadline(parked)) is not None:
            self._state.payloads.put(_expiry_name(deadline, position), deadline)
            earliest = head.next_expiry
            head.next_expiry = deadline if earliest is None else min(earliest, deadline)
        if head.hold and position < head.hold.position:
            still_missing = head.hold.kind == "gap" and not _is_due(transaction, head.next_sequence)
            if still_missing:
                head.hold = replace(head.hold, position=position)
            else:
                await self.holds.lift()
        return position

    async def put_back(self, parked: Parked, claim: Claim, former_place: str) -> None:
        """Let in a transaction that missed its turn, ahead of those that came after it."""
        transaction, position = parked.transaction, None
        if transaction.sequence is None:
            position = positions.put_back(
                former_place, transaction.place, self._state.next_number()
            )
        await self.park(parked, claim, position)

    async def vacate(self, position: str, parked: Parked) -> None:
        """Take a transaction from its position, now that it stands at a lower number too.

        Its former number was either a mistake or that of a resend. So nothing waits for that
        number, and another transaction may still take it.
        """
        await self._leave(position, parked)
        await self._give_back_number(parked.transaction)

    async def _give_back_number(self, transaction: Transaction) -> None:
        if transaction.sequence is not None:
            self._state.note_vacated(transaction.sequence)
            last = await self._state.last_position(HELD)
            self._head.highest_sequence = positions.number_in(last)

    async def _leave(self, position: str, parked: Parked) -> None:
        head = self._head
        self._state.unpark(HELD, position)
        if (deadline := _deadline(parked)) is not None:
            self._state.payloads.delete(_expiry_name(deadline, position))
        if head.hold and head.hold.position == position:
            await self.holds.lift()
        if not self.length:
            head.next_expiry, head.suspects = None, 0
            for name, watch in head.live.items():  # these may have held back while it was held
                if watch.batch:
                    self._state.set_watch(name, replace(watch, poll_at=self.step.clock()))

    # Taking turns

    async def tend(self) -> None:
        """Do whatever time, an operator or a new version of the workflow has made possible."""
        head, hold = self._head, self._head.hold
        if self.step.suspect:
            head.suspects = min(self.length, STEP_TRANSACTIONS)
        if hold and hold.malformed and not self.step.suspended:
            blocker = await self._state.parked_at(HELD, hold.position)
            if blocker and self.step.workflow.read(blocker.transaction).flaw is None:
                await self.holds.lift()
        await self._expire()
        await self.release()
        if head.hold and head.hold.kind == "gap":  # it may have been filled in part
            await self.holds.reword(_gap(head.next_sequence, head.hold.position))
        await self.holds.flag()

    async def release(self) -> None:
        """Give waiting transactions their turns, until one cannot go or the step is full."""
        while self.length and self.step.may_run and self.holds.lets_through:
            front = await self._state.peek(HELD)
            assert front, "the line is counted longer than it is"  # rather than spin
            for position, parked in front:
                if not (self.step.may_run and await self._take_turn(position, parked)):
                    return

    async def _take_turn(self, position: str, parked: Parked) -> bool:
        head, transaction = self._head, parked.transaction
        while not head.ended and not _is_due(transaction, head.next_sequence):
            if not await self._state.is_vacated(head.next_sequence):
                await self.holds.wait("gap", position, None, _gap(head.next_sequence, position))
                return False
            head.next_sequence += 1
        if parked.recovered:
            await self.holds.wait("recovered", position, transaction.id, parked.recovered)
            return False
        reading = self.step.workflow.read(transaction)
        claim = None if parked.reason else reading.fingerprint
        if verdict := await self._judge(parked, reading, claim, held=self.length > 1):
            await self.holds.block(position, transaction, verdict)
            return False
        await self._leave(position, parked)
        return True

    async def _judge(
        self, parked: Parked, reading: Reading, claim: Claim, *, held: bool
    ) -> Verdict | None:
        """Settle a transaction whose turn it is, or return the verdict that blocks it."""
        head, transaction, step = self._head, parked.transaction, self.step
        if parked.spent:
            verdict = None
        elif refusal := parked.reason or self._too_late(parked):
            verdict = Verdict("rejected", refusal)
        elif reading.handler is None or reading.op is None:
            return Verdict("malformed", step.world.settings.fit_to_keep(reading.flaw or ""))
        elif head.suspects and not self.holds.attempt_is_counted:
            return Verdict("count_first", "the worker stopped while its rules ran")
        else:
            verdict = await step.apply(transaction, reading.handler, reading.op, held=held)
            head.suspects = max(0, head.suspects - 1)
            goes_on = verdict.kind == "rejected" and step.workflow.on_reject == "continue"
            if verdict.kind != "accepted" and not goes_on:
                return verdict
        if transaction.sequence is not None:
            head.next_sequence = transaction.sequence + 1
        head.ended = head.ended or transaction.end
        if verdict:
            await self.conclude(parked, verdict, claim)
        return None

    def _too_late(self, parked: Parked) -> str | None:
        if self._head.ended and parked.entry is None:
            return "it follows the end of the sequence"
        deadline = _deadline(parked)
        if deadline is not None and self.step.clock() >= deadline:
            return f"it was not received by {iso(deadline)}"
        return None

    async def _expire(self) -> None:
        head, step = self._head, self.step
        while head.next_expiry is not None and head.next_expiry <= step.clock() and step.has_room:
            head.next_expiry = None
            for name, raw in await self._state.payloads.scan("x/", "x0"):
                head.next_expiry, position = float(bytes(raw)), name.split("/", 2)[2]
                if head.next_expiry > step.clock() or not step.has_room:
                    return
                parked = await self._state.parked_at(HELD, position)
                assert parked is not None
                await self.withdraw(position, parked, "rejected", self._too_late(parked) or "")

    # Settling

    async def conclude(self, parked: Parked, verdict: Verdict, claim: Claim) -> None:
        if verdict.kind == "rejected":
            await self.settle(parked, "rejected", claim, verdict.reason)
            return
        head, place = self._head, parked.transaction.place
        if head.latest_applied is None or place > head.latest_applied:
            head.latest_applied = place
        outcome: Outcome = "parked" if verdict.subqueue else "applied"
        await self.settle(parked, outcome, claim, into=verdict.subqueue)

    async def settle(
        self,
        parked: Parked,
        outcome: Outcome,
        claim: Claim,
        reason: str | None = None,
        into: str | None = None,
    ) -> None:
        """Write a transaction's final outcome."""
        state, step, transaction = self._state, self.step, parked.transaction
        now = self._head.last_active = step.clock()
        entry = state.record(Judged(now, outcome, transaction, reason, parked.entry))
        step.outcomes.append((transaction, outcome))
        if claim is not None:
            state.claim(transaction.id, history_name(entry), claim)
        if outcome == "rejected":
            position = state.park(REJECTED, Parked(transaction, reason, entry=entry))
            text = f"{transaction.id!r} was rejected: {reason}"
            await step.todo(f"rejected/{position}", "rejected", text, transaction.id)
        elif into:
            state.park(into, Parked(transaction, reason, entry=entry))
        if transaction.reply or outcome == "tested":
            await step.replies.settled(transaction, outcome, reason, now)

    async def withdraw(
        self, position: str, parked: Parked, outcome: Outcome, reason: str, into: str | None = None
    ) -> None:
        """Settle a waiting transaction without its rule. Its number is still spent in turn."""
        transaction = parked.transaction
        await self._leave(position, parked)
        if transaction.sequence is not None or transaction.end:
            await self.park(placeholder(transaction), None, position)
        claim = None if parked.reason else self.step.workflow.read(transaction).fingerprint
        await self.settle(parked, outcome, claim, reason, into)

    async def correct(self, position: str, correction: Transaction, by: str) -> None:
        """Put a correction in a waiting transaction's place, under its id and number."""
        old = await self._state.parked_at(HELD, position)
        assert old is not None
        was, number = old.transaction, correction.sequence
        await self._leave(position, old)
        self._state.record(Judged(self.step.clock(), "replaced", was, f"corrected by {by}"))
        claim = await self.reclaim(was.id, self.step.workflow.read(correction).fingerprint)
        correction = replace(
            correction,
            id=was.id,
            place=was.place,
            overtaken=was.overtaken,
            reply=correction.reply or was.reply,
        )
        in_place = replace(correction, sequence=was.sequence, end=was.end or correction.end)
        if number and number != was.sequence and await self.is_new_number(number):
            if self.comes_before(number, position):
                await self.park(Parked(correction, entry=old.entry), claim)
                await self._give_back_number(was)
                return
            # One whose number could not be read goes to its number, unless it stands just before.
            if was.sequence is None and number != positions.number_in(position) + 1:
                await self.park(Parked(correction, entry=old.entry), claim)
                return
            await self.park(placeholder(correction), None)  # its own number is spent in turn
            if was.sequence is not None:
                in_place = replace(in_place, end=was.end)
        await self.park(Parked(in_place, entry=old.entry), claim, position)


def _is_due(transaction: Transaction, next_sequence: int) -> bool:
    return transaction.sequence is None or transaction.sequence <= next_sequence


def _gap(first: int, before: str) -> str:
    last = positions.number_in(before) - 1
    return (
        f"sequences {first} to {last} are missing"
        if last > first
        else f"sequence {first} is missing"
    )


def _deadline(parked: Parked) -> float | None:
    reply = parked.transaction.reply
    return reply.receive_by if reply and parked.entry is None else None


def _expiry_name(deadline: float, position: str) -> str:
    return f"x/{max(deadline, 0):020.6f}/{position}"
