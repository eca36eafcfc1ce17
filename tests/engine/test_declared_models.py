"""A declared model means what pydantic says it means."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from itertools import count
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    Json,
    JsonValue,
    PositiveInt,
    RootModel,
    SecretStr,
    StrictBool,
    StrictFloat,
    StrictInt,
    StringConstraints,
    ValidationError,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_pascal

from convoy import NEW, Amount, Entity, Id, Lifecycle, Moment, Op, State, Workflow
from convoy.testing import Harness, HttpReply
from tests.engine.kit import outcomes, tx


class Colour(Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, alias="Lives", le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    tag: UUID = Field(default_factory=uuid4)


@dataclass
class Point:
    x: int
    y: int = 0


class Blank(Entity):
    pass


def taking(kind, rule=lambda entity, op, context: None, entity=Blank, **options):
    """A workflow whose one op, `do`, declares these fields. `seen` is what its rule was given."""
    lifecycle = Lifecycle(entity, {"open": State(resting=True)})
    workflow = Workflow("orders", "orderId", [lifecycle], **options)
    workflow.seen = []

    @workflow.op(when=[NEW, "open"])
    def do(entity, op: kind, context):
        workflow.seen.append(op)
        return rule(entity, op, context)

    return workflow


PLAIN = {Amount: Decimal, Id: str, Moment: AwareDatetime}
NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
FEATURES = {
    "gt": ((Amount, Field(gt=0)), ["5", "-5", 0, "0.01"]),
    "digits": ((Amount, Field(max_digits=4, decimal_places=2)), ["12.34", "1.234", "123.45"]),
    "multiple": ((Amount, Field(multiple_of=Decimal("0.05"))), ["0.15", "0.12"]),
    "pattern": ((Id, Field(pattern="^A", max_length=3)), ["A1", "B1", "A123"]),
    "after": ((Moment, Field(gt=NOON)), ["2027-01-01T13:00:00Z", "2027-01-01T13:00:00+02:00"]),
    "positive": ((PositiveInt, ...), [1, 0, "2", 2.0, 2.5]),
    "strict int": ((StrictInt, ...), [1, "1", 1.0, True]),
    "strict float": ((StrictFloat, ...), [1.5, 1, "1.5"]),
    "strict bool": ((StrictBool, ...), [True, 1, "true"]),
    "bool": ((bool, ...), ["yes", 0, 2, 1.0]),
    "float": ((float, Field(lt=1)), [0.1, 1.5, "0.25"]),
    "union": ((int | float | str, ...), [1, 1.5, "1", 2.0]),
    "text": (
        (Annotated[str, StringConstraints(to_upper=True, min_length=2)], ...),
        ["ab", "", "a"],
    ),
    "nullable": ((int | None, ...), [None, 1]),
    "literal": ((Literal["a", 1], ...), ["a", 1, "b"]),
    "enum": ((Colour, ...), ["red", "blue"]),
    "uuid": ((UUID, ...), [str(UUID(int=7)), "7"]),
    "date": ((date, ...), ["2027-01-31", "31/01/2027"]),
    "duration": ((timedelta, ...), ["PT90S", 90, 1.5, "soon"]),
    "url": ((HttpUrl, ...), ["https://example.com/a", "example"]),
    "address": ((IPv4Address, ...), ["127.0.0.1", "127.0.0"]),
    "secret": ((SecretStr, ...), ["hush", []]),
    "json": ((Json[list[int]], ...), ["[1]", "[1"]),
    "any json": ((JsonValue | None, None), [{"a": [1.5, "b"]}, 2]),
    "list": ((list[int], Field(min_length=1)), [[1, "2"], [], [None]]),
    "tuple": ((tuple[int, str], ...), [[1, "a"], [1]]),
    "set": ((set[int], ...), [[2, 1, 2], [[]]]),
    "dict": ((dict[str, int | None], ...), [{"a_b": 1, "aB": None}, {"a": "b"}]),
    "dataclass": ((Point, ...), [{"x": 1}, {"y": 1}]),
    "root": ((RootModel[list[int]], ...), [[1], ["a"]]),
    "tagged": ((Cat | Dog, Field(discriminator="kind")), [{"kind": "cat", "Lives": 3}, {}]),
    "validator": ((Annotated[int, AfterValidator(lambda n: 2 * n)], ...), [2, "two"]),
}


def agree(convoy_model, plain_model, cases):
    workflow = taking(convoy_model)
    with Harness(workflow) as app:
        for number, given in enumerate(cases):
            workflow.seen.clear()
            app.send(json.dumps(tx("t", "do", str(number)) | given).encode())
            try:
                expected = plain_model.model_validate(given)
            except ValidationError:
                assert app.hold(str(number)).kind == "poison", given
            else:
                assert [dict(op) for op in workflow.seen] == [dict(expected)], given


@pytest.mark.parametrize("feature", FEATURES)
def test_a_field_takes_and_refuses_what_it_does_in_plain_pydantic(feature):
    (kind, field), values = FEATURES[feature]
    plain = next((plain for ours, plain in PLAIN.items() if ours is kind), kind)
    agree(
        create_model("Ours", __base__=Op, value=(kind, field)),
        create_model("Plain", value=(plain, field)),
        [{}, *({"value": value} for value in values)],
    )


def models(base):
    class Aliased(base):
        qty: int = Field(1, alias="quantity")
        code: str = Field("-", validation_alias=AliasChoices("sku", "article"))
        first: int = Field(0, validation_alias=AliasPath("parts", 0))
        change: str = Field("-", alias="__op")
        low: int = Field(0, alias="e")
        high: int = Field(0, alias="E")

    class ByName(base):
        model_config = ConfigDict(alias_generator=to_pascal, validate_by_name=True)
        unit_price: int = 0
        qty: int = Field(1, alias="quantity")

    class Closed(base):
        model_config = ConfigDict(extra="forbid")
        qty: int = 1

    class Open(base):
        model_config = ConfigDict(extra="allow", str_strip_whitespace=True)
        code: str = "-"

    class Checked(base):
        qty: int = Field(0, validate_default=True, gt=0)
        double: int = Field(default_factory=lambda fields: 2 * fields.get("qty", 0))

        @model_validator(mode="before")
        @classmethod
        def dozens(cls, given):
            return given | {"qty": 12 * given["dozens"]} if "dozens" in given else given

        @model_validator(mode="after")
        def lucky(self):
            assert self.qty != 13
            return self

    return Aliased, ByName, Closed, Open, Checked


@pytest.mark.parametrize(("ours", "plain"), [*zip(models(Op), models(BaseModel), strict=True)])
def test_aliases_configuration_and_validators_work_as_in_plain_pydantic(ours, plain):
    cases = [
        *({}, {"quantity": 50}, {"qty": 13}, {"qty": 2}, {"article": "x"}, {"parts": [4, 5]}),
        *({"__op": "u"}, {"e": 1, "E": 2}, {"UnitPrice": 3}, {"unit_price": 3}, {"dozens": 2}),
        {"code": " x ", "other": [1]},
    ]
    agree(ours, plain, cases)


def test_an_alias_matches_in_any_case_and_a_refusal_names_the_field(start):
    class Line(Op):
        model_config = ConfigDict(extra="forbid")
        unit: Amount = Field(alias="unit_price", gt=0)

    workflow = taking(Line)
    app = start(workflow)
    app.send(tx("t", "do", UnitPrice="2", sequence=1, customerId="", ack="none", note=None))
    app.send(tx("t", "do", "B", unitPrice=-50), tx("t", "do", "C", unitPrice=1, unitPrize=2))
    assert [op.unit for op in workflow.seen] == [2]
    assert app.hold("B").reason == "unitPrice -50 is not valid: Input should be greater than 0"
    assert app.hold("C").reason == "unitPrize is not one of its fields"


class Unsteady(Op):
    ref: UUID = Field(default_factory=uuid4)
    pet: Dog
    secret: SecretStr
    hidden: int = Field(0, exclude=True)
    rounded: Amount

    @field_serializer("rounded")
    def whole(self, amount):
        return round(amount)

    @computed_field
    def drawn(self) -> UUID:
        return uuid4()


@pytest.mark.parametrize(
    ("change", "rejected"),
    [({}, []), ({"secret": "b"}, ["t"]), ({"hidden": 1}, ["t"]), ({"rounded": "1.2"}, ["t"])],
)
def test_content_is_what_was_sent_whatever_the_model_generates_or_hides(start, change, rejected):
    app = start(taking(Unsteady))
    first = tx("t", "do", pet={"kind": "dog"}, secret="a", rounded="1.1")
    app.send(first, first | {"sentAt": "later"} | change)
    assert outcomes(app) == (["t"], rejected, [])


def test_an_exact_repeat_is_one_even_if_a_validator_never_gives_the_same(start):
    numbers = count()

    class Stamped(Op):
        text: str

        @field_validator("text")
        @classmethod
        def stamp(cls, text):
            return f"{text} {next(numbers)}"

    app = start(taking(Stamped))
    app.send(*[tx("t", "do", text="a")] * 2)
    assert outcomes(app) == (["t"], [], [])


class Kitten(Cat):
    weeks: int = 1


def storing(kind, field, value):
    entity = create_model("Account", __base__=Entity, value=(kind, field))
    return taking(Op, lambda entity, op, context: setattr(entity, "value", value), entity)


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (SecretStr | None, None, SecretStr("hush")),
        (int, Field(0, exclude=True), 5),
        (dict[str, Any], {}, {"total": Decimal("1.5")}),
        (Any, None, NOON),
        (Any, None, object()),
        (dict[Any, int], {}, {1: 1}),
        (Cat | None, None, Kitten(kind="cat")),
        (float, 0, float("nan")),
        (bytes, b"", b"\xff"),
        (int, 0, "many"),
        (Annotated[int, AfterValidator(lambda n: 2 * n)], 0, 1),
        (Amount, Field(Decimal(0), ge=0), Decimal(-1)),
    ],
)
def test_what_would_not_come_back_equal_fails_its_rule_and_is_named(start, kind, field, value):
    app = start(storing(kind, field, value))
    app.send(tx("t", "do"))
    assert app.hold("A").reason.startswith("Account.value cannot be stored and read back")
    assert app.entity("A") is None


def test_data_in_a_private_attribute_is_not_lost_silently(start):
    class Account(Entity):
        _seen: int = 0

    app = start(taking(Op, lambda account, op, context: setattr(account, "_seen", 1), Account))
    app.send(tx("t", "do"))
    assert app.hold("A").reason.startswith("Account._seen cannot be stored")


def test_a_change_that_leaves_the_stored_text_as_it_was_fails_too(start):
    class Account(Entity):
        hidden: int = Field(0, exclude=True)

    def rule(account, op, context):
        account.hidden = int(context.transaction_id)

    app = start(taking(Op, rule, Account))
    app.send(tx("0", "do"), tx("5", "do"))
    assert (outcomes(app)[2], "Account.hidden" in app.hold("A").reason) == (["5"], True)


@pytest.mark.parametrize(
    ("kind", "field", "value", "back"),
    [
        (Decimal, Decimal(0), "1.50", Decimal("1.50")),
        (list[int], [], (1, 2), [1, 2]),
        (int, Field(0, alias="other"), 5, 5),
        (Cat | None, None, Cat(kind="cat", Lives=2), Cat(kind="cat", Lives=2)),
        (dict[int, set[Colour]], {}, {1: {Colour.RED}}, {1: {Colour.RED}}),
        (Point | None, None, Point(1), Point(1)),
        (Moment | None, None, NOON, NOON),
    ],
)
def test_what_its_declared_type_can_hold_is_stored(start, kind, field, value, back):
    app = start(storing(kind, field, value))
    app.send(tx("t", "do"))
    app.restart()
    assert app.entity("A").value == back


def test_a_key_that_is_given_twice_never_reaches_a_rule_at_any_depth(start):
    class Loose(Op):
        data: dict[str, Any] = {}  # noqa: RUF012

    async def ask(entity, op, context):
        (await context.http.request("GET", "https://service.invalid")).json()

    workflow = taking(Loose, ask)
    app = start(workflow, http=lambda *request: HttpReply(200, b'{"paid": 1, "paid": 0}'))
    app.send(b'{"orderId": "A", "op": "do", "data": {"in": [{"a": 1, "a": 2}]}}')
    app.send(b'{"orderId": "B", "op": "do", "data": {"a": 1, "a": 1.0}}')
    assert app.hold("A").reason == "a is given twice, as 1 and as 2"
    assert app.hold("B").reason == "paid is given twice, as 1 and as 0"
    assert [op.data for op in workflow.seen] == [{"a": 1}]


def test_an_export_does_not_round(start):
    async def export(view):
        return {"sum": str(Decimal(10**35) + Decimal("0.01"))}

    app = start(taking(Op, export=export))
    app.send(tx("t", "do"))
    assert app.export("A")["sum"] == "1" + "0" * 35 + ".01"


def test_an_empty_optional_field_and_the_zero_time_are_absent(start):
    class Optional(Op):
        tip: Amount | None = None
        note: str = "none"
        due: Moment | None = None
        seen: datetime | None = None
        label: str | None = None

    zero, workflow = "0001-01-01T00:00:00Z", taking(Optional)
    app = start(workflow)
    blanks = dict.fromkeys(["id", "tip", "note", "sequence", "workflow", "ack", "ackQueue"], "")
    app.send(tx("", "do", due=zero, seen=zero[:-1], label=zero, receiveBy=zero) | blanks)
    assert workflow.seen == [Optional(label=zero)]
    assert app.todos("A") == []
