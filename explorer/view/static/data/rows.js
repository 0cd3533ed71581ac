// Sets of rows: as lists, as masks, and as state.py sends them.

import { fromBase64, toBase64 } from "../../../web/static/packing.js";

const LONG_LIST = 50_000;

/** @typedef {ArrayLike<number> & Iterable<number>} RowList */

/**
 * @param {number} count
 * @param {(row: number) => unknown} test
 */
export function rowsWhere(count, test) {
  const rows = new Uint32Array(count);
  let found = 0;
  for (let row = 0; row < count; row++) if (test(row)) rows[found++] = row;
  return rows.slice(0, found);
}

/**
 * @param {number} count
 * @param {RowList[]} lists
 */
export function maskOf(count, ...lists) {
  const mask = new Uint8Array(count);
  for (const rows of lists) for (let i = 0; i < rows.length; i++) mask[rows[i]] = 1;
  return mask;
}

/**
 * @param {Iterable<number>} rows
 * @param {(row: number) => number} keyOf
 */
export function grouped(rows, keyOf) {
  /** @type {Map<number, number[]>} */
  const groups = new Map();
  for (const row of rows) groups.get(keyOf(row))?.push(row) ?? groups.set(keyOf(row), [row]);
  return groups;
}

/** @param {number[] | string} wire */
export function rowsFromWire(wire) {
  if (typeof wire !== "string") return wire;
  const bits = fromBase64(wire);
  return rowsWhere(bits.length * 8, (row) => bits[row >> 3] & (1 << (row & 7)));
}

/** @param {RowList} rows */
export function rowsToWire(rows) {
  const list = Array.from(rows);
  if (list.length <= LONG_LIST || list.some((row, i) => row < list[i - 1])) return list;
  const bits = new Uint8Array((list[list.length - 1] >> 3) + 1);
  for (const row of list) bits[row >> 3] |= 1 << (row & 7);
  return toBase64(bits);
}
