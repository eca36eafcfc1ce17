"""Taking back what the broker gave up on.

A trigger on each of Convoy's own dead-letter queues does that at once. But a trigger can be given
no AMQP value other than text, and none may read a foreign queue's dead letters. A timer, the
*patrol*, takes those two kinds through the SDK. Either way, a dead letter goes only once it has
been sent on.

A recovered message usually holds its key for an operator: its sender may have let it expire on
purpose, or older dead letters may still follow. A body that is an AMQP value is the exception. It
dies only because no trigger can be given it, and some senders send nothing else. So every older
message is sent on first, as in `whole_queue`, and this one follows *in turn*: its key treats it as
an ordinary message, unless a later one has already reached the key.
"""

import dataclasses
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import Final

from msgspec.structs import replace

from convoy.core.errors import Unavailable
from convoy.core.intake.feeds import Feed, refuse_partitioned
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.ports import DEAD, DESCRIPTION, EXHAUSTED, REASON, Bus, Peeked
from convoy.runtime import telemetry
from convoy.runtime.engine import Engine, Received
from convoy.runtime.patience import patiently
from convoy.runtime.routing import as_recovered
from convoy.runtime.side_by_side import all_of
from convoy.runtime.sources.foreign_letters import ForeignLetters
from convoy.runtime.sources.whole_queue import delivery_of

_PATIENCE_SECONDS: Final = 30  # no more, as the next patrol cannot start until this one ends
_PAGE: Final = 100


async def drain(engine: Engine, queue: str, received: Received) -> None:
    """Send on the letter that a trigger holds. It is looked up, as the host may have altered it."""
    number = received.delivery.number
    peek = partial(engine.backend.bus.peek, engine.queues[queue] + DEAD, number, 1)
    match await patiently(peek):
        case [letter] if letter.sequence_number == number:
            await _recover_own(engine, queue, letter)
        case _:  # most likely its lock was lost, and another has removed it
            raise Unavailable(f"The dead letter {number} of {queue} could not be found.")


async def patrol(engine: Engine) -> None:
    take, feeds = engine.backend.bus.take_dead_letters, engine.declared.items()
    patrols: list[Callable[[], Awaitable[None]]] = []
    patrols += [partial(_patrol_feed, engine, name, it.feed) for name, it in feeds if it.feed]
    for name, queue in engine.queues.items():
        patrols.append(partial(take, queue, partial(_recover_own, engine, name)))
    await all_of(patiently(each, _PATIENCE_SECONDS) for each in patrols)


async def _recover_own(engine: Engine, queue: str, letter: Peeked) -> None:
    if queue == LEDGER_QUEUE:
        await _forward(engine, queue, letter, _died_unseen(letter), engine.backend.bus, Feed(queue))
    elif bundle := await engine.bundle_in(queue, delivery_of(letter)):
        await engine.send(*as_recovered(bundle.requests))
    _count(queue)


async def _patrol_feed(engine: Engine, source: str, feed: Feed) -> None:
    outside = dataclasses.replace(engine.backend, bus=engine.outside)

    async def recover(letter: Peeked) -> None:
        refuse_partitioned(source, letter.sequence_number)
        in_turn = _died_unseen(letter) and not await has_old()
        await _forward(engine, source, letter, in_turn, engine.outside, feed)
        _count(source)

    async def has_old() -> bool:
        """Whether dead letters from before the app's first start are still there.

        If so, recovered ones stay in the queue too, and sending all older ones would repeat them.
        """
        progress = await ForeignLetters(outside, feed.path).progress()
        first = await engine.outside.peek(feed.path + DEAD, 0, 1)
        return progress is None or any(it.sequence_number <= progress.last_old for it in first)

    await ForeignLetters(outside, feed.path).patrol(recover, engine.takeovers[source])


async def _forward(
    engine: Engine, source: str, letter: Peeked, in_turn: bool, bus: Bus, feed: Feed
) -> None:
    turns = {letter.sequence_number: (letter, True, in_turn)}
    if in_turn:
        # Peek the queue before its dead letters, or one that dies in between would be missed.
        # With sessions, each older one was completed or had died before this one was delivered.
        for it in [] if feed.sessions else await _older(bus, feed.path, letter):
            if it.state == "active":
                has_expired = (it.expires or inf) <= engine.backend.clock()
                turns[it.sequence_number] = it, has_expired, False
        for it in await _older(bus, feed.path + DEAD, letter):
            turns[it.sequence_number] = it, True, _died_unseen(it)
    for number in sorted(turns):
        it, recovered, in_turn = turns[number]
        delivery = replace(delivery_of(it), in_turn=in_turn, properties=_as_sent(it))
        await engine.forward(source, Received(delivery, 1), recovered=recovered)


def _as_sent(letter: Peeked) -> dict[str, str]:
    """Its properties less the broker's, as a source must see the same message each time."""
    given = letter.message.properties or {}
    return {name: value for name, value in given.items() if name not in (REASON, DESCRIPTION)}


def _died_unseen(letter: Peeked) -> bool:
    """Whether it died only because no trigger can be given its body."""
    return not letter.is_data and letter.reason == EXHAUSTED


async def _older(bus: Bus, path: str, letter: Peeked) -> list[Peeked]:
    """The messages in `path` that were sent before it. Usually one short peek shows none."""
    found: list[Peeked] = []
    start, limit = 0, 1
    while start < letter.sequence_number:
        if not (page := await patiently(partial(bus.peek, path, start, limit))):
            break
        found += [it for it in page if it.sequence_number < letter.sequence_number]
        start, limit = page[-1].sequence_number + 1, _PAGE
    return found


def _count(queue: str) -> None:
    telemetry.dead_letters.add(1, {"queue": queue})
    telemetry.log.warning("Drained a dead letter of %s", queue, extra={"action": "dead_letter"})
