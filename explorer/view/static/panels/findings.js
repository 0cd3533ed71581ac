// What deserves a look, as a card for each panel of the Findings tab.

import { h } from "../../../web/static/dom.js";
import { addPanel, panelsOf } from "./tabs.js";

/**
 * @param {Context} context
 * @returns {Part}
 */
function findingsPanel(context) {
  const cards = panelsOf(context.host, "Findings").flatMap(({ card, name, title }) => {
    if (!card) return [];
    const part = card(context);
    const onclick = () => context.host.set({ panel: name });
    return { ...part, element: h("button", { class: "xv-finding", "aria-label": title, onclick }, part.element) };
  });
  return {
    element: h("div", {}, ...cards.map(({ element }) => element)),
    update(scene) {
      for (const card of cards) card.update(scene);
    },
  };
}

addPanel({ tab: "Findings", name: "findings", title: "Findings", position: 0, build: findingsPanel });
