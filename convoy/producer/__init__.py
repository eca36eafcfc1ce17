"""Sending transactions to the ledger queue, in order and in messages that fit.

async with Producer.connect(connection_string, ledger="contoso") as producer:
    await producer.send([{"id": "t1", "orderId": "A-1", "op": "create"}])
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from convoy.core.errors import Malformed
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.jsontext import show
from convoy.core.keys import session_for
from convoy.files.csv_cells import DecimalMark
from convoy.ports import Bus
from convoy.producer.sender import LedgerSender
from convoy.producer.spool import Spool

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential

__all__ = ["Producer"]


class Producer:
    """Sends to one ledger, in the order of its calls. Tasks that share it share messages."""

    def __init__(self, bus: Bus, ledger: str, prefix: str = "") -> None:
        try:
            self._sender = LedgerSender(bus, prefix + LEDGER_QUEUE, session_for(ledger))
        except UnicodeEncodeError:
            raise Malformed(f"The ledger's name, {show(ledger)}, is not valid Unicode.") from None

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        service_bus: str,
        *,
        ledger: str,
        credential: "AsyncTokenCredential | None" = None,
        prefix: str = "",
    ) -> AsyncIterator[Self]:
        """To Azure: by connection string, or by a namespace's host name and a `credential`."""
        from convoy.azure.bus import AzureBus  # the SDK is slow to import

        setting = "ServiceBusConnection" + ("__fullyQualifiedNamespace" if credential else "")
        async with AzureBus({setting: service_bus}, credential) as bus:
            yield cls(bus, ledger, prefix)

    async def send(self, transactions: Iterable[Any]) -> int:
        """Send transactions, or none if one is past a limit. Returns how many there were.

        After `Unavailable`, send them all again: those with an `id` take effect once.
        """
        with Spool() as spool:
            spool.add(transactions)
            if not spool.transactions:
                return 0
            if (body := spool.only_body()) is None:
                return await self.send_spool(spool)
        await self._sender.send_shared(spool.transactions, body)
        return spool.transactions

    async def send_files(
        self,
        *paths: str | PathLike[str],
        batch: str | None = None,
        decimal: DecimalMark | None = None,
    ) -> int:
        """Send JSON or CSV files, or nothing if one is refused. Sending one again changes nothing.

        Transactions with no `id` need a `batch`, whose name and their position give them one. A
        new name declares them all new. Under one name, a file may grow at its end.

        `decimal` is the decimal mark of CSV files whose numbers could be read in two ways.
        """
        with Spool() as spool:
            for path in paths:
                spool.add_file(path, batch, decimal)
            if batch is None:
                spool.require_ids("a batch name")
            return await self.send_spool(spool)

    async def send_spool(self, spool: Spool) -> int:
        await self._sender.send_whole(iter(spool))
        return spool.transactions
