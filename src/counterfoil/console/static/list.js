// The list of operations: its filters, its pages, and keeping its newest page fresh.

import { get } from "./api.js";
import { $, el, fill } from "./dom.js";
import { go, linkTo, route } from "./route.js";
import { OUTCOMES, ago, duration, moment, pill, timeOf } from "./words.js";

const PAGE = 50;
const TYPING_MS = 200;
const FIELDS = ["text", "outcome", "server", "tool", "principal"];
const form = $("#filters");

// A change of filters replaces this object, and a request for the old one then ends unseen.
let listing = null;

function filtersOf(at) {
  const filters = Object.fromEntries(FIELDS.map((name) => [name, at[name]]));
  return at.view === "attention" ? { ...filters, attention: at.reason ?? "any" } : filters;
}

export async function showList({ anew = false } = {}) {
  const filters = filtersOf(route());
  for (const name of FIELDS) {
    if (form.elements[name] !== document.activeElement) form.elements[name].value = filters[name] ?? "";
  }
  if (!anew && JSON.stringify(filters) === JSON.stringify(listing?.filters)) return draw();
  listing = { filters, rows: [], before: null, loaded: false, loading: false };
  $("#listing .scroll").scrollTop = 0;
  await loadOlder(listing);
}

/** The server looks at one stretch of the ledger at a time. Go on until a page is full. */
async function loadOlder(mine) {
  if (mine.loading) return;
  const wanted = mine.rows.length + PAGE;
  mine.loading = true;
  try {
    do {
      const page = await get("operations", { ...mine.filters, before: mine.before });
      if (mine !== listing) return;
      mine.rows.push(...page.operations);
      mine.extended = mine.loaded;
      Object.assign(mine, { before: page.before, loaded: true });
      draw();
    } while (mine.before && mine.rows.length < wanted);
  } finally {
    mine.loading = false;
    draw();
  }
}

export async function refreshList() {
  const mine = listing;
  if (!mine || mine.loading) return;
  if (!mine.loaded) return loadOlder(mine);
  const { operations, before } = await get("operations", mine.filters);
  if (mine !== listing || mine.loading) return;
  const gap = operations.length === PAGE && mine.rows.length > 0 && before > mine.rows[0].id;
  // Someone who has paged back keeps their place when more has come than a page can bridge.
  mine.behind = gap && mine.extended;
  if (!mine.extended || !before) Object.assign(mine, { rows: operations, before });
  else if (!gap) mine.rows = [...operations, ...mine.rows.filter((row) => row.id < before)];
  draw();
}

/** A decision may concern a row beyond the page that is kept fresh. */
export function updateRow(operation) {
  if (!listing) return;
  const left = listing.filters.attention && !operation.reason;
  listing.rows = listing.rows.flatMap((row) => (row.id !== operation.id ? row : left ? [] : operation));
  draw();
}

export const listedIds = () => (listing?.rows ?? []).map((row) => row.id);

function draw() {
  const list = $("#rows");
  const items = new Map([...list.children].map((item) => [item.dataset.id, item]));
  const wanted = new Set(listedIds());
  for (const [id, item] of items) if (!wanted.has(id)) item.remove();
  // Items stay where they are, so that focus, and a click under way, outlive a refresh.
  listing.rows.forEach((row, position) => {
    const item = items.get(row.id) ?? el("li", { "data-id": row.id }, el("a.row"));
    if (list.children[position] !== item) list.insertBefore(item, list.children[position] ?? null);
    drawRow(item.firstChild, row, position);
  });
  $("#newer").hidden = !listing.behind;
  $("#older").hidden = !listing.before;
  const end = endWords();
  if ($("#list-end").textContent !== end) fill($("#list-end"), end);
  for (const name of ["server", "tool", "principal"]) suggest($(`#${name}s`), name);
}

function drawRow(link, row, position) {
  const open = row.id === route().op;
  link.href = linkTo({ op: row.id });
  link.setAttribute("aria-current", open);
  link.tabIndex = open || position === 0 ? 0 : -1;
  const took = row.reply_seconds == null ? "" : `${duration(row.reply_seconds)} · `;
  const when = took + ago(row.created_at);
  const look = [row.outcome, row.reason, row.gist, when].join();
  if (link.dataset.look === look) return;
  link.dataset.look = look;
  fill(link,
    el("span.name", el("b", row.tool), " ", el("span.dim", row.server)),
    pill(row),
    el("span.gist.mono", row.gist || row.id),
    el("time.dim", { title: moment(row.created_at, "medium") }, when));
}

function endWords() {
  const { rows, before, filters, loading, loaded } = listing;
  if (!loaded) return "";
  if (before && (loading || rows.length < PAGE)) {
    return `${loading ? "Searching… so far" : "Searched"} back to ${moment(timeOf(before))}`;
  }
  if (rows.length) return "";
  if (FIELDS.some((name) => filters[name]) || route().reason) return "No operation matches.";
  return filters.attention ? "Nothing needs attention." : "No calls have been recorded yet.";
}

function suggest(options, name) {
  const known = new Set([...options.children].map((option) => option.value));
  for (const value of new Set(listing.rows.map((row) => row[name]))) {
    if (!known.has(value)) options.append(el("option", { value }));
  }
}

let typing;
function applyFilters() {
  clearTimeout(typing);
  go(Object.fromEntries(new FormData(form)), { replace: true });
}

form.elements.outcome.append(...Object.entries(OUTCOMES).map(([value, name]) => el("option", { value }, name)));
form.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applyFilters, TYPING_MS);
});
form.addEventListener("focusout", () => FIELDS.some((name) => form.elements[name].value !== (route()[name] ?? "")) && applyFilters());
form.addEventListener("submit", (event) => event.preventDefault());
$("#older").addEventListener("click", () => loadOlder(listing));
$("#newer").addEventListener("click", () => showList({ anew: true }));
