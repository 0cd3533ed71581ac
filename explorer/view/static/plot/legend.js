// Says what the colors mean, and counts the rows in scope. A click selects a class, and its funnel filters by it.

import { fill, h, refill } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { iconButton } from "../controls/icons.js";
import { applyFilter, filterValues, withValues } from "../data/filter.js";
import { categoryColor, packed, tally } from "../data/paint.js";
import { rowsWhere } from "../data/rows.js";
import { scopeOf } from "../data/scene.js";
import { selectWhere } from "../data/selecting.js";
import { hint, link, swatch, wrapping } from "../elements.js";
import { columnTitle, count } from "../format.js";
import { rampLegend } from "./ramp.js";

/** @typedef {{ elements: (HTMLElement | false | undefined)[], show(scene: Scene): void }} LegendBody */

const IN_OWN_ORDER = 20;
const PAGE = 200;

/**
 * The classes among these rows, or among all. If they are many, the largest come first.
 * @param {Categories} column
 * @param {Uint8Array | null} mask
 */
export function classesIn(column, mask) {
  const found = tally(column, mask && rowsWhere(mask.length, (row) => mask[row]));
  if (found.length > IN_OWN_ORDER) found.sort((a, b) => Number(b.code < 0) - Number(a.code < 0) || b.rows - a.rows);
  return found;
}

/**
 * The scope as it would be without the legend's own funnels.
 * @param {Scene} scene
 */
function scopeWithoutFunnels({ catalog, state, columns, items, panes: [{ picture }] }) {
  const filter = applyFilter(withValues(state.filter, state.color, []), columns, catalog.rows, items);
  return scopeOf(filter, picture?.address.subset ? picture.layout : null).passing;
}

/**
 * @param {Context} context
 * @param {string} name
 * @param {number} color
 * @param {number} rows
 * @param {(row: number) => boolean} holds
 */
function entry(context, name, color, rows, holds) {
  const { host } = context;
  const kept = () => filterValues(host.state.filter, host.state.color);
  const onclick = (/** @type {MouseEvent} */ event) => rows && selectWhere(context, holds, { add: event.shiftKey });
  const toggle = () => {
    const values = kept().includes(name) ? kept().filter((each) => each !== name) : [...kept(), name];
    host.set({ filter: withValues(host.state.filter, host.state.color, values) });
  };
  const title = rows ? `Select ${name}. Shift adds to the selection.` : `The filter hides ${name}.`;
  const button = { class: "xv-entry xv-row", title, onclick };
  const label = h("button", button, swatch(color), wrapping(name), " ", h("small", {}, count(rows)));
  const funnel = iconButton("funnel", `Show only ${name}`, toggle);
  funnel.ariaPressed = String(kept().includes(name));
  return h("li", { "data-name": name, class: !rows && "xv-off" }, label, funnel);
}

/**
 * @param {Context} context
 * @param {Categories} column
 * @returns {LegendBody}
 */
function classLegend(context, column) {
  const { catalog } = context.host;
  const all = classesIn(column, null);
  const search = h("input", { type: "search", "aria-label": "Search the legend" });
  const [list, rest] = [h("ul"), hint()];
  let listed = all;
  let most = PAGE;

  function draw() {
    const text = search.value.toLowerCase();
    const matching = listed.filter(({ name }) => name.toLowerCase().includes(text));
    const entries = matching.slice(0, most).map(({ name, code, rows }) => {
      const color = categoryColor(catalog.palette, column, code);
      return entry(context, name, color, rows, (row) => column.codes[row] === code && !context.scene().grayed?.[row]);
    });
    refill(list, entries);
    rest.hidden = matching.length > 0 && matching.length <= most;
    if (!matching.length) fill(rest, "Nothing matches.");
    else fill(rest, `${count(entries.length)} of ${count(matching.length)}. `, link("Show more", showMore));
  }
  function showMore() {
    const first = most;
    most *= 2;
    draw();
    list.children[first].querySelector("button")?.focus();
  }
  search.addEventListener("input", draw);

  return {
    elements: [all.length > IN_OWN_ORDER && search, list, rest],
    show(scene) {
      const kept = filterValues(scene.state.filter, scene.state.color);
      listed = classesIn(column, scene.grayed ? scene.counted : scene.passing);
      if (kept.length) {
        // A class keeps its place when a funnel hides it, so that its own funnel can bring it back.
        const counts = new Map(listed.map(({ code, rows }) => [code, rows]));
        const offered = [
          ...classesIn(column, scopeWithoutFunnels(scene)),
          ...all.filter(({ name }) => kept.includes(name)),
        ];
        listed = [
          ...new Map(offered.map((each) => [each.code, { ...each, rows: counts.get(each.code) ?? 0 }])).values(),
        ];
      }
      search.placeholder = `Search ${count(listed.length)}`;
      draw();
    },
  };
}

