import { h } from "../../../web/static/dom.js";

/**
 * A name that may wrap between its words, also where only an underscore or a slash parts them.
 * @param {string} name
 */
export function wrapping(name) {
  return h("span", {}, ...name.split(/(?<=[_/])/).flatMap((word, i) => (i ? [h("wbr"), word] : [word])));
}
