// Builds the page from nodes. No text is ever parsed as markup, and the CSP would refuse it.

export const $ = (selector) => document.querySelector(selector);

// Controls, and characters that hide or reorder text, could disguise what a person approves.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const spelledOut = (text) => text.replace(UNSEEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

/** `el("a.row.open", {href}, ...children)`. A child that is null or false is left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name === "style") Object.assign(node.style, value);
      else if (name === "onclick") node.addEventListener("click", value);
      else if (value !== undefined) node.setAttribute(name, value);
    }
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false);
  node.replaceChildren(...kept.map((c) => (c instanceof Node ? c : spelledOut(String(c)))));
  return node;
}

/** Fills a node anew, and leaves the focus on the element with the same `data-focus`. */
export function refill(node, ...children) {
  const inside = node.contains(document.activeElement);
  const name = document.activeElement?.dataset.focus;
  fill(node, children);
  const again = [...node.querySelectorAll("[data-focus]")].find((e) => e.dataset.focus === name);
  if (inside) (again ?? node).focus({ preventScroll: true });
}

let toastTimer;
export function toast(text) {
  fill($("#toast"), el("span", text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill($("#toast")), 6000);
}

export const toastError = (error) => toast(error.message);

/** A screen reader would read a live region out again each time that it is filled. */
export function say(node, text) {
  if (node.textContent !== text) fill(node, text);
}
