// The search and the filters. Each keystroke goes to the address at once, and the form shows the
// address, so the two cannot disagree after Back.

import { $, el } from "./dom.js";
import { go, route } from "./route.js";
import { OUTCOMES } from "./words.js";

const FIELDS = ["text", "outcome", "server", "tool", "principal", "last", "from", "to"];
const form = $("#filters");

// The field whose keystrokes share one entry in the browser's history.
let typingIn = null;

/** The filters in the address, as the server takes them. */
export function filtersOf({ view, reason, text, outcome, server, tool, principal, last, from, to }) {
  const instant = (local) => new Date(local).toJSON();
  const times = last === "between" ? { since: instant(from), until: instant(to) } : { since: last };
  const attention = view === "attention" ? (reason ?? "any") : undefined;
  return { text, outcome, server, tool, principal, attention, ...times };
}

export const isFiltered = () => [...FIELDS, "reason"].some((name) => route()[name]);
export const isTyping = () => typingIn?.tagName === "INPUT";

export function showFilters() {
  const at = route();
  for (const name of FIELDS) {
    if (form.elements[name].value !== (at[name] ?? "")) form.elements[name].value = at[name] ?? "";
  }
  $("#between").hidden = at.last !== "between";
}

/** Offers the names in these rows, beside those that were seen before. */
export function suggest(rows) {
  for (const name of ["server", "tool", "principal"]) {
    const known = new Set([...$(`#${name}s`).children].map((option) => option.value));
    for (const value of new Set(rows.map((row) => row[name]))) {
      if (!known.has(value)) $(`#${name}s`).append(el("option", { value }));
    }
  }
}

form.elements.outcome.append(...Object.entries(OUTCOMES).map(([value, name]) => el("option", { value }, name)));
form.addEventListener("input", ({ target }) => {
  const replace = typingIn === target;
  typingIn = target;
  // The open operation closes: it must not stay beside a list that no longer has it.
  go({ ...Object.fromEntries(new FormData(form)), op: null }, { replace });
});
form.addEventListener("focusout", () => (typingIn = null));
addEventListener("popstate", () => (typingIn = null));
form.addEventListener("submit", (event) => event.preventDefault());
