import io
import json
import resource
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convoy.core.errors import Malformed
from convoy.files import ledger as ledger_files
from convoy.files.ledger import MAX_DOCUMENT, LedgerFile

LEDGER = [
    {"orderId": "Ü-注文 1", "customerId": "C", "op": "create"},
    {"orderId": "Ü-注文 1", "customerId": "C", "op": "add", "amount": 0.1, "note": "a\u2028b"},
    {"orderId": "Ü-注文 1", "customerId": "C", "op": "add", "amount": 0.1, "note": "a\u2028b"},
    {"id": "t", "orderId": "Ü-注文 1", "customerId": "C", "op": "add", "amount": "1.00"},
]  # fmt: skip
LINES = "".join(json.dumps(it, ensure_ascii=False) + "\n" for it in LEDGER)
FORMS = {
    "byte-order mark": LINES.encode("utf-8-sig"),
    "PowerShell's UTF-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": LINES.encode("utf-16-be"),
    "UTF-32": LINES.encode("utf-32"),
    "blank lines": ("\n \n" + LINES.replace("\n", "\r\n\r\n\t")).encode(),
    "no line breaks": LINES.replace("\n", "").encode(),
    "pretty-printed": "\n".join(json.dumps(it, indent=2) for it in LEDGER).encode(),
    "an array": json.dumps(LEDGER, indent=4).encode(),
    "several arrays": f"{json.dumps(LEDGER[:1])} [ ]\n{json.dumps(LEDGER[1:])}".encode(),
    "an envelope": json.dumps({"Transactions": LEDGER}).encode(),
    "an envelope on each line": "".join(
        json.dumps({"transactions": [it]}) + "\n" for it in LEDGER
    ).encode(),
    "joined files": b"".join(line.encode("utf-8-sig") for line in LINES.split("\n")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_is_the_same_ledger_with_the_same_ids(convoy, form):
    assert convoy("run", convoy.file(FORMS[form])).code == 0
    [order] = convoy("export", "orders").lines
    assert (order["orderId"], order["total"], len(order["applied"])) == ("Ü-注文 1", "1.20", 4)

    again = convoy("run", "-", "--json", stdin=LINES.encode())

    assert again.lines[0]["outcomes"] == {"duplicate": 4}


def test_an_envelope_gives_defaults_wherever_they_stand(convoy):
    items = [{"op": "create"}, {"op": "add", "amount": 2}, {"op": "create", "order_id": 7}]
    convoy("run", convoy.file({"orderId": "A", "transactions": items, "customerId": "C"}))

    found = {id: (it["customerId"], it["total"]) for id, it in convoy.orders().items()}

    assert found == {"A": ("C", "2"), "7": ("C", "0")}


def test_amounts_and_flaws_reach_the_engine_as_they_were_written(convoy):
    exact = "12345678901234567890.1234567890123456789"
    lines = [
        *(f'{{"id":"c","orderId":"{id}","op":"create"}}' for id in "ABCD"),
        f'{{"id":"x","orderId":"A","op":"add","amount":{exact}}}',
        '{"id":"x","orderId":"B","op":"add","amount":NaN}',
        '{"id":"x","orderId":"C","op":"add","amount":1,"amount":2}',
        '{"orderId":"D","op":"add","amount":1,"description":"\\ud800"}',
    ]

    assert convoy("run", convoy.file("\n".join(lines).encode())).code == 1

    assert convoy.orders()["A"]["total"] == exact
    reasons = {it["key"]["id"]: it["hold"]["reason"] for it in convoy("held", "--json").lines}
    assert "NaN" in reasons["B"]
    assert "given twice" in reasons["C"]
    assert "surrogate" in reasons["D"]


GOOD = b'{"orderId": "A", "op": "create"}\n'


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (GOOD + b'{"op": add}', "line 2, column 8: not JSON"),
        (GOOD * 40_000 + b'  {"a": 1,}', "line 40001, column 1"),
        (GOOD + b'{"op": "cre', "line 2, column 8: not JSON: unterminated string"),
        (b"[" + GOOD + GOOD + b"]", "line 2, column 1: not JSON: expecting ','"),
        (b"[" + GOOD + b",", "line 2, column 2: not JSON: expecting value at the end of the file"),
        (b"# March\n" + GOOD, "line 1, column 1: not JSON: expecting value at '# March'"),
        (b"orderId,op\nA,create\n", "line 1, column 1: not JSON"),
        (GOOD + '{"a": "café"}'.encode("cp1252"), "line 2, column 11: not JSON: the text is not"),
        (GOOD.decode().encode("utf-16")[:-1], "line 1, column 33: not JSON: the text is not"),
        (GOOD + b'{"a": "%b"}' % (b"x" * 300_000), "line 2, column 1: a transaction is 300,"),
        (
            GOOD + b'{"a": %b}' % (b"[" * 64 + b"]" * 64),
            "line 2, column 1: a transaction is nested",
        ),
        (GOOD + b'{"a": 1e99999999999999999999}', "line 2, column 1: a number's exponent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_place_before_any_file_is_sent(convoy, content, complaint):
    bad = convoy.file(content)

    result = convoy("run", convoy.file(GOOD), bad)

    assert result.code == 2
    assert f"{bad}, {complaint}" in result.err
    assert not convoy.data.exists()


@pytest.mark.parametrize(
    ("start", "repeated", "complaint"),
    [
        (b'{"transactions": [', GOOD + b",", f"over {MAX_DOCUMENT:,} characters"),
        (b'{"a": "', b"x", f"over {MAX_DOCUMENT:,} characters"),
        (b"", b"[", "nested too deeply"),
    ],
    ids=["envelope", "string", "nesting"],
)
def test_endless_input_is_refused_within_a_cap_on_memory_and_time(
    convoy, start, repeated, complaint
):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (700 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    process = convoy.start("run", "-", stdin=-1, text=False, bufsize=0, preexec_fn=cap)
    with process, pytest.raises(BrokenPipeError):
        process.stdin.write(start)
        try:
            for _ in range(100):
                process.stdin.write(repeated * (2**20 // len(repeated)))
        finally:
            error = process.communicate()[1].decode()

    assert process.returncode == 2
    assert complaint in error


def test_an_array_may_be_longer_than_a_document(monkeypatch):
    monkeypatch.setattr(ledger_files, "MAX_DOCUMENT", 100)
    assert list(LedgerFile(io.BytesIO(json.dumps(LEDGER[:1] * 9).encode()))) == LEDGER[:1] * 9


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(values, max_size=4), st.integers(1, 9), st.booleans(), st.data())
def test_where_the_buffer_ends_makes_no_difference(items, chunk, ascii, data):
    text = json.dumps(items, indent=1, ensure_ascii=ascii)
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger_files, "_CHUNK", chunk)
        patch.setattr(ledger_files, "_LOOKAHEAD", 1)
        read = list(LedgerFile(io.BytesIO(text.encode(encoding))))
        assert read == json.loads(text, parse_float=Decimal)

        spoiled = LedgerFile(io.BytesIO(f"{text} ?".encode(encoding)))
        with pytest.raises(Malformed):
            list(spoiled)
    lines = f"{text} ?".split("\n")
    assert spoiled.place == f"line {len(lines)}, column {len(lines[-1])}"


def test_a_line_that_was_cut_short_is_named(convoy):
    result = convoy("run", convoy.file(GOOD + b'{"id": "2"\n' + GOOD))

    assert "the object that starts on line 2 may be cut short" in result.err


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_each_line_has_its_own_place(end):
    file = LedgerFile(io.BytesIO(end.join(["{}", "{}", "  {}", "{}", ""]).encode()))
    places = [file.place for _ in file]
    assert places == [f"line {it}, column {3 if it == 3 else 1}" for it in range(1, 5)]
