import json
import shlex
import signal
import subprocess
from urllib.request import urlopen

import pytest
from jsonschema import Draft202012Validator

SECRET = "Kumquat-marmalade"
GATES = """
from convoy import NEW, Convoy, Entity, Lifecycle, Op, State, Workflow, rules

class Gate(Entity):
    note: str = ""

class Note(Op):
    text: str

ask = rules.raise_todo("inspect", "Look at it.", role="yard")
gates = Workflow("gates", "gateId", [Lifecycle(Gate, {"shut": State(enter=[ask], resting=True)})])

@gates.op(when=NEW)
def fit(gate, op: Op, context): ...

@gates.op(when="shut", operator=True)
def annotate(gate, op: Note, context):
    gate.note = op.text

convoy = Convoy([gates])
"""


def poisoned(id, amount="1,5", **more):
    steps = [("create", None), ("add", amount), ("add", "2"), ("add", "x"), ("add", "4")]
    return [
        {"id": f"t{n}", "orderId": id, "op": op, "amount": amount, **more}
        for n, (op, amount) in enumerate(steps, 1)
    ]


@pytest.fixture
def troubled(convoy):
    convoy("run", convoy.samples / "trouble.jsonl")
    return convoy


def test_the_listings_agree_on_what_waits(troubled):
    [status] = troubled("status", "--json").lines
    todos = troubled("todos", "--json").lines
    parked = troubled("subqueues", "orders", "GAP-1", "--json").lines

    assert status["workflows"][0]["heldKeys"] == 2
    assert {(it["key"]["id"], it["type"]) for it in todos} == {
        ("POISON-1", "poison"), ("REJECTED-1", "rejected"),
    }  # fmt: skip
    assert [it["parked"]["transaction"]["id"] for it in parked] == ["g3", "g4"]
    assert [it["count"] for it in troubled("subqueues", "--json").lines] == [2, 3]
    assert "2 to-dos" in troubled("status").out
    assert "POISON-1" not in troubled("todos", "--type", "rejected").out
    assert "sequence 2 is missing" in troubled("held", "--type", "gap").out


def test_show_gives_the_blocker_the_way_out_and_the_history(troubled):
    shown = troubled("show", "orders", "POISON-1").out
    [latest] = troubled("show", "orders", "FINE-1", "--json", "--history", 1).lines

    assert '"amount":"1,234"' in shown
    assert "convoy skip orders POISON-1" in shown
    assert "create p1" in shown
    assert (latest["detail"]["state"], len(latest["history"])) == ("paid", 1)


def test_skip_says_what_it_released_and_what_blocks_next(convoy):
    convoy("run", convoy.file(*poisoned("A", customerId="C")))

    result = convoy("skip", "orders", "A", "--customer", "C")

    assert result.code == 0
    assert "set 't2' aside" in result.out
    assert "'t3' applied" in result.out
    assert "'t4' is poison" in result.out
    assert convoy.orders()["A"]["waiting"] == ["t4", "t5"]


def test_an_action_that_names_its_blocker_cannot_hit_the_next(convoy):
    convoy("run", convoy.file(*poisoned("A")))
    blocker = convoy("held", "--json").lines[0]["hold"]["blocker"]

    codes = [convoy("skip", "orders", "A", "--blocker", blocker).code for _ in range(2)]

    assert codes == [0, 1]
    assert convoy.orders()["A"]["waiting"] == ["t4", "t5"]


def test_retry_applies_the_blocker_once_its_cause_is_gone(convoy):
    rule = "def fit(gate, op: Op, context): ..."
    failing = GATES.replace(rule, rule.replace("...", "1 / 0"))
    convoy.enter_app(
        failing.replace("convoy = ", "gates.retry = Backoff(1)\nconvoy = ").replace(
            "NEW,", "NEW, Backoff,", 1
        )
    )
    assert (
        "convoy retry gates G"
        in convoy("run", convoy.file({"id": 1, "gateId": "G", "op": "fit"})).out
    )

    convoy.enter_app(GATES)

    assert "'1' applied" in convoy("retry", "gates", "G").out
    assert convoy("retry", "gates", "G").code == 1


