"""The HTTP API, called through the app's own function."""

import json
import re
from decimal import Decimal
from urllib.parse import urlencode

import pytest

from convoy.core.storage.messages import TEST_OP
from convoy.operate.api import routes
from tests.engine.windows import v, versioned
from tests.operate.desk import Desk, order, tabs

BASE = "http://localhost:7071/api"
JSON = {"Content-Type": "application/json"}


class Client(Desk):
    def call(self, method, path, headers=None, body=b""):
        return self.run(self.embedded.host.call(method, f"{BASE}/{path}", headers, body))

    def get(self, path, headers=None, **query):
        return parsed(self.call("GET", f"convoy/{path}?{urlencode(query)}", headers))

    def post(self, path, headers=JSON, **body):
        answer = parsed(self.call("POST", f"convoy/{path}", headers, json.dumps(body).encode()))
        self.settle()
        return answer


def parsed(response):
    assert response.headers["Content-Type"].startswith("application/json")
    return response.status_code, json.loads(response.get_body(), parse_float=Decimal)


@pytest.fixture
def app():
    with Client() as app:
        yield app


def test_the_api_needs_a_function_key_and_the_console_does_not(app):
    def level(path):
        route, _ = app.embedded.host.route("GET", f"{BASE}/{path}")
        return route.function.trigger["authLevel"].lower()

    assert (level("convoy/status"), level("console")) == ("function", "anonymous")


@pytest.mark.parametrize(
    "id", ["PO/1#2?x=y&z", "a+b %2F", "..", "null", "Ünï 📦", "' or '1' eq '1"]
)
def test_a_key_with_any_punctuation_is_found_and_released(app, id):
    app.send(*order(id, "x", "2", customerId=id))
    key = {"workflow": "orders", "key": id, "customer": id}

    _, detail = app.get("key", **key)
    status, receipt = app.post("key/skip", **key, blocker=detail["hold"]["blocker"], by="Night")

    assert (status, receipt["status"], receipt["key"]["id"]) == (200, "done", id)
    _, history = app.get("key/history", **key)
    assert [event["by"] for event in history["items"] if event["type"] == "action"] == ["Night"]
    assert app.get("export", workflow="orders", customer=id)[1]["items"][0]["total"] == "2"


def test_numbers_keep_every_digit_on_the_way_out_and_in(app):
    digits = "12345678901234567890.00000000000000000010"
    app.send(*order("A"), {"orderId": "A", "op": "append", "amount": Decimal(digits)})

    _, detail = app.get("key", workflow="orders", key="A")
    body = (
        f'{{"workflow": "orders", "key": "A", "blocker": "{detail["hold"]["blocker"]}",'
        f' "transaction": {{"op": "add", "amount": {detail["blocking"]["fields"]["amount"]}}}}}'
    )
    app.call("POST", "convoy/key/replace", JSON, body.encode())

    assert app.export("A")["total"] == digits


def test_a_repeated_skip_is_refused_and_leaves_the_next_blocker(app):
    app.send(*order("A", "x", "y"))
    skip = {"workflow": "orders", "key": "A", "blocker": app.hold("A").blocker}

    (first, _), (second, problem) = app.post("key/skip", **skip), app.post("key/skip", **skip)

    assert (first, second, app.hold("A").transaction) == (200, 409, "t2")
    assert "held by something else" in problem["detail"]


