// One operation: where it stands, what can be done, its evidence and its payloads.

import { get } from "./api.js";
import { ACTIONS, askAboutOne, send } from "./decisions.js";
import { $, el, fill, refill } from "./dom.js";
import { updateRows } from "./list.js";
import { linkTo, route } from "./route.js";
import { timeline } from "./timeline.js";
import { OUTCOMES, capital, count, moment, pill } from "./words.js";

const STANDINGS = {
  unconfirmed: ["It may or may not have taken effect.", "The server may have received the call, and nothing shows what came of it."],
  held: ["It may have taken effect, and the caller has asked again.", "The repeat was held back, so that it does not happen twice."],
  approval: ["This call waits for approval.", "Nothing has been sent."],
  expired: ["This call was not sent.", ""],
  contradicted: ["Later evidence contradicts the outcome.", "Check the destination. Nothing is reversed automatically."],
  twice: ["It took effect more than once.", "Check the destination. Nothing is reversed automatically."],
  pending: ["The call is running.", "No reply has come yet."],
  executed: ["It took effect.", ""],
  not_executed: ["It did not take effect.", ""],
  failed: ["The tool answered with an error.", "That says nothing about whether it changed anything."],
};
const pane = $("#detail");
const lookingUp = new Set();
let shown = null;
let failure = null;

export async function refreshDetail() {
  const id = route().op;
  $(".back")?.setAttribute("href", linkTo({ op: null })); // the filters may have changed
  if (!id) return placeholder("Choose an operation to see its evidence.");
  // The operation before must not stay in sight while this one is on its way.
  if (shown && shown.id !== id) placeholder("");
  const known = shown?.version;
  try {
    const operation = await get(`operations/${encodeURIComponent(id)}`, { known });
    if (operation) receive(operation);
  } catch (error) {
    if (error.status !== 404) throw error;
    if (id === route().op) placeholder(error.message);
  }
}

function placeholder(words) {
  shown = null;
  if (pane.lastChild?.textContent !== words) fill(pane, backLink(), el("p.placeholder", words));
}

function receive(operation) {
  const same = operation.id === shown?.id;
  if (same && operation.evidence.length < shown.evidence.length) return; // overtaken on its way
  updateRows([operation]);
  if (operation.id !== route().op) return;
  if (!same) [failure, pane.scrollTop] = [null, 0];
  shown = operation;
  draw();
}

async function act(operation, action) {
  if (action !== "lookup") return askAboutOne(operation, action, receive);
  if (lookingUp.has(operation.id)) return;
  lookingUp.add(operation.id);
  failure = null;
  draw();
  try {
    receive(await send(operation, action));
  } catch (error) {
    if (shown?.id === operation.id) failure = error.message;
  }
  lookingUp.delete(operation.id);
  if (shown) draw();
}

const backLink = () => el("a.back", { href: linkTo({ op: null }), "data-focus": "back" }, "← Back to the list");

function draw() {
  const operation = shown;
  const tone = operation.expired ? operation.outcome : (operation.reason ?? operation.outcome);
  const [lead, more] = STANDINGS[operation.expired ? "expired" : operation.twice ? "twice" : tone];
  const advice = operation.warnings.approve?.join(" ");
  const payloads = el("div.payloads",
    payload("Arguments", operation.arguments, operation),
    payload(operation.reply_kind === "lookup" ? "What the lookup returned" : "Reply", operation.reply, operation, !operation.reply_kind));
  const evidence = el("section", el("h2", "Evidence"), timeline(operation));
  refill(pane,
    backLink(),
    el("header",
      el("h1", operation.tool), pill(operation),
      el("p.dim", `on ${operation.server} · for ${operation.principal} · ${moment(operation.created_at, "medium")}`)),
    el(`div.standing.${tone}`,
      el("p", el("b", lead), " ", operation.reason === "contradicted" && !operation.twice && `It was recorded as ${OUTCOMES[operation.outcome].toLowerCase()}. `,
        more, " ", advice === "" ? "Read its arguments below." : advice, operation.outlook,
        operation.successor && [" The call was made again: ", el("a", { href: linkTo({ op: operation.successor }), "data-focus": "successor" }, "see what came of it"), "."]),
      el("div.actions", operation.actions.map((action, position) => button(operation, action, position))),
      failure && el("p.failure", { role: "alert" }, failure)),
    grounds(operation),
    operation.reason === "approval" ? [payloads, evidence] : [evidence, payloads],
    facts(operation));
}

function button(operation, action, position) {
  const { label, key } = ACTIONS[action];
  const busy = action === "lookup" && lookingUp.has(operation.id);
  const urged = position === 0 && operation.reason;
  return el(urged ? "button.primary" : "button",
    { "data-focus": action, "aria-keyshortcuts": key, "aria-disabled": busy, onclick: () => act(operation, action) },
    busy ? "Looking up…" : label, key && el("kbd", { "aria-hidden": true }, key));
}

function payload(title, text, operation, none = false) {
  const absent = none ? "None came."
    : operation.effect === "read" ? "Not stored for a read."
    : operation.reason === "approval" ? "Too large to store."
    : "Not stored: it has expired, or was too large.";
  return el("section", el("h2", title),
    text == null ? el("p.absent", absent) : el("pre", { tabindex: 0, "data-focus": title, "aria-label": title }, text));
}

/** What a recipe looked at and matched, above the evidence, for a person to check. */
function grounds(operation) {
  const rows = Object.entries(operation.grounds);
  return rows.length > 0 && el("section", { "aria-label": "What the recipe went by" },
    el("h2", "What the recipe went by"),
    el("dl.grounds", rows.map(([label, words]) => [el("dt", capital(label)), el("dd", words)])));
}

function facts(operation) {
  const link = (id) => id && el("a", { href: linkTo({ op: id }) }, id);
  const rows = {
    Operation: operation.id,
    Class: `${operation.effect}, ${count(operation.attempts)} ${operation.attempts === 1 ? "attempt" : "attempts"}`,
    Key: operation.destination_key,
    Repeats: link(operation.follows),
    "Made again as": link(operation.successor),
    Trace: operation.trace_id,
  };
  const known = Object.entries(rows).filter(([, value]) => value != null);
  return el("dl.facts", known.map(([name, value]) => [el("dt", name), el("dd.mono", value)]));
}