def test_corrections_take_effect_in_order(troubled):
    replaced = troubled("replace", "orders", "POISON-1", "-", stdin=b'{"op":"add","amount":1234}')
    correction = '{"op": "modify", "target": "r2", "amount": "49.90"}'
    corrected = troubled("correct", "orders", "REJECTED-1", "r3", correction)

    orders = troubled.orders()
    assert (replaced.code, corrected.code) == (0, 0)
    assert (orders["POISON-1"]["total"], orders["POISON-1"]["state"]) == ("1238.90", "paid")
    assert (orders["REJECTED-1"]["total"], orders["REJECTED-1"]["rejected"]) == ("49.90", [])


def test_a_malformed_correction_is_refused_before_it_is_sent(troubled):
    result = troubled("replace", "orders", "POISON-1", '{"op": "add"}')

    assert (result.code, "amount is missing" in result.err) == (2, True)


def test_only_the_blocker_moves_out_of_line_and_it_can_move_back(convoy):
    convoy("run", convoy.file(*poisoned("A")[:3]))

    assert convoy("move", "orders", "A", "t3", "--to", "review").code == 1
    assert convoy("move", "orders", "A", "t2", "--to", "review").code == 0
    assert convoy.orders()["A"]["applied"] == ["t1", "t3"]
    assert convoy("move", "orders", "A", "t2", "--from", "review").code == 0
    assert convoy.orders()["A"]["waiting"] == ["t2"]


def test_operator_ops_and_to_dos_of_an_app_of_ones_own(convoy):
    convoy.enter_app(GATES)
    convoy("run", convoy.file({"gateId": "G", "op": "fit"}))
    [todo] = convoy("todos", "--role", "yard", "--json").lines

    assert "annotate" in convoy("show", "gates", "G").out
    assert convoy("apply", "gates", "G", "annotate", "text=a=b").code == 0
    assert convoy("close", "gates", "G", todo["cause"]).code == 0

    detail = convoy("show", "gates", "G", "--json").lines[0]["detail"]
    assert (detail["entities"][0]["fields"]["note"], detail["todos"]["items"]) == ("a=b", [])


def test_bulk_asks_first_and_a_repeated_run_acts_on_nothing_twice(convoy):
    convoy("run", convoy.file(*poisoned("A"), *poisoned("B"), *poisoned("C", "NaN")))
    before, skip = convoy.orders(), ("bulk", "skip", "orders", "--run", "r")

    assert len(convoy(*skip, "--error", "comma", "--dry-run", "--json").lines) == 2
    assert convoy(*skip, stdin=b"n\n").code == 1
    assert convoy.orders() == before
    assert convoy(*skip, "--error", "comma", stdin=b"y\n").code == 0
    assert convoy.orders()["C"] == before["C"]
    convoy(*skip, "--yes")
    assert [line["waiting"] for line in convoy.orders().values()] == [["t4", "t5"]] * 3

    assert convoy("bulk", "replace", "orders", "amount=3", "--yes").code == 0
    assert [line["total"] for line in convoy.orders().values()] == ["9"] * 3


def test_an_unreadable_transaction_can_be_read_and_corrected(convoy):
    convoy("run", convoy.file({"id": "c", "order": "A", "op": "create"}))
    [kept] = convoy("unreadables", "--json").lines
    text = convoy("unreadables", kept["id"], "--raw").out

    result = convoy("unreadables", kept["id"], "--correct", text.replace("order", "orderId"))

    assert result.code == 0
    assert convoy.orders()["A"]["applied"] == ["c"]
    assert convoy("todos", "--json").lines == []


@pytest.mark.parametrize(
    ("correction", "unsettled", "words"),
    [
        ({"op": "add", "amount": 1}, {"rejected": 1}, "convoy dismiss orders A c"),
        ({"op": "create", "sequence": 2}, {"held": 1, "waiting": 1}, "sequence 1 is missing"),
    ],
)
def test_a_correction_of_an_unreadable_that_does_not_apply_is_reported(
    convoy, correction, unsettled, words
):
    convoy("run", convoy.file({"order": "A"}, {"order": "B"}))
    first, second = (it["id"] for it in convoy("unreadables", "--json").lines)
    a, b = (json.dumps({"id": "c", "orderId": id, **correction}) for id in "AB")

    told = convoy("unreadables", first, "--correct", a)
    scripted = convoy("unreadables", second, "--correct", b, "--json")

    assert (told.code, words in told.out) == (1, True)
    assert (scripted.code, scripted.lines[0]["unsettled"]) == (1, unsettled)


