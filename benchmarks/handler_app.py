"""An app of one handler. It is copied to a folder of its own, as `function_app.py`."""

from pathlib import Path

import azure.functions as func

from benchmarks.receiver import Receiver
from convoy import Context, Convoy

convoy, receiver = Convoy(), Receiver(Path(__file__).parent)


@convoy.handler("orders", key="orderId")
async def post(transaction: dict[str, str], context: Context) -> None:
    receiver.post(transaction)


app = func.FunctionApp()
app.register_functions(convoy.blueprint())
