// The clicked patch's picture, painted by its patches' principal components, and by their likeness to that patch.

import { context2d, div, fill } from "../../../web/static/dom.js";
import { cssOf, packed, rampColor } from "../data/paint.js";
import { panelChanges } from "../data/results.js";
import { captioned, hint, missingResult } from "../elements.js";
import { rowsAround } from "../sentences.js";
import { patchCanvas } from "./in_items.js";

/**
 * @typedef {object} PatchMaps Of the rows from `start` on. See kinds/in_items.py.
 * @property {number} start
 * @property {Uint8Array} usable
 * @property {Uint8Array} colors
 * @property {Float32Array | Int8Array} factors Over `scale`, their dot products are cosine similarities.
 * @property {number} scale
 * @property {boolean} [exact]
 */

/** @type {(maps: PatchMaps, a: number, b: number) => number} */
function likeness({ start, usable, factors, scale }, a, b) {
  const width = factors.length / usable.length;
  let sum = 0;
  for (let i = 0; i < width; i++) sum += factors[(a - start) * width + i] * factors[(b - start) * width + i];
  return a === b ? 1 : sum / scale ** 2;
}

/**
 * @param {Context} context
 * @param {Places} places
 * @param {number} row
 * @param {PatchMaps} maps
 */
function paintings(context, places, row, maps) {
  const { palette, tokens } = context.host.catalog;
  const [down, across] = tokens?.grid ?? [1, 1];
  const rows = rowsAround(places, row).filter((other) => maps.usable[other - maps.start]);
  /** @type {(name: string, colorOf: (row: number, i: number) => number) => HTMLElement} */
  function painted(name, colorOf) {
    const canvas = patchCanvas(context, places, row);
    const aspectRatio = String((canvas.width || across) / (canvas.height || down));
    Object.assign(canvas, { width: across, height: down }).dataset.testid = name;
    Object.assign(canvas.style, { aspectRatio, objectFit: "fill", imageRendering: "pixelated" });
    const painter = context2d(canvas);
    for (const [i, other] of rows.entries()) {
      const cell = places.cells?.[other] ?? 0;
      painter.fillStyle = cssOf(colorOf(other, i));
      painter.fillRect(cell % across, Math.floor(cell / across), 1, 1);
    }
    return canvas;
  }
  const components = painted("components", (other) => packed(maps.colors, 3 * (other - maps.start)));
  const figures = [captioned(components, "3 principal components")];
  if (maps.usable[row - maps.start]) {
    const alike = rows.map((other) => likeness(maps, row, other));
    const least = alike.reduce((low, value) => Math.min(low, value), 0.99);
    const canvas = painted("likeness", (_, i) =>
      rampColor(palette.ramp, Math.min(1, (alike[i] - least) / (1 - least))),
    );
    figures.push(captioned(canvas, `likeness, ${maps.exact ? "" : "about "}${least.toFixed(2)} to 1`));
  }
  return figures;
}

/** @type {PartMaker} */
export function patchMapsSection(context) {
  const { host, asks, thumbnails } = context;
  const [element, differs] = [div("xv-item xv-column"), panelChanges(host)];
  return {
    element,
    update({ state: { focus: row, checkpoint, layer }, places }) {
      element.hidden = row === null || !places?.cells;
      if (row === null || !places?.cells) return;
      const address = {
        kind: "patch_maps",
        checkpoint,
        layer,
        ...(host.live && { number: places.owners[row], options: {} }),
      };
      const maps = asks.get(address);
      if (!differs([address], row)) return;
      const picture = thumbnails.atlas && patchCanvas(context, places, row);
      if (picture) thumbnails.paint(picture, row);
      const gaps = maps && rowsAround(places, row).some((other) => !maps.usable[other - maps.start]);
      const said = `This picture's patches in ${layer}. Likeness is the cosine to this patch: click another.`;
      fill(
        element,
        div(
          "xv-patch-maps",
          picture && captioned(picture, "this patch"),
          ...(maps ? paintings(context, places, row, maps) : []),
        ),
        maps
          ? hint(said, gaps && " Those that are set aside stay blank.")
          : missingResult(host, address, "the painted patches"),
      );
    },
  };
}
