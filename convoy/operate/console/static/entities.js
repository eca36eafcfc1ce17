// A key's entities: the list of them, and the chosen one's lifecycle and fields.

import { get, named } from "./api.js";
import { diagram } from "./diagram.js";
import { h } from "./dom.js";
import { asText, gist, isNested, label, words } from "./format.js";
import { fullPage, pager } from "./lists.js";
import { ENGINE_FIELDS, opButtons } from "./operator-ops.js";
import { badge, buttons, card, empty, facts, tabs, when } from "./parts.js";
import { hereWith } from "./places.js";
import { counted } from "./totals.js";

const entityName = ({ kind, id }) => `${kind}/${id}`;

/** Unless one is asked for, the one most likely to need a look. */
export async function choose({ key, entities, todos }, lifecycles, asked) {
  const name = asked ?? todos.items.find(({ entity }) => entity)?.entity;
  if (name) {
    const known = entities.find((each) => entityName(each) === name);
    return known ?? get("key/entities/one", { ...named(key), entity: name });
  }
  const others = entities.filter(({ kind }) => kind === lifecycles[1]?.kind);
  return others.find(({ finished }) => !finished) ?? others[0] ?? entities[0];
}

/** The entities of one kind beside the main one, each with the ops that can work on it. */
export async function entityList({ key, paused }, lifecycles, { kind, show }, chosen) {
  if (lifecycles.length < 2) return null;
  kind ??= lifecycles[1].kind;
  const filter = (unfinished) => ({ ...named(key), kind, unfinished });
  const read = (unfinished) => fullPage("key/entities", filter(unfinished), null, "among");
  let page = show === "all" ? null : await read(true);
  const isAll = !page || (!page.items.length && !show);
  if (isAll) page = await read(false);
  const row = (entity) => {
    const { id, state, finished, fields, offers } = entity;
    const isChosen = chosen && entityName(entity) === entityName(chosen);
    const name = h("a.name", { href: hereWith({ entity: entityName(entity) }) }, id);
    return h(
      "li",
      { "data-id": id, "aria-current": isChosen && "true" },
      h(
        "div",
        h("p.line", name, badge(state, finished ? "plain" : "info")),
        h("small.muted", gist(fields, ENGINE_FIELDS)),
      ),
      !paused && buttons(opButtons(key, offers)),
    );
  };
  const option = ({ kind: value }) =>
    h("option", { value, selected: value === kind }, label(value));
  const onchange = ({ target }) => (location.hash = hereWith({ kind: target.value, among: null }));
  const to = (show) => hereWith({ show, among: null });
  const rows = page.items.toSorted((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }));
  return card(
    "Entities",
    [
      rows.length ? h("ul.rows", rows.map(row)) : h("p.body.muted", "There are none."),
      pager(page, { name: "among", total: () => counted("key/entities/count", filter(!isAll)) }),
    ],
    h("select", { "aria-label": "Kind", onchange }, lifecycles.map(option)),
    tabs({ Unfinished: to("unfinished"), All: to("all") }, isAll ? "All" : "Unfinished"),
  );
}

export function lifecycle(lifecycles, chosen, events) {
  const table = lifecycles.find(({ kind }) => kind === (chosen ?? lifecycles[0]).kind);
  const isItsMove = (e) =>
    e.type === "transition" && e.entity === chosen?.kind && e.subject === chosen.id;
  return card(
    "Lifecycle",
    table
      ? h("div.body", diagram(table, chosen?.state, events.filter(isItsMove)))
      : empty("No diagram", "This version of the workflow has no such lifecycle."),
    chosen && lifecycles.length > 1 && h("span.muted", `${words(chosen.kind)} ${chosen.id}`),
  );
}

const isEmpty = (value) => value === null || (isNested(value) && !Object.keys(value).length);

function readable(value) {
  if (!isNested(value)) return asText(value);
  const line = ([name, each]) => h("div", Array.isArray(value) ? "" : `${name}: `, asText(each));
  return Object.entries(value).map(line);
}

/** A summary knows better than the main entity's own fields, which are then `folded` away. */
export function fields(entity, folded) {
  if (!entity) return null;
  const own = Object.entries(entity.fields).filter(
    ([name, value]) => !isEmpty(value) && !ENGINE_FIELDS.includes(name),
  );
  const stored = facts(Object.fromEntries(own.map(([name, it]) => [label(name), readable(it)])));
  const times = facts({
    "Entered state": when(entity.entered),
    "Next check": entity.nextCheck && when(entity.nextCheck),
  });
  const fold = () => h("details.stored", h("summary", "Fields as they are stored"), stored);
  return card(label(entity.kind), [times, own.length > 0 && (folded ? fold() : stored)]);
}