def test_an_action_that_is_not_yet_judged_is_pending_and_can_be_asked_after(app, monkeypatch):
    monkeypatch.setattr(routes, "WAIT_SECONDS", 0)
    app.send(*order("A", "x"))
    key = {"workflow": "orders", "key": "A"}
    app.faults.fail_next("commit", times=3)

    status, receipt = app.post("key/skip", **key, blocker=app.hold("A").blocker)

    assert (status, receipt["status"]) == (202, "pending")
    assert app.get("key/receipt", **key, id=receipt["id"])[1]["status"] == "done"


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "says"),
    [
        ("GET", "nothing", b"", 404, "openapi.json lists them"),
        ("GET", "key/erase?workflow=orders&key=A", b"", 405, "takes POST"),
        ("GET", "key?workflow=orders", b"", 400, "missing required field `key`"),
        ("GET", "key?workflow=orders&key=B", b"", 404, "check its spelling"),
        ("GET", "held?limit=many", b"", 400, "limit"),
        ("GET", "held?limit=1001", b"", 400, "from 1 to 1,000"),
        ("GET", "todos?cursor=%C3%A9", b"", 400, "start again"),
        ("GET", "unreadable?id=a/b", b"", 404, "no unreadable message"),
        ("POST", "pause", b"{", 400, "not JSON"),
        ("POST", "pause", b"[]", 400, "Expected `object`"),
        ("POST", "pause", b'{"workflow": "\\ud800"}', 400, "surrogate"),
        ("POST", "pause", b" " * 3_000_000, 413, "over 2,097,152 bytes"),
        ("POST", "key/skip", b'{"workflow":"orders","key":"A"}', 400, "`blocker`"),
        ("POST", "bulk", b'{"action":"skip","workflow":"orders","eror":"y"}', 400, "`eror`"),
        ("POST", "bulk?preview=true", b'{"action":"skip","workflow":"orders"}', 400, "the body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_clear_error_and_changes_nothing(
    app, method, path, body, status, says
):
    app.send(*order("A", "x"))

    found, problem = parsed(app.call(method, f"convoy/{path}", JSON, body))
    app.settle()

    assert (found, problem["status"]) == (status, status)
    assert says in problem["detail"]
    assert app.hold("A")


@pytest.mark.parametrize("blank", ["", " "])
@pytest.mark.parametrize(
    ("path", "name", "rest"),
    [
        ("key/retry", "blocker", {"key": "A"}),
        ("key/skip", "blocker", {"key": "A"}),
        ("key/replace", "blocker", {"key": "A", "transaction": {"op": "add", "amount": 1}}),
        ("key/move", "source", {"key": "A", "target": "1", "destination": "aside"}),
        ("key/move", "destination", {"key": "A", "target": "1", "source": "held"}),
        ("key/erase", "customer", {"key": "A"}),
        ("customer/erase", "customer", {}),
        ("customer/erase", "run", {"customer": "acme"}),
        ("bulk", "customer", {"action": "skip"}),
        ("bulk", "error", {"action": "skip"}),
        ("bulk", "type", {"action": "skip"}),
        ("bulk", "run", {"action": "skip"}),
        ("bulk", "role", {"action": "close"}),
        ("bulk", "source", {"action": "move", "destination": "aside"}),
        ("bulk", "destination", {"action": "move"}),
    ],
)
def test_a_blank_parameter_is_refused_and_not_taken_for_an_absent_one(app, path, name, rest, blank):
    app.send(*order("A", "x", "y"))
    before = app.history("A")

    status, problem = app.post(path, workflow="orders", **rest, **{name: blank})

    assert (status, app.history("A")) == (400, before)
    assert re.match(f"{name} .*is blank", problem["detail"])


def test_a_blank_filter_does_not_widen_a_list(app):
    assert app.get("held", workflow="")[0] == 404
    assert app.get("todos", error="")[0] == app.get("subqueues", name="")[0] == 400
    assert app.get("export", workflow="orders", customer="")[0] == 400


@pytest.mark.parametrize("more", [{}, {"sentAt": 5}, {"sentAt": "2026-01-01T00:00:00"}])
def test_a_producers_own_test_message_is_traced_from_its_arrival(app, more):
    app.send({"orderId": "A", "id": "convoy-test", "op": TEST_OP, **more})

    status, trace = app.get("trace", workflow="orders", key="A")

    assert (status, [hop["event"] for hop in trace["hops"]]) == (200, ["arrived", "committed"])


def test_a_function_key_in_the_query_is_neither_a_parameter_nor_repeated(app):
    assert app.get("status", code="s3cret")[0] == 200
    assert "s3cret" not in str(app.get("status", code="s3cret", other=1))


def test_an_outage_is_a_503_and_a_fault_tells_nothing_of_itself(app, monkeypatch):
    app.faults.outage("store", minutes=1)
    assert app.get("held")[0] == 503
    app.faults.clear()

    async def broken(*arguments, **options):
        raise RuntimeError("AccountKey=s3cret")

    monkeypatch.setattr(app.engine.backend.store, "scan", broken)
    status, problem = app.get("held")
    assert status == 500 and "s3cret" not in str(problem)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({**JSON, "Origin": "http://localhost:7071"}, 200),
        ({**JSON, "Sec-Fetch-Site": "same-origin"}, 200),
        ({**JSON, "Origin": "http://localhost:3000"}, 403),
        ({**JSON, "Origin": "null"}, 403),
        ({**JSON, "Sec-Fetch-Site": "same-site"}, 403),
        ({**JSON, "Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_only_the_apps_own_pages_can_drive_it(app, headers, status):
    assert app.post("pause", headers, workflow="orders")[0] == status
    assert app.get("status")[1]["workflows"][0]["paused"] == (status == 200)


def test_under_the_core_tools_it_answers_only_to_this_machines_name(app, monkeypatch):
    assert app.get("status", {"Host": "app.example"})[0] == 200
    monkeypatch.setenv("FUNCTIONS_CORETOOLS_ENVIRONMENT", "true")
    assert app.get("status", {"Host": "app.example"})[0] == 403
    assert app.get("status", {"Host": "localhost:7071"})[0] == 200


def test_every_route_in_the_openapi_document_answers_with_the_fields_that_it_lists():
    async def summary(view):
        return {"Rounds": [1, 2]}

    with Client(tabs({"up": False}, summary=summary), versioned().workflow) as app:
        app.send(v(1))
        ops = ("flag", "stash", "refuse", "refuse", "call", "what", "what")
        app.send(*[{"tabId": "T", "customerId": "c", "op": op} for op in ops], 1, 2)
        _, document = app.get("openapi.json")
        key = {"workflow": "tabs", "key": "T", "customer": "c"}
        first, second = (item["id"] for item in app.get("unreadables")[1]["items"])
        detail, called = app.get("key", **key)[1], set()
        rejected = [item["position"] for item in detail["rejected"]["items"]]
        flag = next(todo["cause"] for todo in detail["todos"]["items"] if todo["closable"])

        def check(path, **given):
            [(method, operation)] = document["paths"][f"/{path}"].items()
            status, body = getattr(app, method)(path, **given)
            assert status == 200, body
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            name = schema.get("items", schema)["$ref"].rpartition("/")[2]
            listed = document["components"]["schemas"][name]["properties"]
            assert set(body[0] if isinstance(body, list) else body) == set(listed)
            called.add(f"/{path}")
            return body

        def blocked():
            return {**key, "blocker": app.hold(app.key("T", "c")).blocker}

        for path in ("status", "workflows", "held", "todos", "subqueues", "unreadables"):
            check(path)
        for path in ("sources", "caller", "work", "sends", "sends/count", "unreadables/counts"):
            check(path)
        check("causes", of="todos")
        check("search", text="T")
        check("search/count", text="T")
        check("key/history/count", **key)
        check("key/entities/count", **key)
        check("key/sends", **key)
        check("key/table/count", **key, title="Rounds")
        check("keys/count", workflow="tabs")
        check("key/entities/one", **key, entity="tab/T")
        for path in ("key", "key/history", "key/todos", "key/entities", "key/entity"):
            check(path, **key)
        for path in ("keys", "export", "pause", "resume", "sweep"):
            check(path, workflow="tabs")
        check("trace", workflow="tabs", key=check("test", workflow="tabs")["key"]["id"])
        [stashed] = check("key/subqueue", **key, name="later")["items"]
        check("key/move", **key, source="later", target=stashed["position"], destination="other")
        check("key/receipt", **key, id=check("key/retry", **blocked())["id"])
        check("key/skip", **blocked())
        check("key/replace", **blocked(), transaction={"op": "stash"})
        check("key/correct", **key, position=rejected[0], transaction={"op": "flag"})
        check("key/dismiss", **key, position=rejected[1])
        check("key/apply", **key, transaction={"op": "credit", "amount": 1})
        check("key/close", **key, cause=flag)
        check("key/rewind", workflow="orders", key="A", id="v1")
        check("bulk", action="skip", workflow="tabs")
        check("key/erase", **key)
        check("customer/erase", workflow="tabs", customer="c")
        check("unreadables/kept")
        check("unreadable", id=first)
        check("unreadable/correct", id=first, text='{"tabId": "U", "op": "flag"}')
        check("unreadable/retry")
        check("unreadable/dismiss", id=second)
        check("unreadable/erase", id=second)

        assert called == set(document["paths"]) - {"/"}  # which submits, and is not an operator's
        references = set(re.findall(r'#/components/schemas/([^"]+)', json.dumps(document)))
        assert references == set(document["components"]["schemas"])


def test_the_console_is_served_with_a_strict_policy_and_only_its_own_files(app):
    page = app.call("GET", "console")

    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert app.call("GET", "console/main.js").headers["Content-Type"].startswith("text/javascript")
    assert app.call("GET", "console/../__init__.py").status_code == 404


def test_a_hold_has_the_type_that_its_filter_takes_and_its_first_releases_name_for_it(app):
    app.send(*order("A", "x"))

    [held] = app.get("held", type="poison")[1]["items"]

    assert held["hold"]["type"] == held["hold"]["kind"] == "poison"
    assert app.hold("A").type == app.hold("A").kind == "poison"
