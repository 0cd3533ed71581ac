// Cuts the filter box's text into terms. filter_terms.py reads them in the same way.

/**
 * @typedef {{ text: string, quoted: boolean }} Value
 * @typedef {{ text: string, not: boolean, column: string | null, operator: string, values: Value[] }} Term
 */

const CLOSED = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'(?![^\s,:=<>!])`;
const VALUE = String.raw`${CLOSED}|"[^]*|[^\s,]+`;
// A list goes on after a comma and a space, unless another term starts there.
const COMMA = String.raw`\s*,(?:\s+(?=\S)(?![^\s":=<>!,]+\s*[:=<>!]))?`;
const NAMED = String.raw`(${CLOSED}|[^\s":=<>!]+)\s*(<=|>=|!=|==|[:=<>])\s*((?:${COMMA}|${VALUE})*)`;
const TERM = new RegExp(String.raw`(-(?=\S))?(?:${NAMED}|(${CLOSED}|"[^]*|\S+))`, "g");

/**
 * @param {string} text
 * @returns {Value}
 */
function valueFrom(text) {
  if (text.startsWith('"')) return { text: text.replace(/^"|\\(.)|"$/g, "$1"), quoted: true };
  return /^'.*'$/s.test(text) ? { text: text.slice(1, -1), quoted: true } : { text, quoted: false };
}

/** A value as it must be typed. */
export function written(/** @type {string} */ text) {
  return /^\w[\w.+-]*$|^[-.][\d.][\d.e+-]*$/.test(text) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`;
}

/**
 * @param {string} filter
 * @returns {Term[]}
 */
export function termsOf(filter) {
  return [...filter.matchAll(TERM)].map(([text, not, column, operator = ":", list, word]) => ({
    text: text.trim(),
    not: Boolean(not) !== (operator === "!="),
    column: word === undefined ? valueFrom(column).text : null,
    operator: operator === "!=" || operator === "==" ? "=" : operator,
    values: (word === undefined ? (list.match(new RegExp(VALUE, "g")) ?? []) : [word]).map(valueFrom),
  }));
}
