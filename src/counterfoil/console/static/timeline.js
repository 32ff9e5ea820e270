// An operation's evidence in order, in three lanes that are never merged.

import { el } from "./dom.js";
import { linkTo } from "./route.js";
import { OUTCOMES, capital, duration, moment } from "./words.js";

const LANES = { caller: "Caller", worker: "Worker", destination: "Destination" };
const TONES = {
  executed: ["replied", "found", "approved"],
  not_executed: ["unsent", "fenced", "assumed_absent"],
  failed: ["errored", "lookup_failed"],
  unconfirmed: ["stopped", "halted", "missed", "cancel_sent", "lost", "owner_died", "worker_ended"],
  held: ["held"],
  approval: ["approval_asked"],
};

function toneOf({ kind, outcome }) {
  if (kind === "resolved") return outcome;
  return Object.keys(TONES).find((tone) => TONES[tone].includes(kind)) ?? "plain";
}

/** Thirty lookups with the same answer are one step. */
function folded(evidence) {
  const steps = [];
  for (const entry of evidence) {
    const last = steps.at(-1);
    const same = last && ["kind", "detail", "by", "outcome"].every((name) => last[name] === entry[name]);
    if (same) Object.assign(last, { times: last.times + 1, lastAt: entry.at });
    else steps.push({ ...entry, times: 1 });
  }
  return steps;
}

function step(entry, { created_at: createdAt, successor }) {
  const start = new Date(createdAt);
  const after = (at) => `+${duration(Math.max(new Date(at) - start, 0) / 1000)}`;
  const notes = [
    entry.outcome && OUTCOMES[entry.outcome].toLowerCase(),
    ![entry.outcome, entry.kind, "stop"].includes(entry.detail) && entry.detail,
    entry.by && `by ${entry.by}`,
    ["requested", "joined", "dispatched"].includes(entry.kind) && entry.request_id != null && `request ${entry.request_id}`,
    entry.kind === "dispatched" && entry.protocol_version && `MCP ${entry.protocol_version}`,
    entry.times > 1 && `${entry.times} times, the last at ${after(entry.lastAt)}`,
  ].filter(Boolean);
  return el("li",
    el("time.dim", { title: moment(entry.at, "medium") }, after(entry.at)),
    el(`div.step.${entry.lane}.${toneOf(entry)}`,
      el("span.lane-name", LANES[entry.lane]),
      el("b", capital(entry.text)),
      notes.length > 0 && el("span.dim", notes.join(" · ")),
      entry.kind === "superseded" && successor && el("a.mono", { href: linkTo({ op: successor }) }, successor)));
}

export function timeline(operation) {
  return el("div.timeline",
    el("div.lanes", { "aria-hidden": true }, Object.entries(LANES).map(([lane, name]) => el(`span.${lane}`, name))),
    el("ol", { "aria-label": "Evidence" }, folded(operation.evidence).map((entry) => step(entry, operation))));
}
