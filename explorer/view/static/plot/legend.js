// Says what the colors mean. A click selects a class, and its funnel filters by it.

import { fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { iconButton } from "../controls/icons.js";
import { filterValues, withValues } from "../data/filter.js";
import { categoryColor, packed, tally } from "../data/paint.js";
import { selectWhere } from "../data/selecting.js";
import { clipped, swatch } from "../elements.js";
import { andMore, count } from "../format.js";
import { rampLegend } from "./ramp.js";

const IN_OWN_ORDER = 20;
const MOST_LISTED = 100;

/**
 * @param {Context} context
 * @returns {Part}
 */
export function legend(context) {
  const { host } = context;
  const { palette } = host.catalog;
  const element = h("div", { class: "xv-legend xv-column", role: "group", "aria-label": "Legend" });
  const differs = changes();
  const filterDiffers = changes();
  let showFilter = () => {};

  /**
   * @param {string} name
   * @param {number} color
   * @param {number} rows
   * @param {(row: number) => boolean} holds
   */
  function entry(name, color, rows, holds) {
    const column = host.state.color;
    const select = (/** @type {MouseEvent} */ event) => selectWhere(context, holds, { add: event.shiftKey });
    const toggle = () => {
      const kept = filterValues(host.state.filter, column);
      const values = kept.includes(name) ? kept.filter((each) => each !== name) : [...kept, name];
      host.set({ filter: withValues(host.state.filter, column, values) });
    };
    const button = { class: "xv-entry xv-row", title: `Select ${name}. Shift adds to the selection.`, onclick: select };
    const label = h("button", button, swatch(color), clipped(name), " ", h("small", {}, count(rows)));
    return h("li", { "data-name": name }, label, iconButton("funnel", `Show only ${name}`, toggle));
  }

  function markFiltered() {
    const kept = filterValues(host.state.filter, host.state.color);
    for (const item of element.querySelectorAll("li")) {
      const on = kept.includes(item.dataset.name ?? "");
      item.classList.toggle("xv-off", kept.length > 0 && !on);
      item.lastElementChild?.setAttribute("aria-pressed", String(on));
    }
  }

  /** @param {Categories} column */
  function categories(column) {
    const found = tally(column);
    const many = found.length > IN_OWN_ORDER;
    if (many) found.sort((a, b) => Number(b.code < 0) - Number(a.code < 0) || b.rows - a.rows);
    const nameOf = (/** @type {number} */ code) => column.names[code] ?? "missing";
    const list = h("ul");
    const rest = h("p", { class: "xv-hint xv-clip" });
    const show = (text = "") => {
      const matching = text ? found.filter(({ code }) => nameOf(code).toLowerCase().includes(text)) : found;
      const entries = matching.slice(0, MOST_LISTED).map(({ code, rows }) => {
        return entry(nameOf(code), categoryColor(palette, column, code), rows, (row) => column.codes[row] === code);
      });
      fill(list, ...entries);
      fill(rest, andMore(matching.length - MOST_LISTED));
      markFiltered();
    };
    show();
    const placeholder = `Search ${count(found.length)}`;
    const search = h("input", { type: "search", placeholder, "aria-label": "Search the legend" });
    search.addEventListener("input", () => show(search.value.toLowerCase()));
    return [many && search, list, rest];
  }

  return {
    element,
    update({ panes, scale, state, colorPending }) {
      const { column } = panes[0];
      if (differs(column, scale, state.color, colorPending)) {
        const title = h("h4", { class: "xv-clip", title: state.color }, state.color);
        showFilter = () => {};
        if (column?.kind === "categories") fill(element, title, ...categories(column));
        else if (column) {
          const ramp = scale && rampLegend(host, column, scale);
          const absent = (/** @type {number} */ row) => Number.isNaN(column.values[row]);
          const missing = column.values.filter(Number.isNaN).length;
          const list = h("ul", {}, missing > 0 && entry("missing", packed(palette.missing), missing, absent));
          fill(element, title, ramp?.element, list);
          if (ramp) showFilter = ramp.showFilter;
        } else
          fill(element, title, h("p", { class: "xv-hint xv-clip" }, colorPending ? "Computing…" : "Not available"));
        element.hidden = state.color === "none" && !column;
      }
      if (filterDiffers(state.filter, column, scale)) {
        markFiltered();
        showFilter();
      }
    },
  };
}
