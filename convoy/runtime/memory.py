"""One instance's budget for memory, which it keeps by making work wait.

Sizes here are bytes as they are stored or sent. In memory they take three or four times that.

Nobody knows what a message unpacks to, or what a key holds, until it has been read. So work is read
first and then weighed. If it does not fit, it lets go of what it read, waits for its turn, and
reads again. Whoever waits therefore holds next to nothing, and cannot hold up those it waits for.

Light work in a session of its own is not counted, and never waits: the host's limit on sessions
bounds it. Forwarders have an account of their own, since one that is stuck on a full queue must
not keep out the consumers that would drain it.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

from convoy.core.define.workflow import Workflow
from convoy.core.execution.draft import DRAFT_BYTES
from convoy.core.intake.source import Unpacked
from convoy.core.storage import page_cache
from convoy.core.storage.messages import AnyRequest, Pack, Transaction
from convoy.core.storage.tree import PAGE_BYTES
from convoy.runtime.cache import KeyCache
from convoy.runtime.repository import Loaded, Repository

INTAKE_BYTES = 40 * 1024 * 1024
KEY_BYTES = 96 * 1024 * 1024
LIGHT_BYTES = 128 * 1024

_TRANSACTION_BYTES = 150  # besides its fields
_PATH_BYTES = 3 * PAGE_BYTES  # from a tree's root to a leaf
_fields = attrgetter("fields")


class Account:
    """A semaphore of bytes, which serves those who wait in order."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def take(self, weight: int) -> bool:
        if self._waiting or not self._fits(weight):
            return False
        self.used += weight
        return True

    async def wait_for(self, weight: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((weight, turn))
        self.give_back(0)
        try:
            await turn
        except asyncio.CancelledError:
            self.give_back(0 if turn.cancelled() else weight)
            raise

    def give_back(self, weight: int) -> None:
        self.used -= weight
        while self._waiting:
            weight, turn = self._waiting[0]
            if not turn.cancelled():
                if not self._fits(weight):
                    return
                self.used += weight
                turn.set_result(None)
            self._waiting.popleft()

    def _fits(self, weight: int) -> bool:
        return not self.used or self.used + weight <= self.limit


class Share:
    """What one piece of work has of an account, until it is closed."""

    __slots__ = ("_account", "_light", "_weight")

    def __init__(self, account: Account, *, has_session: bool = True) -> None:
        self._account, self._weight = account, 0
        self._light = LIGHT_BYTES if has_session else 0

    def grows_to(self, weight: int) -> bool:
        """Whether there is room now. If so, it is taken."""
        if weight > self._light and weight > self._weight:
            if not self._account.take(weight - self._weight):
                return False
            self._weight = weight
        return True

    async def wait_for(self, weight: int) -> None:
        self.close()
        await self._account.wait_for(weight)
        self._weight = weight

    def lend_for_pages(self, loaded: Loaded) -> None:
        """A key needs one path of each tree. More only saves reads, so it gets what is spare."""
        account, trees = self._account, (loaded.state.ids, loaded.state.payloads)
        for tree in trees:
            whole = tree.root.pages * PAGE_BYTES + DRAFT_BYTES
            spare = max(0, account.limit // 2 - account.used) // 2
            extra = min(whole, page_cache.MOST_BYTES, spare)
            extra = extra if account.take(extra) else 0
            self._weight += extra
            tree.keep_at_most(_PATH_BYTES + extra)

    def close(self) -> None:
        if self._weight:
            self._account.give_back(self._weight)
            self._weight = 0


class Memory:
    def __init__(self, repository: Repository) -> None:
        self.intake = Account(INTAKE_BYTES)
        self.keys = Account(KEY_BYTES)
        self.cache = KeyCache(repository)


def _weight_of(transactions: Sequence[Transaction]) -> int:
    return sum(map(len, map(_fields, transactions))) + _TRANSACTION_BYTES * len(transactions)


def weight_of_message(unpacked: Unpacked) -> int:
    transactions = [*chain.from_iterable(unpacked.transactions.values())]
    return _weight_of(transactions) + sum(len(it.body) for it in unpacked.unreadable)


def weight_of_key(loaded: Loaded, request: AnyRequest, workflow: Workflow) -> int:
    """What a request's drafts are sure to need."""
    weight, state = len(loaded.stored), loaded.state
    if type(request) is Pack:
        weight += _weight_of(request.transactions)
    if state.has_pages:
        weight += 2 * _PATH_BYTES
        if workflow.lifecycles and state.waiting:  # a handler commits after each of its backlog
            weight += 2 * DRAFT_BYTES
    return weight
