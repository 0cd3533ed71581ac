// What an exported file holds, and what it does not.

import { div, h } from "../../../web/static/dom.js";
import { textButton } from "../controls/icons.js";
import { menu } from "../controls/menu.js";
import { secondCheckpoint } from "../data/models.js";
import { count, counted, sentence } from "../format.js";

/** Each name once, since two compared models may share it. */
const namesOf = (/** @type {Layer[]} */ layers) => [...new Set(layers.map(({ name }) => name))];

/** @param {Host} host */
export function summary({ catalog, layers }) {
  const { rows, methods, checkpoints } = catalog;
  const epochs = checkpoints.length > 1 ? [counted(checkpoints.length, "checkpoint")] : checkpoints;
  const counts = [counted(rows, "row"), counted(namesOf(layers).length, "layer")];
  return [...counts, Object.values(methods).join(", "), ...epochs].join(" · ");
}

/**
 * @param {Host} host As the file opens.
 * @param {string} version
 * @param {AbortSignal} signal
 */
export function about({ catalog, layers, results, state }, version, signal) {
  const { rows, total, methods, checkpoints, atlas, metadata } = catalog;
  const settings = Object.entries(methods).map(([method, title]) => {
    const own = Object.entries(state.settings[method]).map(
      ([name, value]) => `${name} ${JSON.stringify(value).replaceAll('"', "")}`,
    );
    return own.length ? `${title} (${own.join(", ")})` : title;
  });
  const withNeighbors = results.all("neighbors").flatMap(({ address, result }) => (result ? [address.layer] : []));
  const whole = [...new Set([state.checkpoint, secondCheckpoint(state), ...(catalog.pair?.checkpoints ?? [])])];
  const others =
    checkpoints.length > whole.length
      ? `. Those other than ${whole.join(" and ")} have ${methods[state.method]} only`
      : "";
  const failures = new Set(results.all("layout").flatMap(({ failure }) => (failure ? [sentence(failure)] : [])));
  const facts = {
    Rows: `${count(rows)}${total !== null && total > rows ? `, sampled from ${count(total)}` : ""}`,
    Layers: `${namesOf(layers).join(", ")}; pooled by ${state.settings.pool ?? catalog.pool}`,
    Methods: `${settings.join("; ")}; in ${state.settings.n_components} dimensions`,
    Checkpoints: checkpoints.length ? `${checkpoints.join(", ")}${others}` : "",
    Neighbors: [...new Set(withNeighbors)].join(", ") || "none",
    Thumbnails: atlas
      ? `${atlas.width}×${atlas.height}, ${atlas.format === "png" ? "exact" : "compressed with some loss"}`
      : "",
    Pictures: results.all("pictures").map(({ address }) => `up to ${address.number} pixels a side`)[0],
    "Heat maps": results.all("heat_maps").map(({ result }) => result && counted(result.rows.length, "row"))[0],
    Metadata: metadata.join(", "),
    "Left out": [...failures].join(" "),
    "Not here": "The model and its activations. New settings need the live view.",
    "Made with": `layer-explorer ${version}. This file makes no network request.`,
  };
  const lines = Object.entries(facts).flatMap(([name, text]) => (text ? [h("dt", {}, name), h("dd", {}, text)] : []));
  const button = textButton("About this file", { icon: "info" });
  return menu(button, div("xv-about", h("dl", {}, ...lines)), signal).element;
}
