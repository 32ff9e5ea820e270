// Shows what the address names, and keeps it up to date.

import { refreshActivity } from "./activity.js";
import { get } from "./api.js";
import { refreshDetail } from "./detail.js";
import { $, el, fill, say } from "./dom.js";
import { sideBySide } from "./keys.js";
import { listedIds, refreshList, showList } from "./list.js";
import { go, route } from "./route.js";
import { REASONS, count, moment } from "./words.js";

const REFRESH_MS = 1000;
const CHART_REFRESH_MS = 5000;
// A tab in the background only keeps the count in its title fresh.
const HIDDEN_REFRESH_MS = 15000;
// A slow ledger is asked less often, so that an open page never keeps it busy.
const REST_FACTOR = 4;
// A frozen process, or a dead tunnel, gives no error. It only gives no answer.
const OUT_OF_DATE_MS = 5000;

const tiles = Object.entries(REASONS).map(([reason, name]) => {
  const toggle = () => go({ reason: route().reason === reason ? null : reason, op: null });
  return el(`button.tile.${reason}`, { "data-reason": reason, onclick: toggle }, el("b", "–"), " ", el("span", name));
});

async function refreshSummary() {
  const { reasons, capped, ledger, ledger_name: name, by, unreadable } = await get("summary");
  const inWords = (number) => count(number) + (capped ? "+" : "");
  const waiting = Object.values(reasons).reduce((sum, number) => sum + number, 0);
  for (const tile of tiles) {
    const number = reasons[tile.dataset.reason] ?? 0;
    say(tile.firstChild, inWords(number));
    tile.classList.toggle("none", !number);
  }
  say($("#badge"), inWords(waiting));
  $("#badge").hidden = !waiting;
  document.title = waiting ? `(${inWords(waiting)}) counterfoil` : "counterfoil";
  say($("#live"), name);
  $("#live").title = ledger;
  say($("#signer"), `Recorded as ${by}`);
  say($("#unreadable"), `${count(unreadable.length)} left out of the lists and counts. ${unreadable[0]}`);
  $("#unreadable").hidden = !unreadable.length;
}

function warn(words) {
  say($("#trouble"), words ?? "");
  $("#trouble").hidden = !words;
  $("#live").classList.toggle("lost", Boolean(words));
}

async function failureOf(...work) {
  return (await Promise.allSettled(work)).find((result) => result.status === "rejected")?.reason.message;
}

/** Only a refresh that went well takes a warning away: a stale page must not look live. */
async function reporting(...work) {
  const failure = await failureOf(...work);
  if (failure) warn(failure);
}

function openFirst() {
  const [first] = listedIds();
  const { op, view } = route();
  if (first && !op && view !== "activity" && sideBySide.matches) go({ op: first }, { replace: true });
}

function show() {
  const { view, op, reason } = route();
  const charting = view === "activity";
  for (const link of $(".top nav").children) link.ariaCurrent = link.dataset.view === view ? "page" : null;
  for (const tile of tiles) tile.ariaPressed = tile.dataset.reason === reason;
  $("#browse").hidden = charting;
  $("#browse").classList.toggle("open", Boolean(op));
  $("#browse").classList.toggle("attention", view === "attention");
  $("#activity").hidden = !charting;
  return charting ? reporting(refreshActivity()) : reporting(showList().then(openFirst), refreshDetail());
}

let timer = null;
async function refresh() {
  const began = performance.now();
  const charting = route().view === "activity";
  timer = null;
  const views = document.hidden ? [] : charting ? [refreshActivity()] : [refreshList().then(openFirst), refreshDetail()];
  const since = moment(Date.now(), "medium");
  const overdue = setTimeout(warn, OUT_OF_DATE_MS, `This page is out of date: the console has not answered since ${since}.`);
  warn(await failureOf(refreshSummary(), ...views));
  clearTimeout(overdue);
  const usual = document.hidden ? HIDDEN_REFRESH_MS : charting ? CHART_REFRESH_MS : REFRESH_MS;
  timer = setTimeout(refresh, Math.max(usual, Math.min((performance.now() - began) * REST_FACTOR, HIDDEN_REFRESH_MS)));
}

function chooseTheme(theme) {
  if (theme) localStorage.theme = document.documentElement.dataset.theme = theme;
}

chooseTheme(localStorage.theme);
$("#theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  chooseTheme((document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark");
});
fill($("#reasons"), tiles);
addEventListener("hashchange", show);
document.addEventListener("visibilitychange", () => {
  if (document.hidden || timer === null) return;
  clearTimeout(timer);
  refresh();
});
show();
reporting(refreshSummary());
timer = setTimeout(refresh, REFRESH_MS);
