// What the model looked at in the clicked row, and how any heat map is drawn.

import { choice } from "../../../web/static/choice.js";
import { div, fill, h } from "../../../web/static/dom.js";
import { toBase64 } from "../../../web/static/packing.js";
import { textButton } from "../controls/icons.js";
import { panelChanges } from "../data/results.js";
import { hint, link, missingResult } from "../elements.js";
import { abridged, counted, sentence } from "../format.js";

/**
 * @typedef {object} HeatMap See kinds/heat_maps.py.
 * @property {string} method
 * @property {string} target
 * @property {string} note
 * @property {boolean} signed Whether anything speaks against the target.
 * @property {Uint8Array} [overlay] A WebP of the map over the model's input.
 * @property {[number, number]} [size]
 * @property {[text: string, strength: number][]} [pieces]
 */

const CRISP_UP_TO = 64;
const MOST_CLASSES = 1000;

/** @type {(text: string, strength: number) => HTMLElement} */
const shaded = (text, strength) =>
  h("span", { class: strength < 0 ? "xv-against" : "xv-for", style: `--xv-strength: ${Math.abs(strength)}` }, text);

/**
 * @param {HeatMap} map
 * @param {string} label
 */
export function heatMapOf({ overlay, size = [0, 0], pieces = [] }, label) {
  const marks = { "data-testid": "heat-map", title: label };
  if (!overlay) return h("span", { ...marks, class: "xv-shaded" }, ...pieces.map((piece) => shaded(...piece)));
  const style = `xv-picture-of${Math.max(...size) <= CRISP_UP_TO ? " xv-crisp" : ""}`;
  return h("img", { ...marks, class: style, alt: label, src: `data:image/webp;base64,${toBase64(overlay)}` });
}

/** The method and the target, and what the colors mean. */
export const heatCaption = (/** @type {HeatMap} */ { method, target, signed }) =>
  hint(h("b", {}, method), ` for ${target}. `, shaded("for", 1), " ", signed && shaded("against", -1));

/**
 * What a map can be of, as options of its address.
 * @param {Scene} scene
 * @param {number} row
 */
function targetsOf({ table, neighbors, correct }, row) {
  const [label, prediction] = [table.get("label"), table.get("prediction")];
  /** @type {[value: string, text: string, options: Record<string, number>][]} */
  const targets = [["own", prediction ? "its prediction" : "what sets it apart", {}]];
  const classes = prediction?.kind === "categories" && !prediction.members ? prediction.names : [];
  if (classes.length && label?.kind === "categories" && correct?.codes[row] === 1)
    targets.push(["label", "its label", { target: label.codes[row] }]);
  if (neighbors?.length) targets.push(["like", "likeness to its nearest", { like: neighbors[0] }]);
  for (const [target, name] of classes.slice(0, MOST_CLASSES).entries())
    targets.push([String(target), `class ${abridged(name, 24)}`, { target }]);
  return targets;
}

/**
 * What a file says of a row that it holds no map for.
 * @param {Host} host
 * @param {Scene} scene
 * @param {number} row
 */
function notHeld(host, { state }, row) {
  const [{ address, result, failure } = { address: null }] = host.results.all("heat_maps");
  if (!result) return hint(sentence(failure ?? "This file holds no heat maps."));
  if (result.rows.includes(row) && address && address.checkpoint !== state.checkpoint) {
    const go = () => host.set({ checkpoint: address.checkpoint });
    return hint("This file holds its heat map at ", link(address.checkpoint ?? "", go));
  }
  return hint(
    `This file holds heat maps for only ${counted(result.rows.length, "row")}, from the mistakes and findings.`,
  );
}

