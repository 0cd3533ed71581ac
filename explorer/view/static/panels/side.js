// The tabs beside the plot. A panel that does not apply has no tab.

import { h } from "../../../web/static/dom.js";
import { confusionPanel } from "./confusion.js";
import { neighborsPanel } from "./neighbors.js";
import { RANKINGS, rankingsPanel } from "./rankings.js";
import { selectionPanel } from "./selection.js";
import { similarityPanel } from "./similarity.js";

/** @import { Context, Part } from "../types.js" */

/**
 * @param {Context} context
 * @returns {Part}
 */
export function side(context) {
  const { host } = context;
  const { confusion, suspects } = host.catalog.applies;
  const compares = host.layers.filter((layer) => layer.main || !host.live).length > 1;
  const panels = [
    { name: "selection", title: "Selection", build: selectionPanel },
    { name: "neighbors", title: "Neighbors", build: neighborsPanel },
    ...(confusion ? [{ name: "confusion", title: "Confusion", build: confusionPanel }] : []),
    { name: suspects ? "suspects" : "outliers", title: suspects ? "Suspects" : "Outliers", build: rankingsPanel },
    ...(compares ? [{ name: "similarity", title: "Similarity", build: similarityPanel }] : []),
  ].map(({ name, title, build }) => {
    const part = build(context);
    Object.assign(part.element, { className: "xv-panel", role: "tabpanel", ariaLabel: title });
    return { name, part, tab: h("button", { role: "tab", onclick: () => host.set({ panel: name }) }, title) };
  });

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const next = panels.at((panels.findIndex(({ tab }) => tab === event.target) + step) % panels.length);
    next?.tab.focus();
    next?.tab.click();
  }

  const tabs = h("div", { class: "xv-tabs", role: "tablist", onkeydown }, ...panels.map(({ tab }) => tab));
  return {
    element: h("div", { class: "xv-side" }, tabs, ...panels.map(({ part }) => part.element)),
    update(scene) {
      const { panel } = scene.state;
      const open = panels.find(({ name }) => name === panel || (name in RANKINGS && panel in RANKINGS)) ?? panels[0];
      for (const each of panels) {
        Object.assign(each.tab, { ariaSelected: String(each === open), tabIndex: each === open ? 0 : -1 });
        each.part.element.hidden = each !== open;
      }
      open.part.update(scene);
    },
  };
}
