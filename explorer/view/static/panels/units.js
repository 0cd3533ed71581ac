// The rows on which the unit that colors the plot is highest.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { iconButton, textButton } from "../controls/icons.js";
import { unitOf } from "../data/addresses.js";
import { rowsWhere } from "../data/rows.js";
import { hint, scopeText } from "../elements.js";
import { sentence, short } from "../format.js";
import { gallery, tile } from "./gallery.js";
import { addPanel } from "./tabs.js";

/** @param {Catalog} catalog */
const offeredUnits = (catalog) => catalog.colors.flatMap((color) => unitOf(catalog, color) ?? []);

/**
 * @param {Context} context
 * @returns {Part}
 */
function unitsPanel(context) {
  const { host } = context;
  const { catalog } = host;
  const show = (/** @type {number | undefined} */ unit) => unit !== undefined && host.set({ color: `unit:${unit}` });

  /** @param {-1 | 1} step */
  function adjacent(step) {
    const unit = unitOf(catalog, host.state.color) ?? 0;
    const features = context.scene().panes[0].picture?.layout.features ?? 0;
    if (host.live) return unit + step >= 0 && (step < 0 || unit + step < features) ? unit + step : undefined;
    const held = offeredUnits(catalog);
    return held[held.indexOf(unit) + step];
  }
  const back = iconButton("back", "Previous unit", () => show(adjacent(-1)));
  const forward = iconButton("forward", "Next unit", () => show(adjacent(1)));
  const [title, body, differs] = [h("h3"), div("xv-below xv-column"), changes()];
  const heading = div("xv-heading xv-row", title, back, forward);

  return {
    element: h("div", {}, heading, body),
    update(scene) {
      const [{ column, picture }] = scene.panes;
      const { passing, colorFailure } = scene;
      const unit = unitOf(catalog, scene.state.color);
      if (!differs(unit, column, passing, colorFailure, picture?.address.layer)) return;
      heading.hidden = unit === null;
      if (unit === null) {
        const [first] = offeredUnits(catalog);
        const start = textButton(`Color by unit ${first}`, { onclick: () => show(first) });
        const about = "A unit is one feature of the layer. Color the plot by one to see the rows where it is highest.";
        return fill(body, hint(about), div("xv-buttons", start));
      }
      title.textContent = `Unit ${unit} in layer ${picture?.address.layer ?? scene.state.layer}`;
      back.ariaDisabled = String(adjacent(-1) === undefined);
      forward.ariaDisabled = String(adjacent(1) === undefined);
      if (column?.kind !== "numbers") return fill(body, hint(sentence(colorFailure ?? "Reading the unit…")));
      const { values } = column;
      const rows = rowsWhere(catalog.rows, (row) => passing?.[row] !== 0 && !Number.isNaN(values[row]));
      rows.sort((a, b) => values[b] - values[a] || a - b);
      if (!rows.length) return fill(body, hint("None of these rows has a value."));
      const flat = rows.length > 1 && values[rows[0]] === values[rows[rows.length - 1]];
      const among = passing ? ` ${scopeText(scene)}` : "";
      const about = flat ? `It has one value on all rows${among}.` : `The rows${among} where it is highest come first.`;
      fill(
        body,
        hint(about),
        ...gallery(context, rows.length, (i) => tile(context, rows[i], [short(values[rows[i]])])),
      );
    },
  };
}

addPanel({
  tab: "Model",
  name: "units",
  title: "Units",
  position: 3,
  build: unitsPanel,
  applies: ({ catalog }) => offeredUnits(catalog).length > 0,
});