/** @type {PartMaker} */
export function heatSection({ host, asks }) {
  const chosen = { target: "own", way: "auto" };
  const choose = (/** @type {keyof typeof chosen} */ what) => (/** @type {string} */ value) => {
    chosen[what] = value;
    host.changed();
  };
  const [target, way] = [choice("Heat map for", choose("target")), choice("Heat map by", choose("way"))];
  const choosable = host.live && host.catalog.input_kind !== null;
  const [figure, caption, note, differs] = [div("xv-heat-figure"), div("xv-flat"), div("xv-flat"), panelChanges(host)];
  const beside = div("xv-column", choosable && target.element, choosable && way.element, caption);
  const [heading, second, secondDiffers] = [h("h4"), div("xv-flat"), panelChanges(host)];
  const element = div("xv-item xv-column", heading, div("xv-heat", figure, beside), note, second);

  /** @type {(scene: Scene, row: number) => Address} */
  function addressFor(scene, row) {
    const [{ checkpoint, layer }, targets] = [scene.state, targetsOf(scene, row)];
    const [value, , options] = targets.find(([name]) => name === chosen.target) ?? targets[0];
    const ways = Object.entries({
      auto: "the usual method",
      ...(!("like" in options) && { layer: "Grad-CAM at this layer" }),
      integrated_gradients: "integrated gradients",
      occlusion: "occlusion",
      off: "no heat map",
    });
    const method = ways.some(([name]) => name === chosen.way) ? chosen.way : "auto";
    target.show(targets, value);
    way.show(ways, method);
    const own = method === "auto" || method === "layer" ? options : { ...options, method };
    const inLayer = method === "layer" || "like" in options;
    return { kind: "heat_map", checkpoint, ...(inLayer && { layer }), number: row, options: own };
  }

  /** @type {(address: Address, row: number, wanted: boolean) => HeatMap | null} */
  function mapAt(address, row, wanted) {
    if (host.live) return wanted ? asks.get(address) : null;
    const held = host.results.get({ kind: "heat_maps", checkpoint: address.checkpoint });
    return held?.maps[held.rows.indexOf(row)];
  }

  /**
   * The same question, put to the second pane's checkpoint.
   * @type {(scene: Scene, row: number, first: Address, wanted: boolean) => Address | null}
   */
  function showSecond({ other }, row, first, wanted) {
    const at = other?.picture?.address;
    const address = at ? { ...first, checkpoint: at.checkpoint, layer: first.layer && at.layer } : null;
    const map = address && mapAt(address, row, wanted);
    const waiting = address && wanted && !map && !asks.heldBack(address);
    if (!secondDiffers(address ? [address] : [], map, waiting)) return address;
    const figure = map && div("xv-heat-figure", heatMapOf(map, `Heat map of row ${row}: ${at?.checkpoint}`));
    const body = map
      ? div("xv-heat", figure, div("xv-column", heatCaption(map)))
      : waiting && missingResult(host, address, "the heat map");
    fill(second, body && h("h4", {}, `What it looked at: ${at?.checkpoint}`), body);
    return address;
  }

  return {
    element,
    update(scene) {
      const row = scene.state.focus;
      element.hidden = row === null || Boolean(host.catalog.tokens);
      if (row === null || element.hidden) return;
      const address = addressFor(scene, row);
      const wanted = choosable && chosen.way !== "off";
      const map = mapAt(address, row, wanted);
      const held = wanted && asks.heldBack(address);
      const both = [address, ...[showSecond(scene, row, address, wanted) ?? []].flat()];
      heading.textContent = `What it looked at${both.length > 1 ? `: ${address.checkpoint}` : ""}`;
      if (!differs([address], both.length, wanted, map, held)) return;
      element.dataset.row = map ? String(row) : "";
      element.classList.toggle("xv-heat-of-picture", host.catalog.atlas !== null && (choosable || Boolean(map)));
      const make = held && textButton("Make it", { title: "They are slow", onclick: () => asks.allow(both) });
      fill(figure, map ? heatMapOf(map, `Heat map of row ${row}`) : make);
      fill(caption, map && heatCaption(map));
      if (map) fill(note, map.note && hint(map.note));
      else if (!host.live) fill(note, notHeld(host, scene, row));
      else if (!choosable) fill(note, hint("A heat map needs the model, and this session has none."));
      else fill(note, wanted && !held && missingResult(host, address, "the heat map"));
    },
  };
}
