"""One device in the real app, and a head-end that says what the test tells it to."""

import json
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

from convoy import errors
from convoy.core.http import HttpReply
from convoy.core.keys import Key
from convoy.testing import Harness, Moved

# Blank settings count as absent, so these undo the short waits of the local settings.
DEFAULTS = {"DEVICE_RESPONSE_SECONDS": "", "DEVICE_COMMUNICATION_RETRY_SECONDS": ""}
RESPONSE_WAIT, RESEND_WAIT, RETRY_WAIT = 120, 60, 120


class HeadEnd:
    """It enforces nothing, so whatever keeps a device safe in a test is the workflow's doing."""

    def __init__(self):
        self.says = {"status": "succeeded"}
        """The next replies' fields, a whole `HttpReply`, or None for no reply."""
        self.requests = []
        self.polls = 0

    async def request(self, method, url, *, json=None, headers=None, timeout=10):
        if method == "POST":
            self.requests.append(json)
        else:
            self.polls += 1
        return self._reply((json or dict(parse_qsl(urlsplit(url).query)))["communicationId"])

    def _reply(self, id):
        if self.says is None:
            raise errors.Unreachable("the line is dead.")
        if isinstance(self.says, HttpReply):
            return self.says
        status = 202 if self.says["status"] in ("pending", "accepted") else 200
        return HttpReply(status, json.dumps({"communicationId": id, **self.says}).encode())


class Meter:
    def __init__(self, app, head_end, id="M"):
        self.app, self.head_end, self.key = app, head_end, Key("devices", id)

    def send(self, *transactions):
        self.app.send(*({"deviceId": self.key.id, **each} for each in transactions))

    def register(self, **fields):
        self.send({"op": "register", **fields})

    def ask(self, id, name, **fields):
        self.send(command(id, name, **fields))

    def cancel(self, id):
        self.send({"op": "cancel", "target": id})

    def answer(self, request, status="succeeded", **fields):
        """Answer the head-end's nth request through the ledger."""
        id = self.head_end.requests[request]["communicationId"]
        self.send({"op": "answer", "communicationId": id, "status": status, **fields})

    def hears(self, status, **fields):
        self.head_end.says = status and {"status": status, **fields}

    def operate(self, op, id, revision=None):
        request = {"op": op, "activity": id, "revision": revision or self[id]["revision"]}
        return self.app.act(self.app.actions.apply(self.key, request))

    def hold(self):
        self.send({"op": "nonsense"})
        assert self.app.hold(self.key)

    def release(self):
        assert self.app.act(self.app.actions.skip(self.key)).done

    def wait(self, seconds):
        self.app.advance(seconds=seconds)

    def after(self, **duration):
        return (self.app.now + timedelta(**duration)).isoformat()

    def __getitem__(self, id):
        return next(each for each in self.record["activities"] if each["id"] == id)

    def end(self, id):
        return self[id]["state"], self[id]["outcome"]

    @property
    def record(self):
        return self.app.export(self.key)

    @property
    def todos(self):
        return self.app.todos(self.key)

    @property
    def sent(self):
        """The command of each request, repeats included."""
        return [request["commandId"] for request in self.head_end.requests]

    @property
    def moves(self):
        return [entry for entry in self.app.history(self.key) if isinstance(entry, Moved)]

    def path(self, id):
        return [move.target for move in self.moves if (move.kind, move.id) == ("activity", id)]

    def states(self, kind):
        """The present state of each record of a kind, oldest first."""
        return list({move.id: move.target for move in self.moves if move.kind == kind}.values())


def command(id, name, **fields):
    return {"id": id, "op": "command", "command": name, **fields}


@contextmanager
def scripted(**settings):
    head_end = HeadEnd()
    settings = {**DEFAULTS, "HEAD_END_URL": "https://head-end.invalid/requests", **settings}
    with Harness(settings=settings, http=head_end) as app:
        yield Meter(app, head_end)


@contextmanager
def with_stand_in(**settings):
    with Harness(settings={**DEFAULTS, **settings}) as app:
        yield Meter(app, None)
