"""Seeing operators' requests through, and saying what came of them."""

from collections import Counter, deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from convoy.core.errors import Damaged
from convoy.core.keys import Key
from convoy.operate.actions import Refused, Ticket
from convoy.operate.cli.asking import confirm
from convoy.operate.cli.invoking import NEEDS_ATTENTION
from convoy.operate.cli.output import counted, emit, listing, note, say
from convoy.operate.cli.settling import is_behind, receipt_at_rest, see_through, take_in
from convoy.operate.cli.site import Site
from convoy.operate.cli.summary import print_hold
from convoy.operate.paging import MAX_PAGE_SIZE, every
from convoy.operate.results import KeyName
from convoy.operate.results.actions import BulkPage, Receipt, Target

_NAMED = 20


class _Blocker(NamedTuple):
    token: str
    position: str
    """A gap that is filled in part keeps its token, and ends at another position."""


async def act(site: Site, key: Key, send: Callable[[], Awaitable[Ticket]], as_json: bool) -> int:
    await take_in(site)
    return await _request(site, key, send, as_json)


async def _request(
    site: Site, key: Key, send: Callable[[], Awaitable[Ticket]], as_json: bool
) -> int:
    latest = await _latest_event(site, key)
    receipt = await see_through(site, partial(receipt_at_rest, site, await send()))
    if as_json:
        emit(receipt)
    else:
        _print_receipt(receipt)
        if receipt.status == "done":
            await _print_effects(site, key, latest)
    return 0 if receipt.status == "done" else NEEDS_ATTENTION


async def act_on_blocker(
    site: Site,
    key: Key,
    send: Callable[[], Awaitable[Ticket]],
    as_json: bool,
    *,
    release_suffices: bool = False,
) -> int:
    """Act on the blocker that the operator could have seen, unless what is queued changes it."""
    seen = await _blocker(site, key)
    latest = await _latest_event(site, key) if seen else 0
    await take_in(site)
    blocker = await _blocker(site, key)
    if blocker == seen:
        return await _request(site, key, send, as_json)
    change = "ended its hold" if not blocker else "changed its hold" if seen else "held it just now"
    detail = f"what was already queued {change}, so no request was sent"
    done = release_suffices and not blocker
    receipt = Receipt(KeyName.of(key), "", "done" if done else "refused", detail)
    if as_json:
        emit(receipt)
    else:
        _print_receipt(receipt)
        await (_print_effects(site, key, latest) if seen else print_hold(site, key))
    return 0 if done else NEEDS_ATTENTION


async def take_in_unless_it_adds(
    site: Site, pages: Callable[..., Awaitable[BulkPage]], *, of_blockers: bool
) -> None:
    """Catch up, and refuse if a bulk action would then choose what nobody could have seen."""
    if not await is_behind(site):
        return

    async def chosen() -> set[tuple[KeyName | None, str | _Blocker | None]]:
        return {
            (it.key, await _blocker(site, it.key.key) if it.key and of_blockers else it.about)
            async for it in every(partial(pages, preview=True))
        }

    seen = await chosen()
    await take_in(site)
    now = await chosen()
    if unseen := {key for key, _ in now - seen}:
        where = "" if None in unseen else f" in {counted(len(unseen), 'key')}"
        raise Refused(
            f"what was already queued changed what matches{where}, so"
            " no request was sent. Look with --dry-run, then repeat the command"
        )
    if ended := len(seen - now):
        note(f"What was already queued settled {ended:,} of those that matched.")


async def _blocker(site: Site, key: Key) -> _Blocker | None:
    state = await site.admin.load(key)
    if state is None or (hold := state.head.hold) is None:
        return None
    return _Blocker(hold.blocker, hold.position)


async def _latest_event(site: Site, key: Key) -> int:
    try:
        page = await site.operations.keys.history(key, limit=1)
    except Damaged:  # which must not stand in the way of its erasure
        return 0
    return page.items[0].number if page.items else 0


def _print_receipt(receipt: Receipt) -> None:
    whose = f"{receipt.key.key}: " if receipt.key else ""
    say(f"{receipt.status.capitalize()}: {whose}{receipt.detail}.")


async def _print_effects(site: Site, key: Key, after: int) -> None:
    """The transactions that have had their turn since an entry of the history."""
    count, first = 0, deque[str](maxlen=_NAMED)
    async for event in every(partial(site.operations.keys.history, key, limit=MAX_PAGE_SIZE)):
        if event.number <= after:
            break
        if event.type == "transaction" and event.outcome not in ("skipped", "replaced"):
            count += 1
            why = f": {event.detail}" if event.detail else ""
            first.appendleft(f"{event.subject!r} {event.outcome}{why}")
    if count:
        say(f"That released {counted(count, 'transaction')}, in this order:")
    for line in [*first, f"and {count - _NAMED:,} more"] if count > _NAMED else first:
        say(f"  {line}")
    detail = await site.operations.keys.show(key)
    if detail.waiting.items:
        say(
            "It is in its window:"
            if detail.window and detail.window.reason
            else "It is still held:"
        )
        await print_hold(site, key)
    elif detail.state and not detail.erased:
        say(
            f"Its state is {detail.state}, and nothing waits."
            if detail.entities
            else "Nothing waits."
        )


async def act_on_all(
    site: Site,
    pages: Callable[..., Awaitable[BulkPage]],
    question: str,
    *,
    dry_run: bool = False,
    yes: bool,
    as_json: bool,
) -> int:
    """Show what a bulk action chooses, ask, and then do it. `question` has a `{}` for the count."""
    preview = partial(pages, preview=True)
    if dry_run:
        headings, nothing = ("KEY", "ABOUT"), "Nothing matches."
        await listing(
            every(preview), as_json, headings, lambda it: (it.key and it.key.key, it.about), nothing
        )
        return 0
    if yes:
        targets: list[Target] = [it async for it in every(pages)]
    else:  # the answer is about what was counted, and not about what has come to match since
        if tokens := [it.token async for it in every(preview)]:
            confirm(question.replace("{}", f"{len(tokens):,}", 1))
        targets = [
            it
            for at in range(0, len(tokens), MAX_PAGE_SIZE)
            for it in (await pages(only=tokens[at : at + MAX_PAGE_SIZE])).items
        ]
    in_vain: list[Receipt] = []
    statuses: Counter[str] = Counter()

    async def receipt_of(target: Target) -> Receipt:
        if target.receipt:
            return target.receipt
        assert target.key and target.id
        ticket = Ticket(target.key.key, target.id)
        if statuses["pending"]:  # the app is not answering, so wait no more
            return await site.operations.actions.receipt(ticket, 0)
        return await receipt_at_rest(site, ticket)

    async def collect() -> None:
        for target in targets:
            receipt = await receipt_of(target)
            statuses[receipt.status] += 1
            if receipt.outcome in ("held", "rejected"):
                in_vain.append(receipt)
            if as_json:
                emit(receipt)
            elif statuses[receipt.status] <= _NAMED:
                _print_receipt(receipt)

    await see_through(site, collect)
    if not as_json:
        say(", ".join(f"{n:,} {status}" for status, n in statuses.items()) or "Nothing matches.")
        if in_vain:
            say(f"Of those, {len(in_vain):,} failed again or were rejected.")
    return 0 if statuses.keys() <= {"done"} else NEEDS_ATTENTION
