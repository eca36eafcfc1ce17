"""The monitor batch. Scheduled messages do the timely work, so this can run rarely."""

import os

import azure.functions as func

from functions.workflows import convoy

blueprint = func.Blueprint()
SCHEDULE = os.environ.get("CONVOY_MONITOR_SCHEDULE", "").strip() or "0 */15 * * * *"


@blueprint.timer_trigger(arg_name="timer", schedule=SCHEDULE)
async def monitor_batch(timer: func.TimerRequest) -> None:
    await convoy.monitor()
