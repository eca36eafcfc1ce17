"""DBOS on SQLite: a workflow for each pack, whose one transaction applies it.

Workflows are called directly, which spares them a queue's polling, and one at a time, as SQLite
has one writer. The file is in WAL mode with full syncs, like Convoy's. DBOS opens no port here,
and exports nothing unless it is given a Conductor key or an OTLP endpoint.
"""

import sqlite3
import sys
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from dbos import DBOS, SQLAlchemyDatasource

from benchmarks.peers.job import Pack, hand_back, packs_by_order
from benchmarks.workloads import WARM_UP

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE orders (id TEXT PRIMARY KEY, total TEXT);
    CREATE TABLE applied (order_id TEXT, id TEXT, UNIQUE (order_id, id));
"""


def main(folder: Path) -> None:
    file = folder / "dbos.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.executescript(_SCHEMA)
    url = f"sqlite:///{file}"
    DBOS(config={"name": "orders", "system_database_url": url, "enable_otlp": False})
    source = SQLAlchemyDatasource.create(url)

    @source.transaction
    def commit(order: str, pack: Pack) -> None:
        run = source.sql_session().connection().connection.cursor().execute
        [stored] = run("SELECT total FROM orders WHERE id = ?", [order]).fetchone() or [0]
        total = Decimal(stored)
        for each in pack:
            if run("INSERT OR IGNORE INTO applied VALUES (?, ?)", [order, each["id"]]).rowcount:
                total += Decimal(each.get("amount", 0))
        run("REPLACE INTO orders VALUES (?, ?)", [order, str(total)])

    @DBOS.workflow()
    def apply(order: str, pack: Pack) -> None:
        commit(order, pack)

    DBOS.launch()
    apply(WARM_UP, [])
    started = time.perf_counter()
    for order, packs in packs_by_order(folder).items():
        for pack in packs:
            apply(order, pack)
    seconds = time.perf_counter() - started
    DBOS.destroy()

    orders: dict[str, tuple[str, list[str]]] = {}
    with closing(sqlite3.connect(file)) as database:
        for order, total, id in database.execute(
            "SELECT order_id, total, applied.id FROM applied"
            " JOIN orders ON orders.id = order_id ORDER BY applied.rowid"
        ):
            orders.setdefault(order, (total, []))[1].append(id)
    hand_back(folder, [seconds, orders])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
