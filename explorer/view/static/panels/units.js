// A layer's units, each with its strongest rows, the place in each where it fires, and the classes that it prefers.

import { choice } from "../../../web/static/choice.js";
import { div, fill, h } from "../../../web/static/dom.js";
import { changes, memo } from "../../../web/static/memo.js";
import { iconButton } from "../controls/icons.js";
import { unitOf } from "../data/addresses.js";
import { categoryColor } from "../data/paint.js";
import { panelChanges } from "../data/results.js";
import { rowsWhere } from "../data/rows.js";
import { backLink, clipped, hint, link, missingResult, predatingText, scopeText, swatch } from "../elements.js";
import { count, sentence, short } from "../format.js";
import { gallery, labelLines, tile } from "./gallery.js";
import { heatMapOf } from "./heat.js";
import { addPanel } from "./tabs.js";

/**
 * @typedef {object} Units See kinds/unit_browser.py. The arrays run over the units, with the same number for each.
 * @property {number} count
 * @property {boolean} channels Whether a unit is the mean of a channel, and no feature of the rows on screen.
 * @property {boolean} fires Whether the layer has positions, and a model to find them with.
 * @property {Int32Array} rows
 * @property {Int32Array} classes
 * @property {Float32Array} correlations
 * @property {Float32Array} spread
 * @property {Float32Array | null} areas Under the ROC curve, of the selection against the rest.
 */

const PAGE = 4;
const WEAKEST_PREFERENCE = 0.1;
const ORDERS = {
  selectivity: ["selectivity", "The number is the unit's correlation with being of that class."],
  selection: ["telling the selection apart", "AUC is how often it is higher on a selected row than on another."],
  spread: ["spread", "The units that vary most come first."],
  number: ["number", ""],
};

/** @type {(array: ArrayLike<number>, units: Units, unit: number) => number[]} */
function partOf(array, { count }, unit) {
  const each = array.length / count;
  return Array.from({ length: each }, (_, i) => array[unit * each + i]);
}

/**
 * @param {Units} units
 * @param {keyof typeof ORDERS} order
 * @param {number[]} first Units that a file can color by.
 */
function sorted(units, order, ...first) {
  const scores = Float32Array.from({ length: units.count }, (_, unit) => {
    if (order === "selection") return Math.abs((units.areas?.[unit] ?? 0.5) - 0.5);
    if (order === "selectivity") return partOf(units.correlations, units, unit)[0] ?? 0;
    return order === "spread" ? units.spread[unit] : 0;
  });
  const all = Array.from(scores.keys()).sort((a, b) => scores[b] - scores[a] || a - b);
  return [...new Set([...first.filter((unit) => unit < units.count), ...all])];
}

/**
 * Every row in the scope, by the unit that colors the plot.
 * @param {Context} context
 * @param {Scene} scene
 */
function allRows(context, scene) {
  const [{ passing, colorFailure }, { column }] = [scene, scene.panes[0]];
  if (column?.kind !== "numbers") return [hint(sentence(colorFailure ?? "Reading the unit…"))];
  const { values } = column;
  const rows = rowsWhere(values.length, (row) => passing?.[row] !== 0 && !Number.isNaN(values[row]));
  rows.sort((a, b) => values[b] - values[a] || a - b);
  if (!rows.length) return [hint("None of these rows has a value.")];
  const flat = rows.length > 1 && values[rows[0]] === values[rows[rows.length - 1]];
  const among = passing ? ` ${scopeText(scene)}` : "";
  return [
    hint(flat ? `It has one value on all rows${among}.` : `The rows${among} where it is highest come first.`),
    ...gallery(context, rows.length, (i) => tile(context, rows[i], [short(values[rows[i]])])),
  ];
}

/**
 * @param {Scene} scene
 * @param {Units} units
 * @param {number} unit
 */
function preferences({ catalog, table }, units, unit) {
  if (!units.spread[unit]) return [h("small", {}, "never varies")];
  const classes = [table.get("label"), table.get("prediction")].find((column) => column?.kind === "categories");
  const correlations = partOf(units.correlations, units, unit);
  const preferred = partOf(units.classes, units, unit).flatMap((code, i) => {
    if (classes?.kind !== "categories" || correlations[i] < Math.max(WEAKEST_PREFERENCE, correlations[0] / 2))
      return [];
    const color = swatch(categoryColor(catalog.palette, classes, code));
    return h("small", { class: "xv-row" }, color, clipped(classes.names[code]), ` ${correlations[i].toFixed(2)}`);
  });
  return units.areas ? [h("small", {}, `AUC ${units.areas[unit].toFixed(2)}`), ...preferred.slice(0, 1)] : preferred;
}

