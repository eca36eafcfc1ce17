"""An order as a Restate virtual object, served on the loopback port that it is given.

Its second argument is the receiver's folder.
"""

import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import restate
import uvloop

from benchmarks.receiver import Receiver

order, receiver = restate.VirtualObject("order"), Receiver(Path(sys.argv[2]))


@order.handler()
async def apply(context: restate.ObjectContext, pack: list[dict[str, str]]) -> None:
    stored, applied = await context.get("order") or ["0", []]
    total, seen = Decimal(stored), set(applied)
    for transaction in pack:
        if transaction["id"] not in seen:
            seen.add(transaction["id"])
            applied.append(transaction["id"])
            total += Decimal(transaction.get("amount", 0))
    context.set("order", [str(total), applied])


@order.handler()
async def post_each(context: restate.ObjectContext, pack: list[dict[str, str]]) -> None:
    for transaction in pack:
        await context.run_typed("post", _post, transaction=transaction)


async def _post(transaction: dict[str, str]) -> None:
    """A coroutine, which spares Restate a thread."""
    receiver.post(transaction)


@order.handler(kind="shared")
async def read(context: restate.ObjectSharedContext, _: dict[str, str]) -> Any:
    return await context.get("order")


if __name__ == "__main__":
    uvloop.run(restate.serve(restate.app([order]), host="127.0.0.1", port=int(sys.argv[1])))
