"""The dead letters of somebody else's queue, some of which are not Convoy's to touch.

Those that are there at the first start are *old*: another reader gave up on them, perhaps years
ago. A receiver cannot pass over a message, so no trigger may read there. Nor does a dead letter say
when it died, and its sequence number is that of when it was sent. So each old one is noted in a
row of its own, and whichever has no row is new. One that dies as the app starts may be noted with
them; `takeover` says how it is told apart.

While old ones lie in front, new ones are only peeked at. They are recovered, noted too, and left
where they are. Once no old one is left, they are received and removed, as on Convoy's own queues.

To peek at years of dead letters every minute would spend the namespace's credits. But what dies
was sent recently, as a rule, and so lies at the end. Each patrol therefore looks at the end, and at
one page of the rest, a different page each time.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from convoy.core.intake.feeds import stored_name
from convoy.core.jsontext import encode
from convoy.core.storage.messages import FORMAT, stamped_reader
from convoy.ports import DEAD, MAX_COMMIT_ROWS, Backend, Peeked, Write
from convoy.runtime.repository import every_row
from convoy.runtime.sources.takeover import First, Takeover

_PAGE: Final = MAX_COMMIT_ROWS - 1  # their rows, and the progress
_END: Final = 20
_PROGRESS: Final = "progress"
_OLD, _RECOVERED = b"{}", b'{"recovered":true}'

_Recover = Callable[[Peeked], Awaitable[None]]


class Progress(Struct):
    format: int
    since: float
    """The first start. What was sent later cannot be old."""
    all_noted: bool = False
    old: int = 0
    """How many old ones have been noted."""
    last_old: int = 0
    end: int = 0
    """The sequence number from which each patrol looks."""
    round: int = 0
    """Where the next page before that starts."""
    first: First | None = None
    """As it was when the old ones were last checked."""
    run: int = 0
    """How far down the run below `first` (see `takeover`) the check has got; 0 once it is done."""


_read_progress = stamped_reader(Progress)


class ForeignLetters:
    """One patrol of `path`, on a back end that adds no prefix. Any call is safe to repeat."""

    def __init__(self, backend: Backend, path: str) -> None:
        self._bus, self._store = backend.bus, backend.store
        self._path = path
        self._partition = f"!dead-letters:{stored_name(path)}"
        self._progress = Progress(FORMAT, backend.clock())
        self._etag: str | None = None

    async def progress(self) -> Progress | None:
        """None before the first start."""
        row = await self._store.read(self._partition, _PROGRESS)
        if row:
            self._progress, self._etag = _read_progress(row.data), row.etag
        return self._progress if row else None

    async def patrol(self, recover: _Recover, takeover: Takeover) -> None:
        """Pass the new ones to `recover`."""

        async def recover_new(letter: Peeked) -> None:
            if letter.enqueued > self._progress.since:  # an older one may have been deferred
                await takeover.note(letter.sequence_number)
            await recover(letter)

        async def recover_unless_noted(letter: Peeked) -> None:
            if await self._with_note(None, [letter]):
                await recover_new(letter)

        if await self.progress() is None:
            await self._save(self._progress)
        while not self._progress.all_noted:
            await self._note_old_page()
        for front in await self._bus.peek(self._path + DEAD, 0, 1):
            if front.sequence_number > self._progress.last_old:
                await self._bus.take_dead_letters(self._path, recover_unless_noted)
            else:
                await self._browse(recover_new)
                if first := await takeover.first():
                    await self._recover_backlog(recover, first)

    async def _note_old_page(self) -> None:
        was = self._progress
        page = await self._bus.peek(self._path + DEAD, was.round, _PAGE)
        if old := [letter for letter in page if letter.enqueued <= was.since]:
            last = old[-1].sequence_number
            end = old[-_END:][0].sequence_number
            noted = replace(was, old=was.old + len(old), last_old=last, end=end, round=last + 1)
            await self._save(noted, *(_note(letter, _OLD) for letter in old))
        else:
            await self._save(replace(was, all_noted=True, round=0))

    async def _browse(self, recover: _Recover) -> None:
        async def recover_page(start: int) -> list[int]:
            page = await self._bus.peek(self._path + DEAD, start, _PAGE)
            for letter in await self._with_note(None, page):
                await recover(letter)
                await self._store.commit(self._partition, [_note(letter, _RECOVERED)])
            return [letter.sequence_number for letter in page]

        was = self._progress
        numbers = await recover_page(was.round)
        round = numbers[-1] + 1 if numbers and numbers[-1] < was.end else 0
        last: deque[int] = deque(maxlen=_END)
        while numbers := await recover_page(last[-1] + 1 if last else was.end):
            last.extend(numbers)
        if (now := replace(was, round=round, end=last[0] if last else 0)) != was:
            await self._save(now)

    async def _recover_backlog(self, recover: _Recover, first: First) -> None:
        """Recover those wrongly noted as old. It checks again whenever `first` has changed."""

        async def go_over(letters: Sequence[Peeked]) -> None:
            doubtful = [it for it in letters if first.may_be_convoys(it, self._progress.since)]
            for letter in await self._with_note(_OLD, doubtful):
                await recover(letter)
                fewer = replace(self._progress, old=self._progress.old - 1)
                await self._save(fewer, _note(letter, _RECOVERED))

        was = self._progress
        if first != was.first:
            start = first.number
            while page := await self._page(start, was.last_old + 1):
                await go_over(page)
                start = page[-1].sequence_number + 1
            await self._save(replace(self._progress, first=first, run=first.number))
        while stop := self._progress.run:
            below: dict[int, Peeked] = {}
            while page := await self._page(max(below, default=stop - _PAGE - 1) + 1, stop):
                below |= {letter.sequence_number: letter for letter in page}
            run = [*takewhile(below.__contains__, range(stop - 1, 0, -1))]
            await go_over([below[number] for number in reversed(run)])
            await self._save(replace(self._progress, run=run[-1] if len(run) == _PAGE else 0))

    async def _page(self, start: int, stop: int) -> list[Peeked]:
        page = await self._bus.peek(self._path + DEAD, max(start, 0), _PAGE) if start < stop else []
        return [letter for letter in page if letter.sequence_number < stop]

    async def _with_note(self, note: bytes | None, letters: Sequence[Peeked]) -> list[Peeked]:
        """Those whose row holds this note or, for None, that have no row."""
        named = {_name(letter): letter for letter in letters}
        if not named:
            return []
        scan = partial(self._store.scan, self._partition, min(named), max(named) + " ")
        notes = {row.name: row.data async for row in every_row(scan)}
        return [letter for name, letter in named.items() if notes.get(name) == note]

    async def _save(self, progress: Progress, *notes: Write) -> None:
        writes = [Write(_PROGRESS, encode(progress), self._etag), *notes]
        self._etag = await self._store.commit(self._partition, writes)
        self._progress = progress


def _note(letter: Peeked, note: bytes) -> Write:
    return Write(_name(letter), note)


def _name(letter: Peeked) -> str:
    """Its row's name. That includes the time, as a recreated queue numbers from 1 again."""
    return f"{letter.sequence_number:020}-{letter.enqueued:.0f}"
