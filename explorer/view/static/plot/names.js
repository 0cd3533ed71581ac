// The names of classes, written on their clusters, so that no reader depends on telling colors apart.

import { grouped } from "../data/rows.js";
import { abridged } from "../format.js";
import { FILTERED } from "./points.js";

/**
 * @import { Positions } from "./motion.js"
 * @import { PaneView } from "./pane.js"
 * @typedef {{ x: number, y: number, radius: number, rows: number }} Cluster
 * @typedef {object} Name A label by its middle and its size.
 * @property {string} text
 * @property {number} size The font's.
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height
 * @property {Cluster | null} beside Its cluster, if that is too small to be written on. A line then leads there.
 */

/** As many classes as the palette has distinct colors for. */
export const FEW_CLASSES = 10;
export const LABEL_OPACITY = 0.82;
const CELL = 40;
const SAMPLED = 12_000;
const TRIES = 6;
const LEAST_ROWS = 4;
const LEAST_PURITY = 0.6;
const LEAST_SHARE = 0.2;
const SMALL_RADIUS = 14;
const MOST_LETTERS = 30;
const CAPTION = 28;

/** @type {(rows: number[], share: number, measure: (row: number) => number) => number} */
const quantile = (rows, share, measure) => Float32Array.from(rows, measure).sort()[Math.floor(share * rows.length)];

/**
 * Where each class is densest, if that place is mostly its own and holds much of it. The largest come first.
 * @param {number[]} rows
 * @param {ArrayLike<number>} codes
 * @param {Positions} positions
 * @param {number} side A cell's. A cluster is sought in three by three cells.
 * @returns {[number, Cluster][]}
 */
function clustersOf(rows, codes, { x, y }, side) {
  const across = 1 << 12;
  const cellOf = (/** @type {number} */ row) => Math.floor(y[row] / side) * across + Math.floor(x[row] / side);
  const block = [-1, 0, 1].flatMap((down) => [-1, 0, 1].map((right) => down * across + right));
  /** @type {(cells: Map<number, number[]>, cell: number) => number[][]} */
  const around = (cells, cell) => block.map((offset) => cells.get(cell + offset) ?? []);
  const all = grouped(rows, cellOf);

  /** @type {[number, Cluster][]} */
  const found = [];
  const classes = grouped(rows, (row) => codes[row]);
  for (const [code, own] of classes.size > 1 ? classes : []) {
    if (code < 0 || own.length < LEAST_ROWS) continue;
    const cells = grouped(own, cellOf);
    const places = [...cells]
      .map(([cell, inside]) => ({
        cell,
        held: around(cells, cell).reduce((sum, each) => sum + each.length, 0),
        inside,
      }))
      .filter(({ held }) => held >= Math.max(LEAST_ROWS, LEAST_SHARE * own.length))
      .map((place) => ({ ...place, worth: (place.held * place.inside.length) / (all.get(place.cell)?.length ?? 1) }))
      .sort((a, b) => b.worth - a.worth);
    for (const { cell } of places.slice(0, TRIES)) {
      const near = around(cells, cell).flat();
      const [left, top] = [x, y].map((axis) => quantile(near, 0.5, (row) => axis[row]));
      const gap = (/** @type {number} */ row) => Math.fround(Math.sqrt((x[row] - left) ** 2 + (y[row] - top) ** 2));
      const radius = Math.max(2, quantile(near, 0.75, gap));
      let [mine, others] = [0, 0];
      for (const inside of around(all, cell)) {
        for (const row of inside) if (gap(row) <= radius) codes[row] === code ? mine++ : others++;
      }
      if (mine < LEAST_ROWS || mine < LEAST_PURITY * (mine + others)) continue;
      found.push([code, { x: left, y: top, radius, rows: near.length }]);
      break;
    }
  }
  return found.sort(([, a], [, b]) => b.rows - a.rows);
}

/**
 * As many names as fit without covering each other or a small cluster that is named.
 * @param {PaneView} view
 * @param {{ names: string[], codes: ArrayLike<number> }} column
 */
export function chooseNames({ context, positions, order, levels, camera, width, height, theme }, { names, codes }) {
  const { x, y } = positions;
  // The rows in scope are drawn last.
  const first = order.findIndex((row) => levels[row] !== FILTERED);
  const step = Math.ceil(Math.min(positions.inside, order.length - first) / SAMPLED) || 1;
  const sample = [];
  for (let i = first; i >= 0 && i < order.length; i += step) {
    const row = order[i];
    if (x[row] >= 0 && x[row] < width && y[row] >= 0 && y[row] < height) sample.push(row);
  }
  const clusters = clustersOf(sample, codes, positions, CELL * Math.min(4, Math.max(1, camera.zoom)));
  const size = clusters.length > 2 * FEW_CLASSES ? 11 : 13;
  context.font = `600 ${size}px ${theme.font}`;

  /** @type {Name[]} */
  const written = [];
  /** @type {{ x: number, y: number, width: number, height: number }[]} */
  const taken = [];
  const free = (/** @type {(typeof taken)[0]} */ box) =>
    taken.every(
      (other) =>
        2 * Math.abs(other.x - box.x) >= other.width + box.width + 4 ||
        2 * Math.abs(other.y - box.y) >= other.height + box.height + 2,
    );
  const covered = (/** @type {Name} */ name) =>
    clusters.filter(([, { x, y }]) => 2 * Math.abs(x - name.x) < name.width && Math.abs(y - name.y) < 0.7 * name.height)
      .length;
  for (const [code, cluster] of clusters) {
    const text = abridged(names[code].replace(/\s+/g, " "), MOST_LETTERS);
    const box = { width: context.measureText(text).width + size - 1, height: size + 5 };
    const middle = Math.round(Math.min(width - box.width / 2, Math.max(box.width / 2, cluster.x)));
    const beside = cluster.radius < SMALL_RADIUS ? cluster : null;
    const own = beside ? [{ ...beside, width: 2 * beside.radius, height: 2 * beside.radius }] : [];
    const away = cluster.radius + 6 + box.height / 2;
    const name = (beside ? [-away, away] : [0])
      .map((down) => ({ ...box, text, size, beside, x: middle, y: Math.round(cluster.y + down) }))
      .filter((each) => each.y > CAPTION && each.y < height - box.height / 2 && [each, ...own].every(free))
      .sort((a, b) => covered(a) - covered(b))[0];
    if (!name) continue;
    written.push(name);
    taken.push(name, ...own);
  }
  return written;
}

/**
 * @param {PaneView} view
 * @param {Name[]} names
 */
export function drawNames({ context, theme }, names) {
  Object.assign(context, { textAlign: "center", textBaseline: "middle", strokeStyle: theme.ink, lineWidth: 1 });
  for (const name of names) {
    const { text, size, x, y, width, height } = name;
    context.beginPath();
    context.roundRect(x - width / 2, y - height / 2, width, height, height / 2);
    Object.assign(context, { globalAlpha: LABEL_OPACITY, fillStyle: theme.page }).fill();
    context.stroke(new Path2D(leaderOf(name)));
    Object.assign(context, { globalAlpha: 1, fillStyle: theme.ink, font: `600 ${size}px ${theme.font}` });
    context.fillText(text, x, y + 0.5);
  }
}

/**
 * The line from a name to the cluster that it stands beside, as an SVG path.
 * @param {Name} name
 */
export function leaderOf({ beside, y, size }) {
  return beside
    ? `M${beside.x.toFixed(1)} ${beside.y.toFixed(1)}V${y + (Math.sign(beside.y - y) * (size + 1)) / 2}`
    : "";
}
