// What a person can do about an operation. Whatever cannot be taken back asks first.

import { post } from "./api.js";
import { $, fill, toast } from "./dom.js";
import { OUTCOMES, capital } from "./words.js";

export const ACTIONS = {
  lookup: { label: "Look up", key: "l" },
  resolve: {
    label: "Resolve", key: "r", title: "Resolve this operation",
    words: "Your reason is kept as the evidence for the outcome.",
  },
  release: {
    label: "Release", key: "e", title: "Let the same call run again?",
    words: "If the first call did take effect, it will happen twice.",
    done: "Released. The same call will run when it is next made.",
  },
  approve: {
    label: "Approve", key: "a", title: "Approve this call?",
    words: "It will run once, when the caller makes it again within a day of asking.",
    done: "Approved. The call will run when it is next made.",
  },
  deny: {
    label: "Deny", key: "d", title: "Deny this call?",
    words: "It stays unsent. If the caller makes it again, it will ask again.",
    done: "Denied. Nothing was sent.",
  },
  stop: {
    label: "Stop", key: "s", title: "Stop this call?",
    words: "It stops for everyone who waits on it. What the tool has done is not undone.",
    done: "Stop is recorded.",
  },
};

const dialog = $("#decision");
const form = dialog.querySelector("form");

export async function send(operation, action, finding = {}) {
  const decision = { action, seen: operation.outcome, ...finding };
  const latest = await post(`operations/${operation.id}/decisions`, decision);
  const said = latest.evidence.findLast((entry) => entry.lane === "destination");
  toast(ACTIONS[action].done ?? `${OUTCOMES[latest.outcome]}. ${said ? `${capital(said.text)}.` : ""}`);
  return latest;
}

/** The decision is for the operation as it was shown, whatever the page shows by then. */
export function ask(operation, action, onDone) {
  const { title, words, label } = ACTIONS[action];
  form.reset();
  fill($("#decision-title"), title);
  fill($("#decision-about"), `${operation.tool} ${operation.arguments ?? ""}`);
  fill($("#decision-words"), words);
  fill($("#decision-confirm"), label);
  fill($("#decision-error"));
  $("#finding").hidden = $("#finding").disabled = action !== "resolve";
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    try {
      const latest = await send(operation, action, Object.fromEntries(new FormData(form)));
      dialog.close();
      onDone(latest);
    } catch (error) {
      fill($("#decision-error"), error.message);
    } finally {
      form.ariaBusy = "false";
    }
  };
  dialog.showModal();
  $(action === "resolve" ? "#finding input" : "#decision-confirm").focus();
}

$("#decision-cancel").addEventListener("click", () => dialog.close());
