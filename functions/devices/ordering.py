"""Rules between a device's commands: which goes first, which is a duplicate, which gives way.

A connect says that the customer has paid. So from the moment that it is due, and unless somebody
withdraws it, no disconnect that was asked for before it is sent. That must not hang on the connect
being sent, which may be never, nor on whose timer rings first. Hence it is kept from both sides:

- While the connect is unfinished, a disconnect looks for it before every call (`gives_way`).
- Before it can finish, the connect marks the older disconnects as overruled: when it goes out
  (`settle_opposites`), or when it ends without that (`lapse`).
"""

from datetime import UTC, datetime

from convoy import STOP, Context, rules
from functions.devices import policy
from functions.devices.commands import CONNECT, DISCONNECT
from functions.devices.records import Activity, Device, fetch

_NEVER = datetime.max.replace(tzinfo=UTC)


async def _open(context: Context) -> list[Activity]:
    unfinished = await context.unfinished(Activity)
    return [each for each in unfinished if not each.is_confirmed and not each.overruled_by]


async def _rivals(activity: Activity, context: Context) -> list[Activity]:
    """The others that may yet be sent."""
    return [other for other in await _open(context) if other is not activity]


async def disconnects(context: Context) -> list[Activity]:
    """Those that may yet be sent."""
    return [each for each in await _open(context) if each.command == DISCONNECT]


# Turns


async def fall_due(activity: Activity, context: Context) -> None:
    """Whatever is asked for from here on comes after it, even if an operator has hurried it."""
    activity.due = min(activity.due, (await fetch(context, Device)).tick(context.now))


async def wait_for_turn(activity: Activity, context: Context) -> str | None:
    """A held device starts nothing, as what it holds may be a cancellation."""
    busy = any(
        other.state == "communication_in_progress"
        or (other.state == "connection_ready" and other.place < activity.place)
        for other in await context.unfinished(Activity)
    )
    return STOP if busy or context.held else None


async def pass_turn(activity: Activity, context: Context) -> None:
    """Only the first in line can take it, and that one passes it on in turn."""
    unfinished = await context.unfinished(Activity)
    ready = [it for it in unfinished if it is not activity and it.state == "connection_ready"]
    if ready:
        context.defer(min(ready, key=lambda it: it.place))


# Duplicates


async def is_no_duplicate(activity: Activity, context: Context) -> str | None:
    """Only the later of two is the duplicate, or each would wait for the other for ever."""
    activity.duplicate_of, activity.set_apart = None, False
    earlier = [
        other
        for other in await _rivals(activity, context)
        if other.command == activity.command and other.number < activity.number
    ]
    if activity.command == CONNECT:
        pending = await disconnects(context)
        earlier = [other for other in earlier if _serves_as_well(other, activity, pending)]
    under_way = [other for other in earlier if not other.duplicate_of]
    if not under_way:
        return None
    # One for the very same time is what it repeats, even if that one is a duplicate too.
    twins = [other for other in earlier if other.effective_at == activity.effective_at]
    activity.duplicate_of = id = (twins or under_way)[-1].id
    return activity.fail("validation_error", f"it duplicates {id!r}, which was not finished")


def _serves_as_well(earlier: Activity, connect: Activity, pending: list[Activity]) -> bool:
    """A connect too many does no harm, so one waits only if another does all that it would."""
    as_soon = earlier.due <= connect.due
    as_long = (earlier.expires_at or _NEVER) >= (connect.expires_at or _NEVER)
    parted = any(earlier.number < each.number < connect.number for each in pending)
    return as_soon and as_long and not parted


@rules.prompted("validate")
def wait_while_duplicate(activity: Activity, context: Context) -> str | None:
    """Time alone never makes a duplicate worth sending, so it spends no retries."""
    if activity.duplicate_of:
        return STOP
    return "validate" if activity.set_apart else None


async def release_later_duplicates(activity: Activity, context: Context) -> None:
    """It was carried out, so a duplicate whose own time is still to come is a new command."""
    done = max(context.now, activity.effective_at or context.now)
    for other in await _rivals(activity, context):
        if other.duplicate_of == activity.id and other.effective_at and other.effective_at > done:
            _set_apart(other, context)


def _set_apart(duplicate: Activity, context: Context) -> None:
    duplicate.duplicate_of, duplicate.set_apart = None, True
    context.defer(duplicate)


# Opposites


async def settle_opposites(activity: Activity, context: Context) -> None:
    """Now, not on its answer: it may take effect and never be heard of again."""
    for other in await _rivals(activity, context):
        if not activity.kind.opposes(other.kind):
            continue
        if _overrules(activity, other):
            _overrule(activity, other, context)
        elif other.duplicate_of:
            original = await fetch(context, Activity, other.duplicate_of)
            if original.place < activity.place:  # it comes between the two, so both are needed
                _set_apart(other, context)


def _overrules(activity: Activity, opposite: Activity) -> bool:
    # Whoever asks to switch on may not know of a switching off that is scheduled for later.
    spares_the_customer = activity.kind.to and opposite.number < activity.number
    return opposite.place < activity.place or spares_the_customer


def _overrule(activity: Activity, opposite: Activity, context: Context) -> None:
    opposite.overruled_by, activity.has_overruled = activity.id, opposite.id
    context.defer(opposite)


async def gives_way(activity: Activity, context: Context) -> bool:
    """Whether it is overruled, as a disconnect is here and now if a later connect is due."""
    if activity.command == DISCONNECT and not activity.overruled_by:
        now = max(context.now, (await fetch(context, Device)).time)
        for other in await _rivals(activity, context):
            if other.command == CONNECT and other.number > activity.number and other.due <= now:
                _overrule(other, activity, context)
                break
    return activity.overruled_by is not None


async def give_way(activity: Activity, context: Context) -> str | None:
    return await _as_overruled(activity, context) if await gives_way(activity, context) else None


@rules.prompted("discarded")
async def discard_if_overruled(activity: Activity, context: Context) -> str | None:
    return await _as_overruled(activity, context) if activity.overruled_by else None


async def _as_overruled(activity: Activity, context: Context) -> str:
    return await lapse(activity, f"{activity.overruled_by!r} overruled it", context)


async def lapse(activity: Activity, reason: str, context: Context) -> str:
    """Discard one that nobody withdrew. If it is a connect, the customer has still paid."""
    if activity.command == CONNECT:
        for other in await disconnects(context):
            if other.number < activity.number:
                _overrule(activity, other, context)
    return activity.fail("discarded", reason)


async def report_overruling(activity: Activity, context: Context) -> None:
    """For one that is discarded: tell a person if a wish was lost to overruling."""
    if activity.overruled_by:
        if activity.outcome != "not carried out":
            return
        text = f"was not carried out, because {activity.overruled_by!r} overruled it"
    elif activity.has_overruled and not activity.is_confirmed:
        text = f"overruled {activity.has_overruled!r}, and was then discarded ({activity.outcome})"
    else:
        return
    text = f"{activity.command} {activity.id!r} {text}. Ask again for what is still wanted."
    await context.todo(activity, "overruled", text, policy.role(activity, context))
