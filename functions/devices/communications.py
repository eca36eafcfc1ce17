"""Requests to the head-end, and its answers."""

from collections.abc import Awaitable, Callable
from typing import Literal

from convoy import Backoff, Context, Lifecycle, State, errors, rules
from functions.devices import head_end, ordering, policy
from functions.devices.commands import Exchange
from functions.devices.records import Activity, Device, Inbound, Outbound, fetch

OPEN = ("sending", "polling", "awaiting_response")
POLLING = Backoff(attempts=10, longest=30)


async def begin(
    activity: Activity, exchange: Exchange, follows: str | None, context: Context
) -> None:
    """A step that sends may never commit, so a request counts as sent from its creation."""
    device = await fetch(context, Device)
    device.requests += 1
    given_up = context.now + policy.response_wait(activity, context)
    outbound = Outbound(
        activity=activity.id,
        command=activity.command,
        exchange=exchange,
        follows=follows,
        head_end=device.head_end,
        counter=device.requests,
        not_after=min(given_up, activity.expires_at or given_up),
    )
    id = head_end.new_communication_id()
    activity.in_doubt.append(id)
    await context.start(outbound, id)


async def unfinished(activity: Activity, context: Context) -> list[Outbound]:
    return [each for each in await context.unfinished(Outbound) if each.activity == activity.id]


async def receive(inbound: Inbound, context: Context) -> None:
    device = await fetch(context, Device)
    device.answers += 1
    await context.start(inbound, str(device.answers))


# Outbound


async def send(outbound: Outbound, context: Context) -> str | None:
    # A cancellation that has had its turn discarded this record. One that has not may be held.
    if context.held:
        return None
    if await ordering.gives_way(await fetch(context, Activity, outbound.activity), context):
        return "response_error"
    return await _ask(head_end.send, outbound, "reply", context)


async def poll(outbound: Outbound, context: Context) -> None:
    await _ask(head_end.poll, outbound, "poll", context)


async def _ask(
    call: Callable[[Outbound, Context], Awaitable[head_end.Answer | head_end.Receipt]],
    outbound: Outbound,
    via: Literal["reply", "poll"],
    context: Context,
) -> str | None:
    try:
        said = await call(outbound, context)
    except errors.Unreachable as error:
        outbound.problem = str(error).removesuffix(".")
        return None
    outbound.problem = None
    if isinstance(said, head_end.Receipt):
        return "polling" if said.status == "pending" else "awaiting_response"
    await receive(said.record(via, context), context)
    return None


async def set_flag(outbound: Outbound, context: Context) -> None:
    activity = await fetch(context, Activity, outbound.activity)
    activity.flags[outbound.exchange] = outbound.id


async def tell_activity(outbound: Outbound, context: Context) -> None:
    activity = await fetch(context, Activity, outbound.activity)
    if activity.state == "communication_in_progress":
        await context.monitor(activity)
        # A cancellation could leave nothing less in doubt by now, so the next exchange need not
        # wait for a wake-up to be created. It is still sent only after this commit.
        if activity.state == "connection_ready":
            await context.monitor(activity)


too_late_to_send = rules.wait_until(lambda outbound: outbound.not_after, "response_error")
ENDS = ["completed", "response_error", "discarded"]

outbound_lifecycle = Lifecycle(
    Outbound,
    {
        "sending": State(
            monitor=[too_late_to_send, send],
            polling=POLLING,
            to=["polling", "awaiting_response", *ENDS],
        ),
        "polling": State(monitor=[poll], polling=POLLING, to=ENDS),
        "awaiting_response": State(to=ENDS),
        "response_error": State(enter=[tell_activity], to=["discarded"]),
        "completed": State(enter=[set_flag, tell_activity], final=True),
        "discarded": State(final=True),
    },
)


# Inbound


async def match(inbound: Inbound, context: Context) -> str:
    """An answer belongs to the one request that it names, never to that request's successor."""
    outbound = await context.get(Outbound, inbound.communication)
    if outbound is None:
        return "unmatched"
    if outbound.answer:
        first = await fetch(context, Inbound, outbound.answer)
        return "repeated" if first.status == inbound.status else "unmatched"
    outbound.answer = inbound.id
    return "matched" if outbound.state in OPEN else "late"


def _judge(inbound: Inbound, outbound: Outbound, activity: Activity) -> str | None:
    """Why an answer, timely or late, does not confirm its request. A refusal ends the doubt."""
    if inbound.status == "refused":
        activity.in_doubt.remove(outbound.id)
    if inbound.status != "succeeded":
        return f"the head-end says {inbound.status!r}: {inbound.reason or 'no reason'}"
    kind, facts = activity.kind, inbound.facts(activity.kind)
    due = kind.reports if outbound.exchange == kind.exchanges[-1] else ()
    if missing := [fact for fact in due if fact not in facts]:
        return f"the head-end's answer lacks {' and '.join(missing)}"
    if kind.switch and facts[kind.switch] != kind.to:
        return f"the head-end's answer leaves {kind.switch!r} as it was"
    return None


async def settle_outbound(inbound: Inbound, context: Context) -> None:
    outbound = await fetch(context, Outbound, inbound.communication)
    outbound.problem = _judge(inbound, outbound, await fetch(context, Activity, outbound.activity))
    await context.move(outbound, "response_error" if outbound.problem else "completed")


async def heed_late_answer(inbound: Inbound, context: Context) -> None:
    """It completes no communication, but what it proves of its command counts."""
    outbound = await fetch(context, Outbound, inbound.communication)
    activity = await fetch(context, Activity, outbound.activity)
    device, kind, reported = await fetch(context, Device), activity.kind, activity.outcome
    outbound.problem = _judge(inbound, outbound, activity)
    if not outbound.problem:
        activity.flags.setdefault(outbound.exchange, outbound.id)
        if kind.switch and not device.knows_better(kind.switch, outbound.counter):
            device.learn(kind.switch, kind.to, outbound.counter)
    if activity.outcome == reported:
        return
    if activity.is_final:
        await _correct_outcome(activity, inbound, outbound, context)
    elif activity.is_confirmed:
        await context.monitor(activity)


async def _correct_outcome(
    activity: Activity, inbound: Inbound, outbound: Outbound, context: Context
) -> None:
    device, switch = await fetch(context, Device), activity.kind.switch
    if activity.is_confirmed:
        activity.record_result(inbound.facts(activity.kind))
        if switch and not device.knows_better(switch, outbound.counter):
            text = f"{activity.command} {activity.id!r} was discarded, but carried out after all."
            await context.todo(
                activity, "carried_out_after_all", text, policy.role(activity, context)
            )
    await context.respond(activity.response(context), activity)


async def report_unmatched(inbound: Inbound, context: Context) -> None:
    device = await fetch(context, Device)
    text = (
        f"The head-end says {inbound.status!r} of {inbound.communication!r}, which was never sent"
        " or was answered otherwise. Check the device's status."
    )
    await context.todo(device, "unmatched_answer", text, policy.role(device, context))


inbound_lifecycle = Lifecycle(
    Inbound,
    {
        "received": State(enter=[match], to=["matched", "late", "repeated", "unmatched"]),
        "matched": State(enter=[settle_outbound], final=True),
        "late": State(enter=[heed_late_answer], final=True),
        "repeated": State(final=True),
        "unmatched": State(enter=[report_unmatched], final=True),
    },
)
