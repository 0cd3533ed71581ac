// The tabs beside the plot. A panel that does not apply has no tab.

import { div, h } from "../../../web/static/dom.js";

/**
 * @typedef {object} Tab
 * @property {number} position Tabs are sorted by it.
 * @property {Record<string, string>} panels The titles of its panels, by name. It opens at the first that applies.
 * @property {(context: Context) => Part} build
 * @property {(host: Host) => boolean} [applies] A condition besides those of `catalog.applies`.
 */

/** @type {Tab[]} */
const TABS = [];

/**
 * Every file in this folder is loaded before the view is built, so a panel's file adds its own tab.
 * @param {Tab} tab
 */
export function addTab(tab) {
  TABS.push(tab);
}

/**
 * @param {Context} context
 * @returns {Part}
 */
export function sideTabs(context) {
  const { host } = context;
  const panels = TABS.toSorted((a, b) => a.position - b.position).flatMap(({ panels: titles, build, applies }) => {
    const [name, title] = Object.entries(titles).find(([each]) => host.catalog.applies[each] !== false) ?? [];
    if (!name || applies?.(host) === false) return [];
    const part = build(context);
    Object.assign(part.element, { className: "xv-panel xv-column", role: "tabpanel", ariaLabel: title });
    return { titles, part, tab: h("button", { role: "tab", onclick: () => host.set({ panel: name }) }, title) };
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
    element: div("xv-side xv-column", tabs, ...panels.map(({ part }) => part.element)),
    update(scene) {
      const { panel } = scene.state;
      const open = panels.find(({ titles }) => panel in titles) ?? panels[0];
      for (const each of panels) {
        Object.assign(each.tab, { ariaSelected: String(each === open), tabIndex: each === open ? 0 : -1 });
        each.part.element.hidden = each !== open;
      }
      open.part.update(scene);
    },
  };
}
