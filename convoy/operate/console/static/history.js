// A key's history.

import { h } from "./dom.js";
import { clock, day, label, number, plural, words } from "./format.js";
import { origin, transactionDetails } from "./page-subqueue.js";
import { badge, empty, keyRef, reason, tone } from "./parts.js";

/** With a `chosen` entity, each transition and poll says whose it is, and the others' recede. */
export function historyList(events, workflow, chosen) {
  if (!events.length) return empty("No history", "Nothing has been recorded for this key.");
  const days = Map.groupBy(events, ({ at }) => day(at));
  return [...days].map(([date, ofDay]) => [
    h("h3.day", date),
    h(
      "ol.history",
      ofDay.map((event) => entry(event, workflow, chosen)),
    ),
  ]);
}

function entry(event, workflow, chosen) {
  const { number, at, type, outcome, detail, repeats } = event;
  const aside =
    chosen && event.entity && (event.entity !== chosen.kind || event.subject !== chosen.id);
  const shade = tone(outcome, aside ? "aside" : type === "transition" ? "info" : "plain");
  const isOnes = chosen && event.entity && repeats === 1;
  const whose = isOnes && h("small.muted", `${words(event.entity)} ${event.subject}`);
  const why = !["step", "send"].includes(type) && detail && h("div.muted", reason(detail));
  return h(
    `li.${shade}`,
    { "data-id": number },
    h("time.muted", { datetime: at, title: at }, clock(at)),
    h("div", HEADLINES[type](event, whose, workflow), why),
  );
}

function polled({ outcome, repeats, at, until }) {
  if (repeats === 1) {
    return { failed: "A check failed", waiting: "A check has to wait" }[outcome] ?? "Polled";
  }
  const [first, last] = [at, until].sort((a, b) => Date.parse(a) - Date.parse(b));
  return `Polled ${number(repeats)} times, from ${clock(first)} to ${clock(last)}`;
}

const HEADLINES = {
  transaction: ({ transaction, outcome }, _, workflow) => [
    transactionDetails(transaction, workflow, badge(outcome)),
    origin(transaction),
  ],
  send: ({ transaction, outcome, to, detail }, _, workflow) => [
    transactionDetails(transaction, workflow, badge(outcome, "info")),
    h(
      "p.muted",
      "To ",
      keyRef(to),
      outcome === "scheduled" && detail.slice(detail.lastIndexOf(", due")),
    ),
  ],
  transition: ({ previous, outcome }, whose) =>
    h(
      "p.line",
      h("span", previous ? `${label(previous)} → ` : "Started as ", h("b", words(outcome))),
      whose,
    ),
  step: ({ subject, outcome, detail }) =>
    h("p.line", h("span", "Step ", h("b", subject), ` ${detail}`), badge(outcome)),
  poll: (event, whose) => h("p.line", polled(event), whose),
  hold: ({ subject, outcome, attempts }) =>
    h(
      "p.line",
      h("b", "Held"),
      subject && h("code", subject),
      badge(outcome),
      attempts > 0 && h("small.muted", plural(attempts, "attempt")),
    ),
  action: ({ subject, outcome, by }) =>
    h(
      "p.line",
      h("b", label(subject)),
      h("span", `by ${by}`),
      outcome === "refused" && badge(outcome),
    ),
};
