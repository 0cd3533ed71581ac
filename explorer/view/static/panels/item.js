// The clicked row: large, with its values and the rows nearest to it in the layer's full space.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { bothPredictions, inBoth } from "../both_predictions.js";
import { textButton } from "../controls/icons.js";
import { neighborsAddress } from "../data/addresses.js";
import { panelChanges } from "../data/results.js";
import { editBar } from "../edits/bar.js";
import { breakable, hint, missingResult, scopeText } from "../elements.js";
import { columnTitle, counted, editFacts, itemText, percent, valueText } from "../format.js";
import { rowsAround } from "../sentences.js";
import { pictureOf, rowGallery } from "./gallery.js";
import { heatSection } from "./heat.js";
import { sentenceOf } from "./in_items.js";
import { largePicture, largePictureOf } from "./large_picture.js";
import { lensSection } from "./lens.js";
import { patchMapsSection } from "./patch_maps.js";
import { addPanel } from "./tabs.js";

const LEADING = ["label", "prediction", "confidence", "loss"];

/**
 * @param {Scene} scene
 * @param {number} row
 * @param {[string, Column][]} columns
 * @param {[string, string][]} [edited]
 */
export function values(scene, row, columns, edited = []) {
  const { catalog } = scene;
  const lines = columns.flatMap(([name, column]) => {
    if (inBoth(scene, name)) return [];
    const own = !catalog.metadata.includes(name);
    const share = own && name === "confidence" && column.kind === "numbers" ? column.values[row] : NaN;
    const text = Number.isNaN(share) ? valueText(column, row) : percent(share, 1);
    const wrong = own && name === "prediction" && scene.correct?.codes[row] === 1;
    const value = h("dd", {}, ...breakable(text), wrong && h("b", { class: "xv-wrong" }, " wrong"));
    return [h("dt", {}, columnTitle(catalog, name)), " ", value, " "];
  });
  if (columns.some(([name]) => LEADING.includes(name))) lines.push(...bothPredictions(scene, row));
  for (const [name, text] of edited) lines.push(h("dt", {}, name), " ", h("dd", { class: "xv-edited" }, text), " ");
  return lines.length > 0 && h("dl", { class: "xv-values" }, ...lines);
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {number} row
 * @param {Picture} picture
 */
function neighborList(context, scene, row, picture) {
  const { host } = context;
  const { neighbors, neighborsOutside, table } = scene;
  const address = neighborsAddress(scene.state, picture.address);
  const heading = h("h4", {}, scene.other?.picture ? `Neighbors: ${address.checkpoint}` : "Neighbors");
  if (!neighbors) return [heading, missingResult(host, address, "neighbors")];
  const all = neighbors.length + neighborsOutside;
  const scoped = neighborsOutside ? ` Of the ${all} nearest, ${neighborsOutside} are not ${scopeText(scene)}.` : "";
  if (!neighbors.length) return [heading, hint(`This row has no neighbors here.${scoped}`)];
  const label = table.get("label");
  const alike =
    label?.kind === "categories" && label.codes[row] >= 0
      ? ` ${neighbors.filter((other) => label.codes[other] === label.codes[row]).length} of ${neighbors.length} share its label.`
      : "";
  const where = `${counted(picture.layout.features, "feature")} of layer ${address.layer}`;
  const select = () => host.set({ selection: [row, ...neighbors], focus: null, panel: "selection" });
  return [
    div("xv-heading xv-row", heading, textButton("Select these", { onclick: select })),
    hint(`Nearest first, by ${address.metric} distance in the ${where}.${scoped}${alike}`),
    ...rowGallery(context, scene, neighbors),
  ];
}

/**
 * The list at the second pane's checkpoint, if that is another.
 * @param {Context} context
 * @param {Scene} scene
 */
function otherNeighbors(context, scene) {
  const { other, state } = scene;
  if (!other?.picture) return [];
  const address = neighborsAddress(state, other.picture.address);
  const heading = h("h4", {}, `Neighbors: ${other.checkpoint}`);
  if (!other.neighbors) return [heading, missingResult(context.host, address, "neighbors")];
  const rows = other.neighbors.filter((row) => scene.passing?.[row] !== 0);
  const kept = rows.filter((row) => scene.neighbors?.includes(row)).length;
  return [
    heading,
    hint(`In layer ${address.layer}. ${kept} of ${rows.length} are also in the list above.`),
    ...rowGallery(context, other, rows),
  ];
}

/** @type {PartMaker} */
function itemPanel(context) {
  const { host } = context;
  const { catalog } = host;
  const [large, rest] = [div("xv-item xv-column"), div("xv-item xv-column")];
  const subject = div("xv-item xv-column");
  const [heat, painted, lens] = [heatSection(context), patchMapsSection(context), lensSection(context)];
  const bar = editBar(context, ({ state: { focus }, passing }) =>
    focus === null || passing?.[focus] === 0 ? [] : [focus],
  );
  const element = h("div", {}, large, painted.element, lens.element, subject, heat.element, bar.element, rest);
  const [rowDiffers, largeDiffers, restDiffers] = [changes(), panelChanges(host), panelChanges(host)];
  return {
    element,
    update(scene) {
      const { neighbors, columns, table, passing, places, other } = scene;
      for (const part of [bar, heat, painted, lens]) part.update(scene);
      const [{ focus: row }, { picture }] = [scene.state, scene.panes[0]];
      const found = row === null ? null : largePictureOf(host, row);
      const [text, paths] = [table.get("text"), catalog.metadata.includes("path") ? null : table.get("path")];
      if (rowDiffers(row)) element.scrollTop = 0;

      if (largeDiffers([], row, found, text, paths, places)) {
        if (row === null) fill(large, hint("Click a point or a tile to see that row, with its values and neighbors."));
        else {
          const path = (typeof found === "object" && found?.path) || (paths && valueText(paths, row));
          fill(
            large,
            h("h3", {}, `Row ${row}`, h("span", {}, itemText(scene, row))),
            ...(catalog.tokens ? [] : largePicture(context, row, found)),
            path && h("code", { "aria-label": "Path" }, ...breakable(path)),
            places?.sentences
              ? sentenceOf(context, places, rowsAround(places, row), Infinity, (each) => each === row)
              : text && h("blockquote", {}, valueText(text, row)),
          );
          const mark = large.querySelector("mark");
          mark?.parentElement?.scrollTo(0, mark.offsetTop - 60);
        }
      }

      const graphs = [picture, other?.picture].flatMap((at) => (at ? neighborsAddress(scene.state, at.address) : []));
      if (!restDiffers(graphs, row, neighbors, columns, passing, other?.table, other?.neighbors)) return;
      if (row === null) return [subject, rest].forEach((part) => void fill(part));
      const listed = [...columns].filter(
        ([, column]) => ![text, paths, scene.correct].includes(column) && !("edit" in column),
      );
      const [first, others] = [true, false].map((wanted) =>
        listed.filter(([name]) => LEADING.includes(name) === wanted),
      );
      const small = catalog.atlas && !places?.cells && pictureOf(context, row);
      if (small) small.title = "The thumbnail that was captured";
      fill(
        subject,
        passing?.[row] === 0 && hint(`This row is not ${scopeText(scene)}.`),
        div("xv-subject xv-row", small, values(scene, row, first, editFacts(scene, row))),
      );
      fill(
        rest,
        ...(picture ? neighborList(context, scene, row, picture) : []),
        ...otherNeighbors(context, scene),
        values(scene, row, others),
      );
    },
  };
}

addPanel({ tab: "Item", name: "neighbors", title: "Item", position: 0, build: itemPanel });
