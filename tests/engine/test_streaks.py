"""A pack's transactions run together, and nobody can tell them from ones that came alone."""

import asyncio
from random import Random

import pytest
from msgspec.structs import replace

from convoy import NEW, Entity, Lifecycle, NotYet, Op, Reject, State, Workflow
from convoy.core.http import HttpReply
from convoy.operate.keys import Keys
from tests.engine.kit import add, create, judged, outcomes, tx
from tests.support.stored import stored

DEEDS = "keep move park reject refuse wait append send call number fail snooze large".split()  # noqa: SIM905


class Tally(Entity):
    total: int = 0
    marks: list[int] = []  # noqa: RUF012


class Deed(Op):
    does: str = "keep"
    amount: int = 1


def tallies(ran, **options):
    states = {"a": State(to=["b"], resting=True), "b": State(to=["a"], resting=True)}
    workflow = Workflow("orders", "orderId", [Lifecycle(Tally, states)], **options)

    @workflow.op(when=[NEW, "a", "b"])
    async def do(tally, op: Deed, context):
        id = context.transaction_id
        ran.append((id, tally.total, await context.recall("last")))
        tally.total += op.amount
        context.remember("last", id)
        is_first_try = sum(it[0] == id for it in ran) == 1
        match op.does:
            case "move":
                return "b" if tally.state == "a" else "a"
            case "park":
                context.park("later")
            case "reject":
                await context.todo(tally, "never", "taken back with the rest")
                raise Reject("no")
            case "wait":
                await asyncio.sleep(0)
            case "append":
                tally.marks.append(op.amount)
            case "send":
                context.send({"orderId": "B", "op": "count", "amount": op.amount})
            case "call":
                await context.http.request("POST", "https://erp.example/", json=id)
            case "number":
                assert context.number
            case "fail" if is_first_try:
                raise ValueError("once")
            case "snooze" if is_first_try:
                raise NotYet("once")
            case "large":
                context.remember(id, "x" * 150_000)
        return None

    @workflow.op(when=[NEW, "a"])
    def count(tally, op: Deed, context):
        tally.total += op.amount

    @workflow.op(when=NEW)
    def refuse(tally, op: Deed, context):
        tally.total = -1

    return workflow


def ledger(seed):
    random = Random(seed)
    unusual, numbered = random.sample(DEEDS, 3), seed % 3 == 0
    for number in range(1, 41):
        does = random.choice(unusual) if random.random() < 0.2 else "keep"
        fields = {"does": does, "amount": random.randrange(9)}
        op = "refuse" if does == "refuse" and number > 1 else "do"
        yield tx(f"t{number}", op, **fields, **({"sequence": number} if numbered else {}))


@pytest.mark.parametrize("seed", range(30))
def test_a_pack_comes_to_the_same_as_its_transactions_one_by_one(start, seed):
    def played(pack_size):
        ran, calls = [], []

        def answer(*request, **options):
            calls.append(request)
            return HttpReply(200, b"{}")

        app = start(tallies(ran), settings={"CONVOY_PACK_SIZE": pack_size}, http=answer)
        app.send(*ledger(seed))
        app.advance(minutes=5)
        assert app.hold("A") is None
        head, entity = stored(app).head, app.entity("A")
        return {
            "entity": (entity.state, entity.total, entity.marks),
            "history": [replace(it, at=None) for it in judged(app)],
            "todos": sorted(it.text for it in app.todos("A")),
            "head": (head.transactions, head.next_sequence, head.latest_applied, head.turn),
            "rules saw": [*dict.fromkeys(ran)],
            "calls": len(calls),
        }

    assert played("500") == played("1")


def test_no_rule_runs_again_because_a_later_one_fails(start):
    ran = []
    app = start(tallies(ran))
    app.send(tx("1", "do"), tx("2", "do"), tx("3", "do", does="reject"), tx("4", "do"))
    assert ran == [("1", 0, None), ("2", 1, "1"), ("3", 2, "2"), ("4", 2, "2")]
    assert outcomes(app) == (["1", "2", "4"], ["3"], [])


def test_the_history_of_a_pack_is_one_piece(app):
    app.send(create(), *(add(f"a{it}") for it in range(9)))
    names = [name for name in stored(app).payloads.root.entries if name.startswith("h/")]
    assert (len(names), len(app.history("A"))) == (3, 11)  # the move, the create, and the adds


@pytest.mark.parametrize("order", ["newest", "oldest"])
@pytest.mark.parametrize("limit", [1, 7, 100])
def test_a_history_of_pieces_is_paged_with_nothing_twice_or_missing(app, order, limit):
    ids = [f"a{it}" for it in range(40 if limit == 1 else 400)]
    app.send(create(), *map(add, ids))
    keys, events, cursor = Keys(app.admin), [], None
    while cursor or not events:
        ask = keys.history(app.key("A"), cursor=cursor, limit=limit, order=order)
        events += (page := app.run(ask)).items
        cursor = page.cursor
    found = [it.transaction.id for it in events if it.type == "transaction"]
    assert (found if order == "oldest" else found[::-1]) == ["create", *ids]


def test_an_id_leads_to_its_own_transaction_within_a_piece(app):
    app.send(create(), *(add(f"a{it}", str(it)) for it in range(300)))
    state = stored(app)
    for id in ("a0", "a1", "a150", "a299"):
        entry = app.run(state.entry(app.run(state.seen_transaction(id)).where))
        assert entry.transaction.id == id


@pytest.mark.parametrize("pack_size", ["1", "500"])
@pytest.mark.parametrize("deed", ["remember", "call"])
def test_a_task_that_outlives_its_rule_does_nothing_during_a_later_one(start, pack_size, deed):
    workflow, tasks, calls = tallies([]), [], []

    @workflow.op(when="a")
    def stray(tally, op: Op, context):
        http = context.http

        async def later():
            await asyncio.sleep(0.5)
            if deed == "remember":
                context.remember("last", "the stray")
            else:
                await http.request("POST", "https://erp.example/")

        tasks.append(asyncio.create_task(later()))

    @workflow.op(when="a")
    async def slow(tally, op: Op, context):
        await asyncio.sleep(1)

    def answer(*request, **options):
        calls.append(request)
        return HttpReply(200, b"{}")

    app = start(workflow, settings={"CONVOY_PACK_SIZE": pack_size}, http=answer)
    app.send(tx("1", "do"))
    app.restart()
    app.send(tx("2", "stray"), tx("3", "slow"))
    assert (calls, app.run(app.view("A").recall("last"))) == ([], "1")
    assert "outlived" in str(tasks[0].exception())
