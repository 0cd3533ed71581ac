// The clicked row in each layer at each checkpoint, colored by what its neighbors vote there.

import { div, fill, h, refill } from "../../../web/static/dom.js";
import { categoryColor, cssOf } from "../data/paint.js";
import { panelChanges } from "../data/results.js";
import { clipped, hint, missingResult, predatingText, swatch } from "../elements.js";
import { abridged, itemText, valueText } from "../format.js";
import { pictureOf } from "./gallery.js";
import { values } from "./item.js";
import { addPanel } from "./tabs.js";

/** @typedef {{ layers: string[], votes: Uint16Array | Int32Array }} Votes See kinds/over_training.py. */

/** Black or white, whichever reads on the color. */
const inkOn = (/** @type {number} */ color) =>
  0.3 * (color & 255) + 0.59 * ((color >> 8) & 255) + 0.11 * (color >> 16) > 140 ? "#000" : "#fff";

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {number} row
 * @param {Categories} classes
 * @param {[checkpoint: string | null, votes: Votes | null][]} columns
 */
function grid({ host }, { state, table }, row, classes, columns) {
  const layers = columns.find(([, votes]) => votes)?.[1]?.layers ?? [];
  const label = table.get("label");
  const met = new Set(label?.kind === "categories" && label.codes[row] >= 0 ? [label.codes[row]] : []);
  const colorOf = (/** @type {number} */ code) => categoryColor(host.catalog.palette, classes, code);

  /** @type {(line: number, checkpoint: string | null, found: Votes | null) => HTMLElement} */
  function cell(line, checkpoint, found) {
    if (!found) return h("i");
    const each = found.votes.length / (layers.length + 1);
    const [code, layer] = [found.votes[line * each + (each > 1 ? row : 0)] - 1, layers[line]];
    if (code >= 0) met.add(code);
    const name = classes.names[code] ?? "none";
    const title = `${layer ?? "The model"}${checkpoint ? ` at ${checkpoint}` : ""}: ${name}`;
    const attributes = {
      title,
      "aria-label": title,
      "aria-current": layer === state.layer && checkpoint === state.checkpoint && "true",
      style: `background: ${cssOf(colorOf(code))}; color: ${inkOn(colorOf(code))}`,
      onclick: () => host.set({ checkpoint, ...(layer && { layer }) }),
    };
    return h("button", attributes, [...name].slice(0, columns.length > 6 ? 2 : 4).join(""));
  }

  const lines = [...layers, "prediction"].map((name, line) => {
    const ending = name.length > 14 ? `…${name.slice(-13)}` : name;
    return div("xv-flat", h("span", { title: name }, ending), ...columns.map((column) => cell(line, ...column)));
  });
  const ends = [...new Set([columns[0][0], columns.at(-1)?.[0]])].map((name) => clipped(abridged(name ?? "", 20)));
  const key = [...met].map((code) => h("li", { class: "xv-row" }, swatch(colorOf(code)), clipped(classes.names[code])));
  return [
    h("div", { class: "xv-history", style: `--xv-columns: ${columns.length}` }, ...lines, h("p", {}, ...ends)),
    h("ul", { class: "xv-counts", "aria-label": "Classes" }, ...key),
  ];
}

/** @type {PartMaker} */
function historyPanel(context) {
  const { host, asks } = context;
  const { catalog } = host;
  const [element, differs] = [h("div"), panelChanges(host)];
  const checkpoints = catalog.run.length ? catalog.run : [null];
  return {
    element,
    update(scene) {
      const { state, table } = scene;
      const row = state.focus;
      const addresses = (row === null ? [] : checkpoints).map((checkpoint) => {
        return { kind: "history", checkpoint, number: host.live ? row : null, options: {} };
      });
      const found = addresses.map((address) => asks.get(address));
      if (!differs(addresses, row, state.layer, state.checkpoint, table)) return;
      const classes = [table.get("label"), table.get("prediction")].find((column) => column?.kind === "categories");
      if (row === null || classes?.kind !== "categories")
        return fill(element, hint("Click a point to see in which layer, and at which checkpoint, it went wrong."));

      const text = table.get("text");
      const own = [...table].filter(([name]) => name === "label" || name === "prediction");
      const picture = catalog.atlas ? pictureOf(context, row) : text && clipped(valueText(text, row));
      const lacking = addresses.filter((_, i) => !found[i]);
      const waiting = lacking.find((address) => !host.results.failure(address)) ?? lacking[0];
      const some = checkpoints.length < catalog.checkpoints.length;
      const sampled = some ? ` These are ${checkpoints.length} of the ${catalog.checkpoints.length} checkpoints.` : "";
      /** @type {Parameters<typeof grid>[4]} */
      const columns = checkpoints.map((checkpoint, i) => [checkpoint, found[i]]);
      const heading = h("h3", {}, `Row ${row}`, h("span", {}, itemText(scene, row)));
      refill(element, [
        div("xv-history-of", picture, h("div", {}, heading, values(scene, row, own))),
        ...(found.some(Boolean) ? grid(context, scene, row, classes, columns) : []),
        waiting && missingResult(host, waiting, `the votes${waiting.checkpoint ? ` at ${waiting.checkpoint}` : ""}`),
        hint(`What its 10 nearest of all rows vote for. Click a cell to go there.${sampled} ${predatingText(scene)}`),
      ]);
    },
  };
}

addPanel({ tab: "Item", name: "history", title: "History", position: 1, build: historyPanel });
