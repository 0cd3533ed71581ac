// The switch between items and their tokens or patches. The kernel answers it with a new view.

import { h } from "../../../web/static/dom.js";
import { sentence } from "../format.js";

/**
 * @param {Context} context
 * @param {NonNullable<Catalog["switch"]>} sides
 * @param {(message: string) => void} showMessage
 * @returns {Part}
 */
export function tokenSwitch({ host }, { noun, on }, showMessage) {
  function onclick() {
    showMessage("");
    host.set({ switching: 1 + Math.floor(Math.random() * 1e9) });
  }
  const [here, there] = (on ? [noun, "items"] : ["items", noun]).map((side, i) =>
    h("button", { "aria-pressed": String(!i), ...(i && { onclick }) }, side[0].toUpperCase() + side.slice(1)),
  );
  const element = h("div", { class: "xv-switch xv-sides", role: "group", "aria-label": "Rows" });
  element.append(...(on ? [there, here] : [here, there]));
  return {
    element,
    update({ state: { switching, selection } }) {
      const whose = selection.length ? "the selection" : "all rows";
      there.title = on ? "Back to the items, with those selected that hold the selection" : `The ${noun} of ${whose}`;
      there.disabled = Boolean(switching) || !host.connected();
      const failure = switching && host.results.failure({ kind: "switch", number: switching });
      if (!failure) return;
      showMessage(sentence(failure));
      host.set({ switching: 0 });
    },
  };
}
