// The rows that match one set of filters: loaded a page at a time, and all kept fresh.

import { get } from "./api.js";

export const PAGE = 50;
// A longer list is refreshed in turns, so that an open page never keeps the ledger busy.
const OLDER_PAGES_A_TURN = 3;

export class Listing {
  rows = [];
  /** Where the next older page begins, or null at the end of the ledger. */
  before = null;
  loaded = false;
  /** More has come than one page can bridge, while the rows are kept. */
  behind = false;
  #loading = null;
  #keepsRows = false;
  #nextTurn = null;
  #dropped = false;

  constructor(filters, onChange) {
    Object.assign(this, { filters, onChange });
  }

  get loading() {
    return this.#loading !== null;
  }

  /** Other filters have taken over. What is still under way ends unseen. */
  drop() {
    this.#dropped = true;
    this.onChange = () => {};
  }

  /** Rows that a person has paged back to, or ticked, are not pushed out by newer ones. */
  keepRows() {
    this.#keepsRows = true;
  }

  async loadUpTo(wanted) {
    while (this.#loading) await this.#loading;
    this.#loading = this.#load(wanted).finally(() => {
      this.#loading = null;
      this.onChange();
    });
    return this.#loading;
  }

  /** The server looks at one stretch of the ledger at a time, so a page may take many requests. */
  async #load(wanted) {
    while (!this.#dropped && (!this.loaded || (this.before && this.rows.length < wanted))) {
      const page = await this.#page(this.before);
      if (this.loaded) this.keepRows();
      this.#merge(this.before, page);
    }
  }

  async refresh() {
    if (this.loading || !this.loaded) return;
    const newest = await this.#page(null);
    if (this.loading) return;
    if (!this.#keepsRows) [this.rows, this.before] = [[], newest.before];
    this.behind = newest.operations.length === PAGE && newest.before > this.rows[0]?.id;
    if (!this.behind) this.#merge(null, newest);
    this.#nextTurn ??= this.behind ? `${this.rows[0].id}~` : this.#after(newest);
    for (let turn = 0; turn < OLDER_PAGES_A_TURN && this.#nextTurn && !this.#dropped; turn++) {
      const page = await this.#page(this.#nextTurn);
      if (this.loading) return;
      this.#merge(this.#nextTurn, page);
      this.#nextTurn = this.#after(page);
    }
  }

  /** An operation that was read or decided on is newer than its row. */
  update(operation) {
    const { attention, outcome } = this.filters;
    const wanted = attention === "any" ? operation.reason : !attention || attention === operation.reason;
    const stays = wanted && (!outcome || outcome === operation.outcome);
    this.rows = this.rows.flatMap((row) => (row.id !== operation.id ? row : stays ? operation : []));
  }

  #page(before) {
    return get("operations", { ...this.filters, before });
  }

  /** A page is the whole truth about the ids from `page.before` up to `from`. */
  #merge(from, { operations, before }) {
    const newer = from ? this.rows.filter((row) => row.id >= from) : [];
    const older = before ? this.rows.filter((row) => row.id < before) : [];
    this.rows = [...newer, ...operations, ...older];
    if (!this.loaded || !before || before < this.before) this.before = before;
    this.loaded = true;
    this.onChange();
  }

  /** Where the loaded rows go on after this page. A search skips the empty stretches between. */
  #after({ operations, before }) {
    const next = before && this.rows.find((row) => row.id < before);
    if (!next) return null;
    return operations.length === PAGE ? before : `${next.id}~`;
  }
}
