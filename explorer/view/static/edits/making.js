// Making an edit, wherever it is then stored.

import { rowsFromWire, rowsToWire } from "../data/rows.js";

/** @import { RowList } from "../data/rows.js" */

let latest = 0;

/** Ids sort by time, and differ between tabs. */
function newId() {
  latest = Math.max(Date.now(), latest + 1);
  return `${latest.toString(36).padStart(9, "0")}-${Math.random().toString(36).slice(2, 8)}`;
}

/** When a step was made. */
export const timeOf = (/** @type {EditStep} */ { id }) => Number.parseInt(id, 36);

/**
 * Returns the step's id.
 * @param {Host} host
 * @param {EditStep["action"]} action
 * @param {RowList} rows
 * @param {Pick<EditStep, "value" | "replace" | "of">} [more]
 */
export function edit(host, action, rows, more) {
  const step = { id: newId(), action, rows: rowsToWire(rows), ...more };
  host.edits.add(step);
  host.changed();
  return step.id;
}

/** @type {(host: Host, steps: EditStep[]) => void} Undos among the steps are skipped. */
export function editAgain(host, steps) {
  for (const { action, rows, value, replace } of steps) {
    if (action !== "undo") edit(host, action, rowsFromWire(rows), { value, replace });
  }
}

/** @param {Host} host */
export function undo(host) {
  const last = host.edits.last();
  if (last) edit(host, "undo", [], { of: last.id });
}
