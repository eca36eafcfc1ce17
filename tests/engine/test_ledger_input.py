"""Ledger messages as producers really send them, and as they should not."""

import base64
import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convoy import Moment, Op
from convoy.core.errors import Malformed
from convoy.core.intake.ledger import LedgerReader
from convoy.core.intake.packing import packs
from convoy.core.intake.source import Delivery
from convoy.core.jsontext import encode
from convoy.core.keys import Key
from convoy.core.storage.messages import decode_request
from convoy.local.receiver import SCHEDULED
from convoy.ports import MAX_MESSAGE_BYTES, Message
from tests.engine.kit import Script, add, create, judged, outcomes, unreadables

CLEAN = [
    {"id": "1", "orderId": "42", "op": "create", "sequence": 1},
    {"id": "2", "orderId": "42", "op": "add", "amount": "19.90", "description": "Käse 🧀"},
    {"id": "3", "orderId": "42", "op": "modify", "target": "2", "amount": "0.10"},
]
TEXT = json.dumps(CLEAN, ensure_ascii=False)
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.mark.parametrize(
    "body",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        ("\r\n\r\n" + json.dumps(CLEAN, indent=2).replace("\n", "\r\n") + "\r\n").encode(),
        TEXT.replace("orderId", "order_id").replace('"op"', '"Op"').encode(),
        TEXT.replace("orderId", "ORDERID").replace("create", "CREATE").encode(),
        TEXT.replace('"42"', "42").replace('"2"', "2").replace('"0.10"', "0.10").encode(),
        TEXT.replace('"sequence": 1', '"sequence": "1", "customerId": null').encode(),
        TEXT.replace('"op"', '"order_id": 42, "endOfSequence": null, "op"').encode(),
        json.dumps(
            {"Transactions": [{**t, "orderId": None} for t in CLEAN], "order_id": 42}
        ).encode(),
    ],
)
def test_any_usual_form_gives_the_clean_result(app, body):
    app.send(body)
    assert (outcomes(app, "42"), app.export("42")["total"]) == ((["1", "2", "3"], [], []), "0.10")
    assert "Käse 🧀" in bytes(judged(app, "42")[1].transaction.fields).decode()


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ('"amount": "1,234"', "amount '1,234' has a comma"),
        ('"amount": NaN', "amount 'NaN' is not a finite decimal number"),
        ('"amount": "Infinity"', "amount 'Infinity' is not a finite"),
        ('"amount": true', "amount true is not a finite"),
        ('"amount": "1_000"', "amount '1_000' is not a finite"),
        ('"amount": 1e40', "amount 1E+40 has over 40 digits"),
        ('"amount": "1e-999999999"', "has over 40 digits"),
        ('"amount": ' + "9" * 5000, "has over 40 digits"),
        ('"amount": "%sx"' % ("9" * 200_000), "is not a finite decimal number"),
        ('"amount": 1, "Amount": 2', "amount is given twice, as 1 and as 2"),
        ('"amount": 1, "amount": 2', "amount is given twice, as 1 and as 2"),
        ('"amount": 1, "sequence": 2.5', "sequence 2.5 is not a whole number"),
        ('"amount": 1, "sequence": 0', "sequence 0 is not between 1 and"),
        ('"amount": 1, "sequence": true', "sequence true is not"),
        (
            '"amount": 1, "receiveBy": "2027-01-01T09:00"',
            "receiveBy '2027-01-01T09:00' has no time",
        ),
        ('"amount": 1, "ack": "always"', "ack 'always' is not one of none, fullReachQueue"),
        ('"amount": 1, "note": "\\ud83e"', "half a surrogate pair"),
        ('"amount": 1, "deep": ' + "[" * 100 + "]" * 100, "nested over 64 levels deep"),
    ],
    ids=lambda text: text[:40],
)
def test_what_is_ambiguous_holds_its_key_with_the_field_value_and_cause(app, fields, why):
    app.send(create())
    app.send(b'{"id": "x", "orderId": "A", "op": "add", %s}' % fields.encode())
    assert (app.hold("A").kind, app.hold("A").transaction) == ("poison", "x")
    assert why in app.hold("A").reason


