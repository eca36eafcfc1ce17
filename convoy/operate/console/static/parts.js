// The pieces that pages are made of.

import { toast } from "./dialog.js";
import { h } from "./dom.js";
import { label, pretty, relative } from "./format.js";
import { here, hereWith, keyLink } from "./places.js";

const TONES = {
  good: ["applied", "done", "running", "corrected", "tested"],
  warn: ["retrying", "gap", "recovered", "paused", "rejected", "skipped", "refused"],
  bad: ["poison", "damaged", "unreadable", "failed", "unsent", "monitor_failed", "newer_version"],
};

export function tone(name, otherwise = "plain") {
  return Object.keys(TONES).find((each) => TONES[each].includes(name)) ?? otherwise;
}

export const badge = (name, otherwise) => h(`span.badge.${tone(name, otherwise)}`, label(name));
export const when = (time) => h("time", { datetime: time, title: time }, relative(time));
export const json = (value) => h("pre", { tabindex: 0 }, pretty(value));

export function heading(title, subtitle, ...actions) {
  return h("div.heading", h("div", h("h1", title), h("p.muted", subtitle)), buttons(actions));
}

export function card(title, content, ...actions) {
  const header = h("header", h("h2", title), buttons(actions));
  return h("section.card", { "data-id": title, "aria-label": title }, header, content);
}

export const buttons = (...each) => h("div.buttons", each);

/** It takes no second press until the first is done, and any error becomes a toast. */
export function button(text, act, style = "plain") {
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
  return h(`button.${style}`, { type: "button", "data-id": text, onclick }, text);
}

export function empty(title, text, ...actions) {
  return h("div.empty", h("h2", title), h("p.muted", text), buttons(actions));
}

export function keyCell(key) {
  const owner = key.customer === null ? key.workflow : `${key.workflow} · ${key.customer}`;
  return [h("a.name", { href: keyLink(key) }, key.id), h("small.muted", owner)];
}

/** `columns` maps each title to a class. On a phone, each row becomes a block. */
export function table(columns, rows) {
  const [titles, classes] = [Object.keys(columns), Object.values(columns)];
  const head = titles.map((title, at) => h("th", { scope: "col", class: classes[at] }, title));
  const cell = (content, at) => h("td", { class: classes[at], "data-label": titles[at] }, content);
  const body = rows.map(([id, ...cells]) => h("tr", { "data-id": id }, cells.map(cell)));
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}

/** Links to the next page of a list and back to its first, through the parameter `name`. */
export function pager(page, { name = "cursor", next = "Next page", first = "First page" } = {}) {
  const onclick = ({ currentTarget }) => currentTarget.closest(".card").scrollIntoView();
  const to = (cursor, text) => h("a.button", { href: hereWith({ [name]: cursor }), onclick }, text);
  const links = [here().parameters[name] && to(null, first), page.cursor && to(page.cursor, next)];
  return links.some(Boolean) && h("footer.pager", links.filter(Boolean));
}

/** A list's card: its rows, or else why there are none. */
export function listing(page, rows, nothing) {
  const more = empty("No match so far", "There is more to search on the next page.");
  return h("section.card", page.items.length ? rows : page.cursor ? more : nothing, pager(page));
}

export function filters(...controls) {
  const apply = (event) => {
    event.preventDefault();
    const chosen = Object.fromEntries(new FormData(event.currentTarget));
    location.hash = hereWith({ ...chosen, cursor: null });
  };
  // Enter submits a form of several fields only if it has a button.
  const submit = h("button", { type: "submit", hidden: true });
  return h("form.filters", { role: "search", onchange: apply, onsubmit: apply }, controls, submit);
}

export function choice(name, all, values, text = label) {
  const chosen = here().parameters[name] ?? "";
  const option = (value) =>
    h("option", { value, selected: value === chosen }, value ? text(value) : all);
  const options = [...new Set(["", ...values, chosen])].map(option);
  return h("select", { name, "aria-label": label(name), "data-id": name }, options);
}

export function search(name, placeholder) {
  const value = here().parameters[name];
  return h("input", { type: "search", name, placeholder, "aria-label": placeholder, value });
}
