"""Local stand-ins for the outside services. They exist only where STAND_INS_ENABLED is true."""

import os

import azure.functions as func

from functions.orders import stand_in as payments
from functions.workflows import convoy

blueprint = func.Blueprint()

if os.environ.get("STAND_INS_ENABLED", "").strip().lower() == "true":

    @blueprint.route("stand-in/payments", methods=["GET"], auth_level=func.AuthLevel.ANONYMOUS)
    async def payments_stand_in(req: func.HttpRequest) -> func.HttpResponse:
        return payments.answer(req, convoy.engine().backend.clock())

    if "devices" in convoy.workflows:
        from functions.devices import stand_in as head_end

        # It keeps what it is told, and writes to the ledger. Rules reach it without a key locally.
        @blueprint.route(
            "stand-in/head-end", methods=["GET", "POST"], auth_level=func.AuthLevel.FUNCTION
        )
        async def head_end_stand_in(req: func.HttpRequest) -> func.HttpResponse:
            return await head_end.answer(req, convoy.engine().backend)
