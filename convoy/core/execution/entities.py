"""A key's entities while it is in memory. As a rule each is read once, and written once a draft.

Rules work on what is *lent* to them, and `save` raises if that cannot be stored.
A plain change to a flat entity (see `define/flat.py`) cannot fail to be stored, so it waits for
`flush`, and a pack of 500 transactions writes its entity once. Seeing that a change is plain pays
only for an entity that is changed again and again, so monitor rules do not ask to `flatten` theirs.
"""

from msgspec import Raw, Struct
from msgspec.structs import replace

from convoy.core.define import round_trip
from convoy.core.define.flat import Flat
from convoy.core.define.lifecycle import Entity, Lifecycle
from convoy.core.define.workflow import Workflow
from convoy.core.storage.messages import Reply
from convoy.core.storage.records import Snapshot
from convoy.core.storage.tree import Tree

_MOST_KEPT = 16  # from one draft to the next


class Kept(Struct, frozen=True):
    snapshot: Snapshot
    """As it was last written."""
    flat: Flat | None
    is_behind: bool = False
    """Whether `flat` has changed since."""


class Entities:
    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._kept: dict[str, Kept] = {}
        self._read_back: dict[str, Entity] = {}
        """What `save` read back from each snapshot, until it is lent."""

    def lend(self, name: str, flatten: bool) -> tuple[Entity, Kept] | None:
        """None if it must be read from the key, and opened."""
        if kept := self._kept.get(name):
            if kept.flat:
                return kept.flat.copy(), kept
            if name in self._read_back:
                entity = self._read_back.pop(name)
                if flatten:
                    kept = self._kept[name] = Kept(kept.snapshot, Flat.of(entity))
                return (kept.flat.copy() if kept.flat else entity), kept
        return None

    def open(
        self, name: str, lifecycle: Lifecycle, snapshot: Snapshot, flatten: bool
    ) -> tuple[Entity, Kept]:
        entity = self._workflow.restore(lifecycle, snapshot)
        # What a migration, a new field or a renamed state has changed must be written.
        flatten = (
            flatten
            and snapshot.version == self._workflow.version
            and len(entity.__pydantic_fields_set__) == len(entity.__dict__)
            and not lifecycle.renamed
        )
        kept = Kept(snapshot, Flat.of(entity) if flatten else None)
        self._kept.setdefault(name, kept)
        return (kept.flat.copy() if kept.flat else entity), kept

    def save(
        self, payloads: Tree, name: str, entity: Entity, kept: Kept | None, requester: Reply | None
    ) -> bool:
        """Returns whether it has changed."""
        is_same_request = kept and requester == kept.snapshot.requester
        if kept and is_same_request and (saved := self.save_flat(payloads, name, entity, kept)):
            return saved is not kept
        data = round_trip.write(entity)
        snapshot = Snapshot(self._workflow.version, Raw(data), requester)
        # Checked even if the text is the same, as it is after a change to an excluded field.
        changed = kept is None or kept.is_behind or snapshot != kept.snapshot
        self._read_back[name] = round_trip.read_back(entity, data, changed=changed)
        self._kept[name] = Kept(snapshot, None)
        if changed:
            payloads.put(name, snapshot)
        return changed

    def save_flat(self, payloads: Tree, name: str, entity: Entity, kept: Kept) -> Kept | None:
        """What is kept of it now. None if it takes a round trip to tell."""
        if kept.flat is None or (flat := kept.flat.after(entity)) is None:
            return None
        if flat is not kept.flat:
            if not kept.is_behind:
                payloads.written += len(kept.snapshot.data)  # the draft must leave room for it
            kept = self._kept[name] = Kept(kept.snapshot, flat, True)
        return kept

    def take_back(self, name: str, kept: Kept | None) -> None:
        """Undo any `save` since it was lent. The key's state is rolled back by itself."""
        self._read_back.pop(name, None)
        if kept:
            self._kept[name] = kept
        else:
            self._kept.pop(name, None)

    def flush(self, payloads: Tree) -> None:
        """The draft's rules are done."""
        for name, kept in self._kept.items():
            if kept.flat and kept.is_behind:
                data = Raw(round_trip.write(kept.flat.copy()))
                payloads.put(name, snapshot := replace(kept.snapshot, data=data))
                self._kept[name] = Kept(snapshot, kept.flat)
        if len(self._kept) > _MOST_KEPT:
            self._kept.clear()
            self._read_back.clear()
