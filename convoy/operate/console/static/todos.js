// What can be done about one to-do, from a list that knows no more of it than its row.

import * as actions from "./actions.js";
import { get, named } from "./api.js";
import { onThisPage } from "./dialog.js";
import { label } from "./format.js";
import { opButtons } from "./operator-ops.js";
import { confirmRetry, confirmSettling } from "./page-unreadable.js";
import { button, buttons } from "./parts.js";
import { refresh } from "./places.js";

const REJECTION = "rejected/";

export function todoButtons(todo) {
  const offer = (name) => button(label(name), () => actOn(todo, name));
  return buttons(opButtons(todo.key, todo.offers), todo.actions.map(offer));
}

async function actOn(todo, action) {
  const { key, cause } = todo;
  if (action === "close") return actions.act("close", key, { cause });
  if (!key && action === "retry") return confirmRetry(cause);
  if (!key) return confirmSettling(action, await onThisPage(get("unreadable", { id: cause })));
  if (cause.startsWith(REJECTION)) {
    return actions[action](key, await rejection(todo), "rejected");
  }
  const detail = await onThisPage(get("key", named(key)));
  const isAsShown = (it) =>
    ["cause", "transactionId", "opened"].every((at) => it[at] === todo[at]);
  if (!detail.hold || !(await find("key/todos", named(key), isAsShown))) throw changed();
  return actions.ON_HOLD[action](detail);
}

async function rejection({ key, cause }) {
  const isIts = ({ position }) => REJECTION + position === cause;
  const found = await find("key/subqueue", { ...named(key), name: "rejected" }, isIts);
  if (!found) throw changed();
  return found;
}

async function find(path, parameters, isWanted) {
  let page = {};
  do {
    page = await onThisPage(get(path, { ...parameters, cursor: page.cursor, limit: 1000 }));
    const found = page.items.find(isWanted);
    if (found) return found;
  } while (page.cursor);
}

function changed() {
  refresh();
  return new Error("That to-do has changed since it was shown, so nothing was done.");
}
