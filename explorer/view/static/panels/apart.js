// What sets the selection apart from the other rows in the scope.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { selectedAndRest } from "../data/selecting.js";
import { traitsOf } from "../data/traits.js";
import { clipped, hint, link } from "../elements.js";

const AT_FIRST = 4;
const FULL_BAR = 3;
const EFFECT = "The effect size: Cohen's h for shares and d for means. 0.2 is small, and 0.8 is large.";

/** @param {import("../data/traits.js").Trait} trait */
function line({ property, value, effect, phrase, figures }) {
  const style = `--xv-share: ${Math.min(1, Math.abs(effect) / FULL_BAR)}`;
  return h(
    "li",
    { class: "xv-flat", "data-trait": `${property}: ${value}`, title: `${phrase} (${property}): ${figures}` },
    clipped(phrase),
    h("small", {}, figures),
    h("small", { class: "xv-effect", style, title: EFFECT }, Math.abs(effect).toFixed(1)),
  );
}

/** @type {PartMaker} */
export function apartSection({ asks }) {
  const [element, differs] = [div("xv-item xv-column"), changes()];
  return {
    element,
    update(scene) {
      const { selected, counted, table } = scene;
      element.hidden = selected.length < 2;
      if (element.hidden) return;
      const properties = asks.get({ kind: "properties", options: {} });
      if (!differs(selected, counted, table, properties)) return;
      const sides = selectedAndRest(scene);
      const traits = traitsOf(scene, properties, sides);
      element.ariaBusy = String(!properties);
      /** @param {number} most */
      function show(most) {
        const more = traits.length > most && link(`+${traits.length - most} more`, () => show(Infinity));
        const lines = traits.slice(0, most).map(line);
        const list = h("ul", { class: "xv-traits", "aria-label": "What sets them apart" }, ...lines);
        fill(element, div("xv-row xv-apart-title", h("h4", {}, "What sets them apart"), more), list);
      }
      const compared = properties && sides[1].length > 0;
      if (traits.length) show(AT_FIRST);
      else fill(element, compared && hint("Nothing that is measured here clearly sets them apart."));
    },
  };
}
