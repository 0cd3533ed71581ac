// Rows as pages of thumbnails, or as lines of text where there are no pictures.

import { div, fill, h } from "../../../web/static/dom.js";
import { iconButton } from "../controls/icons.js";
import { categoryColor, cssOf } from "../data/paint.js";
import { openRow } from "../data/selecting.js";
import { breakable } from "../elements.js";
import { count, valueText } from "../format.js";
import { marked } from "../sentences.js";

const PAGE = 48;
const [NARROWEST_TILE, WIDEST_TILE, LETTER_WIDTH] = [46, 96, 6];

/**
 * A row's label, and what the model said where that is wrong.
 * @param {Pick<Scene, "table" | "correct">} scene
 * @param {number} row
 */
export function labelLines({ table, correct }, row) {
  const [label, prediction] = [table.get("label"), table.get("prediction")];
  if (label && prediction && correct?.codes[row] === 1)
    return [valueText(label, row), `→ ${valueText(prediction, row)}`];
  const known = label ?? prediction;
  return [known ? valueText(known, row) : `#${row}`];
}

/**
 * A row's thumbnail, or else the start of its text.
 * @param {Context} context
 * @param {number} row
 */
export function pictureOf({ thumbnails, scene }, row) {
  const { table, places } = scene();
  const text = table.get("text");
  if (!thumbnails.atlas && places?.sentences) return h("span", {}, ...marked(places, [row], 36));
  if (!thumbnails.atlas) return h("span", {}, text ? valueText(text, row).slice(0, 200) : `row ${row}`);
  const canvas = thumbnails.canvas();
  canvas.className = thumbnails.atlas.reduced ? "xv-picture-of" : "xv-picture-of xv-crisp";
  thumbnails.paint(canvas, row);
  return canvas;
}

/**
 * One row. The pointer or the keyboard on it finds it in the plot, and a click opens it in the Item tab.
 * @param {Context} context
 * @param {number} row
 * @param {string[]} lines Of its caption. A second one is another opinion than the first.
 */
export function tile(context, row, lines) {
  const { host } = context;
  const { table, excluded } = context.scene();
  const captions = excluded?.[row] ? [lines[0], "excluded"] : lines;
  const label = table.get("label") ?? table.get("prediction");
  const color = label?.kind === "categories" ? cssOf(categoryColor(host.catalog.palette, label, label.codes[row])) : "";
  const show = () => {
    const { right, bottom } = element.getBoundingClientRect();
    context.hover(row, right - 10, bottom - 10);
  };
  const hide = () => context.hover(-1);
  const element = h(
    "button",
    {
      class: excluded?.[row] ? "xv-tile xv-excluded" : "xv-tile",
      style: color && `--xv-class: ${color}`,
      "data-row": row,
      "aria-label": `Row ${row}: ${captions.join(" ")}`,
      onclick: () => openRow(context, row),
      onpointerenter: show,
      onfocus: () => element.matches(":focus-visible") && show(),
      onpointerleave: hide,
      onblur: hide,
    },
    pictureOf(context, row),
    ...captions.flatMap((line, i) => [i > 0 && " ", h("small", {}, ...breakable(line))]),
  );
  return element;
}

/**
 * Fill `list` a page at a time.
 * @param {HTMLElement} list
 * @param {number} length
 * @param {(place: number) => HTMLElement} item
 * @param {number} perPage
 * @param {string} [noun] What the buttons call a page.
 * @returns The buttons that turn the pages, if there is more than one.
 */
export function paged(list, length, item, perPage, noun = "page") {
  const where = h("span");
  let start = 0;
  const turn = (/** @type {number} */ by) => {
    if (start + by >= 0 && start + by < length) start += by;
    const end = Math.min(length, start + perPage);
    fill(list, ...Array.from({ length: end - start }, (_, i) => item(start + i)));
    list.scrollTop = 0;
    where.textContent = `${count(start + 1)}–${count(end)} of ${count(length)}`;
    back.ariaDisabled = String(start === 0);
    forward.ariaDisabled = String(end === length);
  };
  const back = iconButton("back", `Previous ${noun}`, () => turn(-perPage));
  const forward = iconButton("forward", `Next ${noun}`, () => turn(perPage));
  turn(0);
  return length > perPage && div("xv-pager xv-row", back, where, forward);
}

/**
 * @param {Context} context
 * @param {number} length
 * @param {(place: number) => HTMLElement} item
 * @param {number} [perPage]
 */
export function gallery({ thumbnails: { atlas }, scene }, length, item, perPage = PAGE) {
  const grid = div(`xv-gallery${atlas ? "" : " xv-lines"}`);
  const label = scene().table.get("label");
  const letters = label?.kind === "categories" ? label.names.reduce((most, name) => Math.max(most, name.length), 0) : 0;
  const wanted = Math.max(NARROWEST_TILE, (atlas?.width ?? 0) * 0.75, (letters + 2) * LETTER_WIDTH);
  grid.style.setProperty("--xv-tile", `${Math.min(WIDEST_TILE, wanted)}px`);
  return [grid, paged(grid, length, item, perPage)];
}

/**
 * These rows, with their labels as captions.
 * @param {Context} context
 * @param {Pick<Scene, "table" | "correct">} scene
 * @param {ArrayLike<number>} rows
 */
export function rowGallery(context, scene, rows) {
  return gallery(context, rows.length, (i) => tile(context, rows[i], labelLines(scene, rows[i])));
}
