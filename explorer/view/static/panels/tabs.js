// The four tabs beside the plot, and the panels that each holds. A tab without a panel that applies is left out.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { editsFooter } from "../edits/footer.js";
import { backLink } from "../elements.js";

/**
 * @typedef {object} Panel
 * @property {"Findings" | "Selection" | "Item" | "Model"} tab
 * @property {string} name Its value of `state.panel`, and its name in `catalog.applies`.
 * @property {string} title
 * @property {number} position Its place within the tab.
 * @property {PartMaker} build
 * @property {(host: Host) => boolean} [applies] A condition besides that of `catalog.applies`.
 * @property {PartMaker} [card] What stands for it in the list of findings, and opens it.
 */

const TABS = /** @type {const} */ (["Findings", "Selection", "Item", "Model"]);
/** @type {Panel[]} */
const PANELS = [];

/**
 * Every file in this folder is loaded before the view is built, so a panel's file adds it.
 * @param {Panel} panel
 */
export function addPanel(panel) {
  PANELS.push(panel);
}

/**
 * Those of a tab's panels that apply, in order.
 * @param {Host} host
 * @param {Panel["tab"]} tab
 */
export function panelsOf(host, tab) {
  return PANELS.filter(
    (panel) => panel.tab === tab && host.catalog.applies[panel.name] !== false && panel.applies?.(host) !== false,
  ).sort((a, b) => a.position - b.position);
}

/** @type {PartMaker} */
export function sideTabs(context) {
  const { host } = context;
  const go = (/** @type {Panel} */ { name }) => host.set({ panel: name });
  const tabs = TABS.flatMap((title) => {
    const panels = panelsOf(host, title).map((panel) => {
      const part = panel.build(context);
      Object.assign(part.element, { className: "xv-panel xv-column", role: "tabpanel", ariaLabel: panel.title });
      return { ...panel, part };
    });
    // A tab comes back as it was left. A second click on Findings leads from a list to the cards.
    const onclick = () => go(title === "Findings" && open === tab.last ? panels[0] : tab.last);
    const tab = { title, panels, last: panels[0], button: h("button", { role: "tab", onclick }, title) };
    return panels.length ? [tab] : [];
  });
  const all = tabs.flatMap(({ panels }) => panels);
  const usual = all.find(({ name }) => name === "selection") ?? all[0];
  /** @type {Panel & { part: Part }} */
  let open = usual;

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const next = tabs.at((tabs.findIndex(({ button }) => button === event.target) + step) % tabs.length);
    next?.button.focus();
    next?.button.click();
  }

  /**
   * The way to the tab's other panels.
   * @param {Panel[]} panels
   */
  function waysOn(panels) {
    // A comparison has its changes beside the findings, and the findings' lists lie behind their cards.
    const cards = panels.findIndex(({ name }) => name === "findings");
    if (cards >= 0 && panels.indexOf(open) > cards) return backLink("All findings", () => go(panels[cards]));
    const listed = cards < 0 ? panels : panels.slice(0, cards + 1);
    if (listed.length < 2) return null;
    const buttons = listed.map((panel) =>
      h("button", { "aria-pressed": String(panel === open), onclick: () => go(panel) }, panel.title),
    );
    return div("xv-switch", ...buttons);
  }

  const list = h("div", { class: "xv-tabs", role: "tablist", onkeydown }, ...tabs.map(({ button }) => button));
  const [ways, differs] = [div("xv-ways"), changes()];
  const footer = editsFooter(context);
  return {
    element: div("xv-side xv-column", list, ways, ...all.map(({ part }) => part.element), footer.element),
    update(scene) {
      const { panel, selection, filter, subset } = scene.state;
      const wanted = panel || (selection.length || filter || subset ? "selection" : "findings");
      open = all.find(({ name }) => name === wanted) ?? usual;
      if (differs(open)) {
        const focused = [ways, ...all.map(({ part }) => part.element)].some((each) => each.matches(":focus-within"));
        for (const { part } of all) part.element.hidden = part !== open.part;
        for (const tab of tabs) {
          const chosen = tab.title === open.tab;
          Object.assign(tab.button, { ariaSelected: String(chosen), tabIndex: chosen ? 0 : -1 });
          if (!chosen) continue;
          tab.last = open;
          fill(ways, waysOn(tab.panels));
          // The button that had the focus is gone, and the keys must stay in the view.
          const next = ways.querySelector("[aria-pressed=true], .xv-link") ?? tab.button;
          if (focused && next instanceof HTMLElement) next.focus({ preventScroll: true });
        }
      }
      open.part.update(scene);
      footer.update(scene);
    },
  };
}
