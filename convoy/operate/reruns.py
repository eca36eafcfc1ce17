"""Ids for lines that have none, and whether they can be sent without doubling or dropping any.

Such a line gets an id from a hash and its position. That is right for a new file and for the same
file again, and wrong in two cases that look just like those:

- An edited or grown file has a new hash, so its old lines would apply a second time.
- A new file that equals an old one, as a second "connect" does, would pass for a repeat.

Only the sender knows which is meant. So a file goes through if its keys have had no lines like it,
or have had nothing since they had this very file. Otherwise the sender must name a batch. Under one
name, ids come from positions alone, which holds for as long as lines are only added at the end.

Ids outlive an erasure in the file's other keys, so a key's hash covers no other key's content: only
its own lines, and the file's outline of keys and given ids. Format 1 hashed the whole file, and a
key that has such ids keeps them.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from convoy.core import ids, jsontext
from convoy.core.errors import Damaged, Malformed
from convoy.core.intake.source import Delivery
from convoy.core.keys import Key, session_for
from convoy.core.storage import entries
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import HELD, Judged
from convoy.operate.actions import Refused
from convoy.operate.paging import repeatable
from convoy.producer.spool import Spool
from convoy.runtime.admin import Admin

InTransit = AsyncIterator[tuple[Key, list[Transaction]]]
"""What has been sent and has yet to reach its keys, in order."""

_HOW = (
    "Give each line an id, or send only the new lines with --batch NAME: under a new name, every"
    " line counts as new. Nothing was sent."
)
_EDITED = (
    "which has had such lines from elsewhere. If this is an edited or longer copy of those, they"
    f" would apply twice. {_HOW}"
)
_ANEW = (
    "which has had these same lines, and others come between. If they are meant anew, they would"
    f" be dropped as repeats. {_HOW}"
)
_ALIKE = f"which begin as those of an earlier file do, so they may or may not be repeats. {_HOW}"
_SHIFTED = (
    "which under this batch's name had other lines in their places. A batch may grow only at its"
    " end. Nothing was sent."
)


@dataclass(slots=True)
class _Lines:
    """The lines with no id that one file has for one key."""

    file: str
    prefix: str
    """What their ids start with."""
    opening: str
    """The content of the first."""
    hash: blake2b = field(default_factory=blake2b)
    positions: list[int] = field(default_factory=list)


class _Known(NamedTuple):
    id: str
    fingerprint: str | None
    """None if other content is welcome under the id, or cannot be compared."""
    is_again: bool = False
    """It is in transit under an id that came before, so it is to get no turn of its own."""


async def name_and_check(admin: Admin, spool: Spool, ledger: str, in_transit: InTransit) -> None:
    """Settle the spool's ids. Raises `Malformed` if a rerun cannot be told from news."""
    unnamed, outlines = _survey(admin, spool, ledger)
    known = await _known(admin, unnamed.keys(), in_transit)
    paths = {}
    for key, files in unnamed.items():
        for lines in files:
            path = spool.unnamed_in[lines.prefix]
            had = any(it.id.startswith(lines.prefix) for it in known.get(key, ()))
            if not had and not ids.is_batch(lines.prefix):
                lines.hash.update(outlines[lines.file].digest())
                lines.prefix = ids.line_prefix(lines.hash.hexdigest())
                spool.rename(lines.file, lines.positions, lines.prefix)
            paths[lines.prefix] = path
    sending: dict[Key, dict[str, str]] = defaultdict(dict)
    for _, key, transactions in _unpacked(admin, spool, ledger) if known else ():
        for it in transactions if key in known else ():
            parse = admin.workflows[key.workflow].parse
            sending[key][ids.normal(it.id)] = parse(it).fingerprint if ids.is_batch(it.id) else ""
    for key, had_before in known.items():
        for lines in unnamed[key]:
            if ids.is_batch(lines.prefix):
                doubt = await _doubt_of_batch(admin, key, lines.prefix, sending[key], had_before)
            else:
                news = [it.id for it in had_before if not it.is_again]
                doubt = _doubt(lines.prefix, sending[key], news)
            if doubt:
                raise _refusal(paths[lines.prefix], key, doubt)


def _refusal(path: str, key: Key, doubt: str) -> Malformed:
    return Malformed(f"{path} has lines with no id for {key}, {doubt}")


