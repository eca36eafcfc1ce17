"""Whether files with lines that have no id can be sent without doubling or dropping anything.

Such a line gets an id from its file's hash and its position. That is right for a new file and for
the same file again, and wrong in two cases that look just like those:

- An edited or grown file has a new hash, so its old lines would apply a second time.
- A new file that equals an old one, as a second "connect" does, would pass for a repeat.

Only the sender knows which is meant. So a file goes through if its keys have no lines like it, or
have had nothing since they had this very file. Otherwise the sender must name a batch. Under one
name, ids come from positions alone, which holds for as long as lines are only added at the end.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from convoy.core import ids
from convoy.core.errors import Malformed
from convoy.core.intake.source import Delivery
from convoy.core.keys import Key, session_for
from convoy.core.storage.messages import Transaction
from convoy.operate.paging import repeatable
from convoy.producer import Spool
from convoy.runtime.admin import Admin

InTransit = AsyncIterator[tuple[Key, list[Transaction]]]
"""What has been sent and has yet to reach its keys, in order."""

_HOW = (
    "Give each line an id, or send only the new lines with --batch NAME: under a new name, every"
    " line counts as new. Nothing was sent."
)


@dataclass
class _Lines:
    """What one key gets from the files that are about to be sent."""

    files: list[str] = field(default_factory=list)
    """The id prefix of each file that gives it lines with no id, in order."""
    openings: set[str] = field(default_factory=set)
    """The content of each one's first."""


async def check(admin: Admin, spool: Spool, ledger: str, queued: InTransit) -> None:
    """Raise `Malformed` if a rerun cannot be told from news."""
    keys = _keys_with_unnamed_lines(admin, spool, ledger)
    waiting: dict[Key, list[str]] = defaultdict(list)
    async for key, transactions in queued:
        if key in keys:
            waiting[key] += [ids.normal(it.id) for it in transactions]
    known = {key: had for key in keys if (had := await _stored_ids(admin, key) + waiting[key])}
    sending: dict[Key, set[str]] = defaultdict(set)
    for _, key, transactions in _unpacked(admin, spool, ledger) if known else ():
        if key in known:
            sending[key].update(ids.normal(it.id) for it in transactions)
    for key, had in known.items():
        for prefix in keys[key].files:
            if doubt := _doubt(prefix, sending[key], had):
                raise Malformed(
                    f"{spool.unnamed_in[prefix]} has lines with no id for {key}, {doubt}"
                )


def _doubt(prefix: str, sending: set[str], known: list[str]) -> str | None:
    """`known` is in the order that the key got them."""
    others = [id for id in known if id not in sending]
    if ids.is_batch(prefix):
        if any(id.startswith(prefix) for id in others):
            return (
                "which under this batch's name had lines that are no longer in their places. A"
                " batch may grow only at its end. Nothing was sent."
            )
        return None
    first = next((at for at, id in enumerate(known) if id.startswith(prefix)), None)
    if first is None and any(map(ids.is_from_content, others)):
        return (
            "which has had such lines from elsewhere. If this is an edited or longer copy of"
            f" those, they would apply twice. {_HOW}"
        )
    if first is not None and not sending.issuperset(known[first:]):
        return (
            "which has had these same lines, and others since. If they are meant anew, they would"
            f" be dropped as repeats. {_HOW}"
        )
    return None


def _keys_with_unnamed_lines(admin: Admin, spool: Spool, ledger: str) -> dict[Key, _Lines]:
    """This also holds the files against each other, as if each were sent by itself."""
    keys: dict[Key, _Lines] = defaultdict(_Lines)
    latest: dict[Key, str] = {}
    for file, key, transactions in _unpacked(admin, spool, ledger):
        for transaction in transactions:
            prefix = transaction.id.rstrip("0123456789")
            if prefix not in spool.unnamed_in:
                if key in latest and latest[key] != file:
                    del latest[key]
                continue
            if latest.get(key) == file:
                continue
            lines, latest[key] = keys[key], file
            opening = admin.workflows[key.workflow].parse(transaction).fingerprint
            if opening in lines.openings:
                raise Malformed(
                    f"{spool.unnamed_in[prefix]} has lines with no id for {key}, which begin as"
                    f" those of an earlier file do, so they may or may not be repeats. {_HOW}"
                )
            lines.files.append(prefix)
            lines.openings.add(opening)
    return keys


def _unpacked(
    admin: Admin, spool: Spool, ledger: str
) -> Iterator[tuple[str, Key, list[Transaction]]]:
    """Each key's transactions, message by message, with the hash of the file that they are from."""
    for id, body in spool:
        found = admin.ledger.unpack(Delivery(body, id, session_for(ledger), 0, 0))
        for key, transactions in found.transactions.items():
            yield id.partition("-")[0], key, transactions


@repeatable
async def _stored_ids(admin: Admin, key: Key) -> list[str]:
    state = await admin.load(key)
    if state is None:
        return []
    # An id points into the history or, which sorts later, into the line.
    found = sorted([(seen.where, id) async for id, seen in state.transaction_ids()])
    return [ids.normal(id) for _, id in found]
