// The selected rows: how many, of which classes, how often the model is right, and a gallery.

import { download, fill, h } from "../../../web/static/dom.js";
import { icon } from "../controls/icons.js";
import { csvOf } from "../data/csv.js";
import { categoryColor, cssOf, tally } from "../data/paint.js";
import { rowsToWire } from "../data/rows.js";
import { clearSelection, nameOfRows, selectWhere } from "../data/selecting.js";
import { changes } from "../memo.js";
import { count, counted, fileName, percent } from "../words.js";
import { answerText, gallery, tile } from "./gallery.js";
import { addTab } from "./side.js";
import { hint } from "./waiting.js";

/** @import { Context, Part, Scene } from "../types.js" */

const NAMED_CLASSES = 8;

/** @param {Scene} scene */
function headline({ state: { selection }, correct }) {
  const found = correct ? tally(correct, selection) : [];
  const [right, wrong] = [0, 1].map((wanted) => found.find(({ code }) => code === wanted)?.rows ?? 0);
  const accuracy = right + wrong > 0 && h("span", {}, `, ${percent(right / (right + wrong))} right`);
  return h("h3", {}, `${count(selection.length)} selected`, accuracy);
}

/**
 * @param {Context} context
 * @param {Scene} scene
 */
function classCounts({ host }, { table, state }) {
  const column = table.get("label") ?? table.get("prediction");
  if (column?.kind !== "categories") return [];
  const found = tally(column, state.selection).sort((a, b) => b.rows - a.rows);
  const fillOf = (/** @type {number} */ code) =>
    `background: ${cssOf(categoryColor(host.catalog.palette, column, code))}`;
  const shares = found.slice(0, 50).map(({ code, rows }) => {
    return h("i", { style: `${fillOf(code)}; width: ${(100 * rows) / state.selection.length}%` });
  });
  const named = found.slice(0, NAMED_CLASSES).map(({ code, rows }) => {
    const swatch = h("i", { class: "xv-swatch", style: fillOf(code) });
    return h("li", {}, swatch, h("span", {}, column.names[code] ?? "missing"), " ", h("small", {}, `×${count(rows)}`));
  });
  const rest =
    found.length > NAMED_CLASSES && h("li", {}, h("small", {}, `+${count(found.length - NAMED_CLASSES)} more`));
  return [
    h("div", { class: "xv-shares" }, ...shares),
    h("ul", { class: "xv-counts", "aria-label": "Classes" }, ...named, rest),
  ];
}

/**
 * @param {Context} context
 * @param {Scene} scene
 */
export function selectedRows(context, scene) {
  const { selection } = scene.state;
  return gallery(context, selection.length, (i) => tile(context, selection[i], answerText(scene, selection[i])));
}

/**
 * @param {Context} context
 * @returns {Part}
 */
function selectionPanel(context) {
  const { host } = context;
  const element = h("div");
  const differs = changes();
  /** @type {(text: string, title: string, onclick: () => void, ...before: Node[]) => HTMLElement} */
  const action = (text, title, onclick, ...before) =>
    h("button", { class: "xv-button", title, onclick }, ...before, text);

  function save() {
    download(fileName(`${host.catalog.title}-selection`, "csv"), csvOf(context.scene(), host.state.selection));
  }
  function project() {
    const { selection } = host.state;
    host.set({ subset: { name: nameOfRows(selection), rows: rowsToWire(selection) }, selection: [], focus: null });
  }

  return {
    element,
    update(scene) {
      const { selection, subset } = scene.state;
      const filtered = !selection.length && scene.passing ? scene.passingCount : 0;
      if (!differs(selection, subset, scene.table, filtered, host.results.all("thumbnails").length)) return;
      const back = subset && action("Back to all rows", "Project every row again", () => host.set({ subset: null }));
      if (!selection.length) {
        const all = () => selectWhere(context, () => true);
        const tips = [
          ["Drag", "around points to select them. Shift adds."],
          ["Click", "a point for its nearest neighbors."],
          [
            "Scroll",
            host.catalog.atlas ? "to zoom in until points become pictures." : "to zoom, and drag with Alt to pan.",
          ],
          ["← →", "go through the layers."],
        ];
        const actions = [back, filtered > 0 && action(`Select the ${counted(filtered, "row")} shown`, "", all)];
        const list = tips.map(([how, what]) => hint(h("b", {}, how), h("span", {}, what)));
        return fill(element, h("div", { class: "xv-buttons" }, ...actions), h("div", { class: "xv-tips" }, ...list));
      }
      const actions = h(
        "div",
        { class: "xv-buttons" },
        action("CSV", "Download the selected rows", save, icon("download")),
        host.live && selection.length > 1 && action("Project alone", "Project the selected rows on their own", project),
        back,
        action("Clear", "Select nothing (Escape)", () => clearSelection(context)),
      );
      fill(element, headline(scene), ...classCounts(context, scene), actions, ...selectedRows(context, scene));
    },
  };
}

addTab({ position: 1, panels: { selection: "Selection" }, build: selectionPanel });
