// How outcomes, times and counts are put into words.

import { el } from "./dom.js";

export const OUTCOMES = {
  executed: "Executed",
  not_executed: "Not executed",
  failed: "Failed",
  unconfirmed: "Unconfirmed",
  pending: "Running",
};
export const REASONS = {
  unconfirmed: "Unconfirmed",
  held: "Held",
  approval: "To approve",
  contradicted: "Contradicted",
};

/** The reason that it needs a person, or else its outcome. */
export function pill({ reason, outcome, expired, released, attempts }) {
  if (expired) return el("span.pill.not_executed", "Expired");
  if (released && !attempts) return el("span.pill.approval", "Approved");
  return el(`span.pill.${reason ?? outcome}`, REASONS[reason] ?? OUTCOMES[outcome]);
}

export const count = (number) => number.toLocaleString("en");

export function duration(seconds) {
  if (seconds < 0.00995) return `${+(seconds * 1000).toFixed(1)} ms`;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${+seconds.toFixed(seconds < 10 ? 2 : 0)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (seconds < 60) return "just now";
  return seconds < 120 ? "1 min ago" : `${duration(seconds)} ago`;
}

export const moment = (time, timeStyle = "short") =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle });

/** An operation's id begins with its time in milliseconds. */
export const timeOf = (id) => parseInt(id.replace("-", "").slice(0, 12), 16);

export const capital = (text) => text[0].toUpperCase() + text.slice(1);
