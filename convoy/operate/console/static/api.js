// Calls to the HTTP API. A function key lives in this module's memory and nowhere else.
// The token of `convoy serve` dies with its server, so it is kept for reloads and other tabs, in
// storage that belongs to this port alone.

import { ask, field } from "./dialog.js";
import { h } from "./dom.js";

const BASE = location.pathname.replace(/console\/?$/i, "convoy/");
const LOCAL = ["127.0.0.1", "localhost"].includes(location.hostname);
const PROMPT = LOCAL
  ? "Open the address that convoy serve printed, or enter the token at its end."
  : "Use one of the function app's keys. It is kept until you close or reload this tab.";
let functionKey = null;
let asking = null;
let unlocked = 0;

/** The time that a person takes to enter a key is not the app's. */
export const isAskingForKey = () => asking !== null;
export const unlockedAt = () => unlocked;

const currentKey = () => functionKey ?? (LOCAL ? localStorage.getItem("token") : null);

/** Move a token from the address to storage. */
export function takeToken() {
  const [, token] = location.hash.match(/^#token=(\w+)$/) ?? [];
  if (!token || !LOCAL) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/");
  if (functionKey || asking) location.reload(); // the tab was open on an earlier server
}

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A number that a float would change stays as its digits, and is written back as them. */
export function parseExact(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

export function given(parameters) {
  const isGiven = ([, value]) => value !== null && value !== undefined && value !== "";
  return Object.fromEntries(Object.entries(parameters).filter(isGiven));
}

export function get(path, parameters = {}) {
  return call(`${path}?${new URLSearchParams(given(parameters))}`, {});
}

export function post(path, parameters) {
  const body = JSON.stringify(parameters);
  return call(path, { method: "POST", body, headers: { "Content-Type": "application/json" } });
}

async function call(path, options) {
  const used = currentKey();
  const headers = { ...options.headers, ...given({ "x-functions-key": used }) };
  let response, text;
  try {
    const signal = AbortSignal.timeout(options.method ? 120_000 : 45_000);
    response = await fetch(BASE + path, { ...options, headers, signal, redirect: "error" });
    text = await response.text();
  } catch {
    const doubt = options.method ? " The action may have been sent all the same." : "";
    throw new ApiError(0, `The app did not answer.${doubt}`);
  }
  if (response.status === 401) {
    if (used === currentKey()) await (asking ??= askForKey().finally(() => (asking = null)));
    return call(path, options);
  }
  const body = response.headers.get("Content-Type")?.includes("json") ? parseExact(text) : null;
  if (response.ok && body) return body;
  throw new ApiError(response.status, body?.detail ?? `The app answered ${response.status}.`);
}

async function askForKey() {
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  input.pattern = "\\s*[!-~]+\\s*";
  const refused = functionKey !== null;
  functionKey = null;
  await ask({
    title: "Enter a function key",
    text: PROMPT,
    error: refused ? "That key was not accepted." : null,
    body: field("Function key", input),
    confirm: "Unlock",
    lasting: true,
    run: () => (functionKey = input.value.trim()),
  });
  unlocked = Date.now();
  if (functionKey === null) throw new ApiError(401, "The console needs a function key.");
}

let known = null;

export async function workflows() {
  return (known ??= await get("workflows"));
}

export async function workflowNamed(name) {
  const found = (await workflows()).find((each) => each.name === name);
  if (!found) throw new ApiError(404, `There is no workflow called ${name}.`);
  return found;
}

/** The parameters that name a key. */
export const named = ({ workflow, id, customer }) => ({ workflow, key: id, customer });
