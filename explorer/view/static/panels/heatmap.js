// A square plotly heat map whose cells can be pointed at and clicked.

import { div, fill, h, watchSize } from "../../../web/static/dom.js";
import { PLOTLY_CONFIG, plotlyText } from "../../../web/static/plotly.js";

/**
 * @typedef {object} Cells
 * @property {string[]} names Of the rows, and of the columns.
 * @property {(number | null)[][]} shades
 * @property {string[][] | null} texts
 * @property {[number, string][]} colors
 * @property {[number, number]} range
 * @property {[string, string]} [titles] Of the rows, and of the columns.
 * @property {string} caption What to say while no cell is pointed at.
 * @property {(row: number, column: number) => string} describe
 * @property {(row: number, column: number, add: boolean) => void} choose
 */

const MOST_TICKS = 30;
const TICK_LETTERS = 13;

/** @param {Context} context */
export function heatmap({ host, signal }) {
  /** @type {any} */
  const chart = div("xv-heatmap");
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
    plotly = await host.plotly();
    if (cells !== next || signal.aborted) return;
    const { names, shades, texts, colors, range, titles } = next;
    const many = names.length > MOST_TICKS;
    const ticks = names.map((name) => (name.length > TICK_LETTERS ? `…${name.slice(1 - TICK_LETTERS)}` : name));
    const axis = (/** @type {string | undefined} */ title) => ({
      title: { text: title, standoff: 4 },
      tickvals: many ? [] : names.map((_, i) => i),
      ticktext: many ? [] : ticks.map(plotlyText),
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
      xaxis: { ...axis(titles?.[1]), tickangle: ticks.some((tick) => tick.length > 2) ? -60 : 0 },
      yaxis: { ...axis(titles?.[0]), autorange: "reversed", scaleanchor: "x" },
      margin: { l: 4, r: 2, t: 2, b: 4 },
      font: { family: theme.font, size: 10, color: theme.soft },
      paper_bgcolor: theme.page,
      plot_bgcolor: theme.page,
    };
    const first = !chart.data;
    const written = texts ? { text: texts, texttemplate: "%{text}" } : {};
    await plotly.react(chart, [{ ...trace, ...marks, ...written }], layout, { ...PLOTLY_CONFIG, showTips: false });
    if (!first) return;
    chart.on("plotly_hover", (/** @type {any} */ { points: [{ x, y }] }) => fill(caption, cells.describe(y, x)));
    chart.on("plotly_unhover", () => fill(caption, cells.caption));
    chart.on("plotly_click", (/** @type {any} */ { points: [{ x, y }], event }) => cells.choose(y, x, event.shiftKey));
  }

  return { element: div("xv-chart", chart, caption), show };
}
