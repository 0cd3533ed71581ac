// What deserves a look: the findings, and then a card for each of the tab's lists.

import { div, fill, h } from "../../../web/static/dom.js";
import { panelChanges } from "../data/results.js";
import { hint, missingResult, predatingText, scopeText } from "../elements.js";
import { count } from "../format.js";
import { labelLines, pictureOf } from "./gallery.js";
import { addPanel, panelsOf } from "./tabs.js";

/**
 * @typedef {object} Finding See kinds/overview.py.
 * @property {keyof typeof TITLES} kind
 * @property {string} description
 * @property {string} next_step
 * @property {string} layer
 * @property {Int32Array} rows
 * @property {number[]} examples
 */

const TITLES = { slice: "Slice", shortcut: "Shortcut", leak: "Leak", labels: "Labels", confound: "Confound" };

/**
 * Where a finding shows best.
 * @param {Host} host
 * @param {Finding} finding
 * @returns {Partial<State>}
 */
function wayTo({ catalog }, { kind, layer, rows }) {
  return {
    layer,
    selection: rows,
    focus: null,
    panel: kind === "leak" ? "leaks" : rows.length ? "selection" : "findings",
    ...(kind === "shortcut" && { color: "split" }),
    ...(kind === "confound" && "pca" in catalog.methods && { method: "pca" }),
  };
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Finding} finding
 */
function findingCard(context, scene, finding) {
  const [{ host }, { passing }, { kind, description, next_step, rows, examples }] = [context, scene, finding];
  const inside = rows.filter((row) => passing?.[row] !== 0).length;
  if (rows.length && !inside) return false;
  const shown = examples.filter((row) => kind === "leak" || passing?.[row] !== 0);
  /** @param {number} row */
  function example(row) {
    const [picture, title] = [pictureOf(context, row), labelLines(scene, row).join(" ")];
    const captioned = host.catalog.atlas && (kind === "slice" || kind === "labels");
    return captioned ? h("div", { title }, picture, h("small", { class: "xv-clip" }, title)) : picture;
  }
  const pictures = (host.catalog.atlas ? shown : [...new Set([shown[0], shown.at(kind === "leak" ? 1 : -1)])]).flatMap(
    (row) => (row === undefined ? [] : example(row)),
  );
  return h(
    "button",
    { class: "xv-finding", "data-finding": kind, onclick: () => host.set(wayTo(host, finding)) },
    h("p", {}, h("b", { class: "xv-kind" }, TITLES[kind]), " ", description),
    div(`xv-samples${kind === "leak" ? " xv-in-pairs" : ""}`, ...pictures),
    hint(inside < rows.length && `${count(inside)} of its rows are ${scopeText(scene)}. `, next_step),
  );
}

/** @type {PartMaker} */
function findingsPanel(context) {
  const { host } = context;
  const cards = panelsOf(host, "Findings").flatMap(({ card, name, title }) => {
    if (!card) return [];
    const part = card(context);
    const onclick = () => host.set({ panel: name });
    return { ...part, element: h("button", { class: "xv-finding", "aria-label": title, onclick }, part.element) };
  });
  const [found, differs] = [h("div", { class: "xv-item xv-column", "data-testid": "findings" }), panelChanges(host)];
  return {
    element: h("div", {}, found, h("h4", {}, "Ranked lists"), ...cards.map(({ element }) => element)),
    update(scene) {
      for (const card of cards) card.update(scene);
      const address = { kind: "findings", checkpoint: scene.state.checkpoint };
      if (!differs([address], scene.passing, scene.table)) return;
      const result = host.results.get(address);
      if (!result) return fill(found, missingResult(host, address, "what deserves a look"));
      const all = result.findings.map((/** @type {Finding} */ finding) => findingCard(context, scene, finding));
      const hidden = all.filter((/** @type {unknown} */ card) => !card).length;
      const scoped =
        scene.passing &&
        all.length > 0 &&
        `Found among all rows.${hidden ? ` Hidden: ${hidden} with no row ${scopeText(scene)}.` : ""}`;
      const remarks = [scoped, result.note, predatingText(scene)].filter(Boolean).join(" ");
      fill(found, ...all, remarks && hint(remarks));
    },
  };
}

addPanel({ tab: "Findings", name: "findings", title: "Findings", position: 0, build: findingsPanel });
