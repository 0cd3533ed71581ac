// The searchable list of layers, with each one's type and shape and whether it is cached.

import { div, fill, h } from "../../../web/static/dom.js";
import { layersAt } from "../data/models.js";
import { hint } from "../elements.js";
import { andMore, layerText } from "../format.js";
import { mainFirst } from "./fields.js";
import { textButton } from "./icons.js";
import { menu } from "./menu.js";

const MOST_LISTED = 400;

/** @param {Context} context */
export function finder({ host, signal }) {
  const search = h("input", { type: "search", placeholder: "Name, type or shape", "aria-label": "Search the network" });
  const list = div("xv-found");
  const button = textButton("Find", { icon: "search", title: "Search all layers" });
  const popup = div("xv-finder xv-column", search, list);
  const { element, close } = menu(button, popup, signal, () => {
    search.value = "";
    show();
    search.focus({ preventScroll: true });
  });

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = mainFirst(layersAt(host)).filter((layer) => {
      const text = `${layer.name} ${layerText(layer)} ${layer.shape.join("x")}`.toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const items = found.slice(0, MOST_LISTED).flatMap((layer, i) => {
      const onclick = () => {
        close();
        button.focus({ preventScroll: true });
        host.set({ layer: layer.name });
      };
      const cached = host.live && h("em", {}, layer.cached ? "cached" : "");
      const attributes = { onclick, title: layer.name, "aria-current": layer.name === host.state.layer && "true" };
      return [
        layer.main !== found[i - 1]?.main && h("h4", {}, layer.main ? "Main layers" : "Other layers"),
        h("button", attributes, h("span", {}, layer.name), " ", h("small", {}, layerText(layer)), " ", cached),
      ];
    });
    const rest = found.length ? andMore(found.length - MOST_LISTED) : "No layer matches.";
    fill(list, ...items, rest && hint(rest));
  }

  search.addEventListener("input", show);
  popup.addEventListener("keydown", (event) => {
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
