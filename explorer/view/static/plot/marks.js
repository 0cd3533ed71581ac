// What is drawn over the points for a clicked row: its ring, and its links to its neighbors.

import { cssOf } from "../data/paint.js";

/** @import { Positions } from "./motion.js" */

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
