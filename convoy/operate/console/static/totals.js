// Totals that only reading a whole list can give. They are counted while the list is on show, and
// written into the page when they are known, so that neither it nor its refreshing waits for them.

import { get } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";

// A total is trusted for so many times as long as it took, so a quick one is always fresh.
const [TRUST, LONGEST_TRUST_MS] = [20, 60_000];
const totals = new Map();

const onShow = (list) =>
  [...document.querySelectorAll(".total")].filter(({ dataset }) => dataset.id === list);

/** The total as it is known so far. `path` gives it a stretch at a time. */
export function counted(path, parameters) {
  const list = JSON.stringify([path, parameters]);
  if (!totals.has(list)) totals.set(list, { text: "…", trustedUntil: 0 });
  const total = totals.get(list);
  if (Date.now() >= total.trustedUntil) recount(list, total, path, parameters);
  return h("span.total", { "data-id": list }, total.text);
}

async function recount(list, total, path, parameters) {
  const began = Date.now();
  const show = (text) => {
    total.text = text;
    for (const element of onShow(list)) element.firstChild.data = text;
  };
  let [sum, cursor] = [0, null];
  total.trustedUntil = Infinity;
  try {
    do {
      const part = await get(path, { ...parameters, cursor });
      [sum, cursor] = [sum + part.count, part.cursor];
      if (cursor && !onShow(list).length) return totals.delete(list);
    } while (cursor);
    show(number(sum));
  } catch {
    show("?");
  }
  total.trustedUntil = Date.now() + Math.min(TRUST * (Date.now() - began), LONGEST_TRUST_MS);
}
