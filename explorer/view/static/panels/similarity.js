// Linear CKA between layers: of one model, or of a comparison's two. A click compares the two layers.

import { choice } from "../../../web/static/choice.js";
import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { plotlyText } from "../../../web/static/plotly.js";
import { rampStyle } from "../data/paint.js";
import { hint, missingResult } from "../elements.js";
import { heatmap } from "./heatmap.js";
import { addPanel } from "./tabs.js";

const WRITTEN = 8;

/** @type {PartMaker} */
function similarityPanel(context) {
  const { host } = context;
  const { ramp } = host.catalog.palette;
  const { pair } = host.catalog;
  const map = heatmap(context);
  const notes = h("div");
  const differs = changes();
  const key = div("xv-key xv-row", "0 unrelated", h("i", { style: rampStyle(ramp) }), "1 the same");
  const estimate = choice("Estimate", () => host.changed());
  estimate.show(["plain", "debiased"], "plain");

  /** @type {(layer: string, other: string) => Partial<State>} */
  function panesFor(layer, other) {
    const compare = /** @type {[string, string]} */ ([other, host.state.method]);
    if (pair) return { layer, compare, checkpoint: pair.checkpoints[0], compare_checkpoint: pair.checkpoints[1] };
    return { layer, compare: layer === other ? null : compare, compare_checkpoint: null };
  }

  return {
    element: h("div", {}, pair && estimate.element, map.element, notes),
    update({ state, theme, passing }) {
      const address = pair ? { kind: "between_models" } : { kind: "similarity", checkpoint: state.checkpoint };
      const result = host.results.get(address);
      if (!differs(result, host.results.failure(address), theme, !passing, estimate.element.value)) return;
      map.element.hidden = !result;
      if (!result) return fill(notes, missingResult(host, address, "the layers’ similarity"));
      /** @type {{ values: Float32Array, note: string }} */
      const { values, note } = pair ? result[estimate.element.value] : result;
      /** @type {string[][]} */
      const [names, columns] = pair ? result.layers : [result.layers, result.layers];
      const shades = names.map((_, y) => Array.from(values.subarray(y * columns.length, (y + 1) * columns.length)));
      const text = (/** @type {number} */ value) => (Number.isNaN(value) ? "" : value.toFixed(2));
      const held = (/** @type {string} */ name) => host.layers.some((layer) => layer.name === name);
      /** @type {Parameters<typeof map.show>[0]} */
      const cells = {
        names,
        columns,
        shades,
        titles: /** @type {[string, string] | undefined} */ (pair?.names.map(plotlyText)),
        texts: Math.max(names.length, columns.length) <= WRITTEN ? shades.map((row) => row.map(text)) : null,
        colors: ramp.map((rgb, i) => [i / (ramp.length - 1), `rgb(${rgb})`]),
        range: [0, 1],
        caption: "Linear CKA between layers. Click a cell to compare the two.",
        describe: (y, x) => `${names[y]} and ${columns[x]}: ${text(shades[y][x]) || "undefined"}`,
        choose: (y, x) => held(names[y]) && held(columns[x]) && host.set(panesFor(names[y], columns[x])),
      };
      map.show(cells, theme);
      fill(notes, key, note && hint(note), passing && hint("Neither the filter nor Project alone changes this map."));
    },
  };
}

addPanel({ tab: "Model", name: "between_models", title: "Similarity", position: 0, build: similarityPanel });
addPanel({
  tab: "Model",
  name: "similarity",
  title: "Similarity",
  position: 2,
  build: similarityPanel,
  applies: (host) => !host.catalog.pair && host.layers.filter((layer) => layer.main || !host.live).length > 1,
});
