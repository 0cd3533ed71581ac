// The rows that deserve a look: doubtful labels, outliers and near duplicates.

import { fill, h } from "../../../web/static/dom.js";
import { changes } from "../memo.js";
import { short, valueText } from "../words.js";
import { answerText, gallery, tile } from "./gallery.js";
import { addTab } from "./side.js";
import { hint, lacking } from "./waiting.js";

/** @import { Context, Part } from "../types.js" */

/** @type {Record<string, { title: string, about: string }>} */
const RANKINGS = {
  suspects: {
    title: "Wrong labels",
    about: "The likeliest first, as label → suggestion. Faded ones are probably right.",
  },
  outliers: {
    title: "Outliers",
    about: "The most isolated first, with the distance to their neighbors over the usual one.",
  },
  duplicates: { title: "Duplicates", about: "The closest pairs first, with their distance over the usual one." },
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
  const switches = kinds.map((kind) => h("button", { onclick: () => host.set({ panel: kind }) }, RANKINGS[kind].title));
  const body = h("div", { class: "xv-below" });
  const differs = changes();
  return {
    element: h("div", {}, h("div", { class: "xv-switch" }, ...switches), body),
    update(scene) {
      const { panel: kind, layer, checkpoint, settings } = scene.state;
      const address = { kind, layer, checkpoint };
      const result = host.results.get(address);
      if (!differs(kind, layer, result, host.results.failure(address), scene.table, settings.pool)) return;
      for (const [i, button] of switches.entries()) button.ariaPressed = String(kinds[i] === kind);
      if (!result) return fill(body, lacking(host, address, kind));
      const { rows, scores, suggested, partners, note } = result;
      const label = scene.table.get("label");

      /** @param {number} i */
      function item(i) {
        if (partners) {
          const pair = [partners[i], rows[i]].map((row) => tile(context, row, answerText(scene, row)));
          return h("div", { class: "xv-pair" }, pair[0], h("small", {}, scores[i].toFixed(2)), pair[1]);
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
      const action =
        chosen.length > 0 && h("button", { class: "xv-link", onclick: select }, `Select the first ${chosen.length}`);
      const pooled = settings.pool ? `, pooled by ${host.catalog.pool}` : "";
      const about = hint(`In ${layer}${pooled}. ${RANKINGS[kind].about} ${note} `, action);
      fill(body, about, ...(rows.length ? gallery(context, rows.length, item, partners && PAIRS_A_PAGE) : []));
    },
  };
}

addTab({
  position: 4,
  panels: { suspects: "Suspects", outliers: "Outliers", duplicates: "Duplicates" },
  build: rankingsPanel,
});
