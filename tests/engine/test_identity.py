"""No transaction is doubled, dropped or taken for another."""

import json
from collections.abc import Iterable

import pytest

from convoy import NEW, Lifecycle, Op, State, Workflow
from convoy.operate.unreadables import Unreadables
from tests.engine.kit import Log, Script, add, create, outcomes, todo_types, tx, unreadables

UUID = "6f1c0b5e-8f0a-4c57-9a3e-5d2b7c9e1fab"
REFUND = add("r", "-30", transactions=[{"id": "g", "amount": "30"}])
SUBMIT = tx("s", "submit", paymentMethod="test-instant")


def alone(document):
    return json.dumps(document).encode()


def standing(app):
    line = app.export("A")
    return line["state"], line["total"]


def test_what_could_be_a_transaction_or_an_envelope_holds_its_key_and_names_the_field(app):
    app.send(create(), add("a", 80))
    app.send(alone(REFUND))
    app.send(SUBMIT)
    assert standing(app) == ("open", "80")
    assert "list of transactions" in app.hold("A").reason

    app.send(REFUND)  # in an array, it can only be a transaction
    assert standing(app) == ("paid", "50")


def test_an_envelope_may_give_the_op_if_it_is_no_transaction_itself(app):
    app.send(alone({"op": "create", "transactions": [{"orderId": "A"}, {"orderId": "B"}]}))
    app.send(alone({"orderId": "A", "op": "add", "transactions": [{"amount": 1}, {"amount": 2}]}))
    assert (standing(app), app.export("B")["state"]) == (("open", "3"), "open")


def test_an_op_that_declares_transactions_gets_them(start):
    class Refund(Op):
        transactions: list[dict]

    def refund(log, op: Refund, context):
        log.seen += [each["id"] for each in op.transactions]

    script = Script()
    script.workflow.op(when="open")(refund)
    app = start(script.workflow)
    app.send(tx("n", "note"))
    app.send(alone(REFUND | {"op": "refund"}))
    assert app.entity("A").seen == ["n", "g"]


@pytest.mark.parametrize("counts", [(1, 2), (2, 1), (1, 3, 1, 2)])
def test_an_envelope_that_is_resent_with_more_lines_or_fewer_applies_each_once(app, counts):
    app.send(create())
    lines = [{"op": "add", "amount": 10**n} for n in range(3)]
    for count in counts:
        app.send(alone({"id": "E1", "orderId": "A", "transactions": lines[:count]}))
    assert (standing(app), app.todos("A")) == (("open", "1" * max(counts)), [])


def test_ids_that_only_look_like_an_envelopes_stay_apart(app):
    app.send(create(), add("E1", 5), add("E1/1", 5))
    assert standing(app) == ("open", "10")


@pytest.mark.parametrize("mistake", [{"sequence": 30}, {"sequence": 30, "amount": "9,9"}, {}])
def test_a_transaction_resent_as_the_missing_number_takes_that_turn(app, mistake):
    ledger = [create(sequence=1), add("a", 10, sequence=2), SUBMIT | {"sequence": 4}]
    ledger += [add("b", 990) | mistake, add("b", 990, sequence=3)]
    for _ in range(2):
        app.send(*ledger)
        assert (standing(app), app.hold("A"), app.todos("A")) == (("paid", "1000"), None, [])


@pytest.mark.parametrize("wild", [[], [add("b", 990, sequence=30)]])
def test_a_number_that_was_given_back_is_waited_for_like_any_other(app, wild):
    app.send(create(sequence=1), add("a", 7, sequence=3), *wild, SUBMIT | {"sequence": 4})
    app.send(add("a", 7, sequence=2), add("a", 7, sequence=3))
    assert app.hold("A").reason == "sequence 3 is missing"
    app.send(add("b", 990, sequence=3))
    assert (standing(app), app.hold("A")) == (("paid", "997"), None)


def test_an_envelope_may_share_its_id_with_an_unrelated_transaction(app):
    app.send(create("INV-7"))
    app.send(alone({"id": "INV-7", "transactions": [add(None, 1), add(None, 2)]}))
    assert (standing(app), app.todos("A")) == (("open", "3"), [])


def test_an_empty_field_that_an_op_needs_does_not_take_the_envelopes(app):
    app.send(create(customerId="C"))
    line = add("x", "", customerId="")
    app.send(alone({"customerId": "C", "amount": "10", "transactions": [line]}))
    assert app.hold(app.key("A", "C")).kind == "poison"


def test_a_producers_id_that_looks_like_a_hash_is_still_its_own(app):
    ids = ["20270102160734123456-1", "5f1c0b5e8f0a4c579a3e5d2b-1"]
    app.send({"orderId": "A", "op": "create"}, *(add(id, eventId=7) for id in ids))
    assert standing(app) == ("open", "2")
    app.act(app.actions.erase(app.key("A")))
    app.send(*(add(id + "0") for id in ids))
    assert outcomes(app)[1] == [id + "0" for id in ids]


