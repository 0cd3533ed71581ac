import { fill, h } from "../../../web/static/dom.js";
import { changes } from "../memo.js";

/** @import { Layer } from "../types.js" */

/**
 * A `select` that is told its options and its value.
 * @param {string} label
 * @param {(value: string) => void} choose
 */
export function choice(label, choose) {
  const element = h("select", { "aria-label": label, title: label, onchange: () => choose(element.value) });
  const differs = changes();
  return {
    element,
    /**
     * @param {[value: string, text: string][]} options
     * @param {string} value
     */
    show(options, value) {
      if (differs(JSON.stringify(options)))
        fill(element, ...options.map(([own, text]) => h("option", { value: own }, text)));
      if (element.value !== value) element.value = value;
    },
  };
}

/**
 * A control with its name beside it.
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [className]
 */
export function labelled(label, control, className = "xv-field") {
  control.id = `xv-${Math.random().toString(36).slice(2)}`;
  control.removeAttribute("aria-label");
  return h("div", { class: className }, h("label", { for: control.id }, label), control);
}

/**
 * The main layers first, each group in running order.
 * @param {Layer[]} layers
 */
export function mainFirst(layers) {
  return layers.toSorted((a, b) => Number(b.main) - Number(a.main));
}

/**
 * @param {Layer[]} layers
 * @returns {[string, string][]}
 */
export function layerChoices(layers) {
  return mainFirst(layers).map(({ name }) => [name, name]);
}
