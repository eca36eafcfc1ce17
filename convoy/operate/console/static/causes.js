// Holds or to-dos, counted by cause, with what can be done to all of a group.

import { actOnAll, actOnUnreadables, applyToAll } from "./bulk.js";
import { h } from "./dom.js";
import { label, number, plural } from "./format.js";
import { applyFilters, trimmed } from "./lists.js";
import { badge, button, buttons, card, reason, table, when } from "./parts.js";
import { here, hereWith, link } from "./places.js";

const FEW = 8;
const NO_REASON =
  "Nothing blocks them: they wait for a pause or a window, or their lines are moving.";
// Such holds have a to-do only once they have lasted, so the to-dos are not all that would match.
const SLOW_TO_ASK = ["retrying", "gap"];

export const totalOf = (causes) => causes && number(causes.total) + (causes.complete ? "" : "+");

export function causesCard(causes) {
  if (!causes) return card("Causes", h("p.body.muted", "Counting…"));
  if (!causes.total && causes.complete) return null;
  const { parameters } = here();
  const shown = parameters.causes ? causes.items : causes.items.slice(0, FEW);
  const columns = {
    Count: "count",
    Type: "kind",
    Cause: "cause",
    Began: "figure",
    Actions: "actions",
  };
  const smaller = causes.groups - shown.length;
  const more = parameters.causes
    ? `${plural(smaller, "smaller cause")} not shown`
    : h("a", { href: hereWith({ causes: "all" }) }, plural(smaller, "more cause"));
  return card(
    "Causes",
    [table(columns, shown.map(row)), smaller > 0 && h("footer.muted", more)],
    !causes.complete && h("span.muted", "Still counting…"),
    parameters.group &&
      h("a", { href: link(here().page, { workflow: parameters.workflow }) }, "All causes"),
  );
}

function row(cause) {
  const { workflow, type, role, group, pattern, example, count, since } = cause;
  const href =
    here().page === "unreadables"
      ? link("todos", { type, group })
      : hereWith({ workflow, type, role, group, cursor: null });
  const whose = [workflow, role && `for ${role}`].filter(Boolean).join(" · ");
  return [
    JSON.stringify([workflow, type, role, group]),
    h("a.name", { href, title: "List them" }, number(count)),
    badge(type ?? "waiting", role ? "info" : "plain"),
    [reason((count > 1 ? pattern : example) || NO_REASON), h("small.muted", whose)],
    when(since),
    buttons(offers(cause)),
  ];
}

function offers({ workflow, type, role, group, actions, ops }) {
  const filter = () => ({ ...trimmed(applyFilters()), type, role, group });
  if (!workflow) {
    return actions.map((name) => button(label(name), () => actOnUnreadables(name, filter())));
  }
  if (role && SLOW_TO_ASK.includes(type)) {
    return h("a", { href: link("held", { workflow, type, group }) }, "Held keys");
  }
  return [
    actions.map((name) => button(label(name), () => actOnAll(name, [workflow], filter()))),
    ops.map((name) => button(label(name), () => applyToAll(name, workflow, filter()))),
  ];
}
