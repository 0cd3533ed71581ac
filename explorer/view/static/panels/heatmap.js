// A plotly heat map whose cells can be pointed at and clicked.

import { div, fill, h, watchSize } from "../../../web/static/dom.js";
import { PLOTLY_CONFIG, plotlyText } from "../../../web/static/plotly.js";
import { waitingHint } from "../elements.js";
import { abridged } from "../format.js";

/**
 * @typedef {object} Cells
 * @property {string[]} names Of the rows, and of the columns unless those have their own.
 * @property {string[]} [columns]
 * @property {(number | null)[][]} shades
 * @property {string[][] | null} texts
 * @property {[number, string][]} colors
 * @property {[number, number]} range
 * @property {[string, string]} [titles] Of the rows, and of the columns.
 * @property {boolean} [lettered] Whether a letter stands for each name under the columns, for want of room.
 * @property {string} caption What to say while no cell is pointed at.
 * @property {(row: number, column: number) => string} describe
 * @property {(row: number, column: number, add: boolean) => void} choose
 */

const MOST_TICKS = 24;
const [TICK_LETTERS, LETTERED_TICK_LETTERS] = [15, 27];

/**
 * The names along an axis, once few enough of them are in its range.
 * @param {Cells} cells
 * @param {"xaxis" | "yaxis"} axis
 * @param {Record<typeof axis, number[]>} ranges
 */
function ticksOf({ names: rowNames, columns, lettered }, axis, ranges) {
  const names = (axis === "xaxis" && columns) || rowNames;
  const placesOn = (/** @type {typeof axis} */ each) =>
    [...names.keys()].filter((i) => i >= Math.min(...ranges[each]) && i <= Math.max(...ranges[each]));
  const [places, rows] = [placesOn(axis), placesOn("yaxis")];
  const tickvals = places.length > MOST_TICKS ? [] : places;
  // A column can take a letter only from its class's row, which a zoom may leave out.
  const keyed = lettered && rows.length <= MOST_TICKS && placesOn("xaxis").some((i) => rows.includes(i));
  const texts = tickvals.map((i) => {
    const letter = rows.includes(i) ? String.fromCharCode(65 + i - rows[0]) : "·";
    if (!keyed) return abridged(names[i], TICK_LETTERS);
    return axis === "xaxis" ? letter : `${abridged(names[i], LETTERED_TICK_LETTERS)}  ${letter}`;
  });
  const upright = axis === "yaxis" || texts.every((text) => text.length <= 2);
  return { tickvals, ticktext: texts.map(plotlyText), tickangle: upright ? 0 : -60 };
}

/** @param {Context} context */
export function heatmap({ host, signal }) {
  /** @type {any} */
  const chart = div("xv-heatmap");
  const waiting = waitingHint("Loading the chart…");
  const caption = h("p", { class: "xv-hint xv-pointed", "aria-live": "polite" });
  /** @type {Cells} */
  let cells;
  /** @type {any} */
  let plotly;

  watchSize(chart, ({ width }) => chart.data && width && plotly.Plots.resize(chart), signal);
  signal.addEventListener("abort", () => plotly?.purge(chart));

  /**
   * @param {Cells} next
   * @param {Theme} theme
   */
  async function show(next, theme) {
    cells = next;
    caption.textContent = next.caption;
    try {
      plotly = await host.plotly();
    } catch (error) {
      Object.assign(waiting, { className: "xv-hint", textContent: `The chart could not be loaded (${error}).` });
      return;
    }
    if (cells !== next || signal.aborted) return;
    const { names, shades, texts, colors, range, titles } = next;
    const many = names.length > MOST_TICKS;
    const whole = { xaxis: [0, (next.columns ?? names).length], yaxis: [0, names.length] };
    const axis = (/** @type {string | undefined} */ title) => ({
      title: { text: title, standoff: 4 },
      tickmode: "array",
      fixedrange: !many,
      automargin: true,
      constrain: "domain",
      showgrid: false,
      zeroline: false,
      ticks: "",
    });
    const trace = { type: "heatmap", z: shades, zmin: range[0], zmax: range[1], colorscale: colors, showscale: false };
    const marks = { hoverinfo: "none", xgap: many ? 0 : 1, ygap: many ? 0 : 1, textfont: { size: 9 } };
    const layout = {
      xaxis: { ...axis(titles?.[1]), ...ticksOf(next, "xaxis", whole) },
      yaxis: {
        ...axis(titles?.[0]),
        ...ticksOf(next, "yaxis", whole),
        autorange: "reversed",
        scaleanchor: next.lettered ? false : "x",
      },
      margin: { l: 4, r: 2, t: 2, b: 4 },
      font: { family: theme.font, size: 10, color: theme.soft },
      paper_bgcolor: theme.page,
      plot_bgcolor: theme.page,
    };
    const first = !chart.data;
    const written = texts ? { text: texts, texttemplate: "%{text}" } : {};
    await plotly.react(chart, [{ ...trace, ...marks, ...written }], layout, { ...PLOTLY_CONFIG, showTips: false });
    if (!first) return;
    waiting.remove();
    chart.on("plotly_relayout", (/** @type {object} */ changed) => {
      if (!Object.keys(changed).some((name) => name.includes("range"))) return;
      const ranges = { xaxis: chart.layout.xaxis.range, yaxis: chart.layout.yaxis.range };
      const ticks = /** @type {const} */ (["xaxis", "yaxis"]).flatMap((axis) =>
        Object.entries(ticksOf(cells, axis, ranges)).map(([name, value]) => [`${axis}.${name}`, value]),
      );
      plotly.relayout(chart, Object.fromEntries(ticks));
    });
    chart.on("plotly_hover", (/** @type {any} */ { points: [{ x, y }] }) => fill(caption, cells.describe(y, x)));
    chart.on("plotly_unhover", () => fill(caption, cells.caption));
    chart.on("plotly_click", (/** @type {any} */ { points: [{ x, y }], event }) => cells.choose(y, x, event.shiftKey));
  }

  return { element: div("xv-chart", chart, waiting, caption), show };
}
