// What each way of choosing rows does to the state.

import { maskOf, rowsWhere } from "./rows.js";

/** @import { RowList } from "./rows.js" */

/**
 * Select the rows in the scope that pass `test`.
 * @param {Context} context
 * @param {(row: number) => unknown} test
 * @param {{ add?: boolean, panel?: string }} [how]
 */
export function selectWhere({ host, scene }, test, { add = false, panel = "selection" } = {}) {
  const { passing } = scene();
  const kept = maskOf(host.catalog.rows, add ? host.state.selection : []);
  const selection = rowsWhere(host.catalog.rows, (row) => kept[row] || ((!passing || passing[row]) && test(row)));
  host.set({ selection, focus: null, panel });
}

/**
 * A click on a point selects it and opens it in the Item tab. With Shift, it joins or leaves the selection.
 * @param {Context} context
 * @param {number} row
 * @param {boolean} add
 */
export function clickRow(context, row, add) {
  const { host } = context;
  const panel = host.state.panel === "history" ? "history" : "neighbors";
  if (!add) return host.set({ selection: [row], focus: row, panel });
  const chosen = maskOf(host.catalog.rows, host.state.selection);
  chosen[row] ^= 1;
  host.set({ selection: rowsWhere(chosen.length, (each) => chosen[each]), focus: null, panel: "selection" });
}

/** @type {(context: Context, row: number) => void} */
export function openRow({ host, hover }, row) {
  hover(-1);
  host.set({ focus: row, panel: "neighbors" });
}

/** @param {Context} context */
export function clearSelection({ host }) {
  const { panel } = host.state;
  host.set({ selection: [], focus: null, panel: panel === "neighbors" ? "selection" : panel });
}

/**
 * The selected rows and the others, both in order, of those in the scope that are not excluded.
 * @param {Scene} scene
 */
export function selectedAndRest({ catalog: { rows }, selected, counted }) {
  const chosen = maskOf(rows, selected);
  return [1, 0].map((side) => rowsWhere(rows, (row) => chosen[row] === side && counted?.[row] !== 0));
}

/**
 * A name that the same rows always get, so that their layouts are found again.
 * @param {RowList} rows
 */
export function nameOfRows(rows) {
  let [a, b] = [0x811c9dc5, 0x9e3779b9];
  for (const row of Uint32Array.from(rows).sort()) {
    a = Math.imul(a ^ row, 0x01000193);
    b = Math.imul((b >>> 15) ^ b ^ row, 0x2c1b3c6d);
  }
  return `${rows.length}-${(a >>> 0).toString(36)}-${(b >>> 0).toString(36)}`;
}
