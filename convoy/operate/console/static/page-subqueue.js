// The transactions in one of a key's subqueues.

import * as actions from "./actions.js";
import { get, named, workflowNamed } from "./api.js";
import { h } from "./dom.js";
import { cut, gist, keyName, number } from "./format.js";
import { fullPage, listing } from "./lists.js";
import { button, buttons, empty, heading, json, keyRef, reason, when } from "./parts.js";
import { keyLink } from "./places.js";

const LEDGER_FIELDS = [
  ...["id", "op", "workflow", "customerId", "sequence", "endOfSequence"],
  ...["ack", "ackQueue", "receiveBy", "responseQueue", "correlationId", "traceRoute"],
];

export async function subqueuePage({ workflow, key: id, customer, name }) {
  const key = { workflow, id, customer };
  const [page, detail, definition] = await Promise.all([
    fullPage("key/subqueue", { ...named(key), name }),
    get("key", named(key)),
    workflowNamed(workflow),
  ]);
  return [
    heading(`Subqueue ${name}`, [`Of ${workflow} `, h("a", { href: keyLink(key) }, keyName(key))]),
    listing(
      page,
      parkedList(detail, definition, name, page.items),
      empty("It is empty", "Nothing is parked here."),
      number(detail.subqueues[name] ?? 0),
    ),
  ];
}

export function parkedList(detail, workflow, subqueue, items) {
  const row = (parked) => {
    const { position, transaction } = parked;
    const received = h("small.muted", when(transaction.receivedAt));
    const about = transactionDetails(transaction, workflow, received);
    const why = parked.reason && h("div.muted", reason(parked.reason));
    const offers = controls(detail, subqueue, parked);
    return h("li", { "data-id": position }, h("div", about, origin(transaction), why), offers);
  };
  return h("ul.rows", items.map(row));
}

export function transactionDetails({ id, op, sequence, fields }, { idField }, ...more) {
  const numbered = sequence !== null && h("small.muted", `#${sequence}`);
  const main = h("span.gist", gist(fields, [...LEDGER_FIELDS, idField]));
  const summary = h(
    "summary",
    h("b", op || "Transaction"),
    h("code", { title: id }, cut(id, 24)),
    numbered,
    more,
    main,
  );
  return h("details", summary, json(fields));
}

/** Where a send or a bounce came from. */
export function origin({ sender }) {
  if (!sender) return null;
  const { key, transactionId, refusal } = sender;
  const cause = transactionId && [", for ", h("code", transactionId)];
  return h(
    "p.muted",
    refusal ? "A bounce from " : "Sent by ",
    keyRef(key),
    cause,
    refusal && `: ${cut(refusal, 160)}`,
  );
}

function controls({ key, window, erased, paused }, subqueue, parked) {
  const { position, transaction } = parked;
  if (subqueue === "held") {
    const undo = () => actions.rewind(key, transaction.id);
    return window && buttons(button("Rewind", undo, "quiet"));
  }
  const dismiss = button("Dismiss", () => actions.dismiss(key, parked, subqueue));
  if (subqueue === "rejected") {
    const runsRules = !erased && !paused;
    return buttons(runsRules && button("Correct", () => actions.correct(key, parked)), dismiss);
  }
  // What a rule parked has taken effect, and has no reason.
  const move = button("Move", () => actions.move(key, subqueue, position, transaction.id));
  return buttons(move, parked.reason !== null && dismiss);
}
