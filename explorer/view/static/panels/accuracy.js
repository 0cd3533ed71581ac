// The share of right predictions by class and split. A cell selects its rows.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { maskOf } from "../data/rows.js";
import { selectWhere } from "../data/selecting.js";
import { breakable, excludedText, hint, scopeText } from "../elements.js";
import { count, counted, percent } from "../format.js";
import { paged } from "./gallery.js";
import { addPanel } from "./tabs.js";

const CLASSES_A_PAGE = 20;
const CAPTION = "The weakest class first. The bars show the errors. Click a cell to select its rows.";

/**
 * Counts for each split, of the rows in the scope that have a label and a prediction. The last class stands for all.
 * @param {Scene} scene
 * @param {number} splits
 * @param {Uint8Array} [without]
 */
function tally({ table, counted: passing }, splits, without) {
  const [label, prediction, split] = ["label", "prediction", "split"].map((name) => table.get(name));
  if (label?.kind !== "categories" || prediction?.kind !== "categories") return null;
  const all = label.names.length;
  const splitOf = (/** @type {number} */ row) => (splits > 1 && split?.kind === "categories" ? split.codes[row] : 0);
  const [rows, right] = [0, 1].map(() => Array.from({ length: splits }, () => new Uint32Array(all + 1)));
  for (let row = 0; row < label.codes.length; row++) {
    const [is, said] = [label.codes[row], prediction.codes[row]];
    if (is < 0 || said < 0 || (passing && !passing[row]) || without?.[row]) continue;
    for (const code of [is, all]) {
      rows[splitOf(row)][code]++;
      if (is === said) right[splitOf(row)][code]++;
    }
  }
  const share = (/** @type {number} */ place, code = all) => right[place][code] / rows[place][code];
  return { label, all, rows, right, share, splitOf };
}

/**
 * How many rows are leaks, and what they do to the accuracy of their splits.
 * @param {Scene} scene
 * @param {number[]} sure The rows that are surely copies.
 * @param {number} listed How many may be, with those.
 */
export function leakSummary(scene, sure, listed) {
  const split = scene.table.get("split");
  if (!sure.length || split?.kind !== "categories")
    return `None is sure. ${counted(listed, "pair")} may only look alike.`;
  const { names, codes } = split;
  const [before, after] = [undefined, maskOf(codes.length, sure)].map((mask) => tally(scene, names.length, mask));
  const sentences = names.flatMap((name, place) => {
    const size = sure.filter((row) => codes[row] === place).length;
    if (!size) return [];
    const from = place === 1 ? names[0] : "an earlier split";
    const copies = `${counted(size, "row")} of ${name} ${size === 1 ? "is a copy" : "are copies"} from ${from}.`;
    if (!before || !after?.rows[place][after.all]) return copies;
    return `${copies} Accuracy is ${percent(before.share(place), 1)}, and ${percent(after.share(place), 1)} without.`;
  });
  return sentences.join(" ");
}

/** @type {PartMaker} */
function accuracyPanel(context) {
  const [element, differs] = [h("div"), changes()];
  const splits = context.host.catalog.splits.length ? context.host.catalog.splits : ["accuracy"];

  /** @param {Scene} scene */
  function update(scene) {
    const found = differs(scene.table, scene.counted) && tally(scene, splits.length);
    if (!found) return;
    const { label, all, rows, right, share, splitOf } = found;
    const places = [...splits.keys()].filter((place) => rows[place][all]);
    const lowest = (/** @type {number} */ code) =>
      Math.min(...places.filter((place) => rows[place][code]).map((place) => share(place, code)));
    const classes = [...label.names.keys()].filter((code) => lowest(code) <= 1).sort((a, b) => lowest(a) - lowest(b));

    /** @type {(place: number, code: number) => HTMLElement} */
    function cell(place, code) {
      if (!rows[place][code]) return h("td");
      const inCell = (/** @type {number} */ row) =>
        !scene.excluded?.[row] &&
        splitOf(row) === place &&
        (code === all ? label.codes[row] >= 0 : label.codes[row] === code);
      const onclick = (/** @type {MouseEvent} */ event) => selectWhere(context, inCell, { add: event.shiftKey });
      const title = `${count(right[place][code])} of ${counted(rows[place][code], "row")} right`;
      const style = `--xv-wrong: ${(1 - share(place, code)) * 100}%`;
      const size = h("small", {}, `of ${count(rows[place][code])}`);
      return h("td", {}, h("button", { onclick, title, style }, percent(share(place, code), 1), " ", size));
    }
    const line = (/** @type {number} */ code) =>
      h("tr", {}, h("th", {}, ...breakable(label.names[code] ?? "All")), ...places.map((place) => cell(place, code)));

    const body = h("tbody");
    const pager = paged(body, classes.length, (place) => line(classes[place]), CLASSES_A_PAGE, "classes");
    const heads = h("tr", {}, h("td"), ...places.map((place) => h("th", {}, splits[place])));
    const scope = scene.passing ? ` Only the rows ${scopeText(scene)} count.` : "";
    if (!places.length) return fill(element, hint("None of these rows has both a label and a prediction."));
    fill(
      element,
      div("xv-heading xv-row", hint(`${CAPTION}${scope}${excludedText(scene)}`), pager),
      h("table", { class: "xv-accuracy" }, h("thead", {}, heads, line(all)), body),
    );
  }
  return { element, update };
}

addPanel({ tab: "Model", name: "accuracy", title: "Accuracy", position: 1.5, build: accuracyPanel });
