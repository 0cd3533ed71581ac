// The selected rows: how many, of which classes, how often the model is right, and a gallery.

import { div, download, fill, h } from "../../../web/static/dom.js";
import { textButton } from "../controls/icons.js";
import { rankingAddress } from "../data/addresses.js";
import { csvOf } from "../data/csv.js";
import { categoryColor, countsByCode, cssOf, tally } from "../data/paint.js";
import { panelChanges } from "../data/results.js";
import { rowsToWire } from "../data/rows.js";
import { clearSelection, nameOfRows, selectWhere } from "../data/selecting.js";
import { editBar } from "../edits/bar.js";
import { clipped, hint, link, scopeText, swatch } from "../elements.js";
import { count, counted, fileName, percent } from "../format.js";
import { apartSection } from "./apart.js";
import { rowGallery } from "./gallery.js";
import { litItems } from "./in_items.js";
import { meansSection } from "./means.js";
import { addPanel } from "./tabs.js";

const [NAMED_CLASSES, NAMED_LETTERS] = [8, 100];

/** @param {Scene} scene */
function headline({ selected, correct, excluded }) {
  const scored = excluded ? Array.from(selected).filter((row) => !excluded[row]) : selected;
  const out = scored.length < selected.length && h("span", {}, `, ${count(selected.length - scored.length)} excluded`);
  const [, right, wrong] = correct ? countsByCode(correct, scored) : [0, 0, 0];
  const accuracy =
    right + wrong > 0 && h("span", {}, `, ${percent(right / (right + wrong))} ${out ? "of the rest " : ""}right`);
  return h("h3", {}, `${count(selected.length)} selected`, out, accuracy);
}

/** @param {Scene} scene */
function classCounts({ catalog, table, selected }) {
  const column = table.get("label") ?? table.get("prediction");
  if (column?.kind !== "categories") return [];
  const found = tally(column, selected).sort((a, b) => b.rows - a.rows);
  const colorOf = (/** @type {number} */ code) => categoryColor(catalog.palette, column, code);
  const shares = found.slice(0, 50).map(({ code, rows }) => {
    return h("i", { style: `background: ${cssOf(colorOf(code))}; width: ${(100 * rows) / selected.length}%` });
  });
  /** @param {(typeof found)[number]} each */
  const entry = ({ code, name, rows }) =>
    h("li", { class: "xv-row" }, swatch(colorOf(code)), clipped(name), " ", h("small", {}, `×${count(rows)}`));
  const list = h("ul", { class: "xv-counts", "aria-label": "Selected classes" });
  /** @param {number} most */
  function show(most) {
    const more = found.length > most && link(`+${count(found.length - most)} more`, () => show(most + 200));
    fill(list, ...found.slice(0, most).map(entry), more && h("li", {}, more));
  }
  const longest = Math.max(1, ...found.slice(0, NAMED_CLASSES).map(({ code }) => column.names[code]?.length ?? 0));
  show(Math.min(NAMED_CLASSES, Math.ceil(NAMED_LETTERS / longest)));
  return [div("xv-shares", ...shares), list];
}

/**
 * The file has the rows' suggested labels too, once the suspects of the layer on screen are known for these labels.
 * @param {Context} context
 * @param {string} name
 * @param {State["selection"]} rows
 */
export function csvButton({ host, scene }, name, rows) {
  const { catalog } = host;
  function onclick() {
    const [{ picture, requested }] = scene().panes;
    const suspects = scene().edits?.unscored
      ? null
      : host.results.get(rankingAddress(host, "suspects", picture?.address ?? requested));
    download(fileName(`${catalog.title}-${name}`, "csv"), csvOf(scene(), rows, suspects));
  }
  return textButton("CSV", { icon: "download", title: `Download these ${counted(rows.length, "row")}`, onclick });
}

/**
 * @param {Context} context
 * @param {Scene} scene
 */
function outsideNote({ host }, scene) {
  const outside = scene.state.selection.length - scene.selected.length;
  const text = `Left out here: ${counted(outside, "selected row")} not ${scopeText(scene)}. `;
  const deselect = () => host.set({ selection: scene.selected });
  return outside > 0 && hint(text, link("Deselect them", deselect));
}

/** @type {PartMaker} */
function selectionPanel(context) {
  const { host } = context;
  const [above, below] = [div("xv-flat"), div("xv-flat")];
  const [apart, means] = [apartSection(context), meansSection(context)];
  const bar = editBar(context, (scene) => scene.selected);
  const element = h("div", {}, above, apart.element, means.element, bar.element, below);
  const differs = panelChanges(host);

  function project() {
    const { selected } = context.scene();
    host.set({ subset: { name: nameOfRows(selected), rows: rowsToWire(selected) }, selection: [], focus: null });
  }
  const unproject = () => host.set({ subset: null });

  return {
    element,
    update(scene) {
      const { selection, subset } = scene.state;
      const { selected } = scene;
      for (const part of [bar, apart, means]) part.update(scene);
      const filtered = !selection.length && scene.passing ? scene.passingCount : 0;
      if (!differs([], selected, subset, scene.table, filtered)) return;
      const back = subset && textButton("Back to all rows", { title: "Project every row again", onclick: unproject });
      if (!selection.length) {
        const onclick = () => selectWhere(context, () => true);
        const tips = {
          Drag: "around points to select them. Shift adds.",
          Click: "a point to see it large, with its neighbors.",
          Scroll: host.catalog.atlas
            ? "to zoom in until points become pictures."
            : "to zoom, and drag with Alt to pan.",
          "← →": "go through the layers.",
        };
        const actions = [back, filtered > 0 && textButton(`Select the ${counted(filtered, "row")} shown`, { onclick })];
        const list = Object.entries(tips).map(([how, what]) => hint(h("b", {}, how), h("span", {}, what)));
        fill(above);
        return fill(below, div("xv-buttons", ...actions), div("xv-tips", ...list));
      }
      const alone = host.live && selected.length > 1;
      const actions = div(
        "xv-buttons",
        selected.length > 0 && csvButton(context, "selection", selected),
        alone && textButton("Project alone", { title: "Project the selected rows on their own", onclick: project }),
        back,
        textButton("Clear", { title: "Select nothing (Escape)", onclick: () => clearSelection(context) }),
      );
      const whole = selected.length < selection.length ? `, all ${count(selection.length)}` : "";
      const owner = host.catalog.pair ? "comparison" : "session";
      const line = host.live && hint(`In Python${whole}: `, h("code", {}, `${owner}.last_view.selected`));
      const rows = selected.length ? (litItems(context, scene) ?? rowGallery(context, scene, selected)) : [];
      fill(above, headline(scene), outsideNote(context, scene), ...classCounts(scene));
      fill(below, actions, line, ...rows);
    },
  };
}

addPanel({ tab: "Selection", name: "selection", title: "Selection", position: 0, build: selectionPanel });
