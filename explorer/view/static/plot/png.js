// The panes, their captions and the legend as one PNG.

import { categoryColor, cssOf, tally } from "../data/paint.js";
import { andMore, pictureText } from "../format.js";
import { endsOf } from "./ramp.js";

/** @import { Pane } from "./pane.js" */

const HEADER = 30;
const LEGEND = 170;
const LINE = 20;

/**
 * @param {Catalog} catalog
 * @param {Scene} scene
 * @param {Pane[]} panes
 * @returns {Promise<Blob | null>}
 */
export function pngOf(catalog, { theme, state, scale, panes: shown }, panes) {
  const { column } = shown[0];
  const ratio = panes[0].canvas.width / panes[0].width;
  const width = panes.reduce((sum, pane) => sum + pane.width, column ? LEGEND : 0);
  const height = panes[0].height + HEADER;
  const canvas = Object.assign(document.createElement("canvas"), { width: width * ratio, height: height * ratio });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(ratio, ratio);
  Object.assign(context, { fillStyle: theme.page, textBaseline: "middle" }).fillRect(0, 0, width, height);
  /** @type {(text: string, x: number, y: number, room: number, weight?: number) => void} */
  const write = (text, x, y, room, weight = 400) => {
    Object.assign(context, { fillStyle: theme.ink, font: `${weight} 13px ${theme.font}` });
    const fits = Math.floor((text.length * room) / context.measureText(text).width);
    context.fillText(fits < text.length ? `${text.slice(0, fits - 1)}…` : text, x, y, room);
  };

  let left = 0;
  panes.forEach((pane, i) => {
    const { picture } = shown[i];
    context.drawImage(pane.canvas, left, HEADER, pane.width, pane.height);
    if (picture) write(pictureText(catalog, picture.address), left + 12, HEADER / 2 + 2, pane.width - 24, 600);
    left += pane.width;
  });
  if (column) write(state.color, left, HEADER / 2 + 2, LEGEND - 10, 600);
  if (column?.kind === "categories") {
    const found = tally(column);
    const room = Math.floor((height - HEADER) / LINE) - 2;
    found.slice(0, room).forEach(({ code }, i) => {
      const y = HEADER + (i + 0.5) * LINE;
      context.beginPath();
      context.arc(left + 5, y, 5, 0, 2 * Math.PI);
      Object.assign(context, { fillStyle: cssOf(categoryColor(catalog.palette, column, code)) }).fill();
      write(column.names[code] ?? "missing", left + 16, y, LEGEND - 26);
    });
    write(andMore(found.length - room), left, HEADER + (room + 0.5) * LINE, LEGEND);
  } else if (column && scale) {
    const { ramp } = catalog.palette;
    const gradient = context.createLinearGradient(0, HEADER + 160, 0, HEADER);
    for (const [i, rgb] of ramp.entries()) gradient.addColorStop(i / (ramp.length - 1), `rgb(${rgb})`);
    Object.assign(context, { fillStyle: gradient }).fillRect(left, HEADER, 14, 160);
    for (const [end, text] of endsOf(column, scale).entries())
      write(text, left + 22, HEADER + (end ? 7 : 153), LEGEND - 32);
  }
  return new Promise((resolve) => canvas.toBlob(resolve));
}