def test_show_offers_to_close_only_a_to_do_that_can_be_closed(convoy):
    fit = convoy.file({"gateId": "G", "op": "fit"})
    convoy.enter_app(GATES)
    convoy("run", fit)
    assert "convoy close gates G rule/" in convoy("show", "gates", "G").out

    convoy.enter_app(
        GATES.replace("resting=True)", 'to=["open"]), "open": State(final=True)').replace(
            "gate.note = op.text", 'return "open"'
        )
    )
    convoy("run", convoy.file({"gateId": "H", "op": "fit"}))
    shown = convoy("show", "gates", "H").out

    assert "convoy close" not in shown
    assert "'inspect' stays open until its state ends" in shown
    assert "are: annotate" in shown


def test_a_dry_run_of_an_erasure_prints_json_when_asked(troubled):
    [line] = troubled("erase", "orders", "GAP-1", "--dry-run", "--json").lines

    assert (line["key"]["id"], line["about"], line["id"]) == ("GAP-1", "3 transactions", None)
    assert troubled.orders()["GAP-1"]["state"] == "open"


def test_a_paused_workflow_keeps_its_transactions_until_it_is_resumed(convoy):
    convoy("pause", "orders")

    result = convoy("run", convoy.file(*poisoned("A", 1)[:3]))

    assert (result.code, "convoy resume orders" in result.out) == (1, True)
    assert convoy("resume", "orders").code == 0
    assert convoy.orders()["A"]["applied"] == ["t1", "t2", "t3"]


def test_a_sweep_lets_retention_reach_keys_that_finished_before_it_was_on(convoy, monkeypatch):
    convoy("run", convoy.file(*({"orderId": "A", "op": op} for op in ("create", "delete"))))
    monkeypatch.setenv("CONVOY_RETENTION_DAYS", "1e-9")
    convoy("run")
    assert convoy.orders()["A"]["state"] == "deleted"

    assert "1 key" in convoy("sweep", "orders").out
    convoy("run")

    assert convoy.orders()["A"]["state"] == "erased"


def test_a_test_message_is_traced_and_leaves_no_order(troubled):
    before = troubled.orders()

    [route] = troubled("trace", "orders", "--json").lines

    assert [hop["place"] for hop in route["hops"]][1:] == ["ledger queue", "orders consumer"]
    assert troubled.orders() == before


def secrets_in(folder):
    return sum(path.read_bytes().count(SECRET.encode()) for path in folder.iterdir())


def test_erased_text_is_nowhere_in_the_data_folder_and_a_replay_does_not_restore_it(convoy):
    many = [{"orderId": "B", "customerId": "C", "op": "add", "amount": 1, "note": SECRET}] * 900
    file = convoy.file(
        *poisoned("A", SECRET, description=SECRET),
        *poisoned("B", 1, customerId="C")[:3],
        *many,
        {"orderId": "R", "customerId": "C", "op": "modify", "target": SECRET, "amount": 1},
        *poisoned("KEPT", customerId="D"),
        {"nothing": SECRET},
    )
    convoy("run", file)
    [unreadable] = convoy("unreadables", "--json").lines
    assert convoy("erase", "orders", "A").code == 1  # nobody said yes
    assert convoy.orders()["A"]["state"] == "open"
    assert secrets_in(convoy.data)

    assert convoy("erase", "orders", "A", stdin=b"y\n").code == 0
    assert convoy("erase", "orders", "--customer", "C", "--all", "--yes").code == 0
    assert convoy("unreadables", unreadable["id"], "--erase", "--yes").code == 0

    assert not secrets_in(convoy.data)
    convoy("run", file)
    assert not secrets_in(convoy.data)
    states = {id: line["state"] for id, line in convoy.orders().items()}
    assert states == {"A": "erased", "B": "erased", "R": "erased", "KEPT": "open"}


def test_commands_work_beside_a_serving_process(convoy):
    with convoy.start("serve", "--port", 0) as server:
        try:
            with urlopen(server.stdout.readline().split()[-1]) as page:
                assert page.status == 200
            assert convoy("run", convoy.file(*poisoned("A", description=SECRET))).code == 1
            assert "'t3' applied" in convoy("skip", "orders", "A").out
            assert convoy("erase", "orders", "A", "--yes").code == 0
            assert not secrets_in(convoy.data)
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stderr.read(), server.wait()) == ("", 0)


