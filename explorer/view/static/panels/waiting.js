import { h } from "../../../web/static/dom.js";
import { sentence } from "../words.js";

/** @import { Address, Host } from "../types.js" */

/** @param {...(string | Node | false)} content */
export function hint(...content) {
  return h("p", { class: "xv-hint" }, ...content);
}

/**
 * What a panel says while it lacks its result. A file points to a layer that has one.
 * @param {Host} host
 * @param {Address} address
 * @param {string} what
 */
export function lacking(host, address, what) {
  const failure = host.results.failure(address);
  if (failure) return hint(sentence(failure));
  if (host.live) return hint(`Finding ${what}…`);
  const held = host.results.all(address.kind).filter(({ result }) => result);
  const other = (held.find((each) => each.address.checkpoint === (address.checkpoint ?? undefined)) ?? held[0])
    ?.address;
  if (!other?.layer) return hint(`This file does not hold ${what}.`);
  const go = () => host.set({ layer: other.layer, checkpoint: other.checkpoint ?? null });
  const at = other.checkpoint === (address.checkpoint ?? undefined) ? "" : ` at ${other.checkpoint}`;
  return hint(
    `This file does not hold ${what} here. `,
    h("button", { class: "xv-link", onclick: go }, `Go to ${other.layer}${at}`),
  );
}
