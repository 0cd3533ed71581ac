// A pane's picture as SVG elements.

import { svg } from "../../../web/static/dom.js";
import { cssOf } from "../data/paint.js";
import { LABEL_OPACITY, leaderOf } from "./names.js";
import { DIMMED, DOT_OPACITY, dotColor, radiiOf } from "./points.js";
import { DIMMED_OPACITY } from "./tiles.js";

/** @import { Drawing } from "./pane.js" */

/** Editors cannot open many more circles than this, so past it the points are an embedded image. */
const MOST_CIRCLES = 100_000;

/**
 * A color in the form that every SVG editor reads.
 * @param {number} color
 */
export const svgColor = (color) => cssOf(color).replaceAll(" ", ",");

/**
 * A line of text whose middle is at the height `y`.
 * @type {(text: string, x: number, y: number, size: number, attributes?: Record<string, string | number>) => Element}
 */
export const svgText = (text, x, y, size, attributes) =>
  svg("text", { x, y: y + 0.35 * size, "font-size": size, ...attributes }, [text]);

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Record<string, number>} box
 */
function svgImage(canvas, box) {
  const image = svg("image", { ...box, preserveAspectRatio: "none" });
  image.setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", canvas.toDataURL());
  return image;
}

/**
 * @param {Context} context
 * @param {Drawing} drawing
 */
export function paneElements({ thumbnails, scene }, { pane, look, tiles, names }) {
  const { width, height, positions } = pane;
  const { x, y, nearness } = positions;
  if (positions.inside > MOST_CIRCLES) return [svgImage(pane.canvas, { width, height })];
  const { theme } = scene();
  const radii = radiiOf(look);
  const inside = look.order.filter((row) => x[row] >= 0 && x[row] < width && y[row] >= 0 && y[row] < height);
  const circles = Array.from(inside, (row) => {
    const fill = svgColor(dotColor(look, nearness, row));
    if (look.crossed?.[row])
      return svg("path", { d: `M${(x[row] - 3).toFixed(2)} ${(y[row] - 3).toFixed(2)}l6 6m0-6-6 6`, stroke: fill });
    return svg("circle", { cx: x[row], cy: y[row], r: radii[look.levels[row]], fill });
  });

  const canvas = Object.assign(thumbnails.canvas(), thumbnails.tileSize);
  const pictures = tiles.rows.map((row) => {
    const [left, top] = [Math.round(x[row] - tiles.width / 2), Math.round(y[row] - tiles.height / 2)];
    const frame = { x: left - 2, y: top - 2, width: tiles.width + 4, height: tiles.height + 4 };
    const [tile, context] = [thumbnails.tile(row), canvas.getContext("2d")];
    context?.clearRect(0, 0, canvas.width, canvas.height);
    if (tile) context?.drawImage(tile, 0, 0);
    return svg("g", { opacity: look.levels[row] === DIMMED ? DIMMED_OPACITY : 1 }, [
      svg("rect", { ...frame, fill: svgColor(look.colors[row]) }),
      svgImage(canvas, { x: left, y: top, width: tiles.width, height: tiles.height }),
    ]);
  });

  const labels = names.flatMap((name) => {
    const box = { x: name.x - name.width / 2, y: name.y - name.height / 2, width: name.width, height: name.height };
    return [
      svg("rect", { ...box, rx: name.height / 2, fill: theme.page, opacity: LABEL_OPACITY }),
      ...(name.beside ? [svg("path", { d: leaderOf(name), stroke: theme.ink, opacity: LABEL_OPACITY })] : []),
      svgText(name.text, name.x, name.y, name.size, { "font-weight": 600, "text-anchor": "middle" }),
    ];
  });
  return [
    svg("g", { class: "points", "fill-opacity": DOT_OPACITY }, circles),
    svg("g", { class: "thumbnails" }, pictures),
    svg("g", { class: "names" }, labels),
  ];
}
