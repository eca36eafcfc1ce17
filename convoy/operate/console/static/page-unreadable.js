// Messages that no key could be read from: all of them, and one.

import { get } from "./api.js";
import { actOnUnreadables } from "./bulk.js";
import { causesCard } from "./causes.js";
import { ask, editor, toast } from "./dialog.js";
import { h } from "./dom.js";
import { label, number, plural } from "./format.js";
import { firstOf, fullPage, listing } from "./lists.js";
import * as ui from "./parts.js";
import { badge, button, card, heading, when } from "./parts.js";
import { link, refresh } from "./places.js";
import { send } from "./who.js";

const STATUSES = ["open", "corrected", "dismissed"];
const statusBadge = (status) => badge(status, status === "open" ? "bad" : "plain");

export async function unreadablesPage({ status }, view) {
  const columns = {
    Message: "half",
    Status: "kind",
    Reason: "half",
    From: "figure",
    Received: "figure",
  };
  const row = (it) => [
    it.id,
    h("a", { href: link("unreadable", { id: it.id }) }, h("code", it.excerpt || "(empty)")),
    [statusBadge(it.status), it.by && h("small.muted", `by ${it.by}`)],
    ui.reason(it.reason.split("; it starts ")[0]),
    it.source ?? it.queue,
    when(it.receivedAt),
  ];
  const nothing = ui.empty(
    status ? `None is ${status}` : "Nothing is unreadable",
    "A message that names no key is kept here.",
  );
  const content = (page, { counts, causes } = {}) => {
    const count = (name) =>
      name ? counts[name] : STATUSES.reduce((sum, it) => sum + counts[it], 0);
    const tab = (name) => label(name ?? "all") + (counts ? ` ${number(count(name))}` : "");
    const places = [null, ...STATUSES].map((it) => [tab(it), link("unreadables", { status: it })]);
    const rows = page.items.toSorted((a, b) => Date.parse(b.receivedAt) - Date.parse(a.receivedAt));
    const canRetry =
      rows.some((it) => it.source && it.status === "open") ||
      causes?.items?.some(({ actions }) => actions.includes("retry"));
    return [
      heading(
        "Unreadables",
        "Messages that no key could be read from. Each is kept until it is erased.",
        canRetry && button("Retry all", () => actOnUnreadables("retry")),
        ui.tabs(Object.fromEntries(places), tab(status)),
      ),
      causes && causesCard(causes),
      listing(page, ui.table(columns, rows.map(row)), nothing, counts && number(count(status))),
    ];
  };
  const [path, filter] = status === "open" ? ["unreadables", {}] : ["unreadables/kept", { status }];
  const page = await fullPage(path, filter, (some) => view.meanwhile(content(some)));
  const count = async () => {
    const hasOpen = !status || status === "open";
    const [counts, causes] = await Promise.all([
      get("unreadables/counts"),
      hasOpen && get("causes", { of: "todos", type: "unreadable", limit: 200 }),
    ]);
    return { counts, causes };
  };
  return view.completing((found) => content(page, found), count);
}

export function confirmRetry(id) {
  return ask({
    title: "Retry this message?",
    text: "The source's deployed code reads what came again, and what it finds is sent to its keys.",
    confirm: "Retry it",
    run: async () => {
      const { read, unreadable } = await send("unreadable/retry", { id });
      if (unreadable.length) throw new Error(`It is still unreadable: ${unreadable[0].reason}`);
      toast(`${plural(read, "message")} read and sent on`, "plain");
      refresh();
    },
  });
}

async function settle(action, id, said, text) {
  await send(`unreadable/${action}`, { id, text });
  toast(said, "plain");
  refresh();
}

const SETTLING = {
  dismiss: ["It never takes effect. Its text is kept.", "Dismissed"],
  erase: ["Its text is removed for good.", "Erased"],
};

export function confirmSettling(action, { id, excerpt }) {
  const [text, said] = SETTLING[action];
  return ask({
    title: `${label(action)} this message?`,
    text,
    body: h("pre", excerpt),
    confirm: `${label(action)} it`,
    danger: true,
    run: () => settle(action, id, said),
  });
}

export async function unreadablePage({ id }) {
  const kept = await get("unreadable", { id });
  const [open, erased] = [kept.status === "open", kept.status === "erased"];
  const correct = () => {
    const area = editor("Message", kept.text);
    const door = kept.source ? "source" : "ledger";
    return ask({
      title: "Correct the message",
      text: `It goes through its ${door} again, and takes the original's place among what still waits.`,
      body: area,
      confirm: "Correct it",
      run: () => settle("correct", id, "Sent. This page shows what becomes of it", area.value),
    });
  };
  const source = h("a", { href: link("source", { name: kept.source }) }, kept.source);
  const about = ui.facts({
    Reason: kept.reason,
    Received: when(kept.receivedAt),
    [kept.source ? "Source" : "Queue"]: kept.source ? source : kept.queue,
    [kept.source ? "Session" : "Ledger"]: kept.ledger,
    Properties: Object.keys(kept.properties).length > 0 && JSON.stringify(kept.properties),
    "Message id": kept.messageId,
    Size: plural(kept.size, "byte"),
    "Settled by": kept.by,
  });
  return [
    heading(
      ["Unreadable message ", statusBadge(kept.status)],
      h("code", id),
      open && kept.source && button("Retry", () => confirmRetry(id)),
      open && button("Correct", correct, "primary"),
      open && button("Dismiss", () => confirmSettling("dismiss", kept)),
      !erased && button("Erase", () => confirmSettling("erase", kept), "quiet"),
    ),
    kept.became.length > 0 && card("What it became", [became(kept.became), firstOf(kept.became, kept.transactions)]),
    card("About it", about),
    !erased && card("As it was kept", h("div.body", h("pre", { tabindex: 0 }, kept.text))),
  ];
}

function became(transactions) {
  const row = ({ key, id, outcome, reason }) => [
    JSON.stringify([key, id]),
    ui.keyCell(key),
    badge(outcome),
    [h("code", id), reason && h("div.muted", ui.reason(reason))],
  ];
  return ui.table({ Key: "first", Outcome: "kind", Transaction: "text" }, transactions.map(row));
}