def _doubt(prefix: str, sending: dict[str, str], known: list[str]) -> str | None:
    """Both are in order."""
    first = next((at for at, id in enumerate(known) if id.startswith(prefix)), None)
    if first is None:
        return _EDITED if any(ids.is_derived(id) for id in known if id not in sending) else None
    order = [*sending]
    ahead = order[: next(at for at, id in enumerate(order) if id.startswith(prefix))]
    return None if sending.keys() >= {*known[first:]} and {*known}.issuperset(ahead) else _ANEW


async def _doubt_of_batch(
    admin: Admin, key: Key, prefix: str, sending: dict[str, str], known: list[_Known]
) -> str | None:
    for id, fingerprint, _ in known:
        if id.startswith(prefix) and (id not in sending or fingerprint not in (None, sending[id])):
            state = await admin.load(key)
            was_corrected = id in sending and state and await state.has_content(id, sending[id])
            if not was_corrected:
                return _SHIFTED
    return None


def _survey(
    admin: Admin, spool: Spool, ledger: str
) -> tuple[dict[Key, list[_Lines]], dict[str, blake2b]]:
    """Each key's lines and each file's outline. It holds the files against each other too."""
    unnamed: dict[Key, list[_Lines]] = defaultdict(list)
    outlines: dict[str, blake2b] = defaultdict(blake2b)
    latest: dict[Key, str] = {}
    for file, key, transactions in _unpacked(admin, spool, ledger):
        for it in transactions:
            prefix = it.id.rstrip("0123456789")
            if key in latest and latest[key] != file:
                del latest[key]
            if prefix not in spool.unnamed_in:
                outlines[file].update(jsontext.encode([key, it.id]))
                continue
            if key not in latest:
                opening = admin.workflows[key.workflow].parse(it).fingerprint
                if any(opening == lines.opening for lines in unnamed[key]):
                    raise _refusal(spool.unnamed_in[prefix], key, _ALIKE)
                unnamed[key].append(_Lines(file, prefix, opening))
                latest[key] = file
            lines, position = unnamed[key][-1], int(it.id.removeprefix(prefix))
            lines.hash.update(bytes(it.fields).replace(prefix.encode(), b"", 1))
            lines.hash.update(spool.origin(file, position))
            lines.positions.append(position)
            outlines[file].update(jsontext.encode([key, position]))
    return unnamed, outlines


def _unpacked(
    admin: Admin, spool: Spool, ledger: str
) -> Iterator[tuple[str, Key, list[Transaction]]]:
    """Each key's transactions, message by message, with the hash of the file that they are from."""
    latest, is_again = "", False
    for id, body in spool:
        file, _, number = id.partition("-")
        if number == "0":  # a file that is named twice in a row is read once
            is_again, latest = file == latest, file
        found = admin.ledger.unpack(Delivery(body, id, session_for(ledger), 0, 0))
        for key, transactions in () if is_again else found.transactions.items():
            yield file, key, transactions


async def _known(
    admin: Admin, keys: Collection[Key], in_transit: InTransit
) -> dict[Key, list[_Known]]:
    """What each of the keys has had or is about to, in order. New keys are left out."""
    coming: dict[Key, list[_Known]] = defaultdict(list)
    async for key, transactions in in_transit:
        for it in transactions if key in keys else ():
            parsed = admin.workflows[key.workflow].parse(it)
            coming[key].append(
                _Known(ids.normal(it.id), None if parsed.flaw else parsed.fingerprint)
            )
    known = {key: await _stored(admin, key) for key in keys}
    for key, arriving in coming.items():
        had = {it.id for it in known[key]}
        for one in arriving:
            known[key].append(one._replace(is_again=one.id in had))
            had.add(one.id)
    return {key: had for key, had in known.items() if had}


@repeatable
async def _stored(admin: Admin, key: Key) -> list[_Known]:
    if (state := await admin.load(key)) is None:
        return []
    state.pages.lenient = False
    try:
        # An id points into the history or, which sorts later, into the line.
        found = [(seen.where, id, seen.fingerprint) async for id, seen in state.transaction_ids()]
        found += [  # what was corrected also counts where it first came
            (entries.history(it.supersedes), it.transaction.id, "")
            async for _, it in state.history()
            if isinstance(it, Judged) and it.supersedes
        ]
        parse = admin.workflows[key.workflow].parse
        flawed = {at async for at, it in state.queued(HELD) if parse(it.transaction).flaw}
    except Damaged as error:
        raise Refused(f"what {key} has had cannot be told, as {error}. {_HOW}") from None
    return [
        _Known(
            ids.normal(id),
            None if entries.position_in_line(at) in flawed else fingerprint or None,
        )
        for at, id, fingerprint in sorted(found)
    ]