def test_a_modify_finds_a_uuid_in_either_case(app):
    app.send(create(), add(UUID.upper(), 5), tx("m", "modify", target=UUID, amount=6))
    app.send(tx("n", "modify", target=UUID.upper(), amount=7))
    assert standing(app) == ("open", "7")


@pytest.mark.parametrize("size", ["1", "500"])
def test_a_corrected_message_keeps_its_own_order(start, size):
    app = start(settings={"CONVOY_PACK_SIZE": size})
    whole = json.dumps([add("b", 990, sequence=3), SUBMIT])
    app.send(create(sequence=1))
    app.send(whole[:-5].encode())
    app.run(Unreadables(app.admin, "the test").correct(unreadables(app)[0][0].id, whole))
    app.send(add("a", 1, sequence=2))
    assert standing(app) == ("paid", "991")


def test_a_numbered_line_that_is_moved_back_goes_to_its_number(app):
    app.send(create(sequence=1), add("a", 10, sequence=2), SUBMIT | {"sequence": 4})
    app.send(add("b", "9,90", sequence=3))
    key = app.key("A")
    app.act(app.actions.move(key, "held", app.hold("A").blocker, "later"))
    app.act(app.actions.move(key, "later", app.run(app.actions.position(key, "b", "later")), None))
    assert outcomes(app)[2] == ["b", "s"]


def test_an_equal_message_under_one_message_id_is_kept_as_it_may_be_a_resend(app):
    five = {"orderId": "A", "op": "add", "amount": 5}
    app.send(create())
    app.send(five, id="same")
    app.faults.fail_next("send", after=True)  # so that the second reaches its key twice
    app.send(five, id="same")
    app.send(SUBMIT)
    [todo] = app.todos("A")
    assert (standing(app), "may be a resend" in todo.text) == (("open", "5"), True)

    key = app.key("A")
    position = app.run(app.actions.position(key, todo.transaction))
    app.act(app.actions.correct(key, position, five))
    app.advance(seconds=1)
    assert standing(app) == ("paid", "10")


def test_a_redelivered_message_without_ids_is_only_a_duplicate(app):
    app.faults.crash_at_next("complete", to="ledger")
    app.send({"orderId": "A", "op": "create"}, {"orderId": "A", "op": "add", "amount": 5})
    assert (standing(app), app.todos("A"), app.faults.pending) == (("open", "5"), [], False)


@pytest.mark.parametrize("id", [UUID, UUID.replace("-", ""), f"{{{UUID}}}", f"{UUID}/2"])
def test_a_uuid_is_one_id_in_either_case(app, id):
    app.send(create(), add(id.upper(), 5), add(id, 5), add(id.title(), 5), add("a"), add("A"))
    assert outcomes(app) == (["create", id.upper(), "a", "A"], [], [])


@pytest.mark.parametrize(
    ("stray", "likely"),
    [
        *(("transactionId", "id"), ("tx_id", "id"), ("_id", "id")),
        *(("sequenceNumber", "sequence"), ("SeqNo", "sequence"), ("sequnce", "sequence")),
    ],
)
def test_a_field_that_is_likely_the_missing_id_or_sequence_is_malformed(app, stray, likely):
    line = {"orderId": "A", "op": "add", "amount": 5, stray: 2}
    app.send(create(), line | {"id": "whole", "sequence": 1}, line)
    assert outcomes(app)[0] == ["create", "whole"]
    assert app.hold("A").reason == f"it has {stray!r} and no {likely}; call that field {likely}"


def test_such_a_field_is_free_to_be_declared_or_to_be_the_key(start):
    class Numbered(Op):
        sequence_number: int

    def count(log, op: Numbered, context):
        log.seen.append(str(op.sequence_number))

    script = Script()
    script.workflow.key = "transactionId"
    script.workflow.op(when="open")(count)
    app = start(script.workflow)
    app.send({"transactionId": "A", "op": "note"})
    app.send({"transactionId": "A", "op": "count", "sequenceNumber": 7})
    assert app.entity("A").seen[1:] == ["7"]


def test_after_retention_a_repeat_is_a_duplicate_and_other_content_is_kept(start):
    app = start(settings={"CONVOY_RETENTION_DAYS": "1"})
    app.send(create(), add("a", 5), tx("d", "delete"))
    app.advance(days=2)
    app.send(add("a", "5.0"))
    assert (app.export("A")["state"], app.todos("A")) == ("erased", [])
    app.send(add("a", 6), add("a", 6))
    assert (outcomes(app), todo_types(app)) == (([], ["a"], []), ["rejected"])


def test_a_marked_field_is_not_its_plain_namesake(app):
    app.send(create(__op="c", _id=1), add("a", 5, __op="u", __amount=7, _orderId="B"))
    assert (standing(app), app.todos("A")) == (("open", "5"), [])


