// What is drawn over the points: class names, and a row's links to its neighbors.

import { cssOf } from "../data/paint.js";
import { FILTERED } from "./points.js";

/** @import { Positions } from "./motion.js" */

const CELL = 40;
const MOST_NAMES = 24;
const SAMPLED = 6000;
const LEAST_PURITY = 0.6;
const LEAST_SHARE = 0.2;

/**
 * Name each class where it is densest, if that place is mostly its own and holds much of it.
 * No reader then depends on telling colors apart.
 * @param {CanvasRenderingContext2D} context
 * @param {Categories} column
 * @param {Positions} positions
 * @param {{ order: Uint32Array, levels: Uint8Array, width: number, height: number, theme: Theme }} view
 */
export function drawNames(context, { names, codes }, { x, y }, { order, levels, width, height, theme }) {
  const across = Math.ceil(width / CELL) + 2;
  const cells = across * (Math.ceil(height / CELL) + 2);
  /** @type {Map<number, Float32Array>} For each class and cell: its rows, and the sums of their x and y. */
  const sums = new Map();
  const all = new Float32Array(cells);
  for (let i = 0; i < order.length; i += Math.ceil(order.length / SAMPLED)) {
    const row = order[i];
    if (levels[row] === FILTERED || !(x[row] >= 0 && x[row] < width && y[row] >= 0 && y[row] < height)) continue;
    const own = sums.get(codes[row]) ?? new Float32Array(3 * cells);
    if (sums.set(codes[row], own).size > MOST_NAMES) return;
    const cell = (Math.floor(y[row] / CELL) + 1) * across + Math.floor(x[row] / CELL) + 1;
    own[cell]++;
    own[cells + cell] += x[row];
    own[2 * cells + cell] += y[row];
    all[cell]++;
  }
  const block = [-1, 0, 1].flatMap((down) => [-1, 0, 1].map((right) => down * across + right));
  /** @type {(values: Float32Array, cell: number) => number} */
  const near = (values, cell) => block.reduce((sum, offset) => sum + values[cell + offset], 0);
  Object.assign(context, { font: `600 13px ${theme.font}`, textAlign: "center", textBaseline: "middle" });
  /** @type {{ x: number, y: number, half: number }[]} */
  const written = [];
  for (const [code, own] of sums.size > 1 ? sums : []) {
    let [best, most] = [-1, 4];
    for (let cell = 0; cell < cells; cell++) {
      if (own[cell] > LEAST_PURITY * all[cell] && near(own, cell) > most) [best, most] = [cell, near(own, cell)];
    }
    if (code < 0 || best < 0 || most < LEAST_SHARE * own.subarray(0, cells).reduce((a, b) => a + b)) continue;
    const text = names[code].length > 18 ? `${names[code].slice(0, 17)}…` : names[code];
    const half = context.measureText(text).width / 2 + 6;
    const middle = Math.min(width - half, Math.max(half, near(own, cells + best) / most));
    const spot = { x: Math.round(middle), y: Math.round(near(own, 2 * cells + best) / most), half };
    if (written.some((other) => Math.abs(other.x - spot.x) < other.half + half && Math.abs(other.y - spot.y) < 20))
      continue;
    written.push(spot);
    context.beginPath();
    context.roundRect(spot.x - half, spot.y - 9, 2 * half, 18, 9);
    Object.assign(context, { globalAlpha: 0.82, fillStyle: theme.page }).fill();
    Object.assign(context, { globalAlpha: 1, fillStyle: theme.ink }).fillText(text, spot.x, spot.y + 0.5);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} focus
 * @param {number[]} neighbors
 * @param {Positions} positions
 * @param {{ colors: Uint32Array, theme: Theme }} look
 */
export function drawNeighbors(context, focus, neighbors, { x, y }, { colors, theme }) {
  const placed = [...neighbors, focus].filter((row) => !Number.isNaN(x[row]));
  context.beginPath();
  for (const row of Number.isNaN(x[focus]) ? [] : placed) {
    context.moveTo(x[focus], y[focus]);
    context.lineTo(x[row], y[row]);
  }
  Object.assign(context, { strokeStyle: theme.ink, lineWidth: 1, globalAlpha: 0.55 }).stroke();
  context.globalAlpha = 1;
  for (const row of placed) {
    context.beginPath();
    context.arc(x[row], y[row], row === focus ? 6.5 : 4, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: cssOf(colors[row]), lineWidth: row === focus ? 2.5 : 1.25 }).fill();
    context.stroke();
  }
}
