// The rows that deserve a look: doubtful labels, leaks, outliers and near duplicates. Each has a card and a list.

import { div, fill, h } from "../../../web/static/dom.js";
import { textButton } from "../controls/icons.js";
import { rankingAddress } from "../data/addresses.js";
import { panelChanges } from "../data/results.js";
import { rowsWhere } from "../data/rows.js";
import { hint, missingResult, predatingText, scopeText } from "../elements.js";
import { count, counted, sentence, short, valueText } from "../format.js";
import { leakSummary } from "./accuracy.js";
import { gallery, labelLines, pictureOf, tile } from "./gallery.js";
import { csvButton } from "./selection.js";
import { addPanel } from "./tabs.js";

/**
 * @typedef {object} Ranking See kinds/score_panels.py.
 * @property {Int32Array} rows
 * @property {Float32Array} scores
 * @property {string} note
 * @property {Int32Array} [suggested]
 * @property {number} [doubted] How many of the first rows have a label that another class beats.
 * @property {Int32Array} [partners]
 * @property {number} [sure] How many of the first pairs are surely copies.
 */

/** @type {Record<string, [title: string, about: string]>} */
const RANKINGS = {
  suspects: ["Suspects", "The likeliest wrong first, as label → suggestion. Faded ones are probably right."],
  leaks: [
    "Leaks",
    "Each row is on the right of the one that it copies, the surest first. Faded pairs may only look alike.",
  ],
  outliers: ["Outliers", "The most isolated first, with the distance to their neighbors over the usual one."],
  duplicates: ["Duplicates", "The closest pairs first, with their distance over the usual one."],
};
const PAIRS_A_PAGE = 12;
const FIRST_ROWS = 100;
const ON_A_CARD = 6;

/**
 * The part of a ranking that is in the scope. A pair needs both of its rows there.
 * @param {Ranking} ranking
 * @param {Scene} scene
 */
export function inScope({ rows, scores, partners, doubted, sure }, scene) {
  const { passing, excluded, edits } = scene;
  // A leak is about its later row, so `split:val` keeps it.
  const others = sure === undefined ? (partners ?? rows) : rows;
  const within = (/** @type {number} */ i) => (passing ? passing[rows[i]] + passing[others[i]] : 2);
  const places = rowsWhere(
    rows.length,
    (i) => within(i) === 2 && !excluded?.[rows[i]] && !excluded?.[(partners ?? rows)[i]],
  );
  const split = partners ? rowsWhere(rows.length, (i) => within(i) === 1).length : 0;
  const firm = doubted ?? sure;
  const reviewed = (/** @type {number} */ i) => doubted !== undefined && edits?.reviewed?.[rows[i]];
  const likely = firm === undefined ? places.slice(0, FIRST_ROWS / (partners ? 2 : 1)) : places.filter((i) => i < firm);
  const first = likely.filter((i) => !reviewed(i));
  const rowsAt = (/** @type {Uint32Array} */ some) =>
    [...some].flatMap((i) => (partners ? [partners[i], rows[i]] : rows[i]));
  const top = short(Number(scores[places[0]]?.toFixed(partners ? 2 : 1)));
  let summary = `The most isolated row is ${top} times as far from its neighbors as is usual.`;
  if (partners) summary = `The closest pair is ${top} of the usual distance apart.`;
  if (doubted !== undefined) summary = `${count(first.length)} of ${counted(places.length, "label")} may be wrong.`;
  if (first.length < likely.length) summary += ` ${count(likely.length - first.length)} more reviewed.`;
  if (!places.length) summary = "None among these rows.";
  const chosen = sure === undefined ? [...new Set(rowsAt(first))] : [...first].map((i) => rows[i]);
  if (sure !== undefined && places.length) summary = leakSummary(scene, chosen, places.length);
  return { places, split, summary, first, rowsAt, chosen };
}

const predating = (/** @type {Scene} */ scene) =>
  Boolean(scene.edits?.unscored) && h("p", { class: "xv-hint xv-predating" }, predatingText(scene));

/** @param {Host} host */
function wholeRunSwitch(host) {
  const { live, catalog, results, state } = host;
  if (!(live ? catalog.applies.run_suspects : results.all("run_suspects").length)) return false;
  const onchange = () => host.set({ whole_run: !state.whole_run });
  const title = "This also finds the wrong labels that the model has learned by heart";
  const box = h("input", { type: "checkbox", checked: state.whole_run, onchange });
  return h("label", { class: "xv-check xv-row", title }, box, "Judge by the whole run");
}

/**
 * A part that is drawn again whenever the ranking of the layer on screen or the scope changes.
 * @param {Context} context
 * @param {string} kind
 * @param {(scene: Scene, ranking: Ranking | null, address: Address) => Parameters<typeof fill>[1][]} draw
 * @returns {Part}
 */
