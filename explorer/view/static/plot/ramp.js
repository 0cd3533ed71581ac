// The legend of a continuous color: a histogram in the scale's colors, with two handles that filter by range.

import { div, h } from "../../../web/static/dom.js";
import { boundOf, filterValues, withValues } from "../data/filter.js";
import { cssOf, rampColor, rampStyle, shareOf } from "../data/paint.js";
import { counted, numberText } from "../format.js";

const BINS = 20;
const STEPS = 100;

/**
 * The scale's ends as text, marked where values lie beyond them.
 * @param {Numbers} column
 * @param {Scale} scale
 */
export function endsOf(column, { low, high, least, most }) {
  const text = (/** @type {number} */ value) =>
    column.levels?.[Math.round(value)] ?? numberText(column, value).split("T")[0];
  return [`${least < low ? "≤ " : ""}${text(low)}`, `${most > high ? "≥ " : ""}${text(high)}`];
}

/**
 * @param {Host} host
 * @param {Numbers} column
 * @param {Scale} scale
 */
export function rampLegend(host, column, scale) {
  const { ramp } = host.catalog.palette;
  const bars = Array.from({ length: BINS }, (_, bin) =>
    h("i", { style: `background: ${cssOf(rampColor(ramp, (bin + 0.5) / BINS))}` }),
  );
  const handles = ["At least", "At most"].map((name) =>
    h("input", { type: "range", min: 0, max: STEPS, "aria-label": name, title: name, oninput: filter }),
  );

  function filter() {
    const steps = handles.map((handle) => handle.valueAsNumber).sort((a, b) => a - b);
    const bounds = steps.map((step, end) => {
      if (step === end * STEPS) return "";
      const span = scale.high - scale.low;
      const value = scale.low + (span * step) / STEPS;
      if (column.dates) return numberText(column, Math.round(value / 1000) * 1000);
      const digits = 3 + Math.max(0, Math.ceil(Math.log10(Math.abs(value) / span || 1)));
      return String(Number(value.toPrecision(Math.min(17, digits))));
    });
    host.set({ filter: withValues(host.state.filter, host.state.color, bounds.join("") ? [bounds.join("..")] : []) });
  }

  /** @param {Uint8Array | null} passing */
  function show(passing) {
    const counts = new Array(BINS).fill(0);
    column.values.forEach((value, row) => {
      if (Number.isNaN(value) || passing?.[row] === 0) return;
      counts[Math.min(BINS - 1, Math.floor(shareOf(scale, value) * BINS))]++;
    });
    const tallest = Math.max(...counts);
    counts.forEach((rows, bin) => {
      // A square root keeps the thin tail visible, and the tail is what one looks for.
      bars[bin].style.height = `${rows ? 4 + 96 * Math.sqrt(rows / tallest) : 0}%`;
      bars[bin].title = counted(rows, "row");
    });
    placeHandles();
  }

  function placeHandles() {
    if (handles.some((handle) => handle === document.activeElement)) return;
    const range = filterValues(host.state.filter, host.state.color).find((text) => text.includes(".."));
    (range ?? "..").split("..", 2).forEach((text, end) => {
      try {
        handles[end].valueAsNumber = shareOf(scale, boundOf(text, column)) * STEPS;
      } catch {
        handles[end].valueAsNumber = end * STEPS;
      }
    });
  }

  const element = div(
    "xv-ramp",
    div("xv-histogram", ...bars),
    h("div", { class: "xv-range", style: rampStyle(ramp) }, ...(scale.high > scale.low ? handles : [])),
    div("xv-ends", ...endsOf(column, scale).map((text) => h("span", { class: "xv-clip", title: text }, text))),
  );
  return { element, show };
}
