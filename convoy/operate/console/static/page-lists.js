// The lists of what waits: held keys, to-dos, subqueues and sends.

import { get, named, workflows } from "./api.js";
import { actOnAll } from "./bulk.js";
import { causesCard, totalOf } from "./causes.js";
import { h } from "./dom.js";
import { keyName, number } from "./format.js";
import * as lists from "./lists.js";
import { sendState } from "./page-key.js";
import { transactionDetails } from "./page-subqueue.js";
import * as ui from "./parts.js";
import { keyLink, link, refresh } from "./places.js";
import { todoButtons } from "./todos.js";
import { counted } from "./totals.js";

const HOLDS = ["poison", "retrying", "gap", "recovered", "damaged", "aside", "newer_version"];
const NOT_BLOCKED = "Nothing blocks it: its workflow is paused, or its line is moving.";
const id = (...parts) => JSON.stringify(parts);
const ofKey = (key) => [`Of ${key.workflow} `, h("a", { href: keyLink(key) }, keyName(key))];
const isFiltered = (filter) => Object.values(filter).some(Boolean);
const workflowNames = async () => (await workflows()).map(({ name }) => name);
const workflowChoice = (names) => lists.choice("workflow", "All workflows", names, String);

export function heldTable(items) {
  const row = ({ key, hold, waiting, since, window, summary }) => [
    id(key),
    ui.keyCell(key),
    ui.badge(hold?.type ?? "waiting"),
    [ui.reason(hold?.reason ?? window?.reason ?? NOT_BLOCKED), h("small.muted", ui.brief(summary))],
    number(waiting),
    ui.when(since),
  ];
  const columns = {
    Key: "first",
    Type: "kind",
    Reason: "text",
    Waiting: "figure",
    Began: "figure",
  };
  return ui.table(columns, items.map(row));
}

export async function heldPage({ workflow, type, customer, error, group }, view) {
  const [filter, names] = [
    lists.trimmed({ workflow, type, customer, error, group }),
    await workflowNames(),
  ];
  const retryAll = () => {
    const typed = lists.trimmed(lists.applyFilters());
    return actOnAll("retry", typed.workflow ? [typed.workflow] : names, typed);
  };
  const nothing = isFiltered(filter)
    ? lists.noMatch("held")
    : ui.empty("No key is held", "A key appears here while its transactions wait their turn.");
  const content = (page, causes) => [
    ui.heading(
      "Held keys",
      "Their transactions wait in order, and hold up no other key.",
      page.items.some(({ actions }) => actions.includes("retry")) &&
        ui.button("Retry all", retryAll, "primary"),
    ),
    lists.filters(
      workflowChoice(names),
      lists.choice("type", "All types", HOLDS),
      lists.search("error", "Reason contains"),
      lists.search("customer", "Customer"),
    ),
    (causes || page.items.length > 0) && causesCard(causes),
    lists.listing(page, heldTable(page.items), nothing, totalOf(causes)),
  ];
  const page = await lists.fullPage("held", filter, (some) => view.meanwhile(content(some)));
  const count = () => get("causes", { of: "held", ...filter, limit: 200 });
  return view.completing((causes) => content(page, causes), count);
}

export async function todosPage(parameters, view) {
  if (parameters.key) return todosOfKey(parameters);
  const { workflow, type, role, error, group } = parameters;
  const [filter, names] = [
    lists.trimmed({ workflow, type, role, error, group }),
    await workflowNames(),
  ];
  const content = (page, { causes, status } = {}) => [
    ui.heading("To-dos", "Everything that needs a person."),
    lists.filters(
      workflowChoice(names),
      lists.choice("type", "All types", Object.keys(status?.todoTypes ?? {}).sort()),
      lists.choice("role", "All roles", Object.keys(status?.todoRoles ?? {}).sort()),
      lists.search("error", "Text contains"),
    ),
    (causes || page.items.length > 0) && causesCard(causes),
    todoListing(page, isFiltered(filter) && lists.noMatch("todos"), totalOf(causes)),
  ];
  const page = await lists.fullPage("todos", filter, (some) => view.meanwhile(content(some)));
  const count = async () => {
    const asked = [get("causes", { of: "todos", ...filter, limit: 200 }), get("status")];
    const [causes, status] = await Promise.all(asked);
    return { causes, status };
  };
  return view.completing((counts) => content(page, counts), count);
}

