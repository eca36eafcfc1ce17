"""Events that rules publish, as structured CloudEvents."""

from typing import Any

from msgspec import Raw

from convoy.core.jsontext import encode_given
from convoy.core.outgoing import outbox
from convoy.core.outgoing.replies import iso
from convoy.core.storage.key_state import KeyState


def publish(
    state: KeyState, destination: str, type: str, data: Any, version: int, now: float
) -> None:
    head, key = state.head, state.head.key
    head.events += 1
    id = outbox.new_message_id(state, now)
    event = {
        "specversion": "1.0",
        "id": id,
        "source": f"/convoy/{key.workflow}",
        "type": type,
        "subject": key.id,
        "time": iso(now),
        "datacontenttype": "application/json",
        "eventnumber": head.events,
        "schemaversion": version,
        **({"customerid": key.customer} if key.customer else {}),
        "data": Raw(encode_given(data)),
    }
    outbox.post(state, destination, id, event, content_type="application/cloudevents+json")
