"""The ledger's JSON Schema, from the app's own models. It gives each name's proper spelling."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from convoy.core.define.fields import Id
from convoy.core.define.op import Op
from convoy.core.define.workflow import ANY_OP, OpDefinition, Workflow
from convoy.core.intake.asks import LEVELS, Asks
from convoy.core.intake.transactions import Numbering
from convoy.core.spelling import spellings_in

_Schema = dict[str, Any]


class _Common(Asks, Numbering):
    id: Id | None = None
    customer_id: Id | None = None


def ledger_schema(workflows: Sequence[Workflow]) -> _Schema:
    definitions: dict[str, _Schema] = {}
    _define("common", _Common, definitions)
    level = {"enum": list(LEVELS)}
    common = definitions["common"]["properties"]
    common["ack"] = {"anyOf": [level, {"type": "array", "items": level}]}
    common["sequence"]["minimum"] = 1
    numbering = {}
    if any(workflow.order for workflow in workflows):  # for which these two are only data
        numbering = {name: common.pop(name) for name in ("sequence", "endOfSequence")}
    whole, partial = [], []
    for workflow in workflows:
        for handler in workflow.ops.values():
            if handler.operator or handler.internal:
                continue
            name = f"{workflow.name}.{handler.name}"
            required = _define(name, handler.fields, definitions)
            definitions[name]["properties"] |= {
                "op": _names_of(handler, workflow),
                "workflow": {"const": workflow.name},
                workflow.key: {"type": ["string", "integer"]},
            }
            properties = definitions[name]["properties"]
            if workflow.order:
                required.append(_add_rank(workflow.order.field, properties))
            else:
                properties.update(numbering | properties)
            partial.append(_ref(name))
            op = ["op"] if workflow.needs_op else []
            required = [*dict.fromkeys([workflow.key, *op, *required])]
            whole.append({**_ref(name), "required": required})
    definitions["transaction"] = {**_ref("common"), "anyOf": whole}
    definitions["envelope"] = {
        "description": "Its other fields are defaults for each of its transactions.",
        **_ref("common"),
        "required": ["transactions"],
        "properties": {
            "transactions": {"type": "array", "items": {**_ref("common"), "anyOf": partial}}
        },
    }
    array = {"type": "array", "items": _ref("transaction")}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A ledger message",
        "anyOf": [_ref("transaction"), array, _ref("envelope")],
        "$defs": definitions,
    }


def _add_rank(path: str, properties: _Schema) -> str:
    """Describe the field of `order_by`, unless the op does, and return its outermost name."""
    first, *inner = path.split(".")
    schema: _Schema = {"type": ["number", "string"], "description": "It orders its key."}
    for name in reversed(inner):
        if name.isdecimal():
            items = [*[{}] * int(name), schema]
            schema = {"prefixItems": items, "minItems": len(items)}
        else:
            schema = {"type": "object", "properties": {name: schema}, "required": [name]}
    first = next(iter(spellings_in(properties, (first,))), first)
    properties.setdefault(first, schema)
    return first


def _names_of(op: OpDefinition, workflow: Workflow) -> _Schema:
    if not workflow.needs_op:
        return {"type": "string"}
    if op.folded != ANY_OP:
        return {"const": op.name}
    others = [it.name for it in workflow.ops.values() if it is not op]
    return {"type": "string", "not": {"enum": others}}


def _define(name: str, model: type[BaseModel], definitions: dict[str, _Schema]) -> list[str]:
    """Returns the required fields, which the definition leaves out: an envelope may give them."""
    schema = model.model_json_schema(ref_template=f"#/$defs/{name}.{{model}}")
    parts = schema.get("$defs", {})
    if "$ref" in schema:  # it contains itself, or it only wraps another model
        schema = parts[schema["$ref"].rpartition(".")[2]]
    spelled = to_camel if issubclass(model, Op) else str  # only an op takes any spelling
    fields = {spelled(field): value for field, value in schema.get("properties", {}).items()}
    definitions[name] = {"type": "object", "properties": fields}
    definitions.update({f"{name}.{inner}": part for inner, part in parts.items()})
    return [spelled(field) for field in schema.get("required", [])]


def _ref(name: str) -> _Schema:
    return {"$ref": f"#/$defs/{name}"}
