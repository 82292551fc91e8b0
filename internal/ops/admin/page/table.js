// Makes tables that a click on a heading sorts.

import { html } from "./dom.js";
import { count, duration, plural } from "./format.js";

/** @typedef {string | Element | [number, string | Element]} Cell what to show, after the number to sort by if there is one */

/** @type {Map<string, {column: number, sign: number}>} by table */
const orders = new Map();

/** @type {(name: string, column: number, numeric: boolean) => void} */
export function sortBy(name, column, numeric) {
  const order = orders.get(name);
  orders.set(name, { column, sign: order?.column === column ? -order.sign : numeric ? -1 : 1 });
}

/** @type {(a: Cell, b: Cell) => number} */
function compare(a, b) {
  const text = (/** @type {Cell} */ cell) => (cell instanceof Element ? (cell.textContent ?? "") : String(cell));
  return Array.isArray(a) && Array.isArray(b) ? a[0] - b[0] : text(a).localeCompare(text(b));
}

/**
 * A heading that starts with # is over numbers. An empty one is over buttons, and such a table must have a key for each row.
 * @type {(name: string, headings: string[], rows: Cell[][], ifEmpty: string, keys?: string[]) => Element}
 */
export function table(name, headings, rows, ifEmpty, keys) {
  if (rows.length === 0) return html("p", { class: "quiet" }, ifEmpty);
  const order = orders.get(name);
  const sorted = order && order.column < headings.length ? rows.toSorted((a, b) => order.sign * compare(a[order.column], b[order.column])) : rows;
  const labels = headings.map((text) => text.replace("#", ""));
  const kinds = headings.map((text) => (text.startsWith("#") ? "number" : "text"));
  const direction = (/** @type {number} */ i) => (order?.column !== i ? "none" : order.sign > 0 ? "ascending" : "descending");
  return html("table", {},
    html("thead", {}, html("tr", {}, ...labels.map((label, i) =>
      html("th", { class: kinds[i], "aria-sort": direction(i) }, label && html("button", { "data-table": name, "data-column": i, "data-kind": kinds[i] }, label))))),
    html("tbody", {}, ...sorted.map((row) => html("tr", keys ? { "data-key": keys[rows.indexOf(row)] } : {}, ...row.map((cell, i) =>
      html("td", { class: kinds[i], "data-label": labels[i] }, Array.isArray(cell) ? cell[1] : cell))))));
}

/** @type {(n: number, noun: string) => Element[]} */
export const more = (n, noun) => (n > 0 ? [html("span", { class: "more warn" }, `Not shown: ${plural(n, `more ${noun}`)}. mongoroute requests lists them all.`)] : []);

/** @type {(n: number) => Cell} */
export const counted = (n) => [n, count(n)];

/** @type {(n: number, kind: string) => Cell} */
export const flagged = (n, kind) => [n, html("span", { class: n > 0 ? kind : "quiet" }, count(n))];

/** @type {(seconds: number | undefined) => Cell} */
export const timed = (seconds) => [seconds ?? -1, duration(seconds)];

/** @type {(text: string) => Element} */
export const quiet = (text) => html("span", { class: "quiet" }, text);
