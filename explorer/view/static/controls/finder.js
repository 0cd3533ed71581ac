// The searchable list of layers, with each one's type and shape and whether it is cached.

import { fill, h } from "../../../web/static/dom.js";
import { count, layerText } from "../words.js";
import { mainFirst } from "./choice.js";
import { icon } from "./icons.js";
import { menu } from "./menu.js";

/** @import { Context } from "../types.js" */

const MOST_LISTED = 400;

/** @param {Context} context */
export function finder({ host, signal }) {
  const search = h("input", { type: "search", placeholder: "Name, type or shape", "aria-label": "Search the network" });
  const list = h("div", { class: "xv-found" });
  const button = h("button", { class: "xv-button", title: "Search all layers" }, icon("search"), "Find");
  const sheet = h("div", { class: "xv-finder" }, search, list);
  const { element, close } = menu(button, sheet, signal, () => {
    search.value = "";
    show();
    search.focus({ preventScroll: true });
  });

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = mainFirst(host.layers).filter((layer) => {
      const text = `${layer.name} ${layerText(layer)} ${layer.shape.join("x")}`.toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const items = found.slice(0, MOST_LISTED).flatMap((layer, i) => {
      const pick = () => {
        close();
        button.focus({ preventScroll: true });
        host.set({ layer: layer.name });
      };
      const cached = host.live && h("em", {}, layer.cached ? "cached" : "");
      const attributes = {
        onclick: pick,
        title: layer.name,
        "aria-current": layer.name === host.state.layer && "true",
      };
      return [
        layer.main !== found[i - 1]?.main && h("h4", {}, layer.main ? "Main layers" : "Other layers"),
        h("button", attributes, h("span", {}, layer.name), " ", h("small", {}, layerText(layer)), " ", cached),
      ];
    });
    const rest = found.length - MOST_LISTED;
    const hint = found.length ? rest > 0 && `and ${count(rest)} more` : "No layer matches.";
    fill(list, ...items, hint && h("p", { class: "xv-hint" }, hint));
  }

  search.addEventListener("input", show);
  sheet.addEventListener("keydown", (event) => {
    /** @type {HTMLElement[]} */
    const stops = [search, ...list.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops[stops.indexOf(/** @type {HTMLElement} */ (event.target)) + step]?.focus();
    else if (event.key === "Enter" && event.target === search) stops[1]?.click();
    else return;
    event.preventDefault();
  });
  return element;
}
