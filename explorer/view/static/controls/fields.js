import { div, h } from "../../../web/static/dom.js";

/**
 * A control with its name beside it.
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [className]
 */
export function labelled(label, control, className = "xv-field") {
  control.id = `xv-${Math.random().toString(36).slice(2)}`;
  control.removeAttribute("aria-label");
  return div(className, h("label", { for: control.id }, label), control);
}

/**
 * The main layers first, each group in running order.
 * @param {Layer[]} layers
 */
export function mainFirst(layers) {
  return layers.toSorted((a, b) => Number(b.main) - Number(a.main));
}
