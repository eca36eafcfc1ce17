"""The functions that take back what the broker gave up on."""

from typing import TYPE_CHECKING, Final

import azure.functions as func

from convoy.azure.invocation import watched_invocation
from convoy.azure.receiving import receive
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.ports import DEAD
from convoy.runtime import dead_letters
from convoy.runtime.deadline import Allowance

if TYPE_CHECKING:
    from convoy.app import Convoy

PATROL: Final = "dead_letter_patrol"


def add_drains(app: func.Blueprint, convoy: "Convoy", allowance: Allowance) -> None:
    def add_drain(queue: str) -> None:
        function = f"{queue}_dead_letters"

        @app.function_name(function)
        @app.service_bus_queue_trigger(
            arg_name="message",
            queue_name=convoy.queue_of(queue) + DEAD,
            connection=convoy.connection,
            data_type="string",  # or a text value would fail here too, and come round for ever
        )
        async def drain(message: func.ServiceBusMessage) -> None:
            """Put back in line what the broker gave up on."""
            async with watched_invocation(function, allowance):
                await dead_letters.drain(convoy.engine(), queue, await receive(message))

    for queue in (LEDGER_QUEUE, *convoy.workflows):
        add_drain(queue)

    # For a foreign queue the patrol is the only drain, and it must note the old ones at once.
    schedule = "0 * * * * *" if convoy.feeds else "0 */5 * * * *"

    @app.function_name(PATROL)
    @app.timer_trigger(arg_name="timer", schedule=schedule, run_on_startup=bool(convoy.feeds))
    async def patrol(timer: func.TimerRequest) -> None:
        """Put back in line the dead letters that no trigger can."""
        async with watched_invocation(PATROL, allowance):
            await dead_letters.patrol(convoy.engine())
