"""Finding keys by whatever an operator has in hand, in all workflows at once.

It goes from the cheap to the dear, and each pass leaves out the keys that an earlier one found:

    names          a part of a key's ID or of its customer's, from the heads' properties
    trouble        a part of the text of a hold or a to-do, among the keys that wait
    transactions   the whole id of a transaction, for which every key must be read

A call does one page of one pass for one workflow, and its cursor leads on to the next.
"""

from collections.abc import AsyncIterator
from functools import partial

from msgspec.structs import replace

from convoy.core.outgoing import summary
from convoy.core.outgoing.index import Reason
from convoy.core.storage.key_state import KeyState
from convoy.operate.lookup import checked
from convoy.operate.paging import MAX_PAGE_SIZE, Place, bad_cursor, page_of, walk
from convoy.operate.results import Page
from convoy.operate.results.lists import ListedKey
from convoy.runtime.admin import Admin
from convoy.runtime.listing import Wanted


async def search(admin: Admin, text: str, cursor: str | None, limit: int) -> Page[ListedKey]:
    text, place = checked("text", text.strip()), Place.read(cursor)
    passes = (_names, partial(_troubled, "parked"), partial(_troubled, "todo"), _transactions)
    turns = [(look, workflow) for look in passes for workflow in admin.workflows.values()]
    if (place.source or "0") not in map(str, range(len(turns))):
        raise bad_cursor()
    turn = int(place.source or 0)
    look, workflow = turns[turn]
    page = await look(admin, Wanted(workflow, search=text), place.after or None, limit)
    turn += page.cursor is None
    following = Place(after=page.cursor or "", source=str(turn)).cursor
    return Page(page.items, following if turn < len(turns) else None)


async def _names(admin: Admin, wanted: Wanted, cursor: str | None, limit: int) -> Page[ListedKey]:
    found, more = await admin.listing.page(wanted, cursor, limit)
    return Page([*map(ListedKey.of, found)], more)


async def _troubled(
    index: Reason, admin: Admin, wanted: Wanted, cursor: str | None, limit: int
) -> Page[ListedKey]:
    async def within(state: KeyState, after: str) -> AsyncIterator[tuple[str, ListedKey | None]]:
        is_known = wanted.is_named(state.head.key) or (
            index == "todo" and "parked" in state.head.index
        )
        if not (after or is_known) and (text := await _trouble(state, wanted)):
            yield "found", await _listed(state, wanted, text)

    return await page_of(
        walk(admin, [wanted.workflow.name], index, within, Place.read(cursor)), limit
    )


async def _trouble(state: KeyState, wanted: Wanted) -> str | None:
    part, hold = (wanted.search or "").casefold(), state.head.hold
    texts = [todo.text async for _, todo in state.todos()]
    if hold and not hold.flagged:
        texts.append(
            f"{hold.transaction!r} blocks the key: " * bool(hold.transaction) + hold.reason
        )
    return next((text for text in texts if part in text.casefold()), None)


async def _transactions(
    admin: Admin, wanted: Wanted, cursor: str | None, limit: int
) -> Page[ListedKey]:
    id, start = wanted.search or "", Place.read(cursor)

    async def look(state: KeyState) -> ListedKey | None:
        state.pages.lenient = True  # one damaged key must not end a search
        if not await state.seen_transaction(id) or wanted.is_named(state.head.key):
            return None
        is_known = await _trouble(state, wanted)
        return None if is_known else await _listed(state, wanted, f"It has the transaction {id!r}")

    states, more = await admin.states(wanted.workflow.name, start.after or None, MAX_PAGE_SIZE)
    found: list[ListedKey] = []
    for state in states:
        if (not start.item or state.head.key.partition > start.item) and (it := await look(state)):
            if len(found) == limit:
                return Page(found, start._replace(item=found[-1].key.key.partition).cursor)
            found.append(it)
    return Page(found, more and Place(after=more).cursor)


async def _listed(state: KeyState, wanted: Wanted, matched: str) -> ListedKey | None:
    key = state.head.key
    for name in wanted.workflow.main_entity(key.id):
        await summary.note_state(state, name)
    found = Wanted(wanted.workflow).summary(key, summary.properties(state, key.partition))
    return replace(ListedKey.of(found), matched=matched) if found else None
