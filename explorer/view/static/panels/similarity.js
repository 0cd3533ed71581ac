// Linear CKA between layers. A click compares the two.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { hint, missingResult } from "../elements.js";
import { heatmap } from "./heatmap.js";
import { addPanel } from "./tabs.js";

const WRITTEN = 8;

/**
 * @param {Context} context
 * @returns {Part}
 */
function similarityPanel(context) {
  const { host } = context;
  const { ramp } = host.catalog.palette;
  const map = heatmap(context);
  const notes = h("div");
  const differs = changes();
  const gradient = `background: linear-gradient(to right, ${ramp.map((rgb) => `rgb(${rgb})`)})`;
  const key = div("xv-key xv-row", "0 unrelated", h("i", { style: gradient }), "1 the same");
  return {
    element: h("div", {}, map.element, notes),
    update({ state, theme, passing }) {
      const address = { kind: "similarity", checkpoint: state.checkpoint };
      const result = host.results.get(address);
      if (!differs(result, host.results.failure(address), theme, !passing)) return;
      map.element.hidden = !result;
      if (!result) return fill(notes, missingResult(host, address, "the layers’ similarity"));
      /** @type {{ layers: string[], values: Float32Array, note: string }} */
      const { layers, values, note } = result;
      const shades = layers.map((_, y) => Array.from(values.subarray(y * layers.length, (y + 1) * layers.length)));
      const text = (/** @type {number} */ value) => (Number.isNaN(value) ? "" : value.toFixed(2));
      /** @type {Parameters<typeof map.show>[0]} */
      const cells = {
        names: layers,
        shades,
        texts: layers.length <= WRITTEN ? shades.map((row) => row.map(text)) : null,
        colors: ramp.map((rgb, i) => [i / (ramp.length - 1), `rgb(${rgb})`]),
        range: [0, 1],
        caption: "Linear CKA between layers. Click a cell to compare the two.",
        describe: (y, x) => `${layers[y]} and ${layers[x]}: ${text(shades[y][x]) || "undefined"}`,
        choose: (y, x) => host.set({ layer: layers[y], compare: x === y ? null : [layers[x], host.state.method] }),
      };
      map.show(cells, theme);
      fill(notes, key, note && hint(note), passing && hint("Neither the filter nor Project alone changes this map."));
    },
  };
}

addPanel({
  tab: "Model",
  name: "similarity",
  title: "Similarity",
  position: 2,
  build: similarityPanel,
  applies: ({ layers, live }) => layers.filter((layer) => layer.main || !live).length > 1,
});
