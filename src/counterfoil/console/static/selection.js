// Ticking many operations, and the bar that acts on them all.

import { ACTIONS, askAboutMany } from "./decisions.js";
import { $, el, refill, say, toast, toastError } from "./dom.js";
import { count } from "./words.js";

// The most that the server takes in one request.
const MAX_SELECTED = 500;

const ticked = new Set();
let listing = null;
let onDecided = null;

export const clearSelection = () => ticked.clear();

export function showSelection(latest = listing, updateRows = onDecided) {
  [listing, onDecided] = [latest, updateRows];
  // Only what is in the list can be decided on: a row that leaves it loses its tick.
  const rows = listing.rows.filter((row) => ticked.has(row.id));
  ticked.clear();
  for (const row of rows) ticked.add(row.id);
  if (rows.length) listing.keepRows();
  for (const item of $("#rows").children) item.querySelector("input").checked = ticked.has(item.dataset.id);
  const all = rows.length > 0 && rows.length === listing.rows.length && !listing.before;
  Object.assign($("#select-all"), { checked: all, indeterminate: rows.length > 0 && !all });
  say($("#selected"), rows.length ? `${count(rows.length)} selected` : "Select all");
  $("#selection").hidden = !$("#rows").children.length;
  $("#browse").classList.toggle("selecting", rows.length > 0);
  const offers = Object.keys(ACTIONS).map((action) => [action, offering(action).length]).filter(([, number]) => number);
  if ($("#bulk").dataset.look === offers.join()) return;
  $("#bulk").dataset.look = offers.join();
  refill($("#bulk"), offers.map(([action, number]) =>
    el("button", { "data-focus": action, "aria-keyshortcuts": ACTIONS[action].key, onclick: () => act(action) },
      `${ACTIONS[action].label} ${count(number)}`)));
}

const offering = (action) => listing.rows.filter((row) => ticked.has(row.id) && row.actions.includes(action));

function act(action) {
  const rows = offering(action);
  askAboutMany(rows, action, ticked.size - rows.length, ({ operations, left }) => {
    // After a lookup, those that are still in doubt stay ticked, to be resolved next.
    if (action !== "lookup") for (const { id } of operations) if (!left[id]) ticked.delete(id);
    onDecided(operations);
  });
}

export function toggle(id) {
  if (!ticked.delete(id)) {
    if (ticked.size < MAX_SELECTED) ticked.add(id);
    else toast(`No more than ${MAX_SELECTED} can be selected at once.`);
  }
  showSelection();
}

/** "All" is all that match, not only the pages that happen to be loaded. */
async function selectAll() {
  const mine = listing;
  await mine.loadUpTo(MAX_SELECTED);
  if (mine !== listing) return;
  ticked.clear();
  for (const row of mine.rows.slice(0, MAX_SELECTED)) ticked.add(row.id);
  if (mine.before || mine.rows.length > MAX_SELECTED) toast(`The newest ${MAX_SELECTED} are selected.`);
}

$("#rows").addEventListener("change", ({ target }) => toggle(target.closest("li").dataset.id));
$("#select-all").addEventListener("change", async () => {
  if (ticked.size) ticked.clear();
  else await selectAll().catch(toastError);
  showSelection();
});