def test_a_whole_number_that_was_written_as_a_float_is_that_number(app):
    app.send(b'{"id": 1.0, "orderId": 20417.0, "customerId": 7.0, "op": "create"}')
    app.send(b'{"id": 2.0, "orderId": 2.0417e4, "customerId": 7, "op": "add", "amount": 1}')
    app.send(b'{"id": 2, "orderId": "20417", "customerId": 7, "op": "add", "amount": 1}')
    assert outcomes(app, app.key("20417", "7")) == (["1", "2"], [], [])

    app.send(b'{"orderId": 1.2345678901234568e+18, "op": "create"}')
    assert "may have lost digits" in unreadables(app)[0][0].reason


def test_what_has_no_key_lists_the_fields_that_it_has(app):
    app.send({"order": "A", "orderId": "", "op": "create"})
    [(kept, _)] = unreadables(app)
    assert kept.reason == "it has no orderId or deviceId; its fields are 'order', 'op'"


def test_a_gap_names_its_whole_range_as_it_narrows(app):
    app.send(create(sequence=1), add("6", sequence=6))
    app.advance(minutes=16)
    assert app.hold("A").reason == "sequences 2 to 5 are missing"
    app.send(add("5", sequence=5))
    assert app.todos("A")[0].text == "The key waits: sequences 2 to 4 are missing"
    app.send(add("2", sequence=2), add("4", sequence=4))
    assert app.hold("A").reason == "sequence 3 is missing"


def test_a_corrected_unreadable_takes_its_place_and_knows_if_it_was_overtaken(start):
    script, overtaken = Script(), {}

    @script.workflow.op(when="open")
    def late(log, op, context):
        overtaken[context.transaction_id] = context.overtaken

    app = start(script.workflow)
    script.troubles["2"] = "not yet"
    app.send({"id": "early"}, tx("1", "note"), {"id": "timely"}, tx("2", "note"))
    for kept, body in unreadables(app):
        corrected = json.dumps(tx(json.loads(body)["id"], "late"))
        app.run(Unreadables(app.admin, "the test").correct(kept.id, corrected))
        app.settle()
    assert (overtaken, outcomes(app)[2]) == ({"early": True, "timely": False}, ["2"])


def test_the_engines_own_key_is_not_among_the_orders(app):
    app.send({"id": "lost", "ack": "nackReachQueue", "ackQueue": "replies"})
    assert [ack["transactionId"] for ack in app.received("replies")] == ["lost"]
    assert app.run(app.embedded.backend.store.scan_partitions("orders:", "head")).rows == []


# Nobody is charged a total that was not meant


@pytest.mark.parametrize("opening", [create(currency="EUR"), create()])
def test_a_line_in_another_currency_is_rejected_and_the_order_is_not_paid(app, opening):
    app.send(opening, add("a", 5, currency="eur"), add("b", 1), add("c", 1500, currency="JPY"))
    app.send(tx("m", "modify", target="a", amount=700, currency="JPY"), SUBMIT)
    assert (standing(app), outcomes(app)[1:]) == (("open", "6"), (["c", "m"], ["s"]))


def test_a_submit_in_another_currency_is_rejected(app):
    app.send(create(currency="EUR"), add("a", 5), SUBMIT | {"currency": "JPY"})
    assert (standing(app), outcomes(app)[1]) == (("open", "5"), ["s"])


def moved_aside(app, line):
    app.send(create(), add("a", 10), line, SUBMIT)
    key = app.key("A")
    app.act(app.actions.move(key, "held", app.hold("A").blocker, "later"))
    app.advance(hours=1)
    assert (standing(app), outcomes(app)[2]) == (("open", "10"), ["s"])
    return key, app.run(app.actions.position(key, "b", "later"))


@pytest.mark.parametrize("line", [add("b", "9,90"), tx("b", "addLine", amount=990)])
def test_submit_waits_for_a_line_that_was_moved_aside_which_comes_back_ahead_of_it(app, line):
    key, position = moved_aside(app, line)
    app.act(app.actions.move(key, "later", position, None))
    app.act(app.actions.replace(key, {"op": "add", "amount": 990}))
    assert standing(app) == ("paid", "1000")


def test_an_operator_can_give_up_on_a_line_that_was_moved_aside(app):
    key, position = moved_aside(app, add("b", "9,90"))
    assert app.act(app.actions.dismiss(key, position, "later")).done
    app.advance(seconds=1)
    assert (standing(app), outcomes(app)[1]) == (("paid", "10"), ["b"])


def test_other_items_in_an_iterable_field_are_other_content(start):
    class Items(Op):
        items: Iterable[str]

    workflow = Workflow("orders", "orderId", [Lifecycle(Log, {"open": State(resting=True)})])

    @workflow.op(when=[NEW, "open"])
    def add(log, op: Items, context):
        log.seen.extend(op.items)

    app = start(workflow)
    app.send(*(tx("1", "add", items=items) for items in (["a"], ["a"], ["b"])))
    assert (app.entity("A").seen, outcomes(app)) == (["a"], (["1"], ["1"], []))
