"""Handlers and a workflow with effects. All take the ledgers of orders, mistakes included."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from convoy import (
    NEW,
    Backoff,
    Convoy,
    Entity,
    Lifecycle,
    NotYet,
    Op,
    Reject,
    State,
    Workflow,
    rules,
)
from convoy.errors import Unreachable
from convoy.local.virtual_time import EPOCH
from convoy.testing import HttpReply
from tests.simulation import ledgers

URL = "https://erp.invalid/"
SHAPES = {"transactions", "transactionId", "sequenceNumber"}  # mistakes that no op can see
RETRY = Backoff(attempts=5, longest=300)


def ledger(random):
    """With more deadlines than orders have, and pauses in which those and time-outs pass."""
    for item in ledgers.orders(random):
        if isinstance(item, dict) and item.keys() & SHAPES:
            continue
        if type(item) is dict and "receiveBy" not in item and random.random() < 0.15:
            deadline = datetime.fromtimestamp(EPOCH + random.choice([10, 60, 300]), UTC)
            item = item | {"receiveBy": deadline.isoformat()}
        yield item
        if random.random() < 0.05:
            yield timedelta(seconds=random.choice([30, 600]))


class Posting(Op):
    amount: Decimal = Decimal(0)


class Erp:
    """It takes its time, and notes what was asked under each idempotency key."""

    def __init__(self):
        self.booked = set()

    async def request(self, method, url, *, json=None, headers=None, timeout=10):
        self.booked.add((headers["Idempotency-Key"], (url, *json)))
        await asyncio.sleep(0.3)
        return HttpReply(200, b"{}")


def book(context, what):
    return context.http.request(
        "POST", URL + what, json=[context.key, context.transaction_id.lower()]
    )


def each_booking_has_one_key_of_its_own(run):
    booked = run.http.booked
    assert len(booked) == len(dict(booked)) == len({what for _, what in booked}), booked


async def work(key):
    await asyncio.sleep(0.2)
    return key


async def reserve_and_charge(posting, context):
    """Steps in a row and side by side, one within another, and one that is given up on."""

    async def charge(key):
        await book(context, "charge")
        await context.http.request("PUT", URL, json=[key], headers={"Idempotency-Key": key})
        await asyncio.gather(context.step("fee", work), context.step("tax", work))

    await context.step("reserve", work)
    if posting.amount < 5:
        raise Reject("it is too little")
    if posting.amount > 60:
        try:
            await context.step("charge", charge)
        except Unreachable:
            await context.step("charge", charge)
    elif posting.amount > 40:
        with suppress(TimeoutError):
            await asyncio.wait_for(context.step("ask", work), 0.25)
    await asyncio.gather(context.step("print", work), context.step("mail", str))


def handling(function):
    convoy = Convoy()
    convoy.handler("orders", key="orderId", retry=RETRY)(function)
    return convoy


@handling
async def one_call(posting: Posting, context):
    await asyncio.sleep(0.5)
    if posting.amount < 0:
        raise Reject("it is negative")
    if posting.amount > 90 and context.now.timestamp() < EPOCH + 120:
        raise NotYet("the books are closed", after=45)


@handling
def in_a_thread(posting: dict, context):
    if posting.get("op") == "delete":
        raise Reject("nothing is ever deleted")


@handling
async def with_steps(posting: Posting, context):
    await reserve_and_charge(posting, context)


class Order(Entity):
    total: Decimal = Decimal(0)


states = {
    "open": State(to=["done"], monitor=[rules.time_out(timedelta(seconds=90), "lapsed")]),
    "done": State(final=True),
    "lapsed": State(final=True),
}
mixed = Workflow("orders", "orderId", [Lifecycle(Order, states)], retry=RETRY)


@mixed.op(when=NEW)
def create(order, op: Op, context):
    pass


@mixed.op(when="open")
async def add(order, op: Posting, context):
    """Only some have effects, so an instance cannot tell from the op."""
    order.total += op.amount
    if op.amount > 25:
        await reserve_and_charge(op, context)


@mixed.op(when="open")
async def modify(order, op: Posting, context):
    order.total = op.amount
    await book(context, "reversal")
    await book(context, "posting")


@mixed.op(when="open")
async def submit(order, op: Op, context):
    await book(context, "invoice")
    await context.step("send", work)
    return "done"


@mixed.op(when="open")
def delete(order, op: Op, context):
    return "done"
