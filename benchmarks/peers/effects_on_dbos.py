"""DBOS on a queue partitioned by order: a workflow for each pack, and a step for each transaction.

A second argument is the URL of a PostgreSQL database. Without it, DBOS runs on an SQLite file in
WAL mode with full syncs, like Convoy's. It opens no port here, and exports nothing unless it is
given a Conductor key or an OTLP endpoint.
"""

import sqlite3
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Final

from dbos import DBOS, DBOSClient
from sqlalchemy import create_engine

from benchmarks.peers.job import Pack, hand_back, packs_by_message
from benchmarks.receiver import Receiver
from benchmarks.workloads import WARM_UP, Transaction

_POLL_SECONDS: Final = 0.01  # by default, an order's next pack would wait for up to a second
_THREADS_ON_SQLITE: Final = 4  # more only wait for its one writer
_THREADS_ON_POSTGRES: Final = 16


def main(folder: Path, postgres: str | None = None) -> None:
    url = postgres or _sqlite(folder / "dbos.sqlite")
    DBOS(
        config={
            "name": "orders",
            "system_database_url": url,
            "enable_otlp": False,
            "max_executor_threads": _THREADS_ON_POSTGRES if postgres else _THREADS_ON_SQLITE,
        }
    )
    receiver = Receiver(folder)

    @DBOS.step()
    def post(transaction: Transaction) -> None:
        receiver.post(transaction)

    @DBOS.workflow(name="post_each")
    def post_each(pack: Pack) -> None:
        for transaction in pack:
            post(transaction)

    DBOS.launch()
    DBOS.register_queue("orders", partition_concurrency=1, polling_interval_sec=_POLL_SECONDS)
    client, engine, numbers = DBOSClient(system_database_url=url), create_engine(url), count()

    def run(messages: Iterable[dict[str, Pack]]) -> None:
        for packs in messages:
            with engine.begin() as connection:  # one commit for a ledger message, as in Convoy
                for order, pack in packs.items():
                    options = {
                        "queue_name": "orders",
                        "queue_partition_key": order,
                        "workflow_name": "post_each",
                        "workflow_id": f"{next(numbers):09}",  # orders those of one millisecond
                    }
                    client.enqueue_in_transaction(connection, options, pack)
        while DBOS.list_queued_workflows(limit=1, load_input=False):
            time.sleep(0.02)

    run([{WARM_UP: [{"orderId": WARM_UP}]}])
    started = time.perf_counter()
    run(packs_by_message(folder))
    hand_back(folder, time.perf_counter() - started)
    DBOS.destroy()


def _sqlite(file: Path) -> str:
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    return f"sqlite:///{file}"


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
