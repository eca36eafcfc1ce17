"""The commits of a damaged key. `convoy.core.damage` has the theory."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from convoy.core import actions, damage
from convoy.core.context import Surroundings
from convoy.core.decide import decide
from convoy.core.errors import Conflict, Damaged
from convoy.core.messages import FORMAT, Action, AnyRequest, Pack, Sweep, decode_request, encode
from convoy.core.state import padded
from convoy.core.step import Step
from convoy.ports import Write
from convoy.runtime.repository import ASIDE, Loaded, Repository
from convoy.runtime.telemetry import log

Run = Callable[[Loaded, AnyRequest], Awaitable[None]]
"""What a sound key does with a request."""


class Quarantine:
    def __init__(self, repository: Repository, world: Surroundings) -> None:
        self._repository = repository
        self._world = world

    async def hold(self, request: AnyRequest, error: Damaged, run: Run) -> None:
        """Set the request aside. Any part of it that was committed is a repeat later."""
        loaded = await self._repository.load(request.key)
        if loaded is None:
            raise Conflict("the key was deleted while it was being read")
        step, head = self._step(loaded), loaded.state.head
        index, loaded.state.pages.lenient = head.index, True
        head.format = FORMAT
        erasure = request if isinstance(request, Action) and request.kind == "erase" else None
        if erasure and not await actions.is_judged(step, erasure):
            await decide(step, request)
            await self._repository.commit(loaded, index)
            await run(loaded, Sweep(format=FORMAT, key=head.key))  # which deletes the rows
            return
        head.version += 1
        keep = await damage.hold(step, error, request)
        aside = [Write(ASIDE + padded(head.version), encode(request))] if keep else []
        await self._repository.commit(loaded, index, *aside)
        log.warning("%s is damaged: %s", head.key, error, extra={"action": "damaged"})

    async def mend(self, loaded: Loaded, request: AnyRequest, run: Run) -> None:
        """Take in what was set aside, or raise `Damaged` if a page is still missing."""
        state, head = loaded.state, loaded.state.head
        assert head.damage is not None
        if head.damage.page:
            state.pages.lenient = False
            await state.pages.read(*head.damage.page)
            await damage.lift(self._step(loaded), request)
        async for row in self._repository.set_aside(loaded):
            kept = decode_request(row.data)
            await run(loaded, kept)
            taken = len(kept.transactions) if isinstance(kept, Pack) else 0
            head.damage = replace(head.damage, waiting=head.damage.waiting - taken)
            head.version += 1
            await self._repository.commit(loaded, head.index, Write(row.name, None))
        head.damage = None

    def _step(self, loaded: Loaded) -> Step:
        return Step(loaded.state, self._world, self._world.clock(), paused=True, suspect=False)
