// The selected rows: how many, of which classes, how often the model is right, and a gallery.

import { div, download, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { textButton } from "../controls/icons.js";
import { csvOf } from "../data/csv.js";
import { categoryColor, cssOf, tally } from "../data/paint.js";
import { rowsToWire } from "../data/rows.js";
import { clearSelection, nameOfRows, selectWhere } from "../data/selecting.js";
import { clipped, hint, swatch } from "../elements.js";
import { count, counted, fileName, percent } from "../format.js";
import { gallery, labelText, tile } from "./gallery.js";
import { addTab } from "./tabs.js";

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
  const colorOf = (/** @type {number} */ code) => categoryColor(host.catalog.palette, column, code);
  const shares = found.slice(0, 50).map(({ code, rows }) => {
    return h("i", { style: `background: ${cssOf(colorOf(code))}; width: ${(100 * rows) / state.selection.length}%` });
  });
  const named = found.slice(0, NAMED_CLASSES).map(({ code, rows }) => {
    return h(
      "li",
      { class: "xv-row" },
      swatch(colorOf(code)),
      clipped(column.names[code] ?? "missing"),
      " ",
      h("small", {}, `×${count(rows)}`),
    );
  });
  const rest =
    found.length > NAMED_CLASSES &&
    h("li", { class: "xv-row" }, h("small", {}, `+${count(found.length - NAMED_CLASSES)} more`));
  return [div("xv-shares", ...shares), h("ul", { class: "xv-counts", "aria-label": "Classes" }, ...named, rest)];
}

/**
 * @param {Context} context
 * @param {Scene} scene
 */
export function selectedRows(context, scene) {
  const { selection } = scene.state;
  return gallery(context, selection.length, (i) => tile(context, selection[i], labelText(scene, selection[i])));
}

/**
 * @param {Context} context
 * @returns {Part}
 */
function selectionPanel(context) {
  const { host } = context;
  const element = h("div");
  const differs = changes();

  function save() {
    download(fileName(`${host.catalog.title}-selection`, "csv"), csvOf(context.scene(), host.state.selection));
  }
  function project() {
    const { selection } = host.state;
    host.set({ subset: { name: nameOfRows(selection), rows: rowsToWire(selection) }, selection: [], focus: null });
  }
  const unproject = () => host.set({ subset: null });

  return {
    element,
    update(scene) {
      const { selection, subset } = scene.state;
      const filtered = !selection.length && scene.passing ? scene.passingCount : 0;
      if (!differs(selection, subset, scene.table, filtered, host.results.all("thumbnails").length)) return;
      const back = subset && textButton("Back to all rows", { title: "Project every row again", onclick: unproject });
      if (!selection.length) {
        const onclick = () => selectWhere(context, () => true);
        const tips = {
          Drag: "around points to select them. Shift adds.",
          Click: "a point for its nearest neighbors.",
          Scroll: host.catalog.atlas
            ? "to zoom in until points become pictures."
            : "to zoom, and drag with Alt to pan.",
          "← →": "go through the layers.",
        };
        const actions = [back, filtered > 0 && textButton(`Select the ${counted(filtered, "row")} shown`, { onclick })];
        const list = Object.entries(tips).map(([how, what]) => hint(h("b", {}, how), h("span", {}, what)));
        return fill(element, div("xv-buttons", ...actions), div("xv-tips", ...list));
      }
      const alone = host.live && selection.length > 1;
      const actions = div(
        "xv-buttons",
        textButton("CSV", { icon: "download", title: "Download the selected rows", onclick: save }),
        alone && textButton("Project alone", { title: "Project the selected rows on their own", onclick: project }),
        back,
        textButton("Clear", { title: "Select nothing (Escape)", onclick: () => clearSelection(context) }),
      );
      fill(element, headline(scene), ...classCounts(context, scene), actions, ...selectedRows(context, scene));
    },
  };
}

addTab({ position: 1, panels: { selection: "Selection" }, build: selectionPanel });
