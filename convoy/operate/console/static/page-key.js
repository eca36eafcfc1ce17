// One key: what it means, what blocks it and how to release it, then its history.

import * as actions from "./actions.js";
import { get, named, workflowNamed } from "./api.js";
import { h } from "./dom.js";
import { choose, entityList, fields, lifecycle } from "./entities.js";
import { asText, cut, label, number, plural } from "./format.js";
import { historyList } from "./history.js";
import { firstOf, fullPage, pager } from "./lists.js";
import { opButtons } from "./operator-ops.js";
import { parkedList, transactionDetails } from "./page-subqueue.js";
import * as ui from "./parts.js";
import { badge, button, buttons, card, when } from "./parts.js";
import { hereWith, link } from "./places.js";
import { todoButtons } from "./todos.js";
import { counted } from "./totals.js";

export async function keyPage(parameters) {
  const { workflow, key: id, customer, entity, order = "newest" } = parameters;
  const name = { workflow, key: id, customer };
  const [detail, history, definition] = await Promise.all([
    get("key", name),
    fullPage("key/history", { ...name, order, fold: true }, null, "from"),
    workflowNamed(workflow),
  ]);
  const { lifecycles } = definition;
  const isHandler = lifecycles.length === 0;
  const chosen = isHandler ? null : await choose(detail, lifecycles, entity);
  const beside = [
    !isHandler && lifecycle(lifecycles, chosen, history.items),
    fields(chosen, detail.summary && chosen?.kind === lifecycles[0]?.kind),
    elsewhere(detail),
  ].filter(Boolean);
  const total = () => counted("key/history/count", { ...name, fold: true });
  const from = (order) => hereWith({ order, from: null });
  const ends = { "Newest first": from(null), "From the start": from("oldest") };
  return [
    title(detail, isHandler),
    meaning(detail.summary),
    detail.hold && blocker(detail),
    h(
      "div.columns",
      h(
        "div",
        detail.window && ordering(detail),
        steps(detail),
        todos(detail),
        parked(detail, definition, "Rejected", "rejected", detail.rejected),
        parked(detail, definition, "Waiting in line", "held", behindBlocker(detail)),
        sends(detail, definition),
        detail.summary?.tables.map((table) => summaryTable(name, table)),
        await entityList(detail, lifecycles, parameters, chosen),
        card(
          "History",
          [
            historyList(history.items, definition, lifecycles.length > 1 && chosen),
            pager(history, { name: "from", total }),
          ],
          ui.tabs(ends, Object.keys(ends)[order === "oldest" ? 1 : 0]),
        ),
      ),
      beside.length > 0 && h("div", beside),
    ),
  ];
}

function title(detail, isHandler) {
  const { key, state, paused, erased, transactions, offers, lane } = detail;
  const { workflow, customer } = key;
  return ui.heading(
    [
      h("bdi", key.id),
      (!isHandler || erased) && [" ", h("span.badge.info", label(state ?? "not started"))],
      paused && [" ", badge("paused")],
    ],
    [
      h("a", { href: link("workflow", { name: workflow }) }, workflow),
      customer && [
        " · customer ",
        h("a", { href: link("keys", { workflow, customer }) }, customer),
      ],
      ` · ${plural(transactions, "transaction")}`,
      lane !== null && ` · lane ${lane}`,
      erased && [" · erased ", when(erased)],
    ],
    !paused && opButtons(key, offers),
    button("Erase", () => actions.erase(detail), "quiet"),
  );
}

function meaning(summary) {
  const fact = ([name, value]) => h("div", h("dt", name), h("dd", ui.reason(value)));
  const about = { "aria-label": "Summary", "data-id": "Summary" };
  if (summary?.error)
    return h("section.card", about, h("p.body.muted", `The summary failed: ${summary.error}`));
  const facts = Object.entries(summary?.facts ?? {});
  return facts.length > 0 && h("section.card", about, h("dl.meaning", facts.map(fact)));
}

function summaryTable(name, { title, columns, rows, total }) {
  const isFigure = (at) => at > 0 && rows.every((row) => /^[-\d.,]*$/.test(row[at]));
  const classes = columns.map((name, at) => [name, isFigure(at) ? "figure" : "plain"]);
  const cells = rows.map((row, at) => [at, ...row.map((text) => ui.reason(text))]);
  const rest = firstOf(rows, total ?? counted("key/table/count", { ...name, title }));
  return rows.length > 0 && card(title, [ui.table(Object.fromEntries(classes), cells), rest]);
}

