// Shortcuts. Tab, Enter and Space reach everything without them.

import { $, toastError } from "./dom.js";
import { listedIds, showList } from "./list.js";
import { go, route } from "./route.js";
import { toggle } from "./selection.js";

export const sideBySide = matchMedia("(min-width: 900px)");

function focusRow(id) {
  const items = [...$("#rows").children];
  (items.find((item) => item.dataset.id === id) ?? items[0])?.firstChild.focus();
}

function move(by) {
  const ids = listedIds();
  const from = ids.indexOf(document.activeElement.closest("#rows li")?.dataset.id ?? route().op);
  const id = ids[Math.min(Math.max(from + by, 0), ids.length - 1)];
  if (!id || route().view === "activity") return;
  if (sideBySide.matches || route().op) go({ op: id }, { replace: true });
  focusRow(id);
}

function backToList() {
  const id = route().op;
  if (id && !sideBySide.matches) go({ op: null });
  focusRow(id);
}

function search() {
  if (route().view === "activity") go({ view: "operations" });
  if (!sideBySide.matches) go({ op: null }, { replace: true });
  $("#filters [name=text]").select();
}

/** The rows of the search before may still be there, so this waits for the new ones. */
async function leaveFilters(field) {
  field.blur();
  await showList().catch(toastError);
  const [first] = listedIds();
  if (!first || document.activeElement !== document.body) return;
  if (sideBySide.matches && !listedIds().includes(route().op)) go({ op: first }, { replace: true });
  focusRow(route().op);
}

function tick() {
  const id = document.activeElement.closest("#rows li")?.dataset.id ?? route().op;
  if (listedIds().includes(id) && $("#rows").offsetParent) toggle(id);
}

const tab = (position) => () => $(".top nav").children[position].click();
const SHORTCUTS = {
  1: tab(0), 2: tab(1), 3: tab(2),
  j: () => move(1), k: () => move(-1), x: tick,
  "/": search, "?": () => $("#keys").showModal(), Escape: backToList,
};
const IN_LIST = { ArrowDown: SHORTCUTS.j, ArrowUp: SHORTCUTS.k };

function stepFor({ key, target, repeat }) {
  if (target.closest("#filters")) {
    const leaves = key === "Escape" || (target.name === "text" && ["Enter", "ArrowDown"].includes(key));
    return leaves && (() => leaveFilters(target));
  }
  if (target.closest("#rows") && IN_LIST[key]) return IN_LIST[key];
  const button = [...document.querySelectorAll("main button")].find((b) => b.ariaKeyShortcuts === key && b.offsetParent);
  if (!button || repeat) return SHORTCUTS[key];
  // Tab can put the focus ring on a row that is not open. The key then only opens that row.
  const ringed = button.closest("#detail") && target.closest("#rows li")?.dataset.id;
  return ringed && ringed !== route().op ? () => go({ op: ringed }) : () => button.click();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("dialog[open]")) return;
  const step = stepFor(event);
  if (!step) return;
  event.preventDefault();
  step();
});

$("#rows").addEventListener("click", (event) => {
  const item = event.target.closest(".row")?.parentNode;
  if (!item || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go({ op: item.dataset.id });
  const byKeyboard = event.detail === 0;
  if (byKeyboard || !sideBySide.matches) $("#detail").focus();
});
$("#show-keys").addEventListener("click", SHORTCUTS["?"]);
$("#keys-close").addEventListener("click", () => $("#keys").close());