function following({ host }, kind, draw) {
  const [element, differs] = [h("div"), panelChanges(host)];
  return {
    element,
    update(scene) {
      const address = rankingAddress(host, kind, scene.panes[0].requested);
      if (!differs([address], scene.state.settings.pool, scene.table, scene.passing)) return;
      fill(element, ...draw(scene, host.results.get(address), address));
    },
  };
}

/**
 * @param {Context} context
 * @param {string} kind
 */
function rankingCard(context, kind) {
  const { host } = context;
  return following(context, kind, (scene, ranking, address) => {
    const where = address.layer && h("small", { class: "xv-clip" }, ` in layer ${address.layer}`);
    const heading = h("h3", {}, RANKINGS[kind][0], where);
    if (!ranking) {
      const finding = host.connected() ? `Finding ${kind}…` : "This needs the kernel.";
      const waiting = host.live ? finding : `This file does not hold ${kind} here.`;
      return [heading, hint(sentence(host.results.failure(address) ?? waiting))];
    }
    const { summary, chosen, places, rowsAt } = inScope(ranking, scene);
    const rows = ranking.partners ? rowsAt(places.slice(0, ON_A_CARD / 2)) : chosen.slice(0, ON_A_CARD);
    const pictures = rows.slice(0, host.catalog.atlas ? ON_A_CARD : 2).map((row) => pictureOf(context, row));
    return [
      heading,
      h("p", {}, summary),
      predating(scene),
      div(`xv-samples${ranking.partners ? " xv-in-pairs" : ""}`, ...pictures),
    ];
  });
}

/**
 * @param {Context} context
 * @param {string} kind
 */
function rankingPanel(context, kind) {
  const { host } = context;
  const [title, about] = RANKINGS[kind];
  return following(context, kind, (scene, ranking, address) => {
    const byRun = kind === "suspects" && wholeRunSwitch(host);
    if (!ranking) return [h("h3", {}, title), byRun, missingResult(host, address, kind)];
    const { rows, scores, suggested, doubted = 0, partners, sure, note } = ranking;
    const { places, split, summary, first, chosen } = inScope(ranking, scene);
    const [label, splits] = [scene.table.get("label"), scene.table.get("split")];

    /** @param {number} place */
    function item(place) {
      const i = places[place];
      if (partners) {
        const splitOf = (/** @type {number} */ row) =>
          splits && host.catalog.splits.length ? [valueText(splits, row)] : [];
        const pair = [partners[i], rows[i]].map((row) =>
          tile(context, row, [...labelLines(scene, row), ...splitOf(row)]),
        );
        for (const each of pair) each.classList.toggle("xv-faded", i >= (sure ?? rows.length));
        return div("xv-pair", pair[0], h("small", {}, scores[i].toFixed(2)), pair[1]);
      }
      if (!suggested || label?.kind !== "categories")
        return tile(context, rows[i], [`${short(Number(scores[i].toFixed(1)))}×`]);
      const done = scene.edits?.reviewed?.[rows[i]];
      const other = done || suggested[i] === label.codes[rows[i]] ? [] : [`→ ${label.names[suggested[i]]}`];
      const element = tile(context, rows[i], [`${done ? "✓ " : ""}${valueText(label, rows[i])}`, ...other]);
      element.classList.toggle("xv-faded", i >= doubted || Boolean(done));
      return element;
    }

    const onclick = () => host.set({ selection: chosen, focus: null });
    const review = {
      class: "xv-button xv-primary",
      title: "Decide on them one at a time, from the keyboard",
      onclick: () => host.set({ panel: "review" }),
    };
    const which = `first ${partners ? counted(first.length, "pair") : count(first.length)}`;
    const actions = div(
      "xv-buttons",
      Boolean(suggested && scene.edits) && h("button", review, "Review"),
      textButton(`Select the ${sure === undefined ? which : counted(first.length, "sure leak")}`, { onclick }),
      Boolean(suggested) && csvButton(context, kind, chosen),
    );
    const pooled = scene.state.settings.pool ? `, pooled by ${host.catalog.pool}` : "";
    const among = scene.passing ? `, among the rows ${scopeText(scene)}` : "";
    const cut = split ? ` Left out: ${counted(split, "pair")} with only one row among them.` : "";
    return [
      h("h3", {}, title, (suggested || sure !== undefined || !places.length) && h("span", {}, `: ${summary}`)),
      hint(`${address.layer ? `In layer ${address.layer}${pooled}` : "In the inputs"}${among}. ${about}${cut} ${note}`),
      byRun,
      predating(scene),
      chosen.length > 0 && actions,
      ...(places.length ? gallery(context, places.length, item, partners && PAIRS_A_PAGE) : []),
    ];
  });
}

for (const [i, [name, [title]]] of Object.entries(RANKINGS).entries()) {
  const [build, card] = [rankingPanel, rankingCard].map(
    (make) => (/** @type {Context} */ context) => make(context, name),
  );
  addPanel({ tab: "Findings", name, title, position: 10 + i, build, card });
}
