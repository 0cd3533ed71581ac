// Rows of the sample table as a CSV file.

import { exact, numberText } from "../format.js";

export const quoted = (/** @type {string} */ text) =>
  /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;

/** @param {string[]} lines */
export function csvText(lines) {
  const text = `${lines.join("\r\n")}\r\n`;
  // Excel needs the mark to read UTF-8, and some other readers trip on it.
  return /[\u0080-\uffff]/.test(text) ? `\ufeff${text}` : text;
}

/** @param {string} text */
function cell(text) {
  // A spreadsheet would run text that starts like a formula. The apostrophe is its own mark for plain text.
  const runs = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^[-+]?\d+(\.\d+)?(e[-+]?\d+)?$/i.test(text);
  return quoted(runs ? `'${text}` : text);
}

/**
 * @param {string} name
 * @param {Column} column
 * @returns {[string, (row: number) => string][]}
 */
function fieldsOf(name, column) {
  if (column.kind === "numbers") {
    const text = (/** @type {number} */ value) => {
      if (Number.isNaN(value)) return "";
      if (column.dates) return numberText(column, value);
      return exact(column, value);
    };
    return [[name, (row) => text(column.values[row])]];
  }
  const from = (/** @type {string[]} */ names) => (/** @type {number} */ row) => cell(names[column.codes[row]] ?? "");
  if (!column.originals) return [[name, from(column.names)]];
  return [
    [name, from(column.originals)],
    [`${name}_name`, from(column.names)],
  ];
}

/**
 * Each row's score and suggestion, named much as in `session.suspects`.
 * @param {Column | undefined} label
 * @param {{ rows: Int32Array, scores: Float32Array, suggested: Int32Array } | null} suspects
 * @returns {ReturnType<typeof fieldsOf>}
 */
function suspectFields(label, suspects) {
  if (!suspects || label?.kind !== "categories") return [];
  const values = new Float32Array(label.codes.length).fill(NaN);
  const codes = new Int32Array(label.codes.length).fill(-1);
  for (const [i, row] of suspects.rows.entries())
    [values[row], codes[row]] = [suspects.scores[i], suspects.suggested[i]];
  const suggestions = fieldsOf("suggested", { ...label, codes });
  suggestions[0][0] = "suggested_label";
  return [...suggestions, ...fieldsOf("suspect_score", { kind: "numbers", values })];
}

/**
 * @param {Scene} scene
 * @param {Iterable<number>} rows
 * @param {Parameters<typeof suspectFields>[1]} suspects
 */
export function csvOf({ catalog: { splits }, table, items }, rows, suspects) {
  const fields = [...table].flatMap(([name, column]) => fieldsOf(name, column));
  const split = splits.length ? fields.splice(fields.map(([name]) => name).indexOf("split"), 1) : [];
  fields.unshift(["row", String], ...split, ["item", (row) => String(items?.[row] ?? row)]);
  fields.push(...suspectFields(table.get("label"), suspects));
  const lines = [fields.map(([name]) => cell(name)).join(",")];
  for (const row of rows) lines.push(fields.map(([, text]) => text(row)).join(","));
  return new Blob([csvText(lines)], { type: "text/csv" });
}
