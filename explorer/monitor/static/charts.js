// The dashboard's plotly figures.

import { plotlyText } from "../../web/static/plotly.js";
import { extent, finite, rowsWith, series } from "./run.js";

/** @import { Pick, Run } from "./run.js" */

const LINE = "#2a7fd4";
const ALARM = "#d6453d";
const CURVE_COLUMNS = 3;

/** @param {boolean} dark */
function frame(dark) {
  const grid = dark ? "#ffffff22" : "#00000014";
  return {
    layout: {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { color: dark ? "#e4e4e4" : "#2b2b2b", size: 11 },
      showlegend: false,
    },
    axis: { gridcolor: grid, zerolinecolor: grid, automargin: true, exponentformat: "e", fixedrange: true },
  };
}

/**
 * Layers down, steps across.
 * @param {Run} run
 * @param {Pick} pick
 * @param {boolean} dark
 */
export function heatMap(run, pick, dark) {
  const { layout, axis } = frame(dark);
  const rows = rowsWith(run, 1, pick.tensor);
  const layers = rows.map((row) => run.rows[row][0]);
  const values = rows.map((row) => series(run, row, pick.statistic));
  const labels = layers.map(plotlyText);
  const picked = layers.indexOf(pick.layer);
  const trace = {
    type: "heatmap",
    x: run.steps,
    // Positions, since plotly would take a layer named "10" for a number.
    y: layers.map((_, index) => index),
    text: labels.map((label) => run.steps.map(() => label)),
    customdata: values,
    hovertemplate: "%{text}<br>step %{x}: %{customdata:.4~g}<extra></extra>",
    hoverongaps: false,
    ...colors(values, pick.statistic),
  };
  const rowHeight = Math.max(13, Math.min(34, 360 / layers.length));
  const unruled = { ...axis, showgrid: false, zeroline: false };
  const outline = { type: "rect", xref: "paper", x0: 0, x1: 1, y0: picked - 0.5, y1: picked + 0.5 };
  return {
    layers,
    data: [trace],
    layout: {
      ...layout,
      height: Math.max(170, Math.round(layers.length * rowHeight) + 50),
      margin: { l: 10, r: 10, t: 6, b: 40 },
      xaxis: {
        ...unruled,
        title: { text: "step", standoff: 4, font: { size: 11 } },
        // Cells are centered on their steps, so the first one would reach below zero.
        autorangeoptions: { minallowed: run.steps.length > 1 ? run.steps[0] : undefined },
        tickformat: ",d",
      },
      yaxis: {
        ...unruled,
        tickvals: trace.y,
        ticktext: labels,
        ticklabelstandoff: 4,
        range: [layers.length - 0.5, -0.5],
      },
      shapes: picked < 0 ? [] : [{ ...outline, line: { color: layout.font.color, width: 2 } }],
    },
  };
}

/**
 * Shares run from 0 to 1, signed values diverge from 0, and sizes that span decades get a logarithmic scale.
 * @param {(number | null)[][]} values
 * @param {string} statistic
 */
function colors(values, statistic) {
  const { low, high, leastPositive } = extent(values.flat());
  const colorbar = { thickness: 12, outlinewidth: 0, exponentformat: "e", lenmode: "pixels", len: 125, y: 1 };
  const plain = { z: values, colorscale: "Viridis", colorbar: { ...colorbar, yanchor: "top" } };
  if (statistic === "zeros") return { ...plain, zmin: 0, zmax: 1 };
  if (statistic === "nonfinite") return { ...plain, zmin: 0, zmax: Math.max(1, high), colorscale: "Reds" };
  if (low < 0 && high > 0) return { ...plain, zmid: 0, colorscale: "RdBu" };
  if (low < 0 || !(high / leastPositive > 100)) return plain;
  // Zero has no logarithm, so it gets a decade of its own at the bottom.
  const [bottom, top] = [Math.floor(Math.log10(leastPositive)) - (low === 0 ? 1 : 0), Math.ceil(Math.log10(high))];
  const stride = Math.ceil((top - bottom) / 4);
  const tickvals = Array.from({ length: Math.floor((top - bottom) / stride) + 1 }, (_, i) => bottom + i * stride);
  const ticktext = tickvals.map((power) => (low === 0 && power === bottom ? "0" : `1e${power}`));
  const z = values.map((row) => row.map((value) => (value === null ? null : Math.max(bottom, Math.log10(value)))));
  return { ...plain, z, zmin: bottom, zmax: top, colorbar: { ...plain.colorbar, tickvals, ticktext } };
}

/**
 * The picked statistic for each of the picked layer's tensors, and the loss.
 * @param {Run} run
 * @param {Pick} pick
 * @param {boolean} dark
 */
export function curves(run, pick, dark) {
  const { layout, axis } = frame(dark);
  const panels = [
    ...rowsWith(run, 0, pick.layer).map((row) => ({ name: run.rows[row][1], y: series(run, row, pick.statistic) })),
    { name: "loss", y: finite(run.losses) },
  ];
  const failures = run.flags.filter(([, flag]) => flag === "non-finite loss").map(([, , , last]) => last);
  const rows = Math.ceil(panels.length / CURVE_COLUMNS);
  /** @param {number} index */
  const id = (index) => (index ? index + 1 : "");
  const axes = panels.flatMap(({ y }, index) => {
    const { low, high } = extent(y);
    const scale = low > 0 && high / low > 100 ? { type: "log", tickformat: ".0e" } : { type: "linear" };
    return [
      [`xaxis${id(index)}`, { ...axis, exponentformat: "SI", nticks: 5 }],
      [
        `yaxis${id(index)}`,
        { ...axis, tickformat: ".8~g", nticks: 4, rangemode: low < 0 ? "normal" : "nonnegative", ...scale },
      ],
    ];
  });
  return {
    data: panels.map(({ name, y }, index) => ({
      type: "scatter",
      name: plotlyText(name),
      x: run.steps,
      y,
      xaxis: `x${id(index)}`,
      yaxis: `y${id(index)}`,
      mode: run.steps.length > 40 ? "lines" : "lines+markers",
      marker: { size: 4 },
      line: { color: name === "loss" ? "#8a8a8a" : LINE, width: 1.5 },
      hovertemplate: "step %{x}: %{y:.4~g}<extra></extra>",
    })),
    layout: {
      ...layout,
      ...Object.fromEntries(axes),
      height: rows * 145 + 20,
      margin: { l: 50, r: 10, t: 22, b: 24 },
      hovermode: "x",
      grid: { rows, columns: CURVE_COLUMNS, pattern: "independent", xgap: 0.24, ygap: 0.36 },
      annotations: panels.map(({ name }, index) => ({
        text: plotlyText(name === "loss" ? name : `${pick.statistic} of ${name}`),
        xref: `x${id(index)} domain`,
        yref: `y${id(index)} domain`,
        x: 0,
        y: 1,
        yanchor: "bottom",
        showarrow: false,
      })),
      shapes: panels.flatMap((_, index) =>
        failures.map((step) => ({
          type: "line",
          xref: `x${id(index)}`,
          yref: `y${id(index)} domain`,
          x0: step,
          x1: step,
          y0: 0,
          y1: 1,
          line: { color: ALARM, width: 1.5, dash: "dot" },
        })),
      ),
    },
  };
}
