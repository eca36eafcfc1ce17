"""Making a key erasable whose head is ruined.

No instance can commit such a key, and a message for it holds up the session through which an
erasure must come. So the operator's own process replaces the head, with that of a damaged key.
"""

from functools import partial

from convoy.core.jsontext import encode
from convoy.core.keys import Key
from convoy.core.storage import erasure
from convoy.core.storage.pages import HEAD
from convoy.ports import Backend, Write
from convoy.runtime import sidings
from convoy.runtime.backup.key_copy import PAGE
from convoy.runtime.repository import every_row
from convoy.runtime.unopened import is_ruined


async def make_erasable(backend: Backend, key: Key, workflow_version: int) -> None:
    """It leaves any other key alone, and is safe to repeat."""
    store, partition = backend.store, key.partition
    if (ruined := await store.read(partition, HEAD)) is None or not is_ruined(ruined):
        return
    pages = 0
    async for row in every_row(partial(store.scan, partition, limit=16)):
        if PAGE.fullmatch(row.name):
            pages = max(pages, int(row.name[1:]) + 1)
        elif row.name.startswith(sidings.ROWS):  # only the lost head led to it
            await store.commit(partition, [Write(row.name, None)])
    head = erasure.in_place_of_ruined(key, workflow_version, pages, backend.clock())
    await store.commit(partition, [Write(HEAD, encode(head), ruined.etag)])
