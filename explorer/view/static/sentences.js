// Tokens, marked in the sentences that they came from.

import { h } from "../../web/static/dom.js";

/**
 * The rows of the item that holds this one.
 * @param {Places} places
 * @param {number} row
 */
export function rowsAround({ owners }, row) {
  let [first, end] = [row, row + 1];
  while (owners[first - 1] === owners[row]) first--;
  while (owners[end] === owners[row]) end++;
  return Array.from({ length: end - first }, (_, i) => first + i);
}

/**
 * An item's sentence, with these rising rows of it wrapped. At most `reach` letters stand before and after them.
 * @param {Places} places
 * @param {number[]} rows
 * @param {number} reach
 * @param {(row: number, text: string) => Node} [wrap]
 */
export function marked({ owners, sentences, spans }, rows, reach, wrap = (_, text) => h("mark", {}, text)) {
  if (!sentences || !spans) return [];
  const letters = [...sentences[owners[rows[0]]]];
  const text = (/** @type {number} */ from, /** @type {number} */ to) => letters.slice(from, to).join("");
  let at = Math.max(0, spans[2 * rows[0]] - reach);
  /** @type {(Node | string)[]} */
  const parts = [at > 0 ? "…" : ""];
  for (const row of rows) {
    // A token that is part of a character has none of its own.
    const [start, end] = [spans[2 * row], spans[2 * row + 1]];
    parts.push(text(at, start), wrap(row, text(start, end).replaceAll("\n", "↵") || "·"));
    at = end;
  }
  return [...parts, text(at, at + reach), at + reach < letters.length ? "…" : ""];
}
