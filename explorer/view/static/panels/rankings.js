// The rows that deserve a look: doubtful labels, outliers and near duplicates.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { addressOf } from "../data/addresses.js";
import { hint, link, missingResult } from "../elements.js";
import { short, valueText } from "../format.js";
import { gallery, labelText, tile } from "./gallery.js";
import { addTab } from "./tabs.js";

/** @type {Record<string, [title: string, about: string]>} */
const RANKINGS = {
  suspects: ["Wrong labels", "The likeliest first, as label → suggestion. Faded ones are probably right."],
  outliers: ["Outliers", "The most isolated first, with the distance to their neighbors over the usual one."],
  duplicates: ["Duplicates", "The closest pairs first, with their distance over the usual one."],
};
const DOUBTFUL = 0.5;
const PAIRS_A_PAGE = 12;

/**
 * @param {Context} context
 * @returns {Part}
 */
function rankingsPanel(context) {
  const { host } = context;
  const kinds = Object.keys(RANKINGS).filter((kind) => host.catalog.applies[kind]);
  const switches = kinds.map((kind) => h("button", { onclick: () => host.set({ panel: kind }) }, RANKINGS[kind][0]));
  const body = div("xv-below xv-column");
  const differs = changes();
  return {
    element: h("div", {}, div("xv-switch", ...switches), body),
    update(scene) {
      const { panel: kind, layer, settings } = scene.state;
      const address = addressOf(host.catalog, kind, scene.panes[0].requested);
      const result = host.results.get(address);
      if (!differs(kind, layer, result, host.results.failure(address), scene.table, settings.pool)) return;
      for (const [i, button] of switches.entries()) button.ariaPressed = String(kinds[i] === kind);
      if (!result) return fill(body, missingResult(host, address, kind));
      const { rows, scores, suggested, partners, note } = result;
      const label = scene.table.get("label");

      /** @param {number} i */
      function item(i) {
        if (partners) {
          const pair = [partners[i], rows[i]].map((row) => tile(context, row, labelText(scene, row)));
          return div("xv-pair", pair[0], h("small", {}, scores[i].toFixed(2)), pair[1]);
        }
        if (!suggested || label?.kind !== "categories")
          return tile(context, rows[i], `${short(Number(scores[i].toFixed(1)))}×`);
        const other = suggested[i] === label.codes[rows[i]] ? "" : ` → ${label.names[suggested[i]]}`;
        const element = tile(context, rows[i], `${valueText(label, rows[i])}${other}`);
        element.classList.remove("xv-mistaken");
        element.classList.toggle("xv-faded", scores[i] <= DOUBTFUL);
        return element;
      }

      /** @type {number[]} */
      const ranked = Array.from(rows);
      const top = partners ? ranked.slice(0, 50).flatMap((row, i) => [partners[i], row]) : ranked.slice(0, 100);
      const chosen = [...new Set(suggested ? ranked.filter((_, i) => scores[i] > DOUBTFUL) : top)];
      const select = () => host.set({ selection: chosen, focus: null });
      const action = chosen.length > 0 && link(`Select the first ${chosen.length}`, select);
      const pooled = settings.pool ? `, pooled by ${host.catalog.pool}` : "";
      const about = hint(`In ${layer}${pooled}. ${RANKINGS[kind][1]} ${note} `, action);
      fill(body, about, ...(rows.length ? gallery(context, rows.length, item, partners && PAIRS_A_PAGE) : []));
    },
  };
}

addTab({
  position: 4,
  panels: { suspects: "Suspects", outliers: "Outliers", duplicates: "Duplicates" },
  build: rankingsPanel,
});
