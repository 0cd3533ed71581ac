// The small elements that panels and the legend are made of.

import { h } from "../../web/static/dom.js";
import { icon } from "./controls/icons.js";
import { cssOf } from "./data/paint.js";
import { counted, sentence } from "./format.js";

/** @param {...(string | Node | false)} content */
export function hint(...content) {
  return h("p", { class: "xv-hint" }, ...content);
}

/** A hint with a spinner before it. */
export const waitingHint = (/** @type {string} */ text) => h("p", { class: "xv-hint xv-waiting" }, text);

/** @type {(text: string, onclick: () => void) => HTMLElement} */
export const link = (text, onclick) => h("button", { class: "xv-link", onclick }, text);

/** @type {typeof link} */
export const backLink = (text, onclick) => h("button", { class: "xv-link xv-row", onclick }, icon("back"), text);

/** @type {(content: Node, text: string) => HTMLElement} */
export const captioned = (content, text) => h("figure", {}, content, h("figcaption", {}, text));

/** Text that is cut with an ellipsis where there is no room. */
export const clipped = (/** @type {string} */ text) => h("span", { class: "xv-clip" }, text);

/** A name such as `012.Red_winged_Blackbird`, which may go on to the next line between its words. */
export const breakable = (/** @type {string} */ text) =>
  text.split(/(?<=[_/])/).flatMap((part, i) => (i ? [h("wbr"), part] : part));

export const wrapping = (/** @type {string} */ text) => h("span", {}, ...breakable(text));

/** What sets the rows in the scope apart, to follow "the rows" or "are not". */
export const scopeText = (/** @type {Scene} */ { filtered, panes }) =>
  [filtered && "in the filter", panes[0].picture?.address.subset && "in the picture"].filter(Boolean).join(" and ");

/** What a score says of the excluded rows in the scope, after another sentence. */
export function excludedText(/** @type {Scene} */ { excluded, passing }) {
  const rows = excluded?.reduce((sum, out, row) => sum + Number(out && passing?.[row] !== 0), 0);
  return rows ? ` Left out: ${counted(rows, "excluded row")}.` : "";
}

/** What a score from Python says while there are edits that Python has not seen. */
export const predatingText = (/** @type {Scene} */ { edits }) =>
  edits?.unscored ? `Computed before the edits to ${counted(edits.unscored, "row")}.` : "";

/** @type {(color: number) => HTMLElement} */
export const swatch = (color) => h("i", { class: "xv-swatch", style: `background: ${cssOf(color)}` });

/**
 * What a panel says while it has no result. A file points to a layer that has one.
 * @param {Host} host
 * @param {Address} address
 * @param {string} what
 */
export function missingResult(host, address, what) {
  const failure = host.results.failure(address);
  if (failure) return hint(sentence(failure));
  if (!host.connected()) return hint(`Finding ${what} needs the kernel. Run the cell again.`);
  if (host.live) return waitingHint(`Finding ${what}…`);
  const held = host.results.all(address.kind).filter(({ result }) => result);
  const other = (held.find((each) => each.address.checkpoint === (address.checkpoint ?? undefined)) ?? held[0])
    ?.address;
  if (!other?.layer) return hint(`This file does not hold ${what}.`);
  const go = () => host.set({ layer: other.layer, checkpoint: other.checkpoint ?? null });
  const at = other.checkpoint === (address.checkpoint ?? undefined) ? "" : ` at ${other.checkpoint}`;
  return hint(`This file does not hold ${what} here. `, link(`Go to ${other.layer}${at}`, go));
}
