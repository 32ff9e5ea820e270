// What is shown lives in the address's fragment, so Back, reload and new tabs all work.

import { query } from "./api.js";

export const route = () => ({
  view: "attention",
  ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))),
});

export const linkTo = (changes) => `#${query({ ...route(), ...changes })}`;

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(changes));
  dispatchEvent(new Event("hashchange"));
}
