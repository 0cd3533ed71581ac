// The logit lens: what each block of a language model would predict after the clicked token.

import { div, fill, h } from "../../../web/static/dom.js";
import { panelChanges } from "../data/results.js";
import { hint, missingResult } from "../elements.js";
import { count, percent } from "../format.js";

/**
 * @typedef {object} LensLine See `Session.logit_lens`.
 * @property {string} layer
 * @property {string[]} tokens
 * @property {number[]} probabilities
 * @property {string} [next_token]
 * @property {number} [next_probability]
 * @property {number} [next_rank]
 */

/** @param {LensLine} line */
function lineOf({ layer, tokens, probabilities, next_rank: rank, next_probability: chance = 0 }) {
  const guesses = tokens.map((token, i) => {
    const [style, title] = [`--xv-strength: ${probabilities[i] ** 0.5}`, `${token}: ${percent(probabilities[i], 1)}`];
    return h("td", { class: "xv-for xv-clip", style, title }, rank === i + 1 ? h("b", {}, token) : token);
  });
  const name = h("th", { class: "xv-clip", title: layer }, layer.split(".").slice(-2).join("."));
  return h("tr", {}, name, ...guesses, rank !== undefined && h("td", { title: percent(chance, 1) }, `#${count(rank)}`));
}

/** @type {PartMaker} */
export function lensSection({ host, asks }) {
  const [element, differs] = [div("xv-item xv-column"), panelChanges(host)];
  return {
    element,
    update({ state: { focus, checkpoint } }) {
      element.hidden = focus === null || !host.catalog.tokens?.lens;
      if (element.hidden) return;
      const address = { kind: "lens", checkpoint, number: focus, options: {} };
      /** @type {LensLine[] | undefined} */
      const lines = asks.get(address)?.layers;
      if (!differs([address])) return;
      const heading = h("h4", {}, "What each block would predict next");
      if (!lines) return fill(element, heading, missingResult(host, address, "the logit lens"));
      const next = lines[0].next_token;
      fill(
        element,
        heading,
        h("table", { class: "xv-lens", "aria-label": "Logit lens" }, ...lines.map(lineOf)),
        hint(
          "Darker is likelier. ",
          next !== undefined && `The text goes on with “${next}”, whose rank is on the right.`,
        ),
      );
    },
  };
}
