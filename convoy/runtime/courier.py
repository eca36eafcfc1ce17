"""Sending what a commit left in a key's outbox, without letting a dead queue slow the keys."""

import asyncio

from convoy.core.errors import TooLarge, Unavailable
from convoy.core.keys import Key, digest
from convoy.core.outgoing import outbox
from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import Outgoing
from convoy.ports import Backend, Message

SENDER = "convoySender"
"""The property by which an erasure finds a key's messages."""

_MESSAGES_PER_FLUSH = 500  # few enough to get through a throttled namespace
_SEND_SECONDS = 10
_REST_SECONDS = 4  # under the first delay before a resend


def mark_of(key: Key) -> str:
    return digest(key.partition.encode())


def _as_message(it: Outgoing, mark: dict[str, str]) -> Message:
    return Message(
        bytes(it.body), it.id, it.session, None, it.content_type, it.correlation_id, properties=mark
    )


class Courier:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._resting: dict[str, tuple[float, str]] = {}

    async def flush(self, state: KeyState) -> tuple[dict[str, list[str]], dict[str, str]]:
        """Try each queue that is due. Returns the entries sent, and the failures, by queue."""
        sent, failed, mark = {}, {}, {SENDER: mark_of(state.head.key)}
        for queue, unsent in state.head.outbox.items():
            if unsent.retry_at is None or unsent.retry_at <= self._backend.clock():
                outgoing = await outbox.oldest(state, queue, _MESSAGES_PER_FLUSH)
                messages = [_as_message(it, mark) for it in outgoing.values()]
                if failure := await self._send(queue, messages):
                    failed[queue] = failure
                else:
                    sent[queue] = list(outgoing)
        return sent, failed

    async def _send(self, queue: str, messages: list[Message]) -> str | None:
        until, failure = self._resting.get(queue, (0, ""))
        now = asyncio.get_running_loop().time  # which, unlike the clock, is never set back
        if now() < until:
            return failure
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                await self._backend.bus.send(queue, messages)
        except TooLarge as error:
            return str(error)
        except (Unavailable, TimeoutError) as error:
            failure = str(error) or "it did not answer in time"
            self._resting[queue] = now() + _REST_SECONDS, failure
            return failure
        return None
