// The edits file, byte for byte as edits/csv_format.py writes it. One test holds the two equal.

import { csvText, quoted } from "../data/csv.js";

/** @import { Decisions } from "./decisions.js" */

const TEXTS = ["split", "path", "id", "value", "value_name", "original_label", "original_name"];
/** What Python takes for white space, which is not quite what `\s` is here. */
const SPACE = "\\t-\\r\\x1c- \\x85\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000";
const MARKED_START = new RegExp(`^[${SPACE}=+\\-@'#]`);
const MARKED_WORD = /^(true|false|wahr|falsch|vrai|faux|na|n\/a|<na>|nan|null|none|inf|infinity)$/iu;
const PART_OF_NUMBER_OR_DATE = /^(e|t|z|[ap]m?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})$/i;
const SHORT_NUMBER = /^(0|[1-9]\d{0,8})$/;

/** As Python's `strip`. */
export const stripped = (/** @type {string} */ text) => text.replace(new RegExp(`^[${SPACE}]+|[${SPACE}]+$`, "g"), "");

/** An apostrophe goes before what a spreadsheet would run, or take for a number or a date. */
function textCell(/** @type {string} */ text) {
  const words = text.match(/[A-Za-z]+/g) ?? [];
  const likeNumber =
    /\d/.test(text) && !SHORT_NUMBER.test(text) && words.every((word) => PART_OF_NUMBER_OR_DATE.test(word));
  const marked = likeNumber || MARKED_START.test(text) || MARKED_WORD.test(text.replace(/[İı]/g, "i"));
  return quoted(marked ? `'${text}` : text);
}

/**
 * @param {EditsFile} file
 * @param {StoredEdits} stored
 * @param {Decisions} decisions
 * @param {{ columns: [string, Column][], items: Float64Array | null }} samples Before any edit.
 */
export function editsCsv(file, { classValues }, decisions, { columns, items }) {
  const table = new Map(columns);
  const codeOf = (/** @type {string} */ name, /** @type {number} */ row) => {
    const column = table.get(name);
    return column?.kind === "categories" && !column.members ? column.codes[row] : -1;
  };
  const names = new Map(classValues.map((value, code) => [value, file.classNames[code] ?? ""]));
  const checked = [...file.splits, ...file.lines].filter((line) => line.data_check);
  const checks = new Map(checked.map((line) => [line.split, line.data_check]));

  const lines = [...decisions.values()].map(({ row, action, value, line = -1, stored }) => {
    if (stored) return file.lines[line];
    const original = classValues[codeOf("label", row)] ?? "";
    return {
      ...file.lines[line],
      ...file.splits[file.splits.length > 1 ? codeOf("split", row) : 0],
      item: String(items?.[row] ?? row),
      path: file.paths?.[row] ?? "",
      id: file.ids?.[row] ?? "",
      action,
      value,
      value_name: action === "relabel" ? (names.get(value) ?? "") : "",
      original_label: original,
      original_name: names.get(original) ?? "",
      fingerprint: file.fingerprints ? file.kind + file.fingerprints[row].toString(16).padStart(8, "0") : "",
      version: file.version,
    };
  });
  const texts = lines.map((/** @type {Record<string, string>} */ line) => {
    const cells = new Map([...Object.entries(line), ["data_check", checks.get(line.split) ?? ""]]);
    checks.delete(line.split);
    return file.header.map((name) => (TEXTS.includes(name) ? textCell : quoted)(cells.get(name) ?? ""));
  });
  return csvText([file.header.map(quoted), ...texts].map((cells) => cells.join(","))).replace(/\p{Surrogate}/gu, "?");
}
