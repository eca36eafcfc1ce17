"""Faults at random. Each seed picks its own few kinds, so that none drowns out the others."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from enum import StrEnum, auto
from random import Random
from typing import Any, TypeVar

from convoy.core.errors import Conflict, ConvoyError, Unavailable
from convoy.core.execution.effects import Unwind
from convoy.core.execution.environment import Effect
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.keys import Key
from convoy.core.storage.messages import Pack, Wake
from convoy.local.bus import LocalBus
from convoy.local.sessions import Delivery
from convoy.local.virtual_time import EPOCH
from convoy.ports import DEAD, Clock, Message, QueueOptions, Scan
from convoy.testing.faults import Call, Faults, Work
from convoy.testing.simulation.invocation import Invocation, invocation, requests_in, timed_out
from convoy.testing.simulation.producer import Ledger, label_of, opened
from convoy.testing.simulation.witness import Witness

_T = TypeVar("_T")
_PLAIN = QueueOptions(sessions=False)
_MOST_CALLS = 50_000
_CALLS_PER_TRANSACTION = 500


class Fault(StrEnum):
    CRASH = auto()
    THROTTLING = auto()
    LOST_RESPONSE = auto()
    LATE_EFFECT = auto()
    """A call times out, and takes effect some time after that."""
    SLOW_CALL = auto()
    LOST_LOCK = auto()
    DUPLICATE = auto()
    LATE_DELIVERY = auto()
    EARLY_DELIVERY = auto()
    LOST_WAKE_UP = auto()
    DEAD_LETTER = auto()
    OUTAGE = auto()
    EMPTY_PAGE = auto()
    FAILING_RULE = auto()
    HANGING_RULE = auto()
    DEADLY_RULE = auto()
    """A rule that takes its instance down."""
    OPERATOR = auto()


# How much likelier than a seed's base rate, to even out how often each gets its chance.
_ODDS = {
    Fault.CRASH: 0.4, Fault.OUTAGE: 0.2, Fault.DUPLICATE: 3, Fault.LATE_DELIVERY: 2,
    Fault.EARLY_DELIVERY: 6, Fault.LOST_WAKE_UP: 6, Fault.EMPTY_PAGE: 6, Fault.DEADLY_RULE: 0.4,
}  # fmt: skip


class Storm(Faults):
    def __init__(
        self,
        broker: LocalBus,
        clock: Clock,
        random: Random,
        kinds: Collection[Fault],
        ledger: Ledger,
        witness: Witness,
        abort: Callable[[str], None],
    ) -> None:
        super().__init__(broker, clock)
        rate, share = random.choice([0.02, 0.04, 0.08]), random.choice([0.25, 0.5, 1])
        self.rates = {
            kind: rate * _ODDS.get(kind, 1)
            for kind in Fault
            if random.random() < share and kind in kinds
        }
        self.raging = True
        self.injected: Counter[Fault] = Counter()
        self.trace: list[tuple[float, str]] = []
        """Every call and every fault, with its second of the run."""
        self.dead_lettered: set[tuple[Key, str]] = set(ledger.astray)
        self.buried: set[tuple[str, int]] = set()
        """The messages that were dead-lettered, as `Invocation.message` names them."""
        self.delivered: set[tuple[Key, str]] = set()
        """Transactions that reached their consumer other than by way of a dead-letter queue."""
        self.in_turn: set[tuple[Key, str]] = set()
        """Dead letters that need not hold their key, unless they have been overtaken."""
        self._random = random
        self.ledger_queue = LEDGER_QUEUE
        self.relayed: dict[str, list[Message]] = {}
        """For each queue that one of the app's own functions reads, all that was sent to it."""
        self._ledger = ledger
        self._feed = ledger.feed.path if ledger.feed else None
        self._deaths = 0
        self._witness = witness
        self._abort = abort
        self._most_calls = _MOST_CALLS + _CALLS_PER_TRANSACTION * sum(
            map(len, ledger.sent.values())
        )
        self._curses: dict[tuple[Key, str], tuple[Fault, float]] = {}
        self._stragglers: list[asyncio.Task[None]] = []

    def end(self) -> None:
        self.note("the faults stop")
        self.raging, self.rates = False, {}
        self._curses.clear()
        self.clear()

    def note(self, event: str) -> None:
        self.trace.append((self.clock() - EPOCH, event))
        if len(self.trace) == self._most_calls:
            self._abort(f"it is still busy after {self._most_calls:,} calls")

    def happens(self, fault: Fault) -> bool:
        if fault in self.rates and self._random.random() < self.rates[fault]:
            self.count(fault)
            return True
        return False

    def count(self, fault: Fault) -> None:
        self.injected[fault] += 1
        self.note(fault.upper())

    def a_while(self, longest: float) -> float:
        """As likely to be in any order of magnitude, from a few calls' time up."""
        return float(0.02 * (longest / 0.02) ** self._random.random())

    # Calls

    async def perform(self, call: Call, work: Callable[[], Awaitable[_T]]) -> _T:
        await self._note_deaths()
        if not self.raging:
            self.note(f"{call.name} {call.target}")
            return await work()
        await asyncio.sleep(self._random.uniform(0.001, 0.02))
        if self.happens(Fault.SLOW_CALL):
            await asyncio.sleep(self.a_while(30))
        await self._perhaps_lose_lock()
        self.note(f"{call.name} {call.target}")
        if self.happens(Fault.OUTAGE):
            of = call.target if call.service == "bus" and self._either() else call.service
            self.outage(of.removesuffix(DEAD), seconds=self.a_while(1800))
        if not self.downtime(call.service, call.target):
            await self._perhaps_fail(call, work)
        result = await super().perform(call, work)
        await self._perhaps_lose_lock()
        return result

    async def _perhaps_fail(self, call: Call, work: Callable[[], Awaitable[object]]) -> None:
        if self.happens(Fault.CRASH):
            await self.strike(call, work, after=self._either(), crashes=True)
        if self.happens(Fault.THROTTLING):
            await self.strike(call, work, after=False, crashes=False)
        if self.happens(Fault.LOST_RESPONSE):
            if call.name == "commit" and self._either():  # the SDK tried again by itself
                await work()
                raise Conflict("A row has changed since it was read.")
            await self.strike(call, work, after=True, crashes=False)
        if self.happens(Fault.LATE_EFFECT):
            self._stragglers.append(
                asyncio.create_task(self._straggle(call, work, self.a_while(60)))
            )
            raise call.error("it timed out")

    async def _straggle(self, call: Call, work: Work, seconds: float) -> None:
        await asyncio.sleep(seconds)
        timed_out.set(True)
        is_users_code = call.service in ("outside", "http")
        with suppress(Exception if is_users_code else ConvoyError, Unwind):
            await work()

    async def _perhaps_lose_lock(self) -> None:
        """The holder stalls while another takes over, and then carries on unaware."""
        holder = invocation.get()
        if holder and holder.has_lock and self.happens(Fault.LOST_LOCK):
            if self._either():
                await self._perhaps_bury(holder.delivery)
            self.broker.lapse(holder.delivery.lock)
            await asyncio.sleep(self.a_while(120))

    async def effect(
        self, effect: Effect, work: Work, call: Callable[[Work], Awaitable[Any]]
    ) -> Any:
        self.note(f"start {effect}")
        return await self._witness.effect(effect, work, call)

    def _either(self) -> bool:
        return self._random.random() < 0.5

    async def page(self, fetch: Callable[..., Awaitable[Scan]], cursor: str | None, n: int) -> Scan:
        # Before each page of one row, an empty one. The mark tells its cursor from the store's.
        if not (cursor or "").startswith("\0") and self.happens(Fault.EMPTY_PAGE):
            return Scan([], "\0" + (cursor or ""))
        short = (cursor or "").startswith("\0")
        return await fetch(cursor=(cursor or "").lstrip("\0") or None, limit=1 if short else n)

    # Messages

    async def send(self, queue: str, messages: Sequence[Message]) -> None:
        if queue in self.relayed:  # Convoy does not answer for what such a queue loses
            await self.broker.send(queue, messages)
            return self.relayed[queue].extend(messages)
        if not self.rates:
            return await self.broker.send(queue, messages)
        if len(messages) > 1 and self.happens(Fault.THROTTLING):
            await self.broker.send(queue, messages[: self._random.randrange(1, len(messages))])
            raise Unavailable("The send failed partway: the service is busy.")
        sent = [self._mistimed(m) for m in messages if not self._is_lost(queue, m)]
        if sent and self.happens(Fault.DUPLICATE):
            later = self.clock() + self.a_while(300)
            sent += sent if self._either() else [_copy_for(later, m) for m in sent]
        return await self.broker.send(queue, sent)

    def _is_lost(self, queue: str, message: Message) -> bool:
        return (
            Fault.LOST_WAKE_UP in self.rates
            and queue != self.ledger_queue
            and self.broker.queues.get(queue, _PLAIN).sessions
            and {*map(type, requests_in(message))} == {Wake}
            and self.happens(Fault.LOST_WAKE_UP)
        )

    def _mistimed(self, message: Message) -> Message:
        if message.due and self.happens(Fault.EARLY_DELIVERY):
            return message._replace(due=message.due - self.a_while(15))
        if message.due and self.happens(Fault.LATE_DELIVERY):
            return message._replace(due=message.due + self.a_while(120))
        return message

    async def delivers(self, delivery: Delivery) -> bool:
        path, message = delivery.lock.queue.path, delivery.message
        if path in self.relayed:
            return True
        invocation.set(Invocation(delivery))
        if self.raging:
            self.note(f"receive {path} {message.session} {message.body[:600]!r}")
        if await self._perhaps_bury(delivery):
            return False
        if self.happens(Fault.LATE_DELIVERY):
            await asyncio.sleep(self.a_while(30))
        if self._feed or self.injected[Fault.DEAD_LETTER] or Fault.DEAD_LETTER in self.rates:
            for pack in self._packs(delivery):
                if not pack.recovered:
                    self.delivered.update(_carried_by(pack))
                elif pack.in_turn:
                    self.in_turn.update(_carried_by(pack))
        return True

    async def _note_deaths(self) -> None:
        """A source's queue gives up on messages by itself. None is taken away without a call."""
        if self._feed and (deaths := self.broker.deaths[self._feed]) > self._deaths:
            for letter in await self.broker.peek(self._feed + DEAD, 0, deaths):
                self.dead_lettered.update(self._ledger.carried.get(label_of(letter.message), []))
            self._deaths = deaths

    async def _perhaps_bury(self, delivery: Delivery) -> bool:
        if Fault.DEAD_LETTER not in self.rates or delivery.lock.queue.path.endswith(DEAD):
            return False
        # A dead letter loses its place, so no model could say who wins a contest that it is in.
        carried = self._carried(delivery)
        if not self._ledger.contested.isdisjoint(carried) or not self.happens(Fault.DEAD_LETTER):
            return False
        self.dead_lettered.update(carried)
        self.buried.add(Invocation(delivery).message)
        await self.broker.dead_letter(delivery, "MaxDeliveryCountExceeded")
        return True

    def _packs(self, delivery: Delivery) -> list[Pack]:
        path = delivery.lock.queue.path
        if path in (self.ledger_queue, self._feed) or path.endswith(DEAD):
            return []
        return [it for it in requests_in(delivery.message) if isinstance(it, Pack)]

    def _carried(self, delivery: Delivery) -> list[tuple[Key, str]]:
        if packs := self._packs(delivery):
            return [it for pack in packs for it in _carried_by(pack)]
        return self._ledger.carried.get(label_of(delivery.message), [])

    # Rules

    def curse_on(self, key: Key, id: str) -> Fault | None:
        """How a transaction's rule goes wrong just now. It keeps doing so for a while."""
        fault, until = self._curses.get((key, id), (None, 0))
        if fault and self.clock() < until:
            self.count(fault)
            return fault
        for fault in (Fault.FAILING_RULE, Fault.HANGING_RULE, Fault.DEADLY_RULE):
            if self.happens(fault):
                self._curses[key, id] = fault, self.clock() + self.a_while(900)
                return fault
        return None


def _carried_by(pack: Pack) -> list[tuple[Key, str]]:
    return [(pack.key, opened(transaction)[0]) for transaction in pack.transactions]


def _copy_for(time: float, message: Message) -> Message:
    """A wake-up must do no harm whenever it comes, but a pack that is put off keeps its time."""
    if message.due and Pack in map(type, requests_in(message)):
        time = max(time, message.due)
    return message._replace(due=time)
