// Where each point is on the screen: between two layouts, as the camera sees it.

export const HOME = { x: 0, y: 0, zoom: 1, yaw: 0.5, pitch: 0.35 };
export const LEFT_OUT = 65535;
const MIDDLE = 32767;
const MARGIN = 26;

/**
 * A layout's axes, and how far it reaches: along the first two, or from its middle in three dimensions.
 * @typedef {{ x: Uint16Array, y: Uint16Array, z: Uint16Array | null, wide: number, tall: number, drawn: number }} Axes
 */
/** @typedef {{ camera: Camera, width: number, height: number }} Framing A pane's camera, and its size in CSS pixels. */

/** @type {WeakMap<GridLayout, Axes>} */
const knownAxes = new WeakMap();

/** @param {GridLayout} layout */
export function axesOf(layout) {
  const known = knownAxes.get(layout);
  if (known) return known;
  const rows = layout.grid.length / layout.dimensions;
  const axis = (/** @type {number} */ i) => layout.grid.subarray(i * rows, (i + 1) * rows);
  const [x, y, z] = [axis(0), axis(1), layout.dimensions === 3 ? axis(2) : null];
  let [wide, tall, drawn] = [1, 1, 0];
  for (let row = 0; row < rows; row++) {
    if (x[row] === LEFT_OUT) continue;
    const a = x[row] - MIDDLE;
    const b = y[row] - MIDDLE;
    const c = z ? z[row] - MIDDLE : 0;
    wide = Math.max(wide, z ? a * a + b * b + c * c : a * a);
    tall = Math.max(tall, z ? wide : b * b);
    drawn++;
  }
  const axes = { x, y, z, wide: Math.sqrt(wide), tall: Math.sqrt(tall), drawn };
  knownAxes.set(layout, axes);
  return axes;
}

/** @type {(a: number, b: number, share: number) => number} */
const mix = (a, b, share) => a + (b - a) * share;

/**
 * The axes part of the way from one layout to another, which is where a morph that cuts another short begins.
 * @param {Axes} from
 * @param {Axes} to
 * @param {number} share
 * @returns {Axes}
 */
export function between(from, to, share) {
  /** @type {(a: Uint16Array | null, b: Uint16Array) => Uint16Array} */
  const axis = (a, b) => {
    const mixed = b.slice();
    for (let row = 0; a && row < b.length; row++) {
      if (a[row] !== LEFT_OUT && b[row] !== LEFT_OUT) mixed[row] = mix(a[row], b[row], share);
    }
    return mixed;
  };
  const [wide, tall] = [mix(from.wide, to.wide, share), mix(from.tall, to.tall, share)];
  return { x: axis(from.x, to.x), y: axis(from.y, to.y), z: to.z && axis(from.z, to.z), wide, tall, drawn: to.drawn };
}

/**
 * How far along a morph is, from 0 to 1. Quick at first, so that the picture answers a click at once.
 * @param {number} began
 * @param {number} lasts
 */
export function eased(began, lasts) {
  const elapsed = (performance.now() - began + 8) / lasts;
  return elapsed >= 1 ? 1 : Math.sin((elapsed * Math.PI) / 2);
}

/**
 * Where the camera sees a weighted sum of rows, in CSS pixels.
 * @param {Axes} axes
 * @param {number[]} rows
 * @param {number[]} weights They sum to 1.
 * @param {Framing} framing
 */
export function screenSpot(axes, rows, weights, framing) {
  const pick = (/** @type {Uint16Array} */ axis) => Uint16Array.from(rows, (row) => axis[row]);
  const few = { ...axes, x: pick(axes.x), y: pick(axes.y), z: axes.z && pick(axes.z) };
  const positions = new Positions(rows.length);
  positions.project(few, few, 1, framing);
  return [positions.x, positions.y].map((axis) => axis.reduce((sum, value, i) => sum + value * weights[i], 0));
}

/** Each row's place in CSS pixels, NaN where it has none, and in three dimensions its nearness from 0 to 255. */
export class Positions {
  /** @param {number} rows */
  constructor(rows) {
    this.x = new Float32Array(rows).fill(NaN);
    this.y = new Float32Array(rows);
    /** @type {Uint8Array | null} */
    this.nearness = null;
    /** How many rows fall inside the pane. */
    this.inside = 0;
  }

  /**
   * The camera's x and y are in halves of the pane, so linked panes agree whatever their layouts' sizes.
   * @param {Axes} from
   * @param {Axes} to
   * @param {number} share
   * @param {Framing} framing
   */
  project(from, to, share, { camera, width, height }) {
    const { x, y } = this;
    const fit = (/** @type {Axes} */ axes) =>
      Math.min((width / 2 - MARGIN) / axes.wide, (height / 2 - MARGIN) / axes.tall);
    const [before, after] = [fit(from) * (1 - share) * camera.zoom, fit(to) * share * camera.zoom];
    const [left, top] = [(width / 2) * (1 - camera.x * camera.zoom), (height / 2) * (1 - camera.y * camera.zoom)];
    const [cosYaw, sinYaw] = [Math.cos(camera.yaw), Math.sin(camera.yaw)];
    const [cosPitch, sinPitch] = [Math.cos(camera.pitch), Math.sin(camera.pitch)];
    const perNearness = 127 / ((Math.min(width, height) / 2) * camera.zoom);
    const nearness = to.z ? (this.nearness ?? new Uint8Array(x.length)) : null;
    let inside = 0;
    for (let row = 0; row < x.length; row++) {
      if (to.x[row] === LEFT_OUT) {
        x[row] = NaN;
        continue;
      }
      const start = from.x[row] === LEFT_OUT ? to : from;
      let a = (start.x[row] - MIDDLE) * before + (to.x[row] - MIDDLE) * after;
      let b = (start.y[row] - MIDDLE) * before + (to.y[row] - MIDDLE) * after;
      if (nearness && to.z) {
        const c = (start.z ? start.z[row] - MIDDLE : 0) * before + (to.z[row] - MIDDLE) * after;
        const turned = c * cosYaw - a * sinYaw;
        a = a * cosYaw + c * sinYaw;
        nearness[row] = 128 + (turned * cosPitch + b * sinPitch) * perNearness;
        b = b * cosPitch - turned * sinPitch;
      }
      a = left + a;
      b = top - b;
      x[row] = a;
      y[row] = b;
      if (a >= 0 && a < width && b >= 0 && b < height) inside++;
    }
    this.nearness = nearness;
    this.inside = inside;
  }
}