HOSTILE = [
    "[bold red]x[/]", "a\x1b[2Jb\x9b", "line\nbreak", "it's $(echo x); `y`", "--yes", "\u202egnp",
]  # fmt: skip


def test_ledger_text_stays_text_in_every_listing(convoy):
    ledger = [it for id in HOSTILE for it in poisoned(id, id, customerId=id)]
    printed = convoy("run", convoy.file(*ledger, {"no key": HOSTILE})).out
    for name in ("status", "todos", "held", "subqueues", "unreadables"):
        printed += convoy(name).out + convoy(name, "--json").out
    for id in HOSTILE:
        printed += convoy("show", "--customer", id, "--", "orders", id).out

    assert printed.replace("\n", "").isprintable()
    assert "[bold red]x[/]" in printed
    assert "\nbreak" not in printed
    assert sorted(convoy.orders()) == sorted(HOSTILE)


@pytest.mark.parametrize("id", HOSTILE)
def test_a_suggested_command_can_be_pasted_into_a_shell(convoy, id):
    summary = convoy("run", convoy.file(*poisoned(id, customerId=id)[:3])).out
    [suggested] = [line for line in summary.split("\n") if line.startswith("    convoy skip")]
    echo = shlex.quote(r"%s\0")
    script = f'convoy() {{ printf {echo} "$@"; }}; {suggested}'
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout

    assert convoy(*words.decode().split("\0")[:-1]).code == 0
    assert convoy.orders()[id]["total"] == "2"


@pytest.mark.parametrize("field", ["orderId", "customerId", "id"])
def test_no_command_is_suggested_that_a_shell_would_cut_at_a_nul(convoy, field):
    rejected = {"id": "t", "orderId": "A", "op": "delete", field: "A\0B"}

    printed = convoy("run", convoy.file(rejected)).out

    assert "convoy dismiss" not in printed
    assert "$'" not in printed
    assert "dismiss it in the console: convoy serve" in printed


def test_a_validator_accepts_the_samples_by_the_schema_and_refuses_mistakes(convoy):
    schema = json.loads(convoy("schema").out)
    Draft202012Validator.check_schema(schema)
    is_valid = Draft202012Validator(schema).is_valid
    samples = [
        json.loads(line)
        for file in convoy.samples.glob("*.jsonl")
        for line in file.read_text().splitlines()
    ]

    assert len(samples) > 353
    assert {it["id"] for it in samples if not is_valid(it)} == {"p2"}  # the sample of poison
    add = {"op": "add", "amount": 1.5}
    assert is_valid([{"orderId": 7, **add}])
    assert is_valid({"orderId": "A", "transactions": [add]})
    for wrong in ({"op": "add"}, {"op": "nosuch"}, {**add, "sequence": 0}, {**add, "amount": []}):
        assert not is_valid({"orderId": "A", **wrong}), wrong
    assert not is_valid(add)


def test_the_schema_comes_from_the_ops_and_leaves_out_the_operators_own(convoy):
    definitions = json.loads(convoy("schema").out)["$defs"]
    required = {it["$ref"]: it["required"] for it in definitions["transaction"]["anyOf"]}

    assert required["#/$defs/orders.modify"] == ["orderId", "op", "target", "amount"]
    assert "paymentMethod" in definitions["orders.submit"]["properties"]
    convoy.enter_app(GATES)
    assert [name for name in json.loads(convoy("schema").out)["$defs"] if "." in name] == [
        "gates.fit"
    ]


def test_the_diagram_is_the_lifecycle(convoy):
    assert "open --> awaiting_payment" in convoy("diagram", "orders").out


def test_init_makes_an_app_whose_sample_runs(convoy):
    assert "convoy run samples/postings.jsonl" in convoy("init", "mine").out
    assert "Added nothing" in convoy("init", "mine").out
    assert convoy("init", "mine", "--refresh").code == 0

    with convoy.start("run", "samples/postings.jsonl", cwd="mine") as process:
        assert "convoy export postings" in process.stdout.read()
