// The rows nearest to the clicked one, in the layer's full space.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { textButton } from "../controls/icons.js";
import { neighborsAddress } from "../data/addresses.js";
import { hint, missingResult } from "../elements.js";
import { counted } from "../format.js";
import { gallery, labelText, tile } from "./gallery.js";
import { addTab } from "./tabs.js";

/**
 * @param {Context} context
 * @returns {Part}
 */
function neighborsPanel(context) {
  const { host } = context;
  const element = h("div");
  const differs = changes();
  return {
    element,
    update(scene) {
      const { neighbors, state, table } = scene;
      const { focus } = state;
      const { picture } = scene.panes[0];
      const address = picture && neighborsAddress(state, picture.address);
      if (!differs(focus, neighbors, table, picture?.address.layer, address && host.results.failure(address))) return;
      if (focus === null || !picture || !address) {
        return fill(element, hint("Click a point to see the rows nearest to it in the layer’s full space."));
      }
      const label = table.get("label");
      const alike =
        label?.kind === "categories" && label.codes[focus] >= 0 && neighbors?.length
          ? ` ${neighbors.filter((row) => label.codes[row] === label.codes[focus]).length} of ${neighbors.length} share its label.`
          : "";
      const where = `${counted(picture.layout.features, "feature")} of ${address.layer}`;
      const about = hint(`Nearest first, by ${address.metric} distance in the ${where}.${alike}`);
      const heading = h("div", {}, h("h3", {}, `Row ${focus}`), about);
      const head = div("xv-subject", tile(context, focus, labelText(scene, focus)), heading);
      if (!neighbors) return fill(element, head, missingResult(host, address, "neighbors"));
      if (!neighbors.length) return fill(element, head, hint("This row has no neighbors here."));
      const item = (/** @type {number} */ i) => tile(context, neighbors[i], labelText(scene, neighbors[i]));
      const select = () => host.set({ selection: [focus, ...neighbors], focus: null, panel: "selection" });
      const actions = div("xv-buttons", textButton("Select these", { onclick: select }));
      fill(element, head, actions, ...gallery(context, neighbors.length, item));
    },
  };
}

addTab({ position: 2, panels: { neighbors: "Neighbors" }, build: neighborsPanel });
