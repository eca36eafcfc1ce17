// Words, numbers and times as people read them.

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const number = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replace(/([a-z])([A-Z])/g, "$1 $2").replaceAll("_", " ");
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const label = (name) => capital(words(name).toLowerCase());
export const sentence = (text) => capital(text) + (/[.!?]$/.test(text) ? "" : ".");
export const pretty = (value) => JSON.stringify(value, null, 2);

export const keyName = ({ id, customer }) => id + (customer ? ` of customer ${customer}` : "");
export const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const listOf = (items) => new Intl.ListFormat("en-GB").format(items);

export function lag(ms) {
  if (ms === null) return "–";
  if (ms < 1000) return `${ms} ms`;
  return ms < 10_000 ? `${(ms / 1000).toFixed(1)} s` : duration(ms / 1000);
}

export const isNested = (value) =>
  typeof value === "object" && value !== null && !JSON.isRawJSON(value);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** The first few plain fields of a transaction or an entity, less those that are `known`. */
export function gist(fields, known) {
  const fold = (name) => name.replace(/[_-]/g, "").toLowerCase();
  const skipped = new Set(known.map(fold));
  return Object.entries(fields)
    .filter(([name, value]) => value !== null && !isNested(value) && !skipped.has(fold(name)))
    .slice(0, 3)
    .map(([name, value]) => `${words(name).toLowerCase()} ${cut(asText(value), 40)}`)
    .join(" · ");
}

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? UNITS.at(-1);
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

export const secondsSince = (time) => (Date.now() - Date.parse(time)) / 1000;

export function relative(time) {
  const seconds = secondsSince(time);
  if (Math.abs(seconds) < 2) return "just now";
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}

export const clock = (time) => new Date(time).toLocaleTimeString(undefined, { hourCycle: "h23" });
export const day = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
