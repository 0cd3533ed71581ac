// The confusion matrix, whose cells select their rows.

import { choice } from "../../../web/static/choice.js";
import { div, fill, h } from "../../../web/static/dom.js";
import { changes, memo } from "../../../web/static/memo.js";
import { labelled } from "../controls/fields.js";
import { filterValues, withValues } from "../data/filter.js";
import { selectWhere } from "../data/selecting.js";
import { excludedText, hint, scopeText, wrapping } from "../elements.js";
import { count, counted, percent } from "../format.js";
import { paged, rowGallery } from "./gallery.js";
import { heatmap } from "./heatmap.js";
import { addPanel } from "./tabs.js";

const FEW = 20;
const MOST = 1500;
const WRITTEN = 12;
const LONG_NAME = 12;
const [SHORT_PAIRS, LONG_PAIRS] = [4, 3];
const SEEN_OF_ROWS = 70;

/**
 * @param {Categories} label
 * @param {Categories} prediction
 * @param {Uint8Array | null} passing
 */
function confusionOf(label, prediction, passing) {
  const classes = label.names.length;
  /** @type {Map<number, number>} */
  const cells = new Map();
  const sizes = new Uint32Array(classes);
  for (let row = 0; row < label.codes.length; row++) {
    const [is, said] = [label.codes[row], prediction.codes[row]];
    if (is < 0 || said < 0 || (passing && !passing[row])) continue;
    cells.set(is * classes + said, (cells.get(is * classes + said) ?? 0) + 1);
    sizes[is]++;
  }
  const pairs = [...cells].map(([cell, rows]) => ({ is: Math.floor(cell / classes), said: cell % classes, rows }));
  const mistakes = pairs.filter(({ is, said }) => is !== said).sort((a, b) => b.rows - a.rows || a.is - b.is);
  const worstFirst = [...new Set([...mistakes, ...pairs].flatMap(({ is, said }) => [is, said]))];
  const at = (/** @type {number} */ is, /** @type {number} */ said) => cells.get(is * classes + said) ?? 0;
  return { at, sizes, mistakes, worstFirst };
}

/** @type {PartMaker} */
function confusionPanel(context) {
  const map = heatmap(context);
  const [worst, below] = [h("div"), div("xv-below xv-column")];
  const confusion = memo(confusionOf);
  const [mapDiffers, belowDiffers] = [changes(), changes()];
  let most = FEW;
  const size = choice("Classes", (value) => {
    most = Number(value);
    update(context.scene());
  });
  const sizeField = labelled("Classes", size.element);
  const { host } = context;
  const split = choice("Split", (name) =>
    host.set({ filter: withValues(host.state.filter, "split", name ? [name] : []) }),
  );
  const splitField = labelled("Split", split.element);
  splitField.hidden = host.catalog.splits.length < 2;

  /** @param {Scene} scene */
  function update(scene) {
    const { table, theme, passing, selected } = scene;
    const [label, prediction] = [table.get("label"), table.get("prediction")];
    if (label?.kind !== "categories" || prediction?.kind !== "categories") return;
    const chosen = filterValues(scene.state.filter, "split");
    const splits = [...new Set([...host.catalog.splits, ...(chosen.length ? [chosen.join(", ")] : [])])];
    split.show([["", "all"], ...splits], chosen.join(", "));
    const found = confusion(label, prediction, scene.counted);
    const { at, sizes, mistakes, worstFirst } = found;
    const { names } = label;
    const long = worstFirst.some((code) => names[code].length > LONG_NAME);
    /** @type {(is: number, said: number, add: boolean) => void} */
    const choose = (is, said, add) => {
      const inCell = (/** @type {number} */ row) =>
        label.codes[row] === is && prediction.codes[row] === said && !scene.excluded?.[row];
      selectWhere(context, inCell, { add, panel: "confusion" });
      // Once they are drawn, the panel moves just far enough to show the first of the rows.
      requestAnimationFrame(() => {
        const hidden = below.getBoundingClientRect().top + SEEN_OF_ROWS - element.getBoundingClientRect().bottom;
        if (!add && hidden > 0) element.scrollTop += hidden;
      });
    };

    if (mapDiffers(found, theme, most)) {
      const all = worstFirst.length;
      sizeField.hidden = all <= FEW;
      const larger = all > MOST ? `the ${count(MOST)} most confused` : `all ${count(all)} (drag to zoom)`;
      size.show(Object.entries({ [FEW]: `the ${FEW} most confused`, [MOST]: larger }), String(most));
      const shown = worstFirst.slice(0, most).sort((a, b) => a - b);
      // Mistakes get a scale of their own, or the diagonal would leave them all one shade.
      const shade = (/** @type {number} */ is, /** @type {number} */ said) =>
        is === said ? -at(is, is) / (sizes[is] || 1) : Math.sqrt(at(is, said) / (mistakes[0]?.rows ?? 1));
      const brief = (/** @type {number} */ rows) => (rows < 1e4 ? String(rows || "") : `${Math.round(rows / 1e3)}k`);
      /** @type {Parameters<typeof map.show>[0]} */
      const cells = {
        names: shown.map((code) => names[code]),
        shades: shown.map((is) => shown.map((said) => shade(is, said))),
        texts: shown.length <= WRITTEN ? shown.map((is) => shown.map((said) => brief(at(is, said)))) : null,
        colors: [
          [0, theme.dark ? "#2c5a87" : "#a9cdee"],
          [0.5, theme.dark ? "#1c1f24" : "#f5f6f8"],
          [1, "#d9480f"],
        ],
        range: [-1, 1],
        titles: ["label", "prediction"],
        lettered: long,
        caption: `Click a cell to select its rows.${passing ? ` Only the rows ${scopeText(scene)} count.` : ""}${excludedText(scene)}`,
        describe(y, x) {
          const [is, said] = [shown[y], shown[x]];
          const share = sizes[is] ? ` (${percent(at(is, said) / sizes[is], 1)})` : "";
          return `${names[is]} predicted as ${names[said]}: ${counted(at(is, said), "row")}${share}`;
        },
        choose: (y, x, add) => choose(shown[y], shown[x], add),
      };
      map.element.hidden = !all;
      map.element.classList.toggle("xv-few", all <= WRITTEN);
      if (all) map.show(cells, theme);

      /** @param {number} place */
      const pair = (place) => {
        const { is, said, rows } = mistakes[place];
        const onclick = (/** @type {MouseEvent} */ event) => choose(is, said, event.shiftKey);
        const total = h("small", {}, `(${counted(rows, "row")})`);
        return h("button", { class: "xv-chip xv-row", onclick }, wrapping(`${names[is]} → ${names[said]}`), " ", total);
      };
      const list = div(long ? "xv-buttons xv-column" : "xv-buttons");
      const pager = paged(list, mistakes.length, pair, long ? LONG_PAIRS : SHORT_PAIRS, "pairs");
      if (mistakes.length) fill(worst, div("xv-heading xv-row", h("h4", {}, "Most confused"), pager), list);
      else fill(worst, hint("There are no mistakes among these rows."));
    }

    if (!belowDiffers(found, selected)) return;
    below.hidden = !selected.length;
    if (selected.length)
      fill(below, h("h4", {}, `${count(selected.length)} selected`), ...rowGallery(context, scene, selected));
    else fill(below);
  }

  const element = h("div", {}, splitField, sizeField, map.element, worst, below);
  return { element, update };
}

addPanel({ tab: "Model", name: "confusion", title: "Confusion", position: 1, build: confusionPanel });
