"""The commits of a damaged key. `convoy.core.ordering.damage` has the theory."""

from collections.abc import Awaitable, Callable

from convoy.core.decide import begin, decide, plan
from convoy.core.errors import Conflict, Damaged
from convoy.core.execution.draft import Draft
from convoy.core.execution.environment import Environment
from convoy.core.jsontext import encode
from convoy.core.ordering import actions, damage
from convoy.core.storage.entries import padded
from convoy.core.storage.messages import FORMAT, Action, AnyRequest, Sweep, decode_request
from convoy.ports import Write
from convoy.runtime.checkpoints import KeyCheckpoints
from convoy.runtime.repository import ASIDE, Loaded, Repository
from convoy.runtime.telemetry import log

Run = Callable[[Loaded, AnyRequest], Awaitable[None]]
"""What a sound key does with a request."""


class Quarantine:
    def __init__(self, repository: Repository, environment: Environment) -> None:
        self._repository = repository
        self._environment = environment

    async def hold(self, request: AnyRequest, error: Damaged, run: Run) -> None:
        """Set the request aside. Any part of it that was committed is a repeat later."""
        loaded = await self._repository.load(request.key)
        if loaded is None:
            raise Conflict("the key was deleted while it was being read")
        draft, head = self._draft(loaded), loaded.state.head
        index, loaded.state.pages.lenient = head.index, True
        erasure = request if isinstance(request, Action) and request.kind == "erase" else None
        if erasure and not await actions.is_judged(draft, erasure):
            waiting = head.damage.waiting if head.damage else 0
            await decide(draft, request)
            damage.note_erased(head, waiting)
            await self._repository.commit(loaded, index)
            if head.damage:
                await self.mend(loaded, request, run)
            await run(loaded, Sweep(format=FORMAT, key=head.key))  # which deletes the rows
            return
        keep = await damage.hold(draft, error, request)
        plan(draft)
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
            await damage.lift(self._draft(loaded), request)
        async for row in self._repository.set_aside(loaded):
            kept = decode_request(row.data)
            if due := damage.still_due(head, kept):
                await run(loaded, due)
            state.begin_commit()
            damage.note_taken_in(head, kept)
            await self._repository.commit(loaded, head.index, Write(row.name, None))
        damage.end(head)

    def _draft(self, loaded: Loaded) -> Draft:
        """One in which no rule runs."""
        environment = self._environment
        checkpoints = KeyCheckpoints(self._repository, loaded, contested=False)
        now = environment.clock()
        return begin(loaded.state, environment, checkpoints, now, paused=True, suspect=False)
