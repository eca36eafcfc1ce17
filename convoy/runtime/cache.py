"""Recently committed keys. A stale entry does no harm: its commit fails, and it is read again."""

from collections import OrderedDict

from convoy.core.jsontext import encode
from convoy.core.keys import Key
from convoy.core.storage.pages import HEAD
from convoy.ports import Row
from convoy.runtime.repository import Loaded, Repository

_CAPACITY_BYTES = 24 * 1024 * 1024  # for all workflows; see `memory.py`
_OVERHEAD_BYTES = 500


class KeyCache:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._entries: OrderedDict[Key, tuple[Loaded | Row, int]] = OrderedDict()
        self._weight = 0

    def take(self, key: Key) -> Loaded | None:
        """Remove and return it, so that a draft that fails leaves nothing half-done here."""
        kept = self._remove(key)
        return self._repository.open(kept) if isinstance(kept, Row) else kept

    def put(self, loaded: Loaded) -> None:
        state, key = loaded.state, loaded.state.head.key
        self._remove(key)
        loaded.is_current = False
        kept: Loaded | Row = loaded
        pages = state.ids.weight + state.payloads.weight
        is_due = state.head.alarm is not None and state.head.alarm.deliver_at is None
        if not is_due:
            state.entities = None  # they are not weighed
        if not pages and not is_due and loaded.etag:
            # Decoding a row again costs far less than the garbage collector's walks over objects,
            # unless the key is about to be taken again.
            # An alarm is marked as sent after the commit. All else is as it was stored.
            data = encode(state.head) if state.head.alarm else loaded.stored
            kept = Row(loaded.partition, HEAD, data, loaded.etag)
        weight = _OVERHEAD_BYTES + len(loaded.stored) + pages
        self._entries[key] = kept, weight
        self._weight += weight
        while self._weight > _CAPACITY_BYTES and len(self._entries) > 1:
            self._remove(next(iter(self._entries)))

    def _remove(self, key: Key) -> Loaded | Row | None:
        kept, weight = self._entries.pop(key, (None, 0))
        self._weight -= weight
        return kept
