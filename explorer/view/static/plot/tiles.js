// Turns points into their thumbnails once there is room.

import { cssOf } from "../data/paint.js";
import { DIMMED, FILTERED } from "./points.js";

/**
 * @import { Positions } from "./motion.js"
 * @import { PaneView } from "./pane.js"
 * @typedef {{ rows: number[], width: number, height: number }} Tiling
 */

export const NO_TILES = { rows: [], width: 0, height: 0 };
export const DIMMED_OPACITY = 0.3;
const LEAST_ZOOM = 1.8;
const MOST_CROWDED = 3;

/**
 * The rows that get a tile: the topmost first, and none that would cover another.
 * @param {PaneView} view
 * @returns {Tiling}
 */
export function chooseTiles({ thumbnails, positions: { x, y, inside }, order, levels, camera, width, height }) {
  const size = thumbnails.tileSize;
  if (!size || camera.zoom < LEAST_ZOOM) return NO_TILES;
  const side = Math.max(26, Math.min(56, 0.42 * Math.sqrt((width * height) / Math.max(1, inside))));
  const perPixel = side / Math.max(size.width, size.height);
  const [wide, tall] = [size.width, size.height].map((pixels) => Math.max(8, Math.round(pixels * perPixel)));
  if (inside * side * side > MOST_CROWDED * width * height) return NO_TILES;
  const [stepX, stepY] = [wide + 4, tall + 4];
  const across = Math.ceil(width / stepX) + 2;
  const taken = new Int32Array(across * (Math.ceil(height / stepY) + 2)).fill(-1);
  const around = [-1, 0, 1].flatMap((down) => [-1, 0, 1].map((right) => down * across + right));
  const rows = [];
  for (let i = order.length - 1; i >= 0 && levels[order[i]] !== FILTERED; i--) {
    const row = order[i];
    if (!(x[row] >= 0 && x[row] < width && y[row] >= 0 && y[row] < height)) continue;
    const cell = (Math.floor(y[row] / stepY) + 1) * across + Math.floor(x[row] / stepX) + 1;
    const covers = (/** @type {number} */ offset) => {
      const other = taken[cell + offset];
      return other >= 0 && Math.abs(x[other] - x[row]) < stepX && Math.abs(y[other] - y[row]) < stepY;
    };
    if (around.some(covers)) continue;
    taken[cell] = row;
    rows.push(row);
  }
  return { rows, width: wide, height: tall };
}

/**
 * Draw the tiles that are cut, each framed in its point's color, and return those.
 * @param {PaneView} view
 * @param {Tiling} tiling
 * @returns {Tiling}
 */
export function drawTiles({ context, thumbnails, positions: { x, y }, levels, colors }, { rows, width, height }) {
  context.imageSmoothingEnabled = width * context.getTransform().a < 2 * (thumbnails.tileSize?.width ?? 0);
  const drawn = rows.filter((row) => {
    const tile = thumbnails.tile(row);
    if (!tile) return false;
    const [left, top] = [Math.round(x[row] - width / 2), Math.round(y[row] - height / 2)];
    context.globalAlpha = levels[row] === DIMMED ? DIMMED_OPACITY : 1;
    context.fillStyle = cssOf(colors[row]);
    context.fillRect(left - 2, top - 2, width + 4, height + 4);
    context.drawImage(tile, left, top, width, height);
    return true;
  });
  context.globalAlpha = 1;
  return { rows: drawn, width, height };
}

/**
 * @param {Tiling} tiling
 * @param {Positions} positions
 * @param {number} across
 * @param {number} down
 */
export function tileAt({ rows, width, height }, { x, y }, across, down) {
  return rows.find((row) => Math.abs(x[row] - across) <= width / 2 && Math.abs(y[row] - down) <= height / 2) ?? -1;
}
