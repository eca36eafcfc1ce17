"""Each posting goes to an ERP and then to a SQL database: once, and in its account's order."""

import asyncio
import sqlite3
from contextlib import closing
from typing import Any

import azure.functions as func

from convoy import Context, Convoy, Op, Reject

convoy = Convoy()

SCHEMA = """CREATE TABLE IF NOT EXISTS postings (
    idempotency_key TEXT PRIMARY KEY, account TEXT, number INTEGER, cents INTEGER, document TEXT)"""
INSERT = "INSERT INTO postings VALUES (?, ?, ?, ?, ?) ON CONFLICT (idempotency_key) DO NOTHING"


class Posting(Op):
    cents: int


@convoy.handler("postings", key="account")
async def post(posting: Posting, context: Context) -> None:
    account = context.key.id

    async def send_to_erp(idempotency_key: str) -> Any:
        reply = await context.http.request(
            "POST",
            context.setting("ERP_URL"),
            json={"account": account, "cents": posting.cents},
            headers={"Idempotency-Key": idempotency_key},
        )
        if reply.status == 422:  # asking again would not help, so the account goes on without it
            raise Reject(reply.json()["error"])
        return reply.raise_for_status().json()  # it tries again, and heeds Retry-After

    # A step's result is kept, so a failure of the database does not call the ERP again.
    document = await context.step("erp", send_to_erp)

    # The amount is the ERP's, so that the two agree even if the posting has been corrected since.
    row = (context.idempotency_key, account, context.number, document["cents"], document["id"])
    await asyncio.to_thread(insert, context.setting("BOOKS_DATABASE"), row)


def insert(path: str, row: tuple[object, ...]) -> None:
    """A crash just after the commit repeats this, and the primary key makes that harmless."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(SCHEMA)
        database.execute(INSERT, row)


app = func.FunctionApp()
app.register_functions(convoy.blueprint())
