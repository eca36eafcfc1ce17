// A workflow, a handler or a source: its work, its queue, and how it is set up.

import { get, named, post, workflowNamed } from "./api.js";
import { chart, spans } from "./chart.js";
import { diagram } from "./diagram.js";
import { ask, toast } from "./dialog.js";
import { h } from "./dom.js";
import { duration, label, lag, number, plural } from "./format.js";
import { badge, button, buttons, card, facts, heading, table, tile, when } from "./parts.js";
import { link, refresh } from "./places.js";
import { send } from "./who.js";

export async function workflowPage({ name, span }, view) {
  const [workflow, work] = await Promise.all([workflowNamed(name), get("work", { span })]);
  const series = work.workflows.find((each) => each.name === name);
  const content = (status) => {
    const own = status?.workflows.find((each) => each.name === name);
    const figure = (count) => (own ? number(count) + (own.complete ? "" : "+") : "…");
    const isIts = (queue) => (queue.source ?? queue.name) === name;
    const keys = h("a.button", { href: link("keys", { workflow: name }) }, "Browse keys");
    const kind = workflow.lifecycles.length ? "A workflow" : "A handler";
    return [
      heading(
        [name, own?.paused && [" ", badge("paused")]],
        [kind, own?.pausedBy && `, paused by ${own.pausedBy}`],
        keys,
      ),
      h(
        "div.tiles",
        tile("Held keys", figure(own?.heldKeys), "By cause", link("held", { workflow: name })),
        tile("Open to-dos", figure(own?.todos), "By cause", link("todos", { workflow: name })),
        pace(series),
      ),
      card("Work", chart(work, [series]), spans()),
      status && card("Queues", queues(status, status.queues.filter(isIts))),
      h(
        "div.columns",
        h("div", card("Set-up", setUp(workflow)), own && lanes(own.lanes), operatorOps(workflow)),
        workflow.lifecycles.length > 0 && h("div", workflow.lifecycles.map(lifecycleCard)),
      ),
    ];
  };
  return view.completing(content, () => get("status"));
}

function pace({ lagMs, worstLagsMs, lastActive }) {
  return [
    tile("Mean lag", lag(lagMs), lagMs !== null && `At worst ${lag(Math.max(...worstLagsMs))}`),
    tile("Last active", lastActive ? when(lastActive) : "Never"),
  ];
}

function setUp({
  idField,
  perCustomer,
  version,
  attempts,
  onReject,
  role,
  orderBy,
  windowSeconds,
}) {
  return facts({
    Key: [h("code", idField), perCustomer && ", for each customer"],
    Order: orderBy
      ? [
          "By ",
          h("code", orderBy),
          `, in a window of ${duration(Number(windowSeconds.rawJSON ?? windowSeconds))}`,
        ]
      : "As sent",
    "A failure": `Holds its key, and has up to ${plural(attempts, "attempt")}`,
    "A rejection": onReject === "hold" ? "Holds its key" : "Is kept, and the key goes on",
    "To-dos go to": role,
    Version: version,
  });
}

function lanes({ count, inTurns, changingSince, changingTo }) {
  const shared = inTurns
    ? `At most ${plural(count, "call")} at once. The keys of a lane take turns.`
    : `The keys share ${plural(count, "session")}. A held key does not hold up its lane, but a slow one delays it.`;
  const change = changingSince && [
    `To ${changingTo ? number(changingTo) : "a session for each key"}. It began `,
    when(changingSince),
    ", and new transactions wait at their sources until the queue has drained.",
  ];
  return card(
    "Lanes",
    facts({
      "In force": count ? shared : "None. Each key has a session of its own.",
      Changing: change,
    }),
  );
}

function operatorOps({ operatorOps: ops }) {
  const described = ops.map(({ name, description }) => [label(name), description || "–"]);
  return ops.length > 0 && card("Operator ops", facts(Object.fromEntries(described)));
}

