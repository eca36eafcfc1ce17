"""The source of a handler that reads a queue: it addresses each message, and leaves it as it is."""

from base64 import b64encode
from typing import Any

from convoy.core import jsontext
from convoy.core.define.handler import Handler, value_at
from convoy.core.errors import Malformed
from convoy.core.intake.incoming import Incoming
from convoy.core.intake.transactions import BODY, FLAW


def address(handler: Handler, message: Incoming) -> dict[str, Any]:
    """The body goes in a field of its own, where nothing in it can be taken for the engine's.

    Once the key is known, any other flaw travels with the message, so that it holds that key.
    """
    flaw = None
    try:
        body = jsontext.parse(message.body)
        if type(body) is not dict:
            raise Malformed(f"a message is a JSON object, and this is {jsontext.show(body)}")
    except Malformed as error:
        if handler.key_path:
            raise
        body, flaw = _as_object(message.body), str(error)
    transaction = {"workflow": handler.name, handler.key: _key(handler, message, body)}
    if handler.id_path and not flaw:
        transaction["id"] = value_at(body, handler.id_path)
        flaw = f"it has no {handler.id_path}" if transaction["id"] is None else None
    return transaction | {BODY: body} | ({FLAW: flaw} if flaw else {})


def _key(handler: Handler, message: Incoming, body: dict[str, Any]) -> Any:
    if handler.key_path:
        if (key := value_at(body, handler.key_path)) is None:
            raise Malformed(f"it has no {handler.key_path}")
        return key
    if not message.session:
        raise Malformed(f"it has no session ID, and the handler {handler.name} names no `key`")
    return message.session


def _as_object(body: bytes) -> dict[str, str]:
    try:
        return {"text": body.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(body).decode()}
