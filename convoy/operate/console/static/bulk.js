// An action on all that matches a filter. It goes to what the dialog counted, and to nothing else.

import { given, post, workflowNamed } from "./api.js";
import { ask, editor, field, onThisPage, toast } from "./dialog.js";
import { h } from "./dom.js";
import { label, number, plural } from "./format.js";
import { opForm } from "./operator-ops.js";
import { refresh } from "./places.js";
import { send } from "./who.js";

const AT_ONCE = 100;
const BY_HOLD = ["customer", "error", "group", "type"];
const BY_REASON = ["customer", "error", "group"];
const BY_TODO = [...BY_HOLD, "role"];

/** For each action: what it counts, the filters that it takes, and what follows. */
const BULK = {
  retry: {
    noun: "key",
    takes: BY_HOLD,
    text: "Each blocking transaction is tried again now. If it passes, the rest follow in order.",
  },
  replace: {
    noun: "key",
    takes: BY_HOLD,
    text: "Each correction takes its blocker's place. All that waits behind it follows in order.",
  },
  skip: {
    noun: "blocker",
    takes: BY_HOLD,
    danger: true,
    text: "None of these ever takes effect. All that waits behind them goes ahead without them.",
  },
  move: {
    noun: "blocker",
    takes: BY_HOLD,
    text: "They leave their lines, and what waits has its turn. You can move them back later.",
  },
  correct: {
    noun: "rejection",
    takes: BY_REASON,
    text: "Each correction is applied now. Anything that waited for it goes ahead.",
  },
  dismiss: {
    noun: "rejection",
    takes: BY_REASON,
    danger: true,
    text: "They never take effect. Anything that waited for them goes ahead without them.",
  },
  close: { noun: "to-do", takes: BY_TODO, text: "Nothing else changes." },
};

const KEYLESS = { noun: "unreadable message", takes: ["error", "group", "type"] };
const UNREADABLES = {
  retry: {
    ...KEYLESS,
    text: "Their sources' deployed code reads them again, in the order in which they came.",
    // What they become has yet to be judged.
    told: { results: { done: "read and sent on", refused: "could not be read" }, atBest: "plain" },
  },
  dismiss: {
    ...KEYLESS,
    danger: true,
    text: "None of them ever takes effect, or can be corrected. Their text is kept.",
  },
};

const RESULTS = {
  done: "done",
  applied: "applied",
  held: "failed again",
  rejected: "rejected",
  refused: "refused",
  waiting: "yet to have a turn",
  pending: "still queued",
};

export async function actOnAll(action, workflows, filter) {
  const form = FORMS[action]?.();
  await inTwoSteps(action, BULK[action], workflows, filter, form);
}

/** They belong to no workflow. */
export const actOnUnreadables = (action, filter) =>
  inTwoSteps(action, UNREADABLES[action], [null], { ...filter, type: "unreadable" });

export async function applyToAll(name, workflow, filter) {
  const op = (await workflowNamed(workflow)).operatorOps.find((each) => each.name === name);
  const kinds = (await workflowNamed(workflow)).lifecycles.map(({ kind }) => kind);
  const kind = kinds.find((each) => each in (op.schema.properties ?? {}));
  const { body, read } = opForm(op, {}, [kind, "revision"]);
  const about = { op: name, noun: "to-do", takes: BY_TODO, text: op.description };
  const form = { body, read: () => ({ fields: read() }) };
  await inTwoSteps("apply", about, [workflow], filter, form);
}

function fieldsForm() {
  const area = editor("Fields", "{\n  \n}");
  const text = "These fields are laid over each transaction's own.";
  return { text, body: [area], read: () => ({ fields: area.value }) };
}

function subqueueForm() {
  const input = h("input", { required: true, maxlength: 64, autocomplete: "off" });
  return { body: [field("Subqueue", input)], read: () => ({ destination: input.value.trim() }) };
}

const FORMS = { replace: fieldsForm, correct: fieldsForm, move: subqueueForm };

/** First whatever the action must be told, and then a yes to what that would be done to. */
async function inTwoSteps(action, about, workflows, filter, form) {
  const lead = about.op ? `Apply “${label(about.op)}” to` : label(action);
  let plan;
  const look = async () => {
    const filters = Object.fromEntries(about.takes.map((name) => [name, filter[name]]));
    const request = given({ action, ...filters, ...form?.read() });
    plan = await onThisPage(preview(request, workflows));
  };
  if (form?.body.length) {
    const { text, body } = form;
    let looked = false;
    const run = async (isCancelled) => (looked = (await look(), !isCancelled()));
    await ask({ title: `${lead} all of these`, text, body, confirm: "Preview", run });
    if (!looked) return;
  } else await look();
  if (plan.targets.length) await confirm(lead, about, plan);
  else toast("Nothing that this works on matches any more", "warn");
}

// The server names the run. Confirming again after a failure then acts on nothing twice.
async function preview(request, workflows) {
  const targets = [];
  for (const workflow of workflows) {
    let cursor;
    do {
      const page = await post("bulk", { ...request, workflow, cursor, preview: true, limit: 1000 });
      [request.run, cursor] = [page.run, page.cursor];
      targets.push(...page.items);
    } while (cursor);
  }
  return { request, targets };
}

function confirm(lead, { noun, text, danger, told }, { request, targets }) {
  const verb = label(request.action);
  const item = ({ key, about }) => h("li", key && h("b", key.id), " ", about);
  const sample = targets.slice(0, 5).map(item);
  const rest = targets.length > 5 && h("li.muted", `and ${number(targets.length - 5)} more`);
  const progress = h("progress", { max: targets.length, value: 0, hidden: true });
  return ask({
    title: `${lead} ${plural(targets.length, noun)}?`,
    text,
    body: [h("ul.sample", sample, rest), progress],
    confirm: `${verb} all`,
    danger,
    async run(isCancelled) {
      const receipts = [];
      [progress.hidden, progress.value] = [false, 0];
      for (const [workflow, only] of batches(targets)) {
        if (isCancelled()) break;
        const { items } = await send("bulk", { ...request, workflow, only, wait: true });
        receipts.push(...items.map(({ receipt }) => receipt));
        progress.value += only.length;
      }
      report(verb, receipts, progress.value, targets.length, told);
      refresh();
    },
  });
}

function* batches(targets) {
  for (const [workflow, its] of Map.groupBy(targets, ({ key }) => key?.workflow)) {
    for (let at = 0; at < its.length; at += AT_ONCE) {
      yield [workflow, its.slice(at, at + AT_ONCE).map(({ token }) => token)];
    }
  }
}

function report(verb, receipts, tried, all, { results, atBest = "good" } = {}) {
  const words = { ...RESULTS, ...results };
  const byResult = Map.groupBy(receipts, ({ status, outcome }) => outcome ?? status);
  const parts = [
    ...[...byResult].map(([result, { length }]) => `${number(length)} ${words[result]}`),
    tried > receipts.length &&
      `${number(tried - receipts.length)} changed meanwhile and left alone`,
    all > tried && `stopped before the other ${number(all - tried)}`,
  ].filter(Boolean);
  const good = (byResult.get("done") ?? byResult.get("applied") ?? []).length;
  const failed = ["held", "rejected", "refused"].some((result) => byResult.has(result));
  toast(`${verb}: ${parts.join(", ")}`, good === all ? atBest : failed ? "bad" : "warn");
}