const lifecycleCard = (it) => card(label(it.kind), h("div.body", diagram(it, null, [])));

export async function sourcePage({ name, span }, view) {
  const [sources, work] = await Promise.all([get("sources"), get("work", { span })]);
  const source = sources.find((each) => each.name === name);
  if (!source) throw Object.assign(new Error(`There is no source called ${name}`), { status: 404 });
  const series = work.sources.find((each) => each.name === name);
  const content = (status) => {
    const its = status?.queues.filter(
      (it) => it.source === name || (source.isLedger && it.name === name),
    );
    const order = source.sessions ? "Kept within each session" : "Kept for the whole queue";
    return [
      heading(
        name,
        source.isLedger ? "The queue for transactions in Convoy's own form" : "A source",
      ),
      h(
        "div.tiles",
        tile("Queued", status ? (its[0]?.active ?? "–").toLocaleString("en") : "…", source.path),
        tile(
          "Open unreadables",
          status ? number(status.unreadableSources[name] ?? 0) : "…",
          "All sources' list",
          link("unreadables", { status: "open" }),
        ),
        pace(series),
      ),
      card("Work", chart(work, [series]), spans()),
      its?.length > 0 && card("Queues", queues(status, its)),
      card(
        "Set-up",
        facts({
          Reads: source.path ? h("code", source.path) : "Only files and its webhook",
          Order: source.path && order,
          Feeds:
            source.handler && h("a", { href: link("workflow", { name }) }, `The handler ${name}`),
        }),
      ),
    ];
  };
  return view.completing(content, () => get("status"));
}

export function queues({ workflows }, shown) {
  const figure = (count) => (count ? number(count) : h("span.muted", count === null ? "?" : 0));
  const row = ({ name, active, parked, backlog, scheduled, deadLetters, source }) => {
    const workflow = !source && workflows.find((each) => each.name === name);
    const note = source ? `read by ${source}` : workflow?.paused && "paused";
    const title = [h("b", name), note && [" ", badge(note)]];
    const figures = [active, parked, backlog, scheduled, deadLetters].map(figure);
    return [source ? `${name} ${source}` : name, title, ...figures, workflow && controls(workflow)];
  };
  const counts = ["Active", "Parked", "Backlog", "Scheduled", "Dead letters"];
  const columns = Object.fromEntries(counts.map((title) => [title, "figure"]));
  const unknown = shown.find(({ error }) => error);
  return [
    table({ Queue: "first", ...columns, Actions: "actions" }, shown.map(row)),
    unknown && h("p.note", `The broker gave no figures for ${unknown.name}: ${unknown.error}`),
  ];
}

function controls({ name: workflow, paused }) {
  const turn = async (action, done) => {
    await send(action, { workflow });
    toast(`${done} ${workflow}`);
    refresh();
  };
  const pause = () =>
    ask({
      title: `Pause ${workflow}?`,
      text: "Within a few seconds no rule runs. Transactions are accepted, and wait in order.",
      confirm: "Pause",
      run: () => turn("pause", "Paused"),
    });
  return buttons(
    button("Trace", () => trace(workflow), "plain", "Send a test message along the whole route"),
    paused ? button("Resume", () => turn("resume", "Resumed"), "primary") : button("Pause", pause),
  );
}

async function trace(workflow) {
  const { key } = await post("test", { workflow });
  for (let waited = 0, delay = 100; waited < 30_000; waited += delay, delay *= 1.5) {
    await new Promise((resolve) => setTimeout(resolve, delay));
    const { arrived, hops } = await get("trace", named(key));
    if (arrived) {
      const took = Date.parse(hops.at(-1).at) - Date.parse(hops.at(-2).at);
      return toast(`A test message went from the ledger to the ${hops.at(-1).place} in ${took} ms`);
    }
  }
  toast(`The test message has not reached ${workflow} after 30 s. Check the queues' backlogs`, "warn");
}
