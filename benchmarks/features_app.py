"""An app with a handler or a workflow for each feature. It is copied, as `function_app.py`."""

from datetime import timedelta
from typing import Any

import azure.functions as func

from convoy import NEW, Context, Convoy, Entity, Incoming, Lifecycle, Op, Reject, State, Workflow


class Tally(Entity):
    count: int = 0


class Send(Op):
    to: str
    amount: int
    hours: int = 0


class Amount(Op):
    amount: int


tallies = Workflow("tallies", "tally", [Lifecycle(Tally, {"open": State(resting=True)})])
convoy = Convoy([tallies])
_ALWAYS = (NEW, "open")


@tallies.op(when=_ALWAYS)
def add(tally: Tally, op: Amount, context: Context) -> None:
    if op.amount < 0:
        raise Reject("the amount is negative")
    tally.count += op.amount


@tallies.op(when=_ALWAYS)
def send(tally: Tally, op: Send, context: Context) -> None:
    add = {"tally": op.to, "op": "add", "amount": op.amount}
    context.send(add, if_rejected={"op": "add", "amount": 1}, after=timedelta(hours=op.hours))


@tallies.op(when=_ALWAYS)
def item(tally: Tally, op: Op, context: Context) -> None:
    context.park("items")


@tallies.op(when=_ALWAYS)
async def end(tally: Tally, op: Op, context: Context) -> None:
    tally.count += len(await context.receive("items", Op))


@convoy.handler("plain", key="plain")
@convoy.handler("capped", key="capped", concurrency=5)
@convoy.handler("laned", key="laned", lanes=16)
@convoy.handler("ordered", key="ordered", order_by="version", window=1)
@convoy.handler("queue", queue="postings")
@convoy.handler("sessionless", queue="events", sessions=False, key="sessionless")
@convoy.handler("topic", topic="news", subscription="convoy")
async def take(body: Amount, context: Context) -> None:
    pass


@convoy.handler("threaded", key="threaded")
def take_in_a_thread(body: Amount, context: Context) -> None:
    pass


@convoy.handler("stepped", key="stepped")
async def take_in_steps(body: Amount, context: Context) -> None:
    async def amount(key: str) -> int:
        return body.amount

    for name in ("reserve", "charge"):
        await context.step(name, amount)


@convoy.source("shop")
def read(message: Incoming) -> Any:
    return message.json()


app = func.FunctionApp()
app.register_functions(convoy.blueprint())