/** @type {PartMaker} */
function unitsPanel(context) {
  const { host, asks } = context;
  const { catalog } = host;
  /** @type {{ order: keyof typeof ORDERS, start: number, whole: boolean }} */
  const chosen = { order: "selectivity", start: 0, whole: false };
  const choose = (/** @type {Partial<typeof chosen>} */ choices) => {
    Object.assign(chosen, choices);
    host.changed();
  };
  const order = choice("Sort units by", (value) => choose({ order: /** @type {Open} */ (value), start: 0 }));
  /** @type {(button: HTMLElement, by: number) => void} */
  const turn = (button, by) => button.ariaDisabled !== "true" && choose({ start: chosen.start + by });
  const back = iconButton("back", "Previous units", () => turn(back, -PAGE));
  const forward = iconButton("forward", "Next units", () => turn(forward, PAGE));
  const [where, body] = [h("small"), div("xv-below xv-column")];
  const orderField = h("label", { class: "xv-row" }, "By", order.element);
  const heading = div("xv-units-bar xv-row", orderField, back, where, forward);
  const [inOrder, differs, layerDiffers] = [memo(sorted), panelChanges(host), changes()];

  /** @type {(units: Units, unit: number, scene: Scene) => string} */
  const colorOf = (units, unit, { state }) =>
    `${units.channels || (host.live && state.settings.pool) ? "channel" : "unit"}:${unit}`;

  /**
   * @param {Scene} scene
   * @param {Units} units
   * @param {number} unit
   * @param {number[]} rows
   * @param {import("./heat.js").HeatMap[]} [maps]
   */
  function entry(scene, units, unit, rows, maps) {
    const color = colorOf(units, unit, scene);
    const [shown, offered] = [scene.state.color === color, host.live || catalog.colors.includes(color)];
    const name = h(
      "button",
      {
        class: "xv-link",
        "aria-label": `Color by unit ${unit}`,
        "aria-pressed": String(shown),
        "aria-disabled": String(!offered),
        title: offered ? "Color the map by it" : "This file does not hold its values. Export it with units=.",
        onclick: () => offered && host.set({ color }),
      },
      `Unit ${unit}`,
    );
    const tiles = rows.map((row, i) => {
      const element = tile(context, row, labelLines(scene, row).slice(0, 1));
      if (maps?.[i]) element.firstElementChild?.replaceWith(heatMapOf(maps[i], `Where unit ${unit} fires`));
      return element;
    });
    return h(
      "section",
      { class: "xv-unit-entry", "data-unit": unit },
      div("xv-row", name, ...preferences(scene, units, unit), shown && link("All rows", () => choose({ whole: true }))),
      div(catalog.atlas ? "xv-strongest" : "xv-strongest xv-lines", ...tiles),
    );
  }

  return {
    element: h("div", {}, heading, body),
    update(scene) {
      const { layer, checkpoint, color } = scene.state;
      const colored = unitOf(catalog, color);
      chosen.whole &&= colored !== null;
      heading.hidden = chosen.whole;
      if (chosen.whole) {
        if (!differs([], color, scene.panes[0].column, scene.passing, scene.colorFailure)) return;
        const toList = backLink("All units", () => choose({ whole: false }));
        return fill(body, toList, h("h3", {}, `Unit ${colored} in layer ${layer}`), ...allRows(context, scene));
      }

      const comparable = host.live && scene.selected.length > 0 && scene.selected.length < scene.passingCount;
      const orders = Object.entries(ORDERS).filter(([name]) => name !== "selectivity" || catalog.applies.history);
      let by = chosen.order === "selection" && !comparable ? "selectivity" : chosen.order;
      if (by === "selectivity" && !catalog.applies.history) by = "spread";
      order.show(
        orders.map(([name, [text]]) => [name, text]),
        by,
      );
      for (const option of order.element.options) option.disabled = option.value === "selection" && !comparable;
      const options = host.live ? asks.rowOptions(scene, by === "selection") : {};
      const address = { kind: "units", checkpoint, layer, options };
      /** @type {Units | null} */
      const units = asks.get(address);
      if (layerDiffers(layer, options.chosen)) chosen.start = 0;

      const held = host.live || units?.channels ? [] : catalog.colors.flatMap((each) => unitOf(catalog, each) ?? []);
      const page = units ? inOrder(units, by, ...held).slice(chosen.start, chosen.start + PAGE) : [];
      const strongest = page.map((unit) =>
        partOf(units?.rows ?? [], /** @type {Units} */ (units), unit)
          .filter((row) => scene.counted?.[row] !== 0)
          .slice(0, catalog.atlas ? undefined : 3),
      );
      const firing = (host.live && units?.fires ? page : []).map((number, i) => {
        return { kind: "firing", checkpoint, layer, number, options: { rows: strongest[i] } };
      });
      const places = firing.map((each) => asks.get(each));
      const slow = firing.some((each) => asks.heldBack(each));
      if (!differs([address, ...firing], page.join(), by, color, scene.table, scene.counted, slow)) return;

      where.textContent = units
        ? `${count(chosen.start + 1)}–${count(chosen.start + page.length)} of ${count(units.count)}`
        : "";
      back.ariaDisabled = String(chosen.start === 0);
      forward.ariaDisabled = String(!units || chosen.start + PAGE >= units.count);
      const listed = units && page.some((unit) => colorOf(units, unit, scene) === color);
      const own = colored !== null && !listed && hint(link(`The rows by ${color}`, () => choose({ whole: true })));
      if (!units) return fill(body, own, missingResult(host, address, "the units"));
      const failure = firing.map((each) => host.results.failure(each)).find(Boolean);
      const what = units.channels ? "A unit is a channel, and its value the mean over the positions. " : "";
      const scope = host.live ? `Among the rows ${scopeText(scene)}. ` : "The figures are of all rows. ";
      fill(
        body,
        own,
        ...page.map((unit, i) => entry(scene, units, unit, strongest[i], places[i]?.maps)),
        slow && hint(link("Show where they fire", () => asks.allow(firing))),
        failure && hint(sentence(failure)),
        hint(`${scene.passing ? scope : ""}${what}${ORDERS[by][1]} ${predatingText(scene)}`),
      );
    },
  };
}

addPanel({ tab: "Model", name: "units", title: "Units", position: 3, build: unitsPanel });
