// Rows of the sample table as a CSV file.

import { numberText } from "../format.js";

/** @param {string} text */
function cell(text) {
  // A spreadsheet would run text that starts like a formula. The apostrophe is its own mark for plain text.
  const runs = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^[-+]?\d+(\.\d+)?(e[-+]?\d+)?$/i.test(text);
  const safe = runs ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/**
 * The fewest digits that read back as the same float32.
 * @param {number} value
 */
function single(value) {
  for (let digits = 6; digits < 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return rounded;
  }
  return Number(value.toPrecision(9));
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
      return String(column.values instanceof Float32Array ? single(value) : value);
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
 * @param {Scene} scene
 * @param {Iterable<number>} rows
 */
export function csvOf({ table, items }, rows) {
  const fields = [...table].flatMap(([name, column]) => fieldsOf(name, column));
  const lines = [["row", "item", ...fields.map(([name]) => cell(name))].join(",")];
  for (const row of rows) lines.push([row, items?.[row] ?? row, ...fields.map(([, text]) => text(row))].join(","));
  const text = `${lines.join("\r\n")}\r\n`;
  // Excel needs the mark to read UTF-8, and some other readers trip on it.
  return new Blob([/[\u0080-\uffff]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
}
