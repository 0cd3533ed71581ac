// A row's predictions at two checkpoints, or by two models.

import { h } from "../../web/static/dom.js";
import { categoryColor } from "./data/paint.js";
import { swatch } from "./elements.js";
import { percent, valueText } from "./format.js";

const PREDICTED = ["prediction", "confidence", "loss"];

/** Whether a column is left to `bothPredictions`. */
export const inBoth = (/** @type {Scene} */ { catalog, other }, /** @type {string} */ name) =>
  other !== null && PREDICTED.includes(name) && !catalog.metadata.includes(name);

/**
 * The terms and values of a list, in training order. Empty while one checkpoint is shown.
 * @param {Scene} scene
 * @param {number} row
 */
export function bothPredictions({ catalog: { palette, checkpoints, metadata }, other, panes, table, correct }, row) {
  if (!other || metadata.includes("prediction")) return [];
  const own = { checkpoint: (panes[0].picture?.address ?? panes[0].requested).checkpoint ?? "", table, correct };
  const sides = [own, other].sort((a, b) => checkpoints.indexOf(a.checkpoint) - checkpoints.indexOf(b.checkpoint));
  return sides.flatMap(({ checkpoint, table, correct }) => {
    const [said, confidence, loss] = PREDICTED.map((name) => table.get(name));
    if (!said) return [];
    const color = said.kind === "categories" && swatch(categoryColor(palette, said, said.codes[row]));
    const sure =
      confidence?.kind === "numbers" ? percent(confidence.values[row], 1) : loss && `loss ${valueText(loss, row)}`;
    const wrong = correct?.codes[row] === 1 && h("b", { class: "xv-wrong" }, " wrong");
    const value = h("dd", {}, color, valueText(said, row).slice(0, 300), sure && h("small", {}, ` ${sure}`), wrong);
    return [h("dt", { class: "xv-clip", title: checkpoint }, checkpoint), " ", value, " "];
  });
}
