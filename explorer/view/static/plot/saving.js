// The panes, their captions and the legend as one SVG or PNG file.

import { context2d, h, svg } from "../../../web/static/dom.js";
import { categoryColor, packed } from "../data/paint.js";
import { abridged, andMore, columnTitle, pictureText } from "../format.js";
import { classesIn } from "./legend.js";
import { endsOf } from "./ramp.js";
import { paneElements, svgColor, svgText } from "./svg.js";

/** @import { Drawing } from "./pane.js" */

const HEADER = 30;
const LINE = 20;
const GAP = 16;
const FONT = 13;
const RAMP = 160;
const MOST_COLUMNS = 2;
const MOST_LETTERS = 44;
const BOLD = { "font-weight": 600 };

/**
 * @param {string} text
 * @param {Theme} theme
 */
function widthOf(text, theme) {
  return Object.assign(context2d(h("canvas")), { font: `600 ${FONT}px ${theme.font}` }).measureText(text).width;
}

/**
 * @param {Scene} scene
 * @param {number} height
 */
function legendOf({ catalog, theme, state, scale, counted: passing, panes: [{ column }] }, height) {
  /** @type {Element[]} */
  const elements = [];
  let width = 0;
  /** @type {(text: string, x: number, y: number, style?: Record<string, number>) => void} */
  const write = (text, x, y, style) => {
    const brief = abridged(text, MOST_LETTERS);
    elements.push(svgText(brief, x, y, FONT, style));
    width = Math.max(width, Math.ceil(x + widthOf(brief, theme)) + 12);
  };
  /** @type {(name: string, color: number, x: number, y: number) => void} */
  const entry = (name, color, x, y) => {
    elements.push(svg("rect", { x, y: y - 5, width: 10, height: 10, rx: 5, fill: svgColor(color) }));
    write(name, x + 16, y);
  };

  if (column) write(columnTitle(catalog, state.color), 0, HEADER / 2 + 2, BOLD);
  if (column?.kind === "categories") {
    const found = classesIn(column, passing);
    const lines = Math.max(1, Math.floor((height - HEADER) / LINE) - 1);
    let left = 0;
    found.slice(0, lines * MOST_COLUMNS).forEach(({ code, name }, i) => {
      if (i && i % lines === 0) left = width;
      entry(name, categoryColor(catalog.palette, column, code), left, HEADER + ((i % lines) + 0.5) * LINE);
    });
    const rest = andMore(found.length - lines * MOST_COLUMNS);
    if (rest) write(rest, left, HEADER + (lines + 0.5) * LINE);
  } else if (column) {
    const { ramp, missing } = catalog.palette;
    if (scale) {
      const stops = ramp.map((rgb, i) => svg("stop", { offset: i / (ramp.length - 1), "stop-color": `rgb(${rgb})` }));
      elements.push(
        svg("linearGradient", { id: "ramp", x1: 0, y1: 1, x2: 0, y2: 0 }, stops),
        svg("rect", { y: HEADER, width: 14, height: RAMP, fill: "url(#ramp)" }),
      );
      for (const [end, text] of endsOf(column, scale).entries()) write(text, 22, HEADER + (end ? 7 : RAMP - 7));
    }
    if (column.values.some(Number.isNaN)) entry("missing", packed(missing), 2, HEADER + RAMP + LINE);
  }
  return { elements, width };
}

/**
 * @param {Context} context
 * @param {Drawing[]} drawings
 * @param {(drawing: Drawing) => Element[]} contentOf
 */
function figureOf({ host: { catalog }, scene }, drawings, contentOf) {
  const { theme, panes, filtered, state } = scene();
  const height = drawings[0].pane.height + HEADER;
  let left = 0;
  const pictures = drawings.flatMap((drawing, i) => {
    const { pane } = drawing;
    const { address } = /** @type {Picture} */ (panes[i].picture);
    const text = `${pictureText(catalog, address)}${filtered ? `, filtered by ${state.filter}` : ""}`;
    const caption = abridged(text, Math.floor((text.length * (pane.width - 24)) / widthOf(text, theme)));
    const x = left;
    left += pane.width;
    return [
      svg("svg", { x, y: HEADER, width: pane.width, height: pane.height }, contentOf(drawing)),
      ...(i ? [svg("path", { d: `M${x} 0V${height}`, stroke: theme.soft })] : []),
      svgText(caption, x + 12, HEADER / 2 + 2, FONT, BOLD),
    ];
  });
  const legend = legendOf(scene(), height);
  const width = left + (legend.width && GAP + legend.width);
  const root = svg(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, fill: theme.ink, "font-family": theme.font },
    [
      svg("rect", { width, height, fill: theme.page }),
      ...pictures,
      svg("g", { class: "legend", transform: `translate(${left + GAP})` }, legend.elements),
    ],
  );
  return { width, height, blob: new Blob([new XMLSerializer().serializeToString(root)], { type: "image/svg+xml" }) };
}

/**
 * @param {Context} context
 * @param {Drawing[]} drawings
 */
export function svgOf(context, drawings) {
  return figureOf(context, drawings, (drawing) => paneElements(context, drawing)).blob;
}

/**
 * The panes' own pixels, with the captions and the legend of the SVG around them.
 * @param {Context} context
 * @param {Drawing[]} drawings
 * @returns {Promise<Blob | null>}
 */
export async function pngOf(context, drawings) {
  const { width, height, blob } = figureOf(context, drawings, () => []);
  const ratio = drawings[0].pane.canvas.width / drawings[0].pane.width;
  const canvas = Object.assign(document.createElement("canvas"), { width: width * ratio, height: height * ratio });
  const drawn = context2d(canvas);
  drawn.scale(ratio, ratio);
  let left = 0;
  for (const { pane } of drawings) {
    drawn.drawImage(pane.canvas, left, HEADER, pane.width, pane.height);
    left += pane.width;
  }
  const frame = Object.assign(new Image(), { src: `data:${blob.type},${encodeURIComponent(await blob.text())}` });
  await frame.decode();
  Object.assign(drawn, { globalCompositeOperation: "destination-over" }).drawImage(frame, 0, 0, width, height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}
