// The dashboard: a line of totals, the flags, three pickers, a heat map and curves.

import { choice } from "../../web/static/choice.js";
import { div, fill, h, watchSize } from "../../web/static/dom.js";
import { changes } from "../../web/static/memo.js";
import { PLOTLY_CONFIG } from "../../web/static/plotly.js";
import { watchTheme } from "../../web/static/theme.js";
import { curves, heatMap } from "./charts.js";
import { names } from "./run.js";

/** @import { Pick, Run } from "./run.js" */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * Build the dashboard in `parent`, and return the function that shows a run in it.
 * @param {HTMLElement} parent
 * @param {any} Plotly
 * @param {AbortSignal} signal
 */
export function mount(parent, Plotly, signal) {
  /** @type {Run | undefined} */
  let run;
  /** @type {Pick} */
  const pick = { tensor: "output", statistic: "std", layer: "" };
  let dark = false;

  const pickers = {
    tensor: choice("Tensor", (value) => choose("tensor", value)),
    statistic: choice("Statistic", (value) => choose("statistic", value)),
    layer: choice("Layer", (value) => choose("layer", value)),
  };
  const [tensor, statistic, layer] = Object.values(pickers).map(({ element }) =>
    h("label", {}, element.title, element),
  );
  const totals = h("div", { class: "totals", "data-testid": "totals" });
  const flags = h("ul", { class: "flags", "data-testid": "flags" });
  const note = h("span", { class: "note" });
  const waiting = h("p", { class: "note" }, "No step has been recorded yet.");
  const heat = /** @type {any} */ (h("div", { "data-testid": "heat-map" }));
  const lines = h("div", { "data-testid": "curves" });
  const hint = h("span", { class: "note" }, "or click a row above");
  const body = h("div", {}, div("bar", tensor, statistic, note), div("heat", heat), div("bar", layer, hint), lines);
  const root = h("div", { class: "explorer-monitor", "data-explorer-monitor": true }, totals, flags, waiting, body);
  parent.append(root);

  /**
   * @param {keyof Pick} key
   * @param {string} value
   */
  function choose(key, value) {
    pick[key] = value;
    draw();
  }

  /**
   * @param {keyof Pick} key
   * @param {string[]} options
   */
  function offer(key, options) {
    if (!options.includes(pick[key])) pick[key] = options[0];
    pickers[key].show(options, pick[key]);
  }

  /** @param {Run} run */
  function drawCharts(run) {
    offer("tensor", names(run, 1));
    offer("statistic", run.columns);
    offer("layer", names(run, 0));
    const estimates = run.estimated.filter(([, column]) => column === pick.statistic).length;
    note.textContent = estimates ? `The ${pick.statistic} is an estimate for ${estimates} of the tensors.` : "";
    const map = heatMap(run, pick, dark);
    const plot = curves(run, pick, dark);
    const width = root.clientWidth || undefined;
    Plotly.react(heat, map.data, { ...map.layout, width: heat.clientWidth || width }, PLOTLY_CONFIG);
    Plotly.react(lines, plot.data, { ...plot.layout, width }, PLOTLY_CONFIG);
    heat.removeAllListeners("plotly_click");
    heat.on("plotly_click", (/** @type {any} */ event) => choose("layer", map.layers[event.points[0].y]));
  }

  function draw() {
    if (!run || signal.aborted) return;
    const layers = names(run, 0);
    const show = (/** @type {string} */ layer) => choose("layer", layer);
    fill(totals, h("b", {}, run.title), ...facts(run).map((fact) => h("span", {}, fact)));
    fill(flags, ...flagItems(run, layers, show));
    waiting.hidden = layers.length > 0;
    body.hidden = !waiting.hidden;
    if (waiting.hidden) drawCharts(run);
    Object.assign(root.dataset, { state: "ready", steps: run.steps.length, theme: dark ? "dark" : "light" });
  }

  const widthDiffers = changes();
  watchSize(root, ({ width }) => widthDiffers(width) && requestAnimationFrame(draw), signal);
  watchTheme((isDark) => {
    dark = isDark;
    draw();
  }, signal);
  signal.addEventListener("abort", () => {
    for (const chart of [heat, lines]) Plotly.purge(chart);
  });

  return (/** @type {Run} */ next) => {
    run = next;
    draw();
  };
}

/** @param {Run} run */
function facts(run) {
  const milliseconds = (/** @type {number} */ seconds) => Number((seconds * 1000).toPrecision(3));
  return [
    ...Object.entries(run.totals).map(([name, total]) => `${compact.format(total).replace("B", "G")} ${name}`),
    `${run.iterations.toLocaleString("en")} iteration${run.iterations === 1 ? "" : "s"}`,
    ...run.phases.map(
      ([name, batches, seconds]) =>
        `${name}: ${batches.toLocaleString("en")} batch${batches === 1 ? "" : "es"}, ${milliseconds(seconds)} ms each`,
    ),
  ];
}

/**
 * The latest trouble first. The guard watches every layer, but only the recorded ones have curves to link to.
 * @param {Run} run
 * @param {string[]} recorded
 * @param {(layer: string) => void} show
 */
function flagItems(run, recorded, show) {
  return run.flags
    .toReversed()
    .map(([layer, flag, first, last, , detail]) =>
      h(
        "li",
        { class: flag === "non-finite loss" && "alarm" },
        h("b", {}, flag),
        " in ",
        recorded.includes(layer) ? h("button", { type: "button", onclick: () => show(layer) }, layer) : layer,
        first === last ? `, step ${first}. ` : `, steps ${first} to ${last}. `,
        detail,
      ),
    );
}
