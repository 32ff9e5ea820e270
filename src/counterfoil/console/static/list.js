// Draws the list of operations.

import { $, el, fill, say, toastError } from "./dom.js";
import { filtersOf, isFiltered, isTyping, showFilters, suggest } from "./filters.js";
import { Listing, PAGE } from "./listing.js";
import { linkTo, route } from "./route.js";
import { clearSelection, showSelection } from "./selection.js";
import { ago, duration, moment, pill, timeOf } from "./words.js";

const TYPING_MS = 200;
const list = $("#rows");

let listing = null;
let pause = null;
let drawnOpen = null;

/** Resolves once the first page is there. */
export async function showList({ anew = false } = {}) {
  const filters = filtersOf(route());
  showFilters();
  if (anew || JSON.stringify(filters) !== JSON.stringify(listing?.filters)) {
    listing?.drop();
    listing = new Listing(filters, draw);
    clearSelection();
    $("#listing .scroll").scrollTop = 0;
    pause = isTyping() && new Promise((resolve) => setTimeout(resolve, TYPING_MS));
  }
  draw();
  if (!listing.loaded) await loadFirstPage(listing);
}

async function loadFirstPage(mine) {
  await pause;
  await mine.loadUpTo(PAGE);
}

export async function refreshList() {
  if (listing && !listing.loading) await (listing.loaded ? listing.refresh() : loadFirstPage(listing));
}

export const listedIds = () => (listing?.rows ?? []).map((row) => row.id);

export function updateRows(operations) {
  if (!listing) return;
  for (const operation of operations) listing.update(operation);
  draw();
}

function draw() {
  // The rows of the search before stay in sight while the next is on its way, but cannot be used.
  list.inert = !listing.loaded;
  if (listing.loaded) drawRows();
  $("#newer").hidden = !listing.behind;
  $("#older").hidden = !listing.before;
  say($("#list-end"), endWords());
  suggest(listing.rows);
  showSelection(listing, updateRows);
}

function drawRows() {
  const items = new Map([...list.children].map((item) => [item.dataset.id, item]));
  const wanted = new Set(listedIds());
  for (const [id, item] of items) if (!wanted.has(id)) item.remove();
  const { op } = route();
  const tabStop = wanted.has(op) ? op : listing.rows[0]?.id;
  // Items stay where they are, so that focus, and a click under way, outlive a refresh.
  listing.rows.forEach((row, position) => {
    const item = items.get(row.id) ?? el("li", { "data-id": row.id }, el("a.row"), el("label.tick", el("input", { type: "checkbox" })));
    if (list.children[position] !== item) list.insertBefore(item, list.children[position] ?? null);
    for (const control of item.querySelectorAll("a, input")) control.tabIndex = row.id === tabStop ? 0 : -1;
    drawRow(item, row, row.id === op);
  });
  // After Back, the focus ring must not stay on the row that was open before.
  if (op && op !== drawnOpen && document.activeElement.matches(".row[aria-current=false]")) {
    document.activeElement.blur();
    $(".row[aria-current=true]")?.focus();
  }
  drawnOpen = op;
}

function drawRow(item, row, open) {
  const link = item.firstChild;
  link.href = linkTo({ op: row.id });
  link.setAttribute("aria-current", open);
  const took = row.reply_seconds == null ? "" : `${duration(row.reply_seconds)} · `;
  const when = took + ago(row.created_at);
  const look = [row.outcome, row.reason, row.expired, row.released, row.gist, when].join();
  if (link.dataset.look === look) return;
  link.dataset.look = look;
  item.querySelector("input").ariaLabel = `Select ${row.tool} ${row.gist}`;
  fill(link,
    el("span.name", el("b", row.tool), " ", el("span.dim", row.server, row.principal !== "local" && ` · ${row.principal}`)),
    pill(row),
    el("span.gist.mono", row.gist || row.id),
    el("time.dim", { title: moment(row.created_at, "medium") }, row.released && row.reason && "released · ", when));
}

function endWords() {
  const { rows, before, filters, loading, loaded } = listing;
  if (!loaded) return "";
  if (before && (loading || rows.length < PAGE)) {
    return `${loading ? "Searching… so far" : "Searched"} back to ${moment(timeOf(before))}`;
  }
  if (rows.length) return "";
  if (isFiltered()) return filters.attention ? "No operation that needs attention matches." : "No operation matches.";
  return filters.attention ? "Nothing needs attention." : "No calls have been recorded yet.";
}

$("#older").addEventListener("click", () => listing.loadUpTo(listing.rows.length + PAGE).catch(toastError));
$("#newer").addEventListener("click", () => showList({ anew: true }).catch(toastError));
