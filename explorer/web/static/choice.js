import { fill, h } from "./dom.js";
import { changes } from "./memo.js";

/**
 * A `select` that is told its options and its value. Unchanged options are not rebuilt, as that would close it.
 * @param {string} label
 * @param {(value: string) => void} choose
 */
export function choice(label, choose) {
  const element = h("select", { "aria-label": label, title: label, onchange: () => choose(element.value) });
  const differs = changes();
  return {
    element,
    /**
     * @param {(string | [value: string, text: string, ...unknown[]])[]} options
     * @param {string} value
     */
    show(options, value) {
      const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
      if (differs(JSON.stringify(pairs))) fill(element, ...pairs.map(([own, text]) => new Option(text, own)));
      if (element.value !== value) element.value = value;
    },
  };
}
