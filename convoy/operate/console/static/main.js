// Shows the page that the address names, and keeps it fresh.

import { takeToken } from "./api.js";
import { toast } from "./dialog.js";
import { h, patch } from "./dom.js";
import { findKey } from "./find.js";
import { clock, sentence } from "./format.js";
import { keyPage } from "./page-key.js";
import { heldPage, subqueuesPage, todosPage } from "./page-lists.js";
import { overviewPage } from "./page-overview.js";
import { subqueuePage } from "./page-subqueue.js";
import { unreadablePage } from "./page-unreadable.js";
import { button, empty } from "./parts.js";
import { here, refresh } from "./places.js";

const PAGES = new Map([
  ["", overviewPage],
  ["held", heldPage],
  ["todos", todosPage],
  ["subqueues", subqueuesPage],
  ["subqueue", subqueuePage],
  ["key", keyPage],
  ["unreadable", unreadablePage],
]);
const REFRESH_MS = 3000;
const FAILURES = { 401: "Locked", 404: "Not found" };

const main = document.getElementById("page");
const stale = document.getElementById("stale");
let turn = 0;
let timer, shown;

async function render() {
  const [mine, began, { page, parameters }] = [++turn, Date.now(), here()];
  clearTimeout(timer);
  try {
    if (!JSON.rawJSON) throw new Error("This browser cannot keep amounts exact. Use a newer one.");
    if (!PAGES.has(page)) throw new Error("The console has no such page.");
    const content = await PAGES.get(page)(parameters);
    if (mine !== turn) return;
    show(content);
    shown = { address: location.hash, at: began };
  } catch (error) {
    if (mine !== turn) return;
    fail(error);
    if (error.status === 401) return;
  }
  // A page that is slow to make is asked for less often.
  const wait = Math.max(REFRESH_MS, 10 * (Date.now() - began));
  timer = setTimeout(() => document.hidden || render(), Math.min(wait, 60_000));
}

function show(content) {
  stale.hidden = true;
  main.ariaBusy = null;
  patch(main, h("main", content));
  document.title = `${main.querySelector("h1, h2").textContent} · Convoy`;
}

function fail({ status, message }) {
  if (shown?.address === location.hash) {
    stale.textContent = `${sentence(message)} This is how things stood at ${clock(shown.at)}.`;
    stale.hidden = false;
    if (status !== 401) return;
  }
  shown = null;
  const title = FAILURES[status] ?? "This page could not be loaded";
  const again = button(status === 401 ? "Enter a key" : "Try again", refresh, "primary");
  show(h("section.card.failure", { role: "alert" }, empty(title, sentence(message), again)));
}

function navigate({ oldURL = "" } = {}) {
  takeToken();
  const { page } = here();
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.dataset.page === page ? "page" : null;
  }
  main.ariaBusy = "true";
  if (oldURL.split("?")[0] !== location.href.split("?")[0]) {
    main.replaceChildren(h("div.loading", { "aria-label": "Loading" }, h("i"), h("i"), h("i")));
    scrollTo(0, 0);
    if (oldURL) main.focus({ preventScroll: true });
  }
  render();
}

const find = () => findKey().catch((error) => toast(error.message, "bad"));

document.getElementById("find").onclick = find;
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    find();
  }
});
addEventListener("hashchange", navigate);
addEventListener("refresh", render);
document.addEventListener("visibilitychange", () => document.hidden || render());
navigate();