function blocker(detail) {
  const { key, hold, blocking, subqueues, since } = detail;
  const { type, reason, attempts, retryAt, group } = hold;
  const behind = subqueues.held - (blocking ? 1 : 0);
  const facts = [
    h("span", "Began to wait ", when(since)),
    attempts > 0 && h("span", plural(attempts, "attempt")),
    retryAt && h("span", "Next try ", when(retryAt)),
    behind > 0 && h("span", `${plural(behind, "transaction")} behind it`),
  ];
  const first = type === "poison" && detail.actions.includes("replace") ? "replace" : "retry";
  const offer = (name) =>
    button(label(name), () => actions.ON_HOLD[name](detail), name === first ? "primary" : "plain");
  const without =
    type === "damaged" ? "Restore the row, then retry" : "A transaction has not arrived";
  const alike = link("held", { workflow: key.workflow, group });
  return h(
    `section.card.blocker.${type === "poison" ? "bad" : "warn"}`,
    { "data-id": `blocker ${hold.blocker}`, "aria-label": "What blocks this key" },
    h(
      "div",
      h(
        "h2",
        badge(type),
        blocking ? h("span", h("code", blocking.id), " blocks this key") : without,
      ),
      h("div.reason", ui.reason(reason, 320)),
      h("p.facts.muted", facts),
      type === "gap" && h("p.muted", "Have its producer send it, or skip the gap to give it up."),
      buttons(
        detail.actions.toSorted((a, b) => (b === first) - (a === first)).map(offer),
        h("a", { href: alike }, "Others like it"),
      ),
    ),
    blocking && ui.json(blocking.fields),
  );
}

function steps({ steps, waiting }) {
  const row = ({ name, done, at, result }) =>
    h(
      "li",
      { "data-id": name },
      h(
        "div",
        h(
          "p.line",
          h("b", name),
          badge(done ? "done" : "started", "warn"),
          h("small.muted", when(at)),
        ),
        done
          ? h("p.muted", "It is not run again, and gives ", h("code", cut(asText(result), 200)))
          : h("p.muted", "It did not return, and may have taken effect. It is run again."),
      ),
    );
  const whose =
    steps.length > 0 && h("span.muted", "of ", h("code", waiting.items[0]?.transaction.id));
  return whose && card("Steps", h("ul.rows", steps.map(row)), whose);
}

function sends({ key, sends: page, waitingSends }, workflow) {
  const row = ({ to, transaction, due }) =>
    h(
      "li",
      { "data-id": transaction.id },
      h(
        "div",
        transactionDetails(transaction, workflow),
        h("p.muted", "To ", ui.keyRef(to), ", ", sendState(due)),
      ),
    );
  const href = link("sends", named(key));
  const all = page.cursor && h("a", { href }, `All ${number(waitingSends)}`);
  return page.items.length > 0 && card("Sends that wait", h("ul.rows", page.items.map(row)), all);
}

export const sendState = (due) => (due ? ["due ", when(due)] : "not yet sent");

function ordering({ key, hold, window }) {
  const { field, last, lastTransactionId: id, reason } = window;
  const reached = id
    ? [`It has reached ${last}, with `, h("code", id)]
    : "Nothing has applied yet.";
  const waits = reason && !hold && h("p.muted", `Nothing blocks it: ${reason}.`);
  const about = h("div", h("p", reached), waits);
  const undo = id && buttons(button("Rewind", () => actions.rewind(key, id)));
  return card(`Ordered by ${field}`, h("ul.rows", h("li", about, undo)));
}

function behindBlocker({ waiting, blocking }) {
  return { ...waiting, items: waiting.items.slice(blocking ? 1 : 0) };
}

function parked(detail, workflow, title, name, page) {
  const { key, subqueues } = detail;
  const href = link("subqueue", { ...named(key), name });
  const all = page.cursor && h("a", { href }, `All ${number(subqueues[name])}`);
  return page.items.length > 0 && card(title, parkedList(detail, workflow, name, page.items), all);
}

// A hold's to-do and a rejection's have cards of their own.
function todos({ key, openTodos, todos: page }) {
  const rest = page.items.filter(({ cause }) => cause !== "hold" && !cause.startsWith("rejected/"));
  const row = (todo) =>
    h(
      "li",
      { "data-id": todo.cause },
      h(
        "div",
        h(
          "p.line",
          badge(todo.type, "info"),
          h("small.muted", `for ${todo.role} · `, when(todo.opened)),
        ),
        h("div", ui.reason(todo.text)),
      ),
      todoButtons(todo),
    );
  const more =
    page.cursor && h("a", { href: link("todos", named(key)) }, `All ${number(openTodos)}`);
  return (rest.length > 0 || more) && card("To-dos", h("ul.rows", rest.map(row)), more);
}

function elsewhere({ key, subqueues, unsent }) {
  const own = Object.entries(subqueues).filter(([name]) => name !== "held" && name !== "rejected");
  const rows = [
    ...own.map(([name, count]) =>
      h(
        "li",
        h("a", { href: link("subqueue", { ...named(key), name }) }, `Subqueue ${name}`),
        number(count),
      ),
    ),
    ...Object.entries(unsent).map(([queue, count]) =>
      h("li", h("span", `Not yet sent to ${queue}`), number(count)),
    ),
  ];
  return rows.length > 0 && card("Kept with this key", h("ul.rows", rows));
}
