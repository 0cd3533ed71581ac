// What is drawn over the points for a clicked row and for a new input: the links to their neighbors, and rings.

import { cssOf } from "../data/paint.js";

/**
 * @param {import("./pane.js").PaneView} view
 * @param {number[]} from Where the links start. NaN for none.
 * @param {number[]} neighbors
 * @param {number} [focus] The row that gets a larger ring.
 */
export function drawNeighbors({ context, positions: { x, y }, colors, theme }, from, neighbors, focus) {
  const placed = [...neighbors, ...(focus === undefined ? [] : [focus])].filter((row) => !Number.isNaN(x[row]));
  context.beginPath();
  for (const row of Number.isNaN(from[0]) ? [] : placed) {
    context.moveTo(from[0], from[1]);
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
