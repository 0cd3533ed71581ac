// The card that shows the row under the pointer.

import { fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { bothPredictions, inBoth } from "../both_predictions.js";
import { categoryColor } from "../data/paint.js";
import { swatch, wrapping } from "../elements.js";
import { andMore, columnTitle, editFacts, exact, itemText, percent, valueText } from "../format.js";
import { marked } from "../sentences.js";

const [PICTURE_SIDE, PICTURE_SIDE_OF_A_PATCH] = [112, 168];
const PATIENCE_MS = 100;
const GAP = 14;
const EDGE = 4;
const MOST_FIELDS = 14;

/**
 * @param {number} at Where the point is, along one axis.
 * @param {number} size The card's.
 * @param {number} low
 * @param {number} high
 */
function beside(at, size, low, high) {
  return Math.max(low, Math.min(high - size, at + GAP + size <= high ? at + GAP : at - GAP - size));
}

/**
 * What the model computed is rounded for reading. The user's own numbers never are.
 * @param {string} name
 * @param {boolean} own Whether the column is ours, and not metadata.
 * @param {Column} column
 * @param {number} row
 */
function fieldText(name, own, column, row) {
  if (column.kind !== "numbers" || column.dates || !Number.isFinite(column.values[row])) return valueText(column, row);
  const value = column.values[row];
  if (!own || name === "label") return exact(column, value);
  if (name === "confidence") return percent(value, 1);
  return name === "trust" ? percent(value) : valueText(column, row);
}

/** @param {Context} context */
export function hoverCard({ host, root, thumbnails }) {
  const { atlas, palette, splits, tokens } = host.catalog;
  const canvas = thumbnails.canvas();
  canvas.dataset.testid = "thumbnail";
  if (atlas) {
    const fit = (tokens?.grid ? PICTURE_SIDE_OF_A_PATCH : PICTURE_SIDE) / Math.max(atlas.width, atlas.height);
    // A whole number of screen pixels to a pixel keeps the picture crisp.
    const scale = fit >= 1 ? Math.round(fit + 0.2) : fit;
    if (fit < 1) canvas.style.imageRendering = "auto";
    Object.assign(canvas.style, { width: `${atlas.width * scale}px`, height: `${atlas.height * scale}px` });
  }
  const details = h("div");
  // A popover lies above the whole page, where no cell's edge can cut it.
  const element = h("div", { class: "xv-card", popover: "manual", role: "tooltip", "data-testid": "hover-card" });
  fill(element, atlas && canvas, details);
  let turn = 0;
  const differs = changes();

  /**
   * @param {Scene} scene
   * @param {string} name
   * @param {Column} column
   * @param {number} row
   */
  function field(scene, name, column, row) {
    const own = !host.catalog.metadata.includes(name);
    const classed = own && column.kind === "categories" && (name === "label" || name === "prediction");
    const color = classed && swatch(categoryColor(palette, column, column.codes[row]));
    const wrong = name === "prediction" && scene.correct?.codes[row] === 1;
    const text = wrapping(fieldText(name, own, column, row).slice(0, 300));
    const value = h("dd", {}, color, text, wrong && h("b", { class: "xv-wrong" }, " wrong"));
    return [h("dt", { class: "xv-clip" }, columnTitle(host.catalog, name)), " ", value, " "];
  }

  return {
    element,
    hide() {
      turn++;
      differs();
      delete element.dataset.row;
      if (element.isConnected) element.togglePopover(false);
    },
    /**
     * @param {Scene} scene
     * @param {number} row
     * @param {number} x
     * @param {number} y
     * @param {number} pane
     */
    async show(scene, row, x, y, pane) {
      if (!differs(scene, row, x, y, pane)) return;
      const mine = ++turn;
      // The words wait for the picture, so the two never belong to different rows.
      const painting = thumbnails.paint(canvas, row, () => mine === turn).then(() => true);
      // One that a busy kernel has yet to send leaves a blank.
      const patience = atlas?.on_demand ? [new Promise((resolve) => setTimeout(resolve, PATIENCE_MS))] : [];
      const painted = await Promise.race([painting, ...patience]);
      if (!painted && mine === turn) canvas.getContext("2d")?.clearRect(0, 0, canvas.width, canvas.height);
      if (mine !== turn || !element.isConnected) return;
      const colored = scene.panes[pane]?.column;
      const text = scene.table.get("text");
      const shown = [...scene.columns]
        .filter(([, column]) => column !== text && column !== scene.correct && !("edit" in column))
        .filter(([name]) => (name !== "split" || !splits.length) && !inBoth(scene, name));
      const listed = shown.filter(([name], i) => i < MOST_FIELDS || name === scene.state.color);
      const rest = shown.length - listed.length;
      const [first = [], ...others] = listed.map(([name, column]) =>
        field(scene, name, name === scene.state.color && colored ? colored : column, row),
      );
      const edited = editFacts(scene, row).flatMap(([name, value]) => [
        ...[h("dt", { class: "xv-clip" }, name), " "],
        ...[h("dd", { class: "xv-edited" }, wrapping(value.slice(0, 300))), " "],
      ]);
      fill(
        details,
        h("header", {}, `row ${row}`, itemText(scene, row), " "),
        scene.places?.sentences
          ? h("blockquote", {}, ...marked(scene.places, [row], 120), " ")
          : text && h("blockquote", {}, valueText(text, row).slice(0, 600), " "),
        h("dl", {}, ...first, ...edited, ...bothPredictions(scene, row), ...others.flat()),
        rest > 0 && h("footer", { class: "xv-clip" }, `${andMore(rest)} columns`),
      );
      element.dataset.row = String(row);
      element.togglePopover(true);
      const { offsetWidth: wide, offsetHeight: tall } = element;
      const { clientWidth, clientHeight } = document.documentElement;
      const around = (root.querySelector(".xv-body") ?? root).getBoundingClientRect();
      const right = Math.min(clientWidth, around.right) - EDGE;
      const bottom = Math.min(clientHeight || innerHeight, around.bottom) - EDGE;
      const left = beside(x, wide, Math.max(EDGE, Math.min(around.left + EDGE, right - wide)), right);
      const top = beside(y, tall, Math.max(EDGE, Math.min(around.top + EDGE, bottom - tall)), bottom);
      element.style.transform = `translate(${Math.round(left)}px, ${Math.round(top)}px)`;
    },
  };
}
