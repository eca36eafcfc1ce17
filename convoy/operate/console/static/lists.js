// What all lists share: filters, full pages, and the ways forward and back.

import { get } from "./api.js";
import { h } from "./dom.js";
import { label, number } from "./format.js";
import { empty } from "./parts.js";
import { adjust, here, hereWith, link } from "./places.js";

const PAGE_SIZE = 50;
const SEARCH_MS = 15_000;
const TYPING_MS = 300;
const SCANS = ["keys", "search"]; // their last page can be empty from the start

// Cursors only lead forward, so each is noted with the one before it and the items before it.
const trail = new Map();
const step = (name, cursor) => trail.get(hereWith({ [name]: cursor }));

/** Spaces at a filter's ends mean nothing. */
export function trimmed(filter) {
  return Object.fromEntries(Object.entries(filter).map(([name, text]) => [name, text?.trim()]));
}

/** The API may end a page early. This goes on until it is full, and tells `progress` meanwhile. */
export async function fullPage(path, parameters, progress, name = "cursor") {
  const [start, until] = [here().parameters[name], Date.now() + SEARCH_MS];
  const page = { items: [], cursor: start };
  while (true) {
    const limit = PAGE_SIZE - page.items.length;
    const { items, cursor } = await get(path, { ...parameters, cursor: page.cursor, limit });
    Object.assign(page, { items: [...page.items, ...items], cursor });
    if (!cursor || page.items.length >= PAGE_SIZE || Date.now() > until) break;
    progress?.({ items: page.items, searching: true });
  }
  if (start && !page.items.length && !page.cursor && !SCANS.includes(path)) {
    // All that was here has gone, which says nothing of the pages before.
    location.replace(hereWith({ [name]: step(name, start)?.back }));
    return { ...page, searching: true };
  }
  return page;
}

/**
 * Where a page is in its list, and links to the others, through the parameter `name`.
 * A `total` that is a function is called only if the page itself does not tell.
 */
export function pager(page, { name = "cursor", total } = {}) {
  const cursor = here().parameters[name];
  const { back, before } = cursor ? (step(name, cursor) ?? {}) : { before: 0 };
  const through = before + page.items.length;
  if (page.cursor) trail.set(hereWith({ [name]: page.cursor }), { back: cursor, before: through });
  const onclick = ({ currentTarget }) => currentTarget.closest(".card").scrollIntoView();
  const to = (cursor, text) =>
    h("a.button", { href: hereWith({ [name]: cursor }), onclick, "data-id": text }, text);
  const range = Number.isNaN(through)
    ? `${number(page.items.length)} shown`
    : `${number(before + 1)}–${number(through)}`;
  const isAll = !page.cursor && !page.searching && !Number.isNaN(through);
  const toCount = typeof total === "function";
  const known = toCount ? null : total;
  const of = known ?? (isAll ? number(through) : toCount && !page.searching && total());
  if (name !== "cursor" && !cursor && !page.cursor) return null; // a card that is all there
  const parts = [
    page.items.length > 0 && h("span.muted", range, of && [" of ", of]),
    cursor && to(null, "First page"),
    cursor && (back || before >= 0) && to(back, "Previous page"),
    page.cursor && to(page.cursor, "Next page"),
  ].filter(Boolean);
  return parts.length > 0 && h("footer.pager", parts);
}

/** The foot of a card that may show only the start of its list. A `total` may be still counting. */
export function firstOf({ length }, total) {
  if (typeof total === "number" && total <= length) return null;
  const all = typeof total === "number" ? number(total) : total;
  return h("footer.pager", h("span.muted", `1–${number(length)} of `, all));
}

/** A list's card: its rows, or else why there are none. */
export function listing(page, rows, nothing, total) {
  const body = () => {
    if (page.items.length) return rows;
    if (page.searching) return empty("Searching…", "Nothing so far.");
    if (page.cursor) return empty("No match so far", "There is more to search on the next page.");
    return here().parameters.cursor
      ? empty("No more", "The rest are on the pages before.")
      : nothing;
  };
  const more = page.searching && page.items.length > 0 && h("p.note.muted", "Searching on…");
  const about = { "data-id": "list", "aria-label": "List" };
  return h("section.card", about, body(), more, pager(page, { total }));
}

export const noMatch = (page, kept) =>
  empty(
    "Nothing matches",
    "Try a wider filter.",
    h("a.button", { href: link(page, kept) }, "Clear filters"),
  );

let typing;

/** Make the address say what the filters on show say, and return its parameters. */
export function applyFilters() {
  clearTimeout(typing);
  const form = document.querySelector("form.filters");
  const chosen = form ? trimmed(Object.fromEntries(new FormData(form))) : {};
  const isNew = ([name, text]) => text !== (here().parameters[name]?.trim() ?? "");
  if (Object.entries(chosen).some(isNew)) adjust({ ...chosen, cursor: null });
  return here().parameters;
}

export function filters(...controls) {
  const onsubmit = (event) => {
    event.preventDefault();
    applyFilters();
  };
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(applyFilters, TYPING_MS);
  };
  // Enter submits a form of several fields only if it has a button.
  const submit = h("button", { type: "submit", hidden: true });
  return h("form.filters", { oninput, onchange: onsubmit, onsubmit }, controls, submit);
}

/** With no text for `all`, one of the values must be chosen, and is the first by default. */
export function choice(name, all, values, text = label) {
  const chosen = here().parameters[name]?.trim() ?? "";
  const option = (value) =>
    h("option", { value, selected: value === chosen, "data-id": value }, value ? text(value) : all);
  const options = [...new Set(["", ...values, chosen])].filter((value) => value || all);
  return h("select", { name, "aria-label": label(name), "data-id": name }, options.map(option));
}

export function search(name, placeholder) {
  const value = here().parameters[name]?.trim();
  const about = { name, placeholder, "aria-label": placeholder, "data-id": name };
  return h("input", { type: "search", value, ...about });
}
