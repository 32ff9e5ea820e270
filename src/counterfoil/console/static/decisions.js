// What a person can do about one operation or many. Whatever cannot be taken back asks first.

import { post } from "./api.js";
import { $, el, fill, toast } from "./dom.js";
import { OUTCOMES, capital, count } from "./words.js";

export const ACTIONS = {
  lookup: { label: "Look up", key: "l", words: "The destination is asked. No call is sent again." },
  resolve: { label: "Resolve", key: "r", words: "Your reason is kept as the evidence for the outcome." },
  release: {
    label: "Release", key: "e", done: "Released.",
    words: "A repeat is no longer held. If the first call did take effect, it may happen twice.",
  },
  approve: {
    label: "Approve", key: "a", done: "Approved.",
    words: "An approved call runs once, when its caller makes it again within a day of asking.",
  },
  deny: {
    label: "Deny", key: "d", done: "Denied. Nothing was sent.",
    words: "A denied call stays unsent. If its caller makes it again, it will ask again.",
  },
  stop: {
    label: "Stop", key: "s", done: "Stop is recorded.",
    words: "A call stops for everyone who waits on it. What the tool has done is not undone.",
  },
  correct: {
    label: "Correct", key: "c",
    words: "The earlier finding stays in the evidence, beside yours. A repeat that ran meanwhile is not undone.",
  },
  same_destination: {
    label: "Same destination", title: "Is it still the same destination?", done: "It is the same destination.",
    words: "Every key and hold from before then counts there, not only this call's.",
  },
  new_destination: {
    label: "New destination", title: "Is it a new destination?", done: "It is a new destination.",
    words: "No key or hold from before counts there. If it is the same place after all, repeats will happen twice.",
  },
};

const dialog = $("#decision");
const form = dialog.querySelector("form");

export async function send(operation, action, finding = {}) {
  const latest = await post(`operations/${operation.id}/decisions`, { action, seen: operation.outcome, ...finding });
  const said = action === "lookup" && latest.evidence.findLast((entry) => entry.lane === "destination");
  const sentences = [ACTIONS[action].done ?? `${OUTCOMES[latest.outcome]}.`, said && `${capital(said.text)}.`, latest.outlook];
  toast(sentences.filter(Boolean).join(" "));
  return latest;
}

export function askAboutOne(operation, action, onDone) {
  const { tool, server, principal, arguments: given } = operation;
  ask([operation], action, {
    title: ACTIONS[action].title ?? `${ACTIONS[action].label} this call?`,
    about: [el("b", tool), ` on ${server}, for ${principal}\n`, given],
    warnings: operation.warnings[action],
    carryOut: async (finding) => onDone(await send(operation, action, finding)),
  });
}

/** `passedOver` counts the selected operations that this action does not apply to. */
export function askAboutMany(rows, action, passedOver, onDone) {
  const warnings = tally(rows.flatMap((row) => row.warnings[action])).map(([words, n]) => `For ${count(n)} of them: ${words}`);
  const cut = action === "approve" && rows.filter((row) => row.gist.endsWith("...")).length;
  if (cut) warnings.push(`For ${count(cut)} of them, only the start of the arguments is shown here.`);
  if (passedOver) warnings.push(`It does not apply to ${count(passedOver)} more that you selected.`);
  const seen = Object.fromEntries(rows.map((row) => [row.id, row.outcome]));
  ask(rows, action, {
    title: ACTIONS[action].title ?? `${ACTIONS[action].label} ${count(rows.length)} ${rows.length === 1 ? "call" : "calls"}?`,
    about: rows.map((row) => el("span", el("b", row.tool), ` on ${row.server}, for ${row.principal}: ${row.gist}`)),
    warnings,
    async carryOut(finding) {
      const result = await post("decisions", { action, seen, ...finding });
      onDone(result);
      const reasons = Object.values(result.left);
      const outcomes = tally(result.operations.map((row) => OUTCOMES[row.outcome].toLowerCase()));
      const done = `Done for ${count(rows.length - reasons.length)} of ${count(rows.length)}.`;
      if (reasons.length) throw Object.assign(new Error([done, ...new Set(reasons)].join("\n")), { final: true });
      const learned = ["lookup", "resolve", "correct"].includes(action);
      toast(`${done} ${learned ? `Now ${outcomes.map(([name, n]) => `${count(n)} ${name}`).join(", ")}.` : ACTIONS[action].done}`);
    },
  });
}

const tally = (values) => [...Map.groupBy(values, (value) => value)].map(([value, same]) => [value, same.length]);

/** The decision is for the operations as the dialog shows them, whatever the page shows by then. */
function ask(operations, action, { title, about, warnings, carryOut }) {
  const finds = action === "resolve" || action === "correct";
  const counts = operations.length > 1 && action !== "lookup";
  form.reset();
  form.ariaBusy = "false";
  fill($("#decision-title"), title);
  fill($("#decision-about"), about).scrollTop = 0;
  fill($("#decision-words"), ACTIONS[action].words);
  fill($("#decision-warnings"), warnings.map((words) => el("li", words)));
  fill($("#decision-confirm"), ACTIONS[action].label).hidden = false;
  fill($("#decision-cancel"), "Cancel");
  fill($("#decision-error"));
  $("#finding").hidden = $("#finding").disabled = !finds;
  for (const choice of form.elements.outcome) {
    choice.disabled = action === "correct" && operations.every(({ outcome }) => outcome === choice.value);
  }
  $("#counting").hidden = $("#counting").disabled = !counts;
  fill($("#counting b"), operations.length);
  $("#counting input").pattern = operations.length;

  const submit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true" || $("#decision-confirm").hidden) return;
    form.ariaBusy = "true";
    const error = await carryOut(Object.fromEntries(new FormData(form))).then(() => null, (error) => error);
    // While a slow answer was on its way, the person may have left, or opened another question.
    if (form.onsubmit !== submit || !dialog.open) return error && toast(error.message);
    form.ariaBusy = "false";
    if (!error) return dialog.close();
    fill($("#decision-error"), error.message);
    $("#decision-confirm").hidden = Boolean(error.final);
    if (error.final) fill($("#decision-cancel"), "Close").focus();
  };
  form.onsubmit = submit;
  dialog.showModal();
  // A warning is to be read, so a quick Enter must not confirm past it.
  $(finds ? "#finding input:enabled" : counts ? "#counting input" : warnings.length ? "#decision-cancel" : "#decision-confirm").focus();
}

$("#decision-cancel").addEventListener("click", () => dialog.close());
// After Back, the page behind the dialog would show another operation than the dialog's.
addEventListener("popstate", () => dialog.close());
