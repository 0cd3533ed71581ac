// Tokens and patches, put back in their sentences and pictures, where each can be pointed at and clicked.

import { div, h } from "../../../web/static/dom.js";
import { grouped } from "../data/rows.js";
import { openRow } from "../data/selecting.js";
import { OUTLINE } from "../data/thumbnails.js";
import { hint } from "../elements.js";
import { counted, itemText } from "../format.js";
import { marked, rowsAround } from "../sentences.js";
import { paged } from "./gallery.js";

const PAGE = 24;
const DIMMING = "rgb(0 0 0 / 65%)";

/**
 * A sentence in which these rows are buttons.
 * @param {Context} context
 * @param {Places} places
 * @param {number[]} rows
 * @param {number} reach
 * @param {(row: number) => boolean} lit
 */
export function sentenceOf(context, places, rows, reach, lit) {
  /** @type {(row: number, text: string) => Node} */
  const word = (row, text) =>
    h(
      lit(row) ? "mark" : "span",
      {
        class: "xv-tile xv-token",
        role: "button",
        "data-row": row,
        onclick: () => openRow(context, row),
        onpointerenter: (/** @type {PointerEvent} */ { clientX, clientY }) => context.hover(row, clientX, clientY),
        onpointerleave: () => context.hover(-1),
      },
      text,
    );
  return h("blockquote", { class: "xv-sentence" }, ...marked(places, rows, reach, word));
}

/**
 * A canvas for the picture that holds a row. A click on it opens the patch there.
 * @param {Context} context
 * @param {Places} places
 * @param {number} row
 */
export function patchCanvas(context, places, row) {
  const { thumbnails, host } = context;
  const [canvas, [down, across]] = [thumbnails.canvas(), host.catalog.tokens?.grid ?? [1, 1]];
  canvas.className = `xv-picture-of xv-patches${canvas.width < 100 ? " xv-crisp" : ""}`;
  canvas.onclick = ({ offsetX, offsetY }) => {
    const [x, y] = [(offsetX / canvas.clientWidth) * across, (offsetY / canvas.clientHeight) * down].map(Math.floor);
    const found = rowsAround(places, row).find((other) => places.cells?.[other] === y * across + x);
    if (found !== undefined) openRow(context, found);
  };
  return canvas;
}

/**
 * @param {Context} context
 * @param {Places} places
 * @param {number[]} rows Of one item.
 */
function litPicture(context, places, rows) {
  const canvas = patchCanvas(context, places, rows[0]);
  context.thumbnails.paintPlain(canvas, rows[0]).then((painter) => {
    if (!painter) return;
    const cells = rows.map((row) => context.thumbnails.cellOf(row));
    const line = Math.max(1, Math.round(canvas.width / 130));
    const around = new Path2D();
    around.rect(0, 0, canvas.width, canvas.height);
    for (const cell of cells) around.rect(...cell);
    painter.clip(around, "evenodd");
    painter.fillStyle = DIMMING;
    painter.fillRect(0, 0, canvas.width, canvas.height);
    // A dark patch would not stand out without an edge.
    painter.fillStyle = OUTLINE;
    for (const [left, top, width, height] of cells)
      painter.fillRect(left - line, top - line, width + 2 * line, height + 2 * line);
    canvas.dataset.testid = "lit-picture";
  });
  const title = `${counted(rows.length, "patch", "patches")}${itemText(context.scene(), rows[0])}`;
  return Object.assign(canvas, { title });
}

/**
 * The selection by item, those that hold most of it first. Null if the items have nothing to light.
 * @param {Context} context
 * @param {Scene} scene
 */
export function litItems(context, { places, selected }) {
  const pictured = places?.cells && context.thumbnails.atlas;
  if (!places || !(pictured || places.sentences)) return null;
  const byItem = grouped(Uint32Array.from(selected).sort(), (row) => places.owners[row]);
  const groups = [...byItem.values()].sort((a, b) => b.length - a.length);
  const list = div(`xv-gallery ${pictured ? "xv-lit" : "xv-lines"}`);
  const item = (/** @type {number} */ i) =>
    pictured ? litPicture(context, places, groups[i]) : sentenceOf(context, places, groups[i], 60, () => true);
  return [
    hint(`In ${counted(groups.length, pictured ? "picture" : "text")}:`),
    list,
    paged(list, groups.length, item, PAGE),
  ];
}
