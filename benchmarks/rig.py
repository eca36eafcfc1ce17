"""The real SDKs' other ends: the tests' AMQP front and Azurite, each in a process of its own.

So this process's CPU time is the app's alone. Both listen on loopback.
"""

import asyncio
import multiprocessing
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Final

from benchmarks.report import needing_tools
from convoy import azure
from convoy.ports import Backend, Message, QueueOptions
from tests.support import amqp_front, azurite, tools

SESSIONS_AT_ONCE: Final = 32  # as many as keep Azurite busy


@dataclass(frozen=True)
class Rig:
    bus_connection: str
    _tables: azurite.Azurite
    _front: Connection

    @asynccontextmanager
    async def backend(self) -> AsyncIterator[Backend]:
        """The app's Azure adapters, on an empty table, with their connections already open."""
        settings = {"ServiceBusConnection": self.bus_connection, **self._tables.settings()}
        async with azure.connected(settings) as backend:
            await backend.store.read("opening", "opening")
            await backend.bus.send("orders", [Message(b"", "opening", "opening")])
            self.take("orders")
            yield backend

    def take(self, queue: str) -> list[Message]:
        """Empty a queue without the SDK, whose receiving the Functions host would spare the app."""
        self._front.send(queue)
        return list(self._front.recv())


@contextmanager
def running() -> Iterator[Rig]:
    with needing_tools():
        tools.node(), tools.node_package("azurite")
    ours, theirs = multiprocessing.Pipe()
    front = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
    front.start()
    theirs.close()
    try:
        with azurite.running() as tables:
            yield Rig(ours.recv(), tables, ours)
    finally:
        front.kill()
        front.join()
        ours.close()


def _serve(pipe: Connection) -> None:
    async def serve() -> None:
        async with amqp_front.namespace({"orders": QueueOptions()}) as front:
            pipe.send(front.connection_string)
            while queue := await asyncio.to_thread(pipe.recv):
                pipe.send(await front.bus.take(queue, 10**9))

    asyncio.run(serve())
