// The pieces that pages are made of.

import { toast } from "./dialog.js";
import { h } from "./dom.js";
import { cut, keyName, label, pretty, relative } from "./format.js";
import { keyLink } from "./places.js";

const TONES = {
  good: ["applied", "done", "running", "corrected", "tested"],
  warn: ["retrying", "gap", "recovered", "paused", "rejected", "skipped", "refused"],
  bad: ["poison", "damaged", "aside", "unreadable", "failed", "unsent", "monitor_failed", "newer_version"],
};

export function tone(name, otherwise = "plain") {
  return Object.keys(TONES).find((each) => TONES[each].includes(name)) ?? otherwise;
}

export const badge = (name, otherwise) => h(`span.badge.${tone(name, otherwise)}`, label(name));
export const when = (time) => h("time.relative", { datetime: time, title: time }, relative(time));
export const json = (value) => h("pre", { tabindex: 0 }, pretty(value));

/** A long reason is cut, and opens in place. */
export function reason(text, most = 160) {
  if (text.length <= most) return text;
  return h("details.cut", h("summary", h("span", cut(text, most))), h("p", text));
}

export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.body",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function tile(title, value, note, href) {
  const parts = [h("span", title), h("b", value), h("small", note)];
  return h(href ? "a.tile" : "div.tile", { href, "data-id": title }, parts);
}

/** Links of which one is the current, for each of `places`' texts and addresses. */
export function tabs(places, current) {
  const tab = ([text, href]) => h("a", { href, "aria-current": text === current && "true" }, text);
  return h("div.tabs", Object.entries(places).map(tab));
}

/** A key's summary on one line. */
export function brief(summary) {
  if (summary?.error) return cut(`Its summary failed: ${summary.error}`, 120);
  const said = Object.entries(summary?.facts ?? {}).slice(0, 3);
  return said.map(([name, value]) => `${name}: ${cut(value, 70)}`).join(" · ");
}

export function heading(title, subtitle, ...actions) {
  return h("div.heading", h("div", h("h1", title), h("p.muted", subtitle)), buttons(actions));
}

export function card(title, content, ...actions) {
  const header = h("header", h("h2", title), buttons(actions));
  return h("section.card", { "data-id": title, "aria-label": title }, header, content);
}

export const buttons = (...each) => h("div.buttons", each);

/** It takes no second press until the first is done, and any error becomes a toast. */
export function button(text, act, style = "plain", hint = null) {
  const onclick = async ({ currentTarget: pressed }) => {
    if (pressed.busy) return;
    pressed.busy = true;
    pressed.ariaBusy = "true";
    try {
      await act();
    } catch (error) {
      toast(error.message, "bad");
    } finally {
      pressed.busy = false;
      pressed.ariaBusy = null;
    }
  };
  return h(`button.${style}`, { type: "button", "data-id": text, title: hint, onclick }, text);
}

export function empty(title, text, ...actions) {
  return h("div.empty", h("h2", title), h("p.muted", text), buttons(actions));
}

export const keyRef = (key) => h("a", { href: keyLink(key) }, `${key.workflow} ${keyName(key)}`);

export function keyCell(key, more) {
  const owner = key.customer === null ? key.workflow : `${key.workflow} · ${key.customer}`;
  return [h("a.name", { href: keyLink(key, more) }, key.id), h("small.muted", owner)];
}

/** `columns` maps each title to a class. On a phone, each row becomes a block. */
export function table(columns, rows) {
  const [titles, classes] = [Object.keys(columns), Object.values(columns)];
  const head = titles.map((title, at) => h("th", { scope: "col", class: classes[at] }, title));
  const cell = (content, at) => h("td", { class: classes[at], "data-label": titles[at] }, content);
  const body = rows.map(([id, ...cells]) => h("tr", { "data-id": id }, cells.map(cell)));
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}
