// Making an edit, wherever it is then stored.

import { rowsToWire } from "../data/rows.js";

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

/** @param {Host} host */
export function undo(host) {
  const last = host.edits.last();
  if (last) edit(host, "undo", [], { of: last.id });
}
