// Draws points into a 2D canvas, pixel by pixel. That needs no WebGL, of which a page gets only a few contexts, and
// it leaves a map of which row lies where, so a hover costs the same for any number of points.

import { context2d } from "../../../web/static/dom.js";

/**
 * @import { Positions } from "./motion.js"
 * @typedef {{ order: Uint32Array, levels: Uint8Array, colors: Uint32Array, radius: number, raised: number, page: number,
 *   crossed?: Uint8Array | null }} Look
 *   `radius` and `raised`, the radius of the top level, are in CSS pixels, at most 7. `crossed` rows are drawn as ×.
 */

/** How a row is drawn, and in what order. */
export const FILTERED = 0;
export const DIMMED = 1;
export const USUAL = 2;
export const RAISED = 3;

export const DOT_OPACITY = 0.8;

const LEVELS = 4;
const SHADES = 256;

/**
 * The rows by level and then, in three dimensions, from far to near. Otherwise they are scattered, so that of data
 * sorted by class the last class does not cover the others.
 * @param {Uint8Array} levels
 * @param {Uint8Array | null} nearness
 */
export function drawingOrder(levels, nearness) {
  const rows = levels.length;
  const starts = new Uint32Array(LEVELS * SHADES + 1);
  const bin = (/** @type {number} */ row) => levels[row] * SHADES + (nearness ? nearness[row] : 0);
  for (let row = 0; row < rows; row++) starts[bin(row) + 1]++;
  for (let i = 1; i < starts.length; i++) starts[i] += starts[i - 1];
  /** @type {(a: number, b: number) => number} */
  const divisor = (a, b) => (b ? divisor(b, a % b) : a);
  // Short runs of rows keep the memory reads near each other.
  const run = 1 + Math.floor(rows / 20_000);
  const runs = Math.ceil(rows / run);
  let stride = Math.ceil(runs * 0.618);
  while (divisor(runs, stride) !== 1) stride++;
  const order = new Uint32Array(rows);
  for (let i = 0, at = 0; i < runs; i++, at = (at + stride) % runs) {
    for (let row = at * run; row < Math.min(rows, (at + 1) * run); row++) order[starts[bin(row)]++] = row;
  }
  return order;
}

/**
 * A round dot with a soft edge: each pixel's offset from the middle one, and its opacity out of 256.
 * @param {number} radius
 * @param {number} opacity
 * @param {number} stride
 */
function dotOf(radius, opacity, stride) {
  const reach = Math.ceil(radius - 0.5);
  const dot = [];
  for (let y = -reach; y <= reach; y++) {
    for (let x = -reach; x <= reach; x++) {
      const cover = Math.min(1, radius + 0.5 - Math.hypot(x, y));
      if (cover > 0.12) dot.push(y * stride + x, Math.round(cover * opacity * 256));
    }
  }
  return Int32Array.from(dot);
}

/** An ×, in the form of `dotOf`. */
function crossOf(/** @type {number} */ radius, /** @type {number} */ stride) {
  const reach = Math.round(radius);
  const steps = Array.from({ length: 2 * reach + 1 }, (_, i) => i - reach);
  return Int32Array.from(steps.flatMap((i) => [i * stride + i, 256, i * stride - i, 256]));
}

/** @type {(under: number, over: number, opacity: number) => number} */
const blend = (under, over, opacity) => {
  const rest = 256 - opacity;
  const redBlue = (Math.imul(over & 0xff00ff, opacity) + Math.imul(under & 0xff00ff, rest)) >>> 8;
  const green = (Math.imul(over & 0xff00, opacity) + Math.imul(under & 0xff00, rest)) >>> 8;
  return 0xff000000 | (redBlue & 0xff00ff) | (green & 0xff00);
};

/**
 * The radius of a dot at each level.
 * @param {Look} look
 */
export function radiiOf({ radius, raised }) {
  return [radius * 0.8, radius, radius, raised];
}

/**
 * A row's color, faded if it is out of scope, unselected or far away.
 * @param {Look} look
 * @param {Uint8Array | null} nearness
 * @param {number} row
 */
export function dotColor({ levels, colors, page }, nearness, row) {
  if (levels[row] === FILTERED) return blend(page, 0x808080, 34);
  if (levels[row] === DIMMED) return blend(page, colors[row], 62);
  return nearness ? blend(page, colors[row], Math.min(256, 90 + nearness[row])) : colors[row];
}

export class PointCanvas {
  /** The buffers are wider than the canvas by this much on each side, so that no dot needs clipping. */
  #border = 0;
  #ratio = 1;
  #image = new ImageData(1, 1);
  #rows = new Int32Array(1);

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.context = context2d(canvas, { alpha: false, willReadFrequently: true });
  }

  /**
   * @param {number} width
   * @param {number} height
   */
  resize(width, height) {
    const { canvas } = this.context;
    const ratio = Math.min(2, devicePixelRatio || 1);
    const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
    if (this.#border && canvas.width === across && canvas.height === down) return;
    Object.assign(canvas, { width: across, height: down });
    this.context.scale(ratio, ratio);
    this.#ratio = ratio;
    this.#border = Math.ceil(16 * ratio);
    this.#image = new ImageData(across + 2 * this.#border, down + 2 * this.#border);
    this.#rows = new Int32Array(this.#image.width * this.#image.height);
  }

  /**
   * @param {Positions} positions
   * @param {Look} look
   */
  draw({ x, y, nearness }, look) {
    const { order, levels, page } = look;
    const { width, height } = this.#image;
    const [ratio, border, rows] = [this.#ratio, this.#border, this.#rows];
    const pixels = new Int32Array(this.#image.data.buffer).fill(0xff000000 | page);
    rows.fill(-1);
    const dots = radiiOf(look).map((size) => dotOf(Math.max(0.5, size * ratio), DOT_OPACITY, width));
    const cross = crossOf(Math.min(5, Math.max(2, look.radius)) * ratio, width);
    const edge = border / 2;
    for (let i = 0; i < order.length; i++) {
      const row = order[i];
      const across = x[row] * ratio + border;
      const down = y[row] * ratio + border;
      if (!(across >= edge && across < width - edge && down >= edge && down < height - edge)) continue;
      const middle = (down | 0) * width + (across | 0);
      const level = levels[row];
      const color = dotColor(look, nearness, row);
      if (level !== FILTERED) rows[middle] = row;
      const dot = look.crossed?.[row] ? cross : dots[level];
      for (let k = 0; k < dot.length; k += 2) {
        const at = middle + dot[k];
        pixels[at] = blend(pixels[at], color, dot[k + 1]);
      }
    }
    this.context.putImageData(this.#image, -border, -border);
  }

  /**
   * The row drawn nearest to a point, within `reach` CSS pixels, or -1.
   * @param {number} x
   * @param {number} y
   * @param {number} reach
   */
  rowAt(x, y, reach) {
    const { width, height } = this.#image;
    const [across, down] = [Math.floor(x * this.#ratio) + this.#border, Math.floor(y * this.#ratio) + this.#border];
    const span = Math.ceil(reach * this.#ratio);
    let [found, nearest] = [-1, span * span + 1];
    for (let b = Math.max(0, down - span); b <= Math.min(height - 1, down + span); b++) {
      for (let a = Math.max(0, across - span); a <= Math.min(width - 1, across + span); a++) {
        const distance = (a - across) ** 2 + (b - down) ** 2;
        if (distance < nearest && this.#rows[b * width + a] >= 0)
          [found, nearest] = [this.#rows[b * width + a], distance];
      }
    }
    return this.#border ? found : -1;
  }
}
