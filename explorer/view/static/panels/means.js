// The selection's mean picture and mean heat map, against those of the other rows in the scope.

import { div, fill } from "../../../web/static/dom.js";
import { textButton } from "../controls/icons.js";
import { panelChanges } from "../data/results.js";
import { selectedAndRest } from "../data/selecting.js";
import { captioned, hint, missingResult } from "../elements.js";
import { heatCaption, heatMapOf } from "./heat.js";

const MOST_AVERAGED = 100;
const NAMES = ["these", "the rest"];

/**
 * Of an even sample of the rows.
 * @param {Context} context
 * @param {Uint32Array} rows
 */
function meanPicture({ thumbnails }, rows) {
  const [canvas, count] = [thumbnails.canvas(), Math.min(rows.length, MOST_AVERAGED)];
  canvas.className = thumbnails.atlas?.reduced ? "xv-picture-of" : "xv-picture-of xv-crisp";
  async function paint() {
    const [{ width, height }, tile] = [canvas, thumbnails.canvas()];
    const sums = new Float32Array(4 * width * height);
    for (let i = 0; i < count; i++) {
      await thumbnails.paint(tile, rows[Math.floor((i * rows.length) / count)]);
      if (!canvas.isConnected) return;
      const pixels = tile.getContext("2d")?.getImageData(0, 0, width, height).data ?? [];
      for (let at = 0; at < pixels.length; at++) sums[at] += pixels[at] / count;
    }
    canvas.getContext("2d")?.putImageData(new ImageData(Uint8ClampedArray.from(sums), width), 0, 0);
    canvas.dataset.testid = "mean-picture";
  }
  paint();
  return canvas;
}

/** @type {PartMaker} */
export function meansSection(context) {
  const { host, asks } = context;
  const { atlas, input_kind } = host.catalog;
  const runs = host.live && input_kind !== null;
  /** @type {Scene["selected"] | null} The selection that maps were asked for. They take too long to follow a lasso. */
  let askedFor = null;
  function onclick() {
    askedFor = context.scene().selected;
    host.changed();
  }
  const button = textButton("Mean heat map", { title: "What the model looked at in these rows", onclick });
  const [pictures, maps, caption] = [div("xv-flat"), div("xv-flat"), div("xv-flat")];
  const element = div("xv-item xv-column", div("xv-means", pictures, maps, runs && button), caption);
  const [picturesDiffer, mapsDiffer] = [panelChanges(host), panelChanges(host)];
  return {
    element,
    update(scene) {
      const { selected, counted, state } = scene;
      element.hidden = selected.length < 2 || !(atlas || runs) || Boolean(host.catalog.tokens);
      if (element.hidden) return;
      if (atlas && picturesDiffer([], selected, counted)) {
        const both = selectedAndRest(scene);
        fill(pictures, ...both.map((own, i) => own.length > 0 && captioned(meanPicture(context, own), NAMES[i])));
      }
      const { checkpoint } = state;
      const address = askedFor === selected && { kind: "mean_map", checkpoint, options: asks.rowOptions(scene, true) };
      const found = address && asks.get(address);
      button.hidden = Boolean(address);
      if (!mapsDiffer(address ? [address] : [])) return;
      /** @type {import("./heat.js").HeatMap[]} */
      const both = found?.maps ?? [];
      fill(maps, ...both.map((map, i) => captioned(heatMapOf(map, `Mean heat map of ${NAMES[i]}`), NAMES[i])));
      if (found) fill(caption, heatCaption(both[0]), both[0].note && hint(both[0].note));
      else fill(caption, address && missingResult(host, address, "the mean heat map"));
    },
  };
}
