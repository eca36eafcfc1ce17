// What can be done to one key. Each request names its target, so a late one hits nothing else.
// Each dialog names its key, and says what will follow.

import { get, named } from "./api.js";
import { ask, editor, field, onThisPage, toast } from "./dialog.js";
import { h } from "./dom.js";
import { keyName, listOf, number, plural, pretty, sentence } from "./format.js";
import { refresh } from "./places.js";
import { send } from "./who.js";

const KEPT = "Any step that is done does not run again.";
const TONES = { rejected: "bad", held: "bad", waiting: "warn" };

export async function act(action, key, parameters) {
  try {
    const { status, detail, outcome } = await send(`key/${action}`, {
      ...named(key),
      ...parameters,
    });
    if (status === "done") toast(detail, TONES[outcome]);
    else toast(`Sent, but ${detail}`, "warn");
  } finally {
    refresh();
  }
}

/** Each takes the detail of a key that is held. */
export const ON_HOLD = {
  retry: ({ key, hold }) => act("retry", key, { blocker: hold.blocker }),
  replace,
  skip,
  move: ({ key, hold, blocking }) => move(key, "held", hold.blocker, blocking.id),
};

/** What waits in a key's line, but for the first `skipped`: each op, and how often it comes. */
async function line(key, skipped, lead) {
  const asked = get("key/subqueue", { ...named(key), name: "held", limit: 1000 });
  const { items, cursor } = await onThisPage(asked);
  const waiting = items.slice(skipped).map(({ transaction }) => transaction);
  if (!waiting.length) return h("p", "Nothing else waits in line.");
  const row = ([op, alike]) =>
    h(
      "li",
      h("b", op || "transaction"),
      " ",
      h("code", alike[0].id),
      alike.length > 1 && ` and ${number(alike.length - 1)} more`,
    );
  const all = cursor && (await onThisPage(get("key", named(key)))).subqueues.held;
  const rest = all > items.length && h("li.muted", `and ${number(all - items.length)} behind them`);
  return h(
    "div",
    h("p", lead),
    h("ul.sample", [...Map.groupBy(waiting, ({ op }) => op)].map(row), rest),
  );
}

function owed(sender) {
  if (sender?.hasBounce) return h("p", `It bounces to ${keyName(sender.key)}, which is final.`);
  return sender?.refusal && h("p", "It is a bounce, so it is kept as rejected.");
}

async function skip({ key, hold, blocking }) {
  const gap = hold.type === "gap";
  return ask({
    title: gap
      ? `Skip the gap in ${keyName(key)}?`
      : `Skip ${hold.transactionId} in ${keyName(key)}?`,
    text: gap
      ? `${sentence(hold.reason)} All that is missing is given up, and is rejected if it comes later.`
      : "It never takes effect, and stays in the history. Calls that it has made are not undone.",
    body: [owed(blocking?.sender), await line(key, gap ? 0 : 1, "These then go ahead without it:")],
    confirm: "Skip it",
    danger: true,
    run: () => act("skip", key, { blocker: hold.blocker }),
  });
}

function edit(verb, key, transaction, text, follows, run) {
  const area = editor("Transaction", pretty(transaction.fields));
  return ask({
    title: `${verb} ${transaction.id} in ${keyName(key)}`,
    text: `${text} ${KEPT}`,
    body: [area, follows],
    confirm: `${verb} it`,
    // It travels as the text that was typed, so no amount passes through a float.
    run: () => run(area.value),
  });
}

async function replace({ key, hold: { blocker }, blocking }) {
  const text = "The correction takes its place in line. The original stays in the history.";
  const follows = await line(key, 1, "Once it has had its turn, these go ahead:");
  const run = (transaction) => act("replace", key, { blocker, transaction });
  return edit("Replace", key, blocking, text, follows, run);
}

const IF_IT_WAITED = "These wait in line, and go ahead if this is what they wait for:";

export async function correct(key, { position, transaction: rejected }) {
  const text = "The correction is applied now, ahead of anything that waits.";
  const run = (transaction) => act("correct", key, { position, transaction });
  return edit("Correct", key, rejected, text, await line(key, 0, IF_IT_WAITED), run);
}

export async function dismiss(key, { position, transaction }, source) {
  return ask({
    title: `Dismiss ${transaction.id} in ${keyName(key)}?`,
    text: "It never takes effect, and can no longer be corrected or moved.",
    body: [
      transaction.sender?.refusal &&
        h("p.problem", "It is a bounce. What it brings back is written off."),
      await line(key, 0, IF_IT_WAITED),
    ],
    confirm: "Dismiss it",
    danger: true,
    run: () => act("dismiss", key, { position, source }),
  });
}

export function rewind(key, id) {
  return ask({
    title: `Rewind ${id} in ${keyName(key)}?`,
    text:
      "Do this if its value is wild. All that waits with that value or a higher one is rejected. " +
      "If it has applied, the key goes back to the value before it, and what it made late joins " +
      "the line. What it did is not undone.",
    confirm: "Rewind it",
    danger: true,
    run: () => act("rewind", key, { id }),
  });
}

export async function move(key, source, target, id) {
  const required = source === "held";
  const input = h("input", { required, maxlength: 64, autocomplete: "off" });
  return ask({
    title: `Move ${id} in ${keyName(key)}`,
    text: required
      ? "It leaves the line. You can move it back later."
      : "Name another subqueue, or leave this empty to put it back in line, ahead of all that " +
        "came later. Its rule then runs.",
    body: [
      field("Subqueue", input),
      required && (await line(key, 1, "These then have their turns:")),
    ],
    confirm: "Move it",
    run: () => act("move", key, { source, target, destination: input.value.trim() || null }),
  });
}

export function erase({ key, transactions, subqueues, openTodos, unsent }) {
  const input = h("input", { required: true, autocomplete: "off", pattern: "erase" });
  const messages = Object.values(unsent).reduce((sum, count) => sum + count, 0);
  const { held, rejected, ...own } = subqueues;
  const lost = [
    `Its state, and the history of ${plural(transactions, "transaction")}`,
    held && `${plural(held, "waiting transaction")}, which will never apply`,
    rejected && `${plural(rejected, "rejected transaction")}, which can no longer be corrected`,
    Object.keys(own).length && `All that is parked in ${listOf(Object.keys(own))}`,
    openTodos && plural(openTodos, "open to-do"),
    messages && `${plural(messages, "unsent message")}, except sends to other keys`,
  ].filter(Boolean);
  return ask({
    title: `Erase ${keyName(key)}?`,
    text: `This is removed from ${key.workflow} for good, and only ids stay:`,
    body: [
      h(
        "ul.lost",
        lost.map((text) => h("li", text)),
      ),
      h("p", "Its timers stop. Whatever comes for it later is rejected."),
      field("Type “erase” to confirm", input),
    ],
    confirm: "Erase for good",
    danger: true,
    run: () => act("erase", key, {}),
  });
}
