"""A key that has lost a page.

Without the page, a repeat cannot be told from news, and no entry can safely move down its tree. So
nothing runs, and only the head is written. The key is held as `damaged`, and each message for it
is set aside whole in a row of its own, which frees its session. Every message and every monitor
batch looks for the page again. Once it is back, what was set aside is taken in, in order.
"""

from msgspec.structs import replace

from convoy.core import actions, waiting
from convoy.core.errors import Damaged
from convoy.core.messages import Action, AnyRequest, Notice, Pack
from convoy.core.step import Step
from convoy.core.stored import Damage, Hold


async def hold(step: Step, error: Damaged, request: AnyRequest) -> bool:
    """Hold the key, if it is not held for this already. Returns whether to keep the request."""
    head, now = step.head, step.clock()
    damage = head.damage or Damage()
    if damage.page is None:
        damage = replace(damage, hold=head.hold)
        blocker = str(step.state.next_number())
        head.hold = Hold("damaged", blocker, "", None, str(error), now, flagged=True)
        text = f"The key is damaged: {error}. Restore that row and retry, or erase the key."
        await step.todo("damage", "damaged", text)
    if isinstance(request, Pack):
        damage = replace(damage, waiting=damage.waiting + len(request.transactions))
    elif isinstance(request, Action) and not await actions.is_judged(step, request):
        actions.record(step, request, False, f"the key is damaged: {error}")
    head.damage = replace(damage, page=(error.row, error.version))
    waiting.plan(step, swept=False)
    return isinstance(request, Pack | Notice)


async def lift(step: Step, request: AnyRequest) -> None:
    """The page is back. The key still counts as damaged until it has taken in what waited."""
    head = step.head
    assert head.damage and head.hold
    if isinstance(request, Action) and (request.kind, request.target) == (
        "retry",
        head.hold.blocker,
    ):
        actions.record(step, request, True, "found the row that was missing")
    head.hold, head.damage = head.damage.hold, Damage(waiting=head.damage.waiting)
    await step.state.close_todo("damage")
