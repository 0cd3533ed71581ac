// Rows as pages of thumbnails, or as lines of text where there are no pictures.

import { div, fill, h } from "../../../web/static/dom.js";
import { iconButton } from "../controls/icons.js";
import { categoryColor, cssOf } from "../data/paint.js";
import { count, valueText } from "../format.js";

const PAGE = 48;

/**
 * A row's label, and what the model said where that is wrong.
 * @param {Scene} scene
 * @param {number} row
 */
export function labelText({ table, correct }, row) {
  const [label, prediction] = [table.get("label"), table.get("prediction")];
  if (label && prediction && correct?.codes[row] === 1)
    return `${valueText(label, row)} → ${valueText(prediction, row)}`;
  const known = label ?? prediction;
  return known ? valueText(known, row) : `#${row}`;
}

/**
 * One row. The pointer or the keyboard on it finds it in the plot, and a click shows its neighbors.
 * @param {Context} context
 * @param {number} row
 * @param {string} caption
 */
export function tile(context, row, caption) {
  const { host, thumbnails } = context;
  const { table, correct } = context.scene();
  const [label, text] = [table.get("label") ?? table.get("prediction"), table.get("text")];
  const color = label?.kind === "categories" ? cssOf(categoryColor(host.catalog.palette, label, label.codes[row])) : "";
  const canvas = thumbnails.atlas && thumbnails.canvas();
  if (canvas) thumbnails.paint(canvas, row);
  const show = () => {
    const { right, bottom } = element.getBoundingClientRect();
    context.hover(row, right - 10, bottom - 10);
  };
  const hide = () => context.hover(-1);
  const element = h(
    "button",
    {
      class: `xv-tile${correct?.codes[row] === 1 ? " xv-mistaken" : ""}`,
      style: color && `--xv-class: ${color}`,
      "data-row": row,
      "aria-label": `Row ${row}: ${caption}`,
      onclick: () => {
        hide();
        host.set({ focus: row, panel: "neighbors" });
      },
      onpointerenter: show,
      onfocus: () => element.matches(":focus-visible") && show(),
      onpointerleave: hide,
      onblur: hide,
    },
    canvas ?? h("span", {}, text ? valueText(text, row).slice(0, 200) : `row ${row}`),
    h("small", { class: "xv-clip" }, caption),
  );
  return element;
}

/**
 * @param {Context} context
 * @param {number} length
 * @param {(place: number) => HTMLElement} item
 * @param {number} [perPage]
 */
export function gallery({ thumbnails }, length, item, perPage = PAGE) {
  const grid = div(`xv-gallery${thumbnails.atlas ? "" : " xv-lines"}`);
  const where = h("span");
  let start = 0;
  const turn = (/** @type {number} */ by) => {
    if (start + by >= 0 && start + by < length) start += by;
    const end = Math.min(length, start + perPage);
    fill(grid, ...Array.from({ length: end - start }, (_, i) => item(start + i)));
    grid.scrollTop = 0;
    where.textContent = `${count(start + 1)}–${count(end)} of ${count(length)}`;
    back.ariaDisabled = String(start === 0);
    forward.ariaDisabled = String(end === length);
  };
  const back = iconButton("back", "Previous page", () => turn(-perPage));
  const forward = iconButton("forward", "Next page", () => turn(perPage));
  turn(0);
  return [grid, length > perPage && div("xv-pager xv-row", back, where, forward)];
}
