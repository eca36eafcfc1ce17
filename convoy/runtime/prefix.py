"""Where a queue's prefix is put on. Past here, a queue has the plain name that its keys have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from convoy.ports import Backend, Bus, Depth, Message, QueueOptions


class PrefixedBus(NamedTuple):
    """For Convoy's own queues. Those that replies and events go to are others', and named whole."""

    bus: Bus
    prefix: str

    async def send(self, queue: str, messages: Sequence[Message]) -> None:
        await self.bus.send(self.prefix + queue, messages)

    async def depth(self, queue: str) -> Depth:
        return await self.bus.depth(self.prefix + queue)

    async def options(self, queue: str) -> QueueOptions | None:
        return await self.bus.options(self.prefix + queue)


def with_prefix(backend: Backend, prefix: str) -> Backend:
    return replace(backend, bus=PrefixedBus(backend.bus, prefix)) if prefix else backend
