// What a comparison's second model fixed and broke, and what that does to the accuracy.

import { div, fill, h } from "../../../web/static/dom.js";
import { panelChanges } from "../data/results.js";
import { maskOf } from "../data/rows.js";
import { selectWhere } from "../data/selecting.js";
import { breakable, hint, link, missingResult, scopeText } from "../elements.js";
import { count, valueText } from "../format.js";
import { gallery, labelLines, paged, tile } from "./gallery.js";
import { addPanel } from "./tabs.js";

/**
 * @typedef {{ change: string, rows: Uint16Array | Int32Array, traits: string[] }} Group
 * @typedef {{ split?: string, label: string, difference: number, low: number, high: number, fixed: number, broken: number }} Line
 * @typedef {{ summary: string, judged: boolean, groups: Group[], accuracy: Line[] }} Changes See kinds/two_models.py.
 */

const [PICTURES, TEXTS, LINES] = [10, 3, 12];
const ORDER = ["broken", "fixed", "changed"];
const ALL = "(all)";

const points = (/** @type {number} */ share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Group} group
 * @param {boolean} judged
 */
function groupOf(context, scene, { change, rows: all, traits }, judged) {
  const { host } = context;
  const rows = Array.from(all).filter((row) => scene.passing?.[row] !== 0);
  const [before, after] = (host.catalog.pair?.checkpoints ?? []).map((checkpoint) => {
    const columns = host.results.get({ kind: "predictions", checkpoint })?.columns;
    return /** @type {Column | undefined} */ (new Map(columns).get("prediction"));
  });
  const lines = (/** @type {number} */ row) =>
    before && after ? [`${valueText(before, row)} → ${valueText(after, row)}`] : labelLines(scene, row);
  const chosen = maskOf(host.catalog.rows, rows);
  const title = judged ? `${count(rows.length)} ${change}` : "Those that lost most neighbors";
  const most = host.catalog.atlas ? PICTURES : TEXTS;
  return h(
    "section",
    { class: "xv-item xv-column", "data-change": change },
    div(
      "xv-heading xv-row",
      h("h4", {}, title),
      link("Select", () => selectWhere(context, (row) => chosen[row])),
    ),
    traits.length > 0 && hint(`They share: ${traits.join("; ")}.`),
    ...gallery(context, rows.length, (i) => tile(context, rows[i], lines(rows[i])), most),
  );
}

/**
 * The totals first, then the classes that lost most.
 * @param {Line[]} accuracy
 */
function accuracyTable(accuracy) {
  const lines = accuracy.toSorted(
    (a, b) => Number(b.label === ALL) - Number(a.label === ALL) || (a.label === ALL ? 0 : a.difference - b.difference),
  );
  /** @param {Line} line */
  const lineOf = ({ split, label, difference, low, high, fixed, broken }) =>
    h(
      "tr",
      { title: `${count(fixed)} fixed, ${count(broken)} broken` },
      h("th", {}, ...breakable([split, label].filter((part) => part && part !== ALL).join(" · ") || "All")),
      h(
        "td",
        { class: high < 0 && "xv-wrong" },
        low > 0 || high < 0 ? h("b", {}, points(difference)) : points(difference),
      ),
      h("td", {}, h("small", {}, `${points(low)} to ${points(high)}`)),
    );
  const body = h("tbody");
  const pager = paged(body, lines.length, (i) => lineOf(lines[i]), LINES, "classes");
  return [
    h("h4", {}, "Change in accuracy"),
    hint("In points, with the paired 95% interval. Bold where that leaves out 0."),
    h("table", { class: "xv-accuracy xv-differences" }, body),
    pager,
  ];
}

/** @type {PartMaker} */
function changesPanel(context) {
  const { host } = context;
  const [element, differs, address] = [h("div"), panelChanges(host), { kind: "changes" }];
  return {
    element,
    update(scene) {
      if (!differs([address], scene.passing, host.results.all("predictions").length)) return;
      /** @type {Changes | null} */
      const found = host.results.get(address);
      if (!found) return fill(element, missingResult(host, address, "the changes"));
      const groups = found.groups.toSorted((a, b) => ORDER.indexOf(a.change) - ORDER.indexOf(b.change));
      fill(
        element,
        h("p", {}, found.summary),
        scene.passing && hint(`The figures are of all rows, and the lists of those ${scopeText(scene)}.`),
        ...groups.map((group) => groupOf(context, scene, group, found.judged)),
        ...(found.judged ? accuracyTable(found.accuracy) : []),
      );
    },
  };
}

addPanel({ tab: "Findings", name: "changes", title: "Changes", position: -1, build: changesPanel });