async function todosOfKey({ workflow, key: id, customer }) {
  const key = { workflow, id, customer };
  const asked = [lists.fullPage("key/todos", named(key)), get("key", named(key))];
  const [page, { openTodos }] = await Promise.all(asked);
  return [
    ui.heading("To-dos", ofKey(key)),
    todoListing(page, null, number(openTodos)),
  ];
}

function todoListing(page, noMatch, total) {
  const columns = {
    Key: "first",
    Type: "kind",
    "What happened": "text",
    Opened: "figure",
    Actions: "actions",
  };
  const text = "A to-do opens when something needs a person, and closes when its cause is gone.";
  const nothing = noMatch || ui.empty("Nothing to do", text);
  return lists.listing(page, ui.table(columns, page.items.map(todoRow)), nothing, total);
}

function todoRow(todo) {
  const { key, cause, type, text, role, opened, entity } = todo;
  const message = h("a.name", { href: link("unreadable", { id: cause }) }, "Unreadable message");
  return [
    id(key, cause),
    key ? ui.keyCell(key, { entity }) : [message, h("small.muted", "no key")],
    ui.badge(type, "info"),
    [ui.reason(text), h("small.muted", `for ${role}`)],
    ui.when(opened),
    todoButtons(todo),
  ];
}

export async function subqueuesPage({ workflow, name }, view) {
  const [filter, names] = [lists.trimmed({ workflow, name }), await workflowNames()];
  const row = ({ key, name, count }) => [
    id(key, name),
    ui.keyCell(key),
    h("a", { href: link("subqueue", { ...named(key), name }) }, name),
    number(count),
  ];
  const columns = { Key: "first", Subqueue: "detail", Transactions: "figure" };
  const nothing = isFiltered(filter)
    ? lists.noMatch("subqueues")
    : ui.empty("Nothing is parked", "A subqueue appears here while it holds transactions.");
  const content = (page, status) => {
    const counts = (status?.workflows ?? [])
      .filter((each) => !filter.workflow || each.name === filter.workflow)
      .flatMap(({ subqueues }) => Object.entries(subqueues));
    const listed = counts.filter(([it]) => (filter.name ? it === filter.name : it !== "rejected"));
    const total = listed.reduce((sum, [, count]) => sum + count, 0);
    return [
      ui.heading(
        "Subqueues",
        "Transactions parked with their key, by the engine, a rule or an operator.",
      ),
      lists.filters(
        workflowChoice(names),
        lists.choice("name", "All but rejected", counts.map(([it]) => it).sort(), String),
      ),
      lists.listing(
        page,
        ui.table(columns, page.items.map(row)),
        nothing,
        status && totalOf({ ...status, total }),
      ),
    ];
  };
  const page = await lists.fullPage("subqueues", filter, (some) => view.meanwhile(content(some)));
  return view.completing(
    (status) => content(page, status),
    () => get("status"),
  );
}

export async function sendsPage({ workflow, key: keyId, customer }, view) {
  const known = await workflows();
  const key = keyId && { workflow, id: keyId, customer };
  const detail = key && (await get("key", named(key)));
  const row = ({ key, to, transaction, due }) => [
    id(key, transaction.id),
    ui.keyCell(key),
    ui.keyCell(to),
    transactionDetails(transaction, known.find(({ name }) => name === to.workflow) ?? known[0]),
    sendState(due),
  ];
  const columns = { From: "first", To: "detail", Send: "text", When: "figure" };
  const nothing = ui.empty(
    "No send waits",
    "Those that have left are in the histories of both keys.",
  );
  const total = key ? number(detail.waitingSends) : () => counted("sends/count", { workflow });
  const content = (page) => [
    ui.heading(
      "Sends",
      key ? ofKey(key) : "What keys have sent to each other that is delayed, or has yet to leave.",
      ui.button("Refresh", refresh),
    ),
    !key && lists.filters(workflowChoice(known.map(({ name }) => name))),
    lists.listing(page, ui.table(columns, page.items.map(row)), nothing, total),
  ];
  const [path, filter] = key ? ["key/sends", named(key)] : ["sends", { workflow }];
  const page = await lists.fullPage(path, filter, (some) => view.meanwhile(content(some)));
  return content(page);
}
