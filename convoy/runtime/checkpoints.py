"""What an invocation knows of its hold on a key, and the writes that it makes in mid-rule."""

from collections.abc import Callable

from convoy.core.storage.key_state import KeyState
from convoy.runtime.repository import Loaded, Repository


class KeyCheckpoints:
    def __init__(self, repository: Repository, loaded: Loaded, *, contested: bool) -> None:
        self.contested = contested
        self._repository = repository
        self._loaded = loaded

    @property
    def is_current(self) -> bool:
        return self._loaded.is_current

    async def write(self, change: Callable[[KeyState], None]) -> None:
        await self._repository.amend(self._loaded, change)
