"""A key that has lost a page.

Without the page, a repeat cannot be told from news, and no entry can safely move down its tree. So
nothing runs, and only the head is written. The key is held as `damaged`, and each message for it
is set aside whole in a row of its own, which frees its session. Every message and every monitor
batch looks for the page again. Once it is back, what was set aside is taken in, in order.
"""

from msgspec.structs import replace

from convoy.core.errors import Damaged
from convoy.core.execution.draft import Draft
from convoy.core.ordering import actions, holds
from convoy.core.storage.messages import Action, AnyRequest, Notice, Pack, Sweep
from convoy.core.storage.records import Damage, Head


async def hold(draft: Draft, error: Damaged, request: AnyRequest) -> bool:
    """Hold the key, if it is not held for this already. Returns whether to keep the request."""
    damage = draft.head.damage or Damage()
    if damage.page is None:
        damage = replace(damage, hold=await holds.interrupt(draft, str(error)))
    if isinstance(request, Action) and not await actions.is_judged(draft, request):
        actions.record(draft, request, False, f"the key is damaged: {error}")
    waiting = damage.waiting + _size(request)
    draft.head.damage = replace(damage, page=(error.row, error.version), waiting=waiting)
    return isinstance(request, Pack | Notice) or (isinstance(request, Sweep) and not request.row)


async def lift(draft: Draft, request: AnyRequest) -> None:
    """The page is back. The key still counts as damaged until it has taken in what waited."""
    damage, hold = draft.head.damage, draft.head.hold
    assert damage and hold
    if isinstance(request, Action) and (request.kind, request.target) == ("retry", hold.blocker):
        actions.record(draft, request, True, "found the row that was missing")
    await holds.reinstate(draft, damage.hold)
    draft.head.damage = replace(damage, page=None, hold=None)


def note_taken_in(head: Head, request: AnyRequest) -> None:
    assert head.damage
    head.damage = replace(head.damage, waiting=head.damage.waiting - _size(request))


def note_erased(head: Head, waiting: int) -> None:
    head.damage = Damage(waiting=waiting, erased=True) if waiting else None


def still_due(head: Head, request: AnyRequest) -> AnyRequest | None:
    """What is to be taken in of a request. An erasure leaves only sends that must bounce."""
    if not (head.damage and head.damage.erased):
        return request
    if not isinstance(request, Pack):
        return None
    owed = [it for it in request.transactions if it.has_bounce]
    return replace(request, transactions=owed) if owed else None


def end(head: Head) -> None:
    head.damage = None


def _size(request: AnyRequest) -> int:
    return len(request.transactions) if isinstance(request, Pack) else 0
