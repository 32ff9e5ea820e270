// Shortcuts. Tab, Enter and Space reach everything without them.

import { $ } from "./dom.js";
import { listedIds } from "./list.js";
import { go, route } from "./route.js";

export const sideBySide = matchMedia("(min-width: 900px)");

export function focusRow(id) {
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

const tab = (position) => () => $(".top nav").children[position].click();
const SHORTCUTS = {
  1: tab(0), 2: tab(1), 3: tab(2),
  j: () => move(1), k: () => move(-1),
  "/": search, "?": () => $("#keys").showModal(), Escape: backToList,
};
const IN_LIST = { ArrowDown: SHORTCUTS.j, ArrowUp: SHORTCUTS.k };

function stepFor({ key, target, repeat }) {
  if (target.matches("input, select")) {
    const leaves = key === "Escape" || (target.name === "text" && ["Enter", "ArrowDown"].includes(key));
    return leaves && (() => (target.blur(), focusRow()));
  }
  if (target.closest("#rows") && IN_LIST[key]) return IN_LIST[key];
  const button = [...document.querySelectorAll("#detail button")].find((b) => b.ariaKeyShortcuts === key);
  return SHORTCUTS[key] ?? (button?.offsetParent && !repeat && (() => button.click()));
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("dialog[open]")) return;
  const step = stepFor(event);
  if (!step) return;
  event.preventDefault();
  step();
});

$("#rows").addEventListener("click", (event) => {
  const item = event.target.closest("li");
  if (!item || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go({ op: item.dataset.id });
  const byKeyboard = event.detail === 0;
  if (byKeyboard || !sideBySide.matches) $("#detail").focus();
});
$("#show-keys").addEventListener("click", SHORTCUTS["?"]);
$("#keys-close").addEventListener("click", () => $("#keys").close());
