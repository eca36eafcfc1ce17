"""The functions that do the work: one for the ledger, for each source and for each workflow.

Where a queue has sessions, the host hands over one session's messages one at a time, in order and
under a lock. Returning completes a message, and raising gives it back.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import azure.functions as func

from convoy.azure.invocation import Invocation, watched_invocation
from convoy.azure.receiving import receive
from convoy.core.errors import Misconfigured
from convoy.core.intake.feeds import Feed
from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.core.storage.messages import FORMAT
from convoy.ports import current_backend
from convoy.runtime.deadline import Allowance
from convoy.runtime.patience import sit_out
from convoy.runtime.sources.takeover import First, Memos

if TYPE_CHECKING:
    from convoy.app import Convoy


def forwarders(convoy: "Convoy") -> dict[str, str]:
    """The functions of a transaction's first hop, each with its source."""
    return {"ledger_processor": LEDGER_QUEUE} | {f"{name}_source": name for name in convoy.feeds}


def consumers(convoy: "Convoy") -> dict[str, str]:
    """The functions of its second hop, each with its workflow."""
    return {f"{name}_consumer": name for name in convoy.workflows}


def add_triggers(app: func.Blueprint, convoy: "Convoy", allowance: Allowance) -> None:
    def reads(feed: Feed) -> Callable[..., Any]:
        trigger = partial(app.service_bus_queue_trigger, queue_name=feed.entity)
        if feed.subscription:
            topic = partial(app.service_bus_topic_trigger, topic_name=feed.entity)
            trigger = partial(topic, subscription_name=feed.subscription)
        return trigger(
            arg_name="message",
            connection=convoy.connection,
            is_sessions_enabled=feed.sessions,
            data_type="binary",  # or the host would decode the body as text, and alter it
        )

    def add_forwarder(function: str, source: str, feed: Feed) -> None:
        memos = Memos(feed.path, convoy.queues[1])

        @app.function_name(function)
        @reads(feed)
        async def forwarder(message: func.ServiceBusMessage) -> None:
            """Send each transaction on to its workflow's queue, in its key's session."""
            with Invocation(function, allowance):
                try:
                    await convoy.engine().take(source, await receive(message))
                except Misconfigured as error:
                    if source != LEDGER_QUEUE:  # whose delivery limit is ample
                        await _send_memo(convoy, memos, message.sequence_number or 0)
                        await sit_out(error)
                    raise

    feeds = {LEDGER_QUEUE: Feed(convoy.queue_of(LEDGER_QUEUE)), **convoy.feeds}
    for function, source in forwarders(convoy).items():
        add_forwarder(function, source, feeds[source])

    def add_consumer(function: str, workflow: str) -> None:
        @app.function_name(function)
        @reads(Feed(convoy.queue_of(workflow)))
        async def consumer(message: func.ServiceBusMessage) -> None:
            """Apply a key's transactions, or park them behind one that cannot apply yet."""
            with Invocation(function, allowance):
                await convoy.engine().consume(workflow, await receive(message))

    for function, workflow in consumers(convoy).items():
        add_consumer(function, workflow)

    schedule = os.environ.get("CONVOY_MONITOR_SCHEDULE", "").strip() or "0 */15 * * * *"

    @app.timer_trigger(arg_name="timer", schedule=schedule)
    async def monitor_batch(timer: func.TimerRequest) -> None:
        """The safety net. Scheduled messages do the timely work, so this can run rarely."""
        async with watched_invocation("monitor_batch", allowance):
            await convoy.engine().monitor()


async def _send_memo(convoy: "Convoy", memos: Memos, number: int) -> None:
    """A wrong setting may leave the app without an engine, and this needs only the bus."""
    from convoy.azure.bus import AzureBus  # which loads the SDK

    if backend := current_backend.get():
        await memos.send(backend.bus, First(FORMAT, number, backend.clock()))
    else:
        with suppress(Misconfigured):
            async with AzureBus(os.environ, connection=convoy.connection) as bus:
                await memos.send(bus, First(FORMAT, number, time.time()))
