"""An app in virtual time with an operator at it, and a small workflow that uses every feature."""

from datetime import timedelta
from functools import partial

from convoy import NEW, Amount, Entity, Lifecycle, Op, Reject, State, Workflow
from convoy.operate.operations import Operations
from convoy.operate.paging import every
from convoy.testing import Harness


class Desk(Harness):
    @property
    def operations(self):
        return Operations(self.admin, "the test")

    def all(self, fetch, *arguments, **options):
        async def collect():
            return [item async for item in every(partial(fetch, *arguments, **options))]

        found = self.run(collect())
        self.settle()
        return found

    def do(self, work):
        result = self.run(work)
        self.settle()
        return result


def order(id, *amounts, **more):
    """An order's `create`, t0, and an `add` for each amount, from t1."""
    adds = [{"id": f"t{n}", "op": "add", "amount": a} for n, a in enumerate(amounts, 1)]
    return [{"orderId": id, **more, **each} for each in [{"id": "t0", "op": "create"}, *adds]]


class Tab(Entity):
    credit: Amount = 0


class Credit(Op):
    amount: Amount


class Remind(Op):
    count: int


def tabs(service, **options):
    """`call` fails until `service["up"]`, `stash` parks, and `flag` raises a to-do."""
    lifecycle = Lifecycle(Tab, {"open": State(resting=True)})
    workflow = Workflow("tabs", "tabId", [lifecycle], **options)
    anytime = (NEW, "open")

    @workflow.op(when=anytime)
    def call(tab, op: Op, context):
        if not service["up"]:
            raise ConnectionError("the bank is down")

    @workflow.op(when=anytime)
    def stash(tab, op: Op, context):
        context.park("later")

    @workflow.op(when=anytime)
    def refuse(tab, op: Op, context):
        raise Reject("not today")

    @workflow.op(when=anytime)
    async def flag(tab, op: Op, context):
        await context.todo(tab, "review", "Have a look.", "finance")

    @workflow.op(when="open", operator=True)
    def credit(tab, op: Credit, context):
        """Give the customer something back."""
        tab.credit += op.amount

    return workflow


def reminders(**options):
    """A transaction sets `count` sends to the key `B`, for tomorrow."""
    lifecycle = Lifecycle(Tab, {"open": State(resting=True)})
    workflow = Workflow("reminders", "name", [lifecycle], **options)

    @workflow.op(when=(NEW, "open"))
    def remind(tab, op: Remind, context):
        for _ in range(op.count):
            context.send({"name": "B", "op": "remind", "count": 0}, after=timedelta(days=1))

    return workflow
