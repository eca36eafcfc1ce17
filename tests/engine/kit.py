"""Short ways to write transactions, and a workflow whose rules do as a test tells them."""

import asyncio

from convoy import NEW, Entity, Lifecycle, NotYet, Op, Reject, State, Workflow
from convoy.testing import Judged


def tx(id, op, order="A", **fields):
    return {"id": id, "orderId": order, "op": op, **fields}


def create(id="create", order="A", **fields):
    return tx(id, "create", order, **fields)


def add(id, amount="1", order="A", **fields):
    return tx(id, "add", order, amount=amount, **fields)


def outcomes(app, key="A"):
    line = app.export(key)
    return line["applied"], line["rejected"], line["waiting"]


def judged(app, key="A"):
    return [entry for entry in app.history(key) if isinstance(entry, Judged)]


def todo_types(app, key="A"):
    return [todo.type for todo in app.todos(key)]


def unreadables(app):
    async def collect():
        kept = app.engine.unreadables
        return [(item, await kept.body(item.id)) async for item in kept.open()]

    return app.run(collect())


class Log(Entity):
    seen: list[str] = []  # noqa: RUF012


class Note(Op):
    text: str = ""


class Script:
    """A workflow with the one op `note`. `troubles[id]` is what that transaction's rule meets."""

    def __init__(self, **options):
        self.troubles = {}
        self.runs = []
        lifecycle = Lifecycle(Log, {"open": State(resting=True)})
        self.workflow = Workflow("orders", "orderId", [lifecycle], **options)

        @self.workflow.op(when=[NEW, "open"])
        async def note(log, op: Note, context):
            self.runs.append((context.transaction_id, context.now))
            log.seen.append(context.transaction_id)
            context.remember(context.transaction_id, True)
            match self.troubles.get(context.transaction_id):
                case "hang":
                    await asyncio.Event().wait()
                case "not yet":
                    raise NotYet("the stock has not come")
                case "reject":
                    raise Reject("no")
                case BaseException() as error:
                    raise error

    def times(self, id):
        return [when for ran, when in self.runs if ran == id]


def notes(*ids, order="A"):
    return [tx(id, "note", order) for id in ids]
