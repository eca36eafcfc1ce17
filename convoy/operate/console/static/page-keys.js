// All keys, whether they wait or not: by workflow and state, or by whatever was typed.

import { workflows } from "./api.js";
import { h } from "./dom.js";
import { label, number } from "./format.js";
import * as lists from "./lists.js";
import * as ui from "./parts.js";
import { refresh } from "./places.js";
import { counted } from "./totals.js";

const HOURS = { hour: 1, day: 24, week: 168 };

/** To the minute, so that one total serves a list's pages. */
const hoursAgo = (hours) =>
  `${new Date(Date.now() - hours * 3.6e6).toISOString().slice(0, 16)}:00Z`;

function keysTable(items) {
  const row = ({ key, state, hold, todos, transactions, lastActive, summary, matched }) => [
    JSON.stringify(key),
    ui.keyCell(key),
    [
      h("span.badge.info", label(state ?? "not started")),
      hold ? [" ", ui.badge(hold)] : todos > 0 && [" ", ui.badge("to-do", "warn")],
    ],
    [matched && h("div", ui.reason(matched)), h("span.muted", ui.brief(summary))],
    number(transactions),
    lastActive && ui.when(lastActive),
  ];
  const columns = {
    Key: "first",
    State: "kind",
    About: "text",
    Transactions: "figure",
    "Last active": "figure",
  };
  return ui.table(columns, items.map(row));
}

export async function keysPage({ workflow, state, search, customer, active }, view) {
  const known = await workflows();
  const { name, lifecycles, perCustomer } = known.find((it) => it.name === workflow) ?? known[0];
  const states = [...(lifecycles[0]?.states.map((it) => it.name) ?? ["active"]), "erased"];
  const since = active in HOURS ? hoursAgo(HOURS[active]) : null;
  const chosen = lists.trimmed({ state, search, customer: perCustomer ? customer : null, since });
  const filter = { workflow: workflow ?? name, ...chosen };
  const nothing = Object.values(chosen).some(Boolean)
    ? lists.noMatch("keys", { workflow })
    : ui.empty("No key is stored", "A key appears here with its first transaction.");
  const each = Object.fromEntries(known.map((it) => [it.name, `#/keys?workflow=${it.name}`]));
  const content = (page) => [
    ui.heading(
      "Keys",
      "All that are stored, by customer and ID.",
      ui.tabs(each, name),
      ui.button("Refresh", refresh),
    ),
    lists.filters(
      lists.choice("state", "All states", states),
      lists.choice("active", "Any activity", Object.keys(HOURS), (it) => `In the last ${it}`),
      lists.search("search", "ID or customer contains"),
      perCustomer && lists.search("customer", "Customer"),
    ),
    lists.listing(page, keysTable(page.items), nothing, () => counted("keys/count", filter)),
  ];
  const page = await lists.fullPage("keys", { ...filter, summaries: true }, (some) =>
    view.meanwhile(content(some)),
  );
  return content(page);
}

export async function searchPage(parameters, view) {
  const { text } = lists.trimmed(parameters);
  const hint =
    "Part of a key's ID, a customer or a reason, in any case, or the whole id of a transaction.";
  if (!text) return h("section.card", ui.empty("Type what you know", hint));
  const content = (page) => [
    ui.heading(["Results for ", h("bdi", text)], hint),
    lists.listing(
      page,
      keysTable(page.items),
      ui.empty("Nothing was found", "Every key was searched."),
      () => counted("search/count", { text }),
    ),
  ];
  view.meanwhile(content({ items: [], searching: true }));
  return content(await lists.fullPage("search", { text }, (some) => view.meanwhile(content(some))));
}