/**
 * @param {Context} context
 * @param {Numbers} column
 * @param {Scale | null} scale
 * @returns {LegendBody}
 */
function numberLegend(context, column, scale) {
  const { host } = context;
  const ramp = scale && rampLegend(host, column, scale);
  const absent = (/** @type {number} */ row) => Number.isNaN(column.values[row]) && !context.scene().excluded?.[row];
  const list = h("ul");
  return {
    elements: [ramp?.element, list],
    show({ counted: passing }) {
      ramp?.show(passing);
      const missing = rowsWhere(host.catalog.rows, (row) => absent(row) && passing?.[row] !== 0).length;
      const color = packed(host.catalog.palette.missing);
      refill(list, [column.values.some(Number.isNaN) && entry(context, "missing", color, missing, absent)]);
    },
  };
}

/**
 * Excluded rows have no color, and are counted apart.
 * @param {Context} context
 * @param {Scene} scene
 */
function excludedEntry(context, { grayed: excluded, passing }) {
  if (!excluded) return false;
  const rows = rowsWhere(excluded.length, (row) => excluded[row] && passing?.[row] !== 0).length;
  const onclick = (/** @type {MouseEvent} */ { shiftKey }) =>
    selectWhere(context, (row) => excluded[row], { add: shiftKey });
  const button = { class: "xv-entry xv-row", title: "Select the excluded rows. Shift adds to the selection.", onclick };
  const parts = [h("i", { class: "xv-cross", "aria-hidden": "true" }, "×"), wrapping("excluded"), " "];
  return rows > 0 && h("li", {}, h("button", button, ...parts, h("small", {}, count(rows))));
}

/** @type {PartMaker} */
export function legend(context) {
  const { host } = context;
  const element = h("div", { class: "xv-legend xv-column", role: "group", "aria-label": "Legend" });
  const [differs, scopeDiffers] = [changes(), changes()];
  /** @type {LegendBody} */
  let body;
  const excluded = h("ul", { class: "xv-apart" });

  return {
    element,
    update(scene) {
      const { panes, scale, state } = scene;
      const { column } = panes[0];
      const computing = !column && scene.colorPending && host.connected();
      if (differs(column, scale, state.color, computing)) {
        if (column?.kind === "categories") body = classLegend(context, column);
        else if (column) body = numberLegend(context, column, scale);
        else body = { elements: [hint(computing ? "Computing…" : "Not available")], show() {} };
        const title = columnTitle(host.catalog, state.color);
        fill(element, h("h4", { class: "xv-clip", title }, title), ...body.elements, excluded);
        element.hidden = state.color === "none" && !column;
        // The width follows all the names and not the listed ones, so that a filter does not move the picture.
        const names = column?.kind === "categories" ? column.names : [];
        element.style.setProperty("--xv-letters", String(names.reduce((most, name) => Math.max(most, name.length), 0)));
      }
      if (!scopeDiffers(body, state.filter, scene.passing, scene.counted)) return;
      body.show(scene);
      refill(excluded, [excludedEntry(context, scene)]);
    },
  };
}
