"""Many callers, one SDK sender.

A sender is not coroutine-safe, carries one batch per round trip and owns a connection, of which
the emulator allows ten. So each queue has one, driven by one task, and whatever callers post
while a batch is on the wire rides together in the next.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Final, NamedTuple

from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusSender

from convoy.azure import failures
from convoy.ports import MAX_MESSAGE_BYTES
from convoy.runtime.gatherer import Call, Gatherer

MAX_BATCH_MESSAGES: Final = 4500
_ALONE: Final = MAX_MESSAGE_BYTES  # a size that leaves no room in a batch
_UNBATCHED_SECONDS: Final = 300
_CLOSE_SECONDS: Final = 3


def fits(count: int, size: int) -> bool:
    return count <= MAX_BATCH_MESSAGES and size <= MAX_MESSAGE_BYTES


class Batch(NamedTuple):
    messages: list[ServiceBusMessage]
    size: int


class SharedSender:
    def __init__(self, new_sender: Callable[[], ServiceBusSender], deadline: float) -> None:
        self._new_sender = new_sender
        self._deadline = deadline
        self._sender: ServiceBusSender | None = None
        self._gatherer = Gatherer(self._send_front)
        self._unbatched_until = -inf

    async def send(self, batch: Batch) -> Exception | None:
        """Send one batch's worth in order, and return the failure that stopped it, if any.

        Cancelling withdraws messages not yet on the wire, and never interrupts the sender.
        """
        now = asyncio.get_running_loop().time
        if now() >= self._unbatched_until:
            failure = await self._post(batch)
            if not (failure and failures.is_refusal(failure)):
                return failure
            # The culprit is one message, perhaps another caller's, or else the mixture itself: a
            # partitioned queue refuses a batch that spans sessions. Sending singly tells which.
            self._unbatched_until = now() + _UNBATCHED_SECONDS
        for message in batch.messages:
            if failure := await self._post(Batch([message], _ALONE)):
                if failures.is_refusal(failure):
                    self._unbatched_until = -inf
                return failure
        return None

    async def close(self) -> None:
        await self._gatherer.stop(_CLOSE_SECONDS)
        await self._hang_up()

    async def _post(self, batch: Batch) -> Exception | None:
        try:
            async with asyncio.timeout(self._deadline):
                await self._gatherer.send(batch)
        except Exception as error:
            return error
        return None

    async def _send_front(self, calls: Sequence[Call[Batch]]) -> int:
        """A failure is only theirs who were on the wire, as no caller's order rests on another."""
        front = _front_of(calls)
        try:
            await self._transmit([message for call in front for message in call.load.messages])
        except Exception as error:
            for call in front:
                if not call.outcome.done():
                    call.outcome.set_exception(error)
            await self._hang_up()  # a sender that was interrupted is in no known state
        return len(front)

    async def _transmit(self, messages: list[ServiceBusMessage]) -> None:
        self._sender = self._sender or self._new_sender()
        # The SDK's own time-out leaves out the opening of the link.
        async with asyncio.timeout(self._deadline):
            # A lone message needs no batch envelope, so it may be as large as the queue allows.
            payload = messages[0] if len(messages) == 1 else messages
            await self._sender.send_messages(payload, timeout=self._deadline)

    async def _hang_up(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            with suppress(Exception):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await sender.close()


def _front_of(calls: Sequence[Call[Batch]]) -> Sequence[Call[Batch]]:
    """The first, and those behind it that fit the same batch."""
    count = size = 0
    for at, call in enumerate(calls):
        count, size = count + len(call.load.messages), size + call.load.size
        if at and not fits(count, size):
            return calls[:at]
    return calls
