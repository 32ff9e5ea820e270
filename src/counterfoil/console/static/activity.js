// The chart: outcomes over time, then outcomes and latency by tool.

import { get, query } from "./api.js";
import { $, el, refill } from "./dom.js";
import { linkTo, route } from "./route.js";
import { OUTCOMES, count, duration, moment } from "./words.js";

const WINDOWS = { "1h": "hour", "24h": "24 hours", "7d": "7 days" };
// The axis of latency is logarithmic, from 1 ms to 100 s.
const TICKS_S = [0.001, 0.01, 0.1, 1, 10, 100];
const place = (seconds) => Math.min(Math.max(Math.log10(seconds * 1000) / 5, 0), 1) * 100;

const total = (outcomes) => Object.values(outcomes).reduce((sum, number) => sum + number, 0);
const present = (outcomes) => Object.keys(OUTCOMES).filter((outcome) => outcomes[outcome]);
const inWords = (outcomes) => present(outcomes).map((o) => `${count(outcomes[o])} ${OUTCOMES[o].toLowerCase()}`).join(", ");
const segments = (outcomes) => present(outcomes).map((o) => el(`i.${o}`, { style: { flexGrow: outcomes[o] } }));
const chosen = () => (Object.hasOwn(WINDOWS, route().window) ? route().window : "24h");

export async function refreshActivity() {
  const span = chosen();
  const data = await get("activity", { window: span });
  if (span !== chosen()) return;
  const operations = `${count(data.count)} ${data.count === 1 ? "operation" : "operations"}`;
  const covered = data.whole
    ? `${operations} in the last ${WINDOWS[span]}`
    : `The latest ${operations}, since ${moment(data.since * 1000)}. The last ${WINDOWS[span]} had more.`;
  refill($("#activity"),
    el("header",
      el("div", el("h1", "Activity"), el("p.dim", { id: "covered" }, covered)),
      el("nav.switch", { "aria-label": "Window" }, Object.keys(WINDOWS).map((name) =>
        el("a", { href: linkTo({ window: name }), "aria-current": name === span, "data-focus": name }, name)))),
    data.count ? [overTime(data), byTool(data)] : el("p.placeholder", "No calls in this window."));
}

function overTime({ columns, since, until }) {
  const most = Math.max(...columns.map(total));
  const width = (until - since) / columns.length;
  const sums = Object.fromEntries(Object.keys(OUTCOMES).map((o) => [o, total(columns.map((c) => c[o] ?? 0))]));
  return el("section.card",
    el("dl.totals", Object.entries(OUTCOMES).map(([o, name]) => el(`div.${o}`, el("dt", name), el("dd", count(sums[o]))))),
    el("p.axis", el("span", `${count(most)} in ${duration(width)}`)),
    el("div.columns", { role: "img", "aria-label": `Outcomes over time: ${inWords(sums)}` },
      columns.map((outcomes, position) => el("div", {
        title: `${moment((since + position * width) * 1000)}: ${inWords(outcomes) || "none"}`,
        style: { height: `${(total(outcomes) / most) * 100}%` },
      }, segments(outcomes)))),
    el("p.axis", el("span", moment(since * 1000)), el("span", "now")));
}

function byTool({ tools, tools_left_out: leftOut }) {
  const scale = el("div.scale", { "aria-hidden": true }, TICKS_S.map((tick) => el("span", duration(tick))));
  const headings = [["Tool", ""], ["Calls", ".number"], ["Outcomes", ""], ["Median", ".number"], ["95%", ".number"]];
  return el("section.card",
    el("table",
      el("thead", el("tr", headings.map(([name, kind]) => el(`th${kind}`, { scope: "col" }, name)),
        el("th.range", { scope: "col", "aria-label": "Time to reply" }, scale))),
      el("tbody", tools.map(toolRow))),
    el("p.note.dim", "Times run from the call to the tool's reply: the median, and the time within which 95% replied.",
      leftOut > 0 && ` ${count(leftOut)} less busy tools are left out.`));
}

function toolRow({ server, tool, count: calls, outcomes, median_seconds: median, p95_seconds: p95 }) {
  const href = `#${query({ view: "operations", server, tool })}`;
  const timed = median != null;
  const { executed, ...others } = outcomes;
  return el("tr",
    el("th", { scope: "row" }, el("a", { href, "data-focus": href }, tool), " ", el("span.dim", server)),
    el("td.number", count(calls)),
    el("td.mix", el("div.bar", { role: "img", title: inWords(outcomes) }, segments(outcomes)),
      el("small.dim", inWords(others) || "all executed")),
    [median, p95].map((seconds) => el("td.number", timed ? duration(seconds) : "–")),
    el("td.range", el("div.track", timed &&
      el("i", { style: { left: `${place(median)}%`, width: `${place(p95) - place(median)}%` } }))));
}