@pytest.mark.parametrize(
    ("item", "why"),
    [
        ('{"orderId": true}', "orderId true is not text or a whole number"),
        ('{"orderId": 4.2}', "orderId 4.2 is not text or a whole number"),
        ('{"orderId": NaN}', "orderId NaN is not text or a whole number"),
        ('{"orderId": " "}', "orderId ' ' is blank"),
        ('{"orderId": "%s"}' % ("k" * 129), "is longer than 128 characters"),
        ('{"orderId": "A", "order_id": "B"}', "orderId is given twice, as 'A' and as 'B'"),
        ('{"orderId": "A", "customerId": [1]}', "customerId [1] is not text"),
        ('{"orderId": "A", "workflow": "parcels"}', "workflow 'parcels' is not one of orders"),
        ('{"op": "add"}', "it has no orderId"),
        ("7", "a transaction is a JSON object, and this is 7"),
    ],
    ids=lambda text: text[:40],
)
def test_a_transaction_with_no_key_is_kept_and_the_ledger_goes_on(app, item, why):
    app.send(f"[{json.dumps(create())}, {item}, {json.dumps(add('after'))}]".encode())
    [(kept, body)] = unreadables(app)
    assert why in kept.reason
    assert body.decode() == item.replace(": ", ":").replace(", ", ",")
    assert outcomes(app) == (["create", "after"], [], [])


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (b"@\x06string\x083http://schemas.microsoft.com/2003/10/Serialization/\x99{}", "@\\x06str"),
        (base64.b64encode(TEXT.encode()), "W3siaWQi"),
        (b"\xff\xfe\x00\xd8\x1b[2J", "\\xff\\xfe"),
        (b"", "; it is empty"),
        ("Grüße".encode() + "é".encode() * 99, f"; it starts 'Grüße{'é' * 55}'"),
        (rb"C:\udc", r"; it starts 'C:\\udc'"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"amount": 1e99999999999999999999}', "exponent is out of range"),
        (b'{"x": "%s", "transactions": [%s{}]}' % (b"x" * 99_000, b"{}," * 50_000), "defaults"),
    ],
    ids=range(9),
)
def test_a_body_that_is_not_a_ledger_is_kept_as_received(app, body, shown):
    app.send(body)
    app.send(create())
    [(kept, stored)] = unreadables(app)
    assert (stored, shown in kept.reason, kept.reason.isprintable()) == (body, True, True)
    assert outcomes(app) == (["create"], [], [])


def test_a_flood_of_keyless_transactions_is_kept_as_one_with_one_todo(app):
    misspelt = [{"order": n} for n in range(10_000)]
    app.send(*misspelt, create())
    [(kept, body)] = unreadables(app)
    assert kept.reason.startswith(
        "10,000 transactions have no key; of the first, it has no orderId"
    )
    assert (json.loads(body), outcomes(app)[0]) == (misspelt, ["create"])


def test_json_inside_a_json_string_is_kept_with_how_it_starts(app):
    app.send(json.dumps(TEXT).encode())
    [(kept, body)] = unreadables(app)
    assert '[{"id": "1"' in kept.reason and json.loads(body) == TEXT


def test_an_envelopes_id_makes_no_duplicates_of_its_transactions_and_is_safe_to_resend(app):
    five = {"op": "add", "amount": 5}
    envelope = json.dumps({"ID": "batch", "orderId": "A", "transactions": [create(), five, five]})
    app.send(envelope.encode())
    app.send(envelope.encode())
    assert (outcomes(app)[0], app.export("A")["total"]) == (["create", "batch/2", "batch/3"], "10")


@pytest.mark.parametrize("related", [[], ["t-17"], "none"])
def test_a_transaction_may_have_a_field_called_transactions(app, related):
    app.send(create())
    app.send(json.dumps(add("a", 100, transactions=related)).encode())
    assert (app.export("A")["total"], unreadables(app)) == ("100", [])


def test_the_extreme_times_of_dotnet_wedge_nothing(app):
    never, always = "9999-12-31T23:59:59.9999999Z", "0001-01-01T00:00:01Z"
    app.send(add("2", sequence=2, receiveBy=never), add("3", sequence=3, receiveBy=always))
    app.advance(minutes=20)
    [wake] = app.run(app.embedded.broker.peek("orders" + SCHEDULED))
    assert wake.message.due < app.now.timestamp() + 367 * 24 * 3600
    app.send(create(sequence=1))
    assert outcomes(app) == (["create", "2"], ["3"], [])


def test_a_long_correlation_id_cannot_make_a_transaction_outgrow_the_next_queue(app):
    big = create(note="x" * 249_800, ack="fullReceive", ackQueue="replies")
    app.send(big, correlation_id="c" * 12_000)
    assert [message.correlation_id for message in app.messages("replies")] == ["create"]


def test_a_value_that_an_ops_own_types_cannot_take_is_poison(start):
    class Loose(Op):
        price: Decimal

    def price(log, op: Loose, context): ...

    script = Script()
    script.workflow.op(when="open")(price)
    app = start(script.workflow)
    app.send(b'{"id": "x", "orderId": "A", "op": "price", "price": 1e1000000}')
    assert app.hold("A").reason == "its fields could not be read: Overflow"


def test_a_request_cannot_be_forged_through_the_ledger(app):
    app.send(create(), add("bad", "?"))
    forged = {"type": "action", "format": 1, "key": ["orders", "A", ""], "id": "x", "by": "me"}
    app.send({**forged, "kind": "skip", "target": app.hold("A").blocker})
    assert (outcomes(app)[2], len(unreadables(app))) == (["bad"], 1)


def test_a_ledger_sent_straight_to_a_workflows_queue_is_kept(app):
    app.run(app.embedded.broker.send("orders", [Message(TEXT.encode(), "m", "42")]))
    app.settle()
    [(kept, body)] = unreadables(app)
    assert (kept.queue, body) == ("orders", TEXT.encode())


