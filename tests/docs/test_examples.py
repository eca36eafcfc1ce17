"""The examples that have no test on their own page do what the page says."""

import gzip
import json
from contextlib import nullcontext
from decimal import Decimal

from convoy import NEW, Entity, Lifecycle, State, Workflow
from convoy.operate.cli import main
from convoy.testing import Harness, HttpReply
from functions.orders import orders
from tests.docs.pages import ROOT, example, shown
from tests.scaffold.apps import CONVOY, run
from tests.support import tools

README_APP = shown("README.md", "python")
EXISTING_APP = shown("docs/how-to/existing-app.md", "python")
LEDGER = json.loads(shown("docs/reference/ledger.md", "json"))
REPLIES = shown("docs/reference/ledger.md", "jsonl")
PRODUCER_JS = shown("docs/reference/ledger.md", "js")
CSV = shown("docs/reference/files.md", "csv")
BACKUP = shown("docs/reference/stored-formats.md", "jsonl")
ORDER = shown("functions/orders/README.md", "jsonl")
ORDER_STATES = shown("functions/orders/README.md", "mermaid")
ORDER_EXPORT = shown("functions/orders/README.md", "json", '"applied"')
ORDER_RESPONSE = shown("functions/orders/README.md", "json", '"currency"')


def values(lines):
    return [*map(json.loads, lines.splitlines())]


def test_the_readmes_handler_holds_one_account_and_no_other(tmp_path):
    (tmp_path / "function_app.py").write_text(README_APP)
    (tmp_path / "host.json").write_bytes((ROOT / "host.json").read_bytes())
    booked, broken = [], {"a1"}

    def erp(method, url, posting):
        if posting["ref"] in broken:
            return HttpReply(500, b"")
        booked.append(posting["ref"])
        return {}

    with Harness(root=tmp_path, settings={"ERP_URL": "https://erp.example"}, http=erp) as app:
        app.send_to("postings", {"ref": "a1"}, {"ref": "a2"}, session="a")
        app.send_to("postings", {"ref": "b1"}, session="b")
        broken.clear()
        app.advance(seconds=5)

    assert booked == ["b1", "a1", "a2"]


def test_the_existing_app_has_the_queues_that_its_page_names(tmp_path):
    (tmp_path / "function_app.py").write_text(EXISTING_APP)
    (tmp_path / "host.json").write_bytes((ROOT / "host.json").read_bytes())
    assert run(tmp_path, CONVOY, "queues").split() == ["erp-ledger", "erp-books"]


def test_the_migration_turns_an_old_loan_into_a_new_one():
    class Loan(Entity):
        cents: int = 1250

    former = Workflow("loans", "loanId", [Lifecycle(Loan, {"out": State(resting=True)})])
    former.op(when=NEW, name="lend")(lambda loan, op, context: None)
    with Harness(former) as app:
        app.send({"loanId": "L", "op": "lend"})
        app.restart(example("how-to/change-a-workflow.md")["loans"])
        assert (app.entity("L").state, app.entity("L").owed) == ("lent", Decimal("12.50"))


def test_the_python_producer_sends_the_ledger_that_the_page_shows(monkeypatch):
    with Harness() as app:
        bus = app.embedded.backend.bus
        monkeypatch.setattr("convoy.azure.bus.AzureBus", lambda *given: nullcontext(bus))
        app.run(example("reference/ledger.md")["send"]("unused", LEDGER["transactions"]))
        app.settle()
        assert app.export("A-1")["total"] == "19.99"


def test_the_javascript_producer_splits_a_long_ledger_in_order():
    driver = """
        const print = async ({ body }) => console.log(body.toString());
        send({ sendMessages: print }, [...Array(1200).keys()]);
    """
    script = PRODUCER_JS + driver
    messages = [*map(json.loads, run(ROOT, tools.node(), "--eval", script).splitlines())]
    assert max(map(len, messages)) <= 500
    assert [number for message in messages for number in message] == [*range(1200)]


def test_the_csv_makes_an_order(tmp_path):
    (tmp_path / "orders.csv").write_text(CSV)
    run(tmp_path, CONVOY, "run", "orders.csv")
    assert json.loads(run(tmp_path, CONVOY, "export", "orders"))["total"] == "19.99"


def test_the_order_has_the_states_the_export_and_the_response_that_are_shown():
    with Harness() as app:
        app.send(*({**it, "responseQueue": "replies"} for it in values(ORDER)))
        app.advance(minutes=1)
        assert app.export("A-1") == json.loads(ORDER_EXPORT)
        assert app.received("replies")[-1] == json.loads(ORDER_RESPONSE)
    assert ORDER_STATES.strip() == orders.main.mermaid()


def test_an_acknowledgment_and_a_report_are_as_shown():
    ack, report = values(REPLIES)
    with Harness() as app:
        app.send(
            {"id": "t1", "orderId": "A-1", "op": "create", "traceRoute": True},
            {"id": "t2", "orderId": "A-1", "op": "delete"},
            {
                "id": "t9",
                "orderId": "A-1",
                "op": "submit",
                "ack": "nackReceive",
                "ackQueue": "replies",
            },
        )
        [sent], hops = app.received("replies"), app.received("reports")
    assert sent | {"time": ack["time"], "original": {}} == ack
    assert hops[1] | {"time": report["time"]} == report


def test_a_backup_has_the_lines_that_are_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text(ORDER.splitlines()[0])
    assert (main(["run", "a.jsonl"]), main(["backup", "a.backup"])) == (0, 0)
    lines = gzip.decompress((tmp_path / "a.backup").read_bytes()).splitlines()
    [head] = [
        it
        for it in lines
        if it.startswith(b'{"type":"row","partition":"orders::A-1","name":"head"')
    ]
    written, expected = [*map(json.loads, (lines[0], head, lines[-1]))], values(BACKUP)
    assert [[*it] for it in written] == [[*it] for it in expected]
    assert [written[0][it] for it in ("version", "format")] == [
        expected[0][it] for it in ("version", "format")
    ]
    assert written[1]["properties"].items() >= expected[1]["properties"].items()
    assert written[2]["saved"] == expected[2]["saved"]
