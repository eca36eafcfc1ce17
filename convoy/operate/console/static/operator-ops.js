// A workflow's operator ops: a button for each that can work, and a form from its JSON Schema.

import { act } from "./actions.js";
import { get, named, parseExact, workflowNamed } from "./api.js";
import { ask, field, onThisPage } from "./dialog.js";
import { h } from "./dom.js";
import { asText, gist, keyName, label, words } from "./format.js";
import { badge, button } from "./parts.js";

export const ENGINE_FIELDS = ["id", "state", "previous", "entered"];

export const opButtons = (key, offers) =>
  offers.map((offer) => button(label(offer.op), () => applyOp(key, offer)));

/** The offer's revision is that of the row that was seen, so a later change refuses the op. */
async function applyOp(key, { op: name, fields, kind, id }) {
  const op = (await workflowNamed(key.workflow)).operatorOps.find((each) => each.name === name);
  const asked = kind && get("key/entities/one", { ...named(key), entity: `${kind}/${id}` });
  const entity = await onThisPage(asked);
  const { body, read } = opForm(op, fields, kind ? [kind, "revision"] : []);
  const about =
    entity && h("p.line", badge(entity.state, "info"), gist(entity.fields, ENGINE_FIELDS));
  const whose = kind ? `${words(kind)} ${id} in ` : "";
  return ask({
    title: `Apply “${label(name)}” to ${whose}${keyName(key)}?`,
    text: op.description,
    body: [about, body],
    confirm: "Apply it",
    run: () => act("apply", key, { transaction: read() }),
  });
}

/** `known` fills it in. Nobody is asked for the `fixed` fields, which say what it is about. */
export function opForm({ name: op, schema }, known, fixed) {
  const { properties = {}, required = [], $defs = {} } = schema;
  const asked = Object.entries(properties).filter(([name]) => !fixed.includes(name));
  const controls = asked.map(([name, property]) => {
    const first = property.anyOf?.[0] ?? property;
    const type = $defs[first.$ref?.split("/").at(-1)] ?? first;
    const hint = property.description;
    return { name, hint, ...control(type, known[name], required.includes(name)) };
  });
  const read = () => {
    const kept = Object.entries(known).filter(([name]) => fixed.includes(name));
    const filled = controls.filter(({ input }) => input.value !== "");
    const typed = filled.map(({ name, input, parse }) => [name, parse(input.value)]);
    return { ...Object.fromEntries([...kept, ...typed]), op };
  };
  return { body: controls.map(({ name, input, hint }) => field(label(name), input, hint)), read };
}

// Numbers are sent as text, which the engine reads exactly.
function control(schema, value, required) {
  const options = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  if (options) {
    const option = (each) =>
      h("option", { value: JSON.stringify(each), selected: each === value }, asText(each));
    return {
      input: h("select", { required }, h("option"), options.map(option)),
      parse: parseExact,
    };
  }
  const nested = ["object", "array"].includes(schema.type);
  const input = h("input", {
    required,
    value: asText(value ?? undefined),
    placeholder: nested && "JSON",
  });
  return { input, parse: nested ? parseExact : String };
}