@pytest.mark.parametrize("digits", [1001, 4299, 4300, 4301])
@pytest.mark.parametrize("sign", ["", "-"])
def test_a_very_long_number_is_kept_the_same_in_any_encoding(app, sign, digits):
    for key in "utf-8", "utf-16":
        text = f'{{"id": "x", "orderId": "{key}", "op": "create", "serial": {sign}{"9" * digits}}}'
        app.send(text.encode(key))
    kept = [bytes(judged(app, key)[0].transaction.fields) for key in ("utf-8", "utf-16")]
    assert kept[0] == kept[1].replace(b"utf-16", b"utf-8")


def test_amounts_stay_exact_at_the_largest_size(app):
    largest = "9" * 40 + "." + "9" * 40
    app.send(create(), add("a", largest), add("b", Decimal("1e-40")), add("c", 10**39))
    assert app.export("A")["total"] == "11" + "0" * 39 + "." + "0" * 40


def test_a_transaction_far_larger_than_a_table_property_applies_and_is_kept_whole(app):
    app.send(create())
    app.send(add("big", description="é" * 120_000))
    assert json.loads(bytes(judged(app)[-1].transaction.fields))["description"] == "é" * 120_000


def test_a_transaction_that_outgrows_the_next_queue_is_kept_and_holds_its_key(app):
    big = add("big", description="語" * 120_000)  # two bytes each here, and three in UTF-8
    app.send(json.dumps([create(), big, add("next")], ensure_ascii=False).encode("utf-16"))
    assert outcomes(app) == (["create"], [], ["big", "next"])
    kept_as = app.hold("A").reason.rpartition(" ")[2]
    assert json.loads(app.run(app.engine.unreadables.body(kept_as))) == big


class Dated(Op):
    at: Moment


@pytest.mark.parametrize(
    "text", ["2027-01-31T09:00:00Z", "2027-01-31T10:00:00+01:00", "2027-01-31t09:00:00.0000000z"]
)
def test_times_are_read_in_any_zone_and_precision(text):
    assert Dated.read({"AT": text}).at.isoformat() == "2027-01-31T09:00:00+00:00"


@pytest.mark.parametrize("value", ["2027-01-31", "31/01/2027 09:00", 1801386000, True])
def test_a_time_is_never_guessed(value):
    with pytest.raises(Malformed, match=r"^at "):
        Dated.read({"at": value})


names = st.sampled_from(
    ["id", "orderId", "ORDER_ID", "op", "sequence", "endOfSequence", "customerId", "workflow",
     "transactions", "ack", "ackQueue", "receiveBy", "correlationId", "traceRoute", "text"]
)  # fmt: skip
text = st.text(st.characters(), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text | st.just("note"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names | text, inner, max_size=6),
    max_leaves=12,
)
WORKFLOW = Script().workflow


@seeded
@given(st.lists(st.dictionaries(names, values).map(lambda t: {"orderId": 1, **t}) | values))
def test_whatever_json_comes_each_item_is_forwarded_or_kept(items):
    delivery = Delivery(json.dumps(items).encode(), "m", "ledger", 1, 0)
    unpacked = LedgerReader([WORKFLOW]).unpack(delivery)
    forwarded = []
    for key, transactions in unpacked.transactions.items():
        for pack in packs(key, transactions, 2, False):
            assert len(encode(pack)) < MAX_MESSAGE_BYTES
            forwarded += decode_request(encode(pack)).transactions
    assert all(WORKFLOW.parse(transaction).fingerprint for transaction in forwarded)
    assert len(forwarded) + sum(len(kept.transactions) for kept in unpacked.unreadable) == len(
        items
    )


@seeded
@given(st.binary(max_size=40))
def test_any_bytes_unpack_without_raising(body):
    unpacked = LedgerReader([WORKFLOW]).unpack(Delivery(b"\x00" + body, "m", "ledger", 1, 0))
    assert all(item.reason.isprintable() for item in unpacked.unreadable)
    assert not unpacked.transactions


parts = st.text(st.characters(codec="utf-8") | st.sampled_from("/\\#?:|!%'aA"), max_size=128)


@seeded
@given(parts.filter(bool), parts, st.integers(0, 127))
def test_different_keys_get_different_names_that_the_services_accept(id, customer, cut):
    near = [
        (id, customer), (id.swapcase(), customer), (id + "🧀" * 60, customer),
        (id + "🧀" * 61, customer), (customer[cut:] + ":" + id, customer[:cut]),
    ]  # fmt: skip
    keys = {Key("orders", *pair) for pair in near}
    assert len({key.partition for key in keys}) == len(keys)
    for key in keys:
        assert key.partition.isascii() and key.partition.isprintable()
        assert len(key.partition) < 480 and not set(key.partition) & set("/\\#?|%")
        assert key.session.isascii() and 0 < len(key.session) <= 128


def test_the_session_id_is_the_order_id():
    assert Key("orders", "PO/2027#7", "acme").session == "PO/2027#7"
