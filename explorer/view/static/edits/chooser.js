// A text box with the matching choices under it, for a class or a tag.

import { div, fill, h } from "../../../web/static/dom.js";
import { categoryColor } from "../data/paint.js";
import { clipped, hint, swatch } from "../elements.js";
import { andMore } from "../format.js";
import { stripped } from "./edits_csv.js";

/**
 * @typedef {{ name: string, value: string, color?: number }} Choice
 * @typedef {object} Question
 * @property {string} label
 * @property {string} placeholder
 * @property {(text: string) => Choice[] | string} find The choices for what is typed, or why there are none.
 * @property {(value: string) => void} choose
 */

const MOST_SHOWN = 12;
const LONGEST_TAG = 100;

/**
 * Those with the text in their name: the very name first, then the very value, then names that start with it.
 * @param {Choice[]} choices
 * @param {string} text
 */
function matching(choices, text) {
  const lower = text.toLowerCase();
  const rank = (/** @type {Choice} */ { name, value }) => {
    const at = name.toLowerCase().indexOf(lower);
    return [name === text, name.toLowerCase() === lower, value === text, at === 0, at > 0].indexOf(true);
  };
  return choices.filter((choice) => rank(choice) >= 0).sort((a, b) => rank(a) - rank(b));
}

/**
 * @param {Catalog} catalog
 * @param {StoredEdits} stored
 * @param {Question["choose"]} choose
 * @returns {Question}
 */
export function classQuestion({ palette }, { classes, classValues, choices }, choose) {
  const all = classValues.slice(0, choices).map((value, code) => {
    return { name: classes.names[code], value, color: categoryColor(palette, classes, code) };
  });
  const find = (/** @type {string} */ text) => {
    const found = matching(all, text);
    return found.length ? found : "No class has that name.";
  };
  return { label: "New label", placeholder: "Type a class, then Enter", find, choose };
}

/**
 * @param {RowEdits} edits
 * @param {Question["choose"]} choose
 * @returns {Question}
 */
export function tagQuestion({ tags, stored }, choose) {
  const known = [...tags.keys()].map((name) => ({ name, value: name }));
  const find = (/** @type {string} */ text) => {
    if (!text || tags.has(text)) return matching(known, text);
    if ([...text].length > LONGEST_TAG) return `A tag has at most ${LONGEST_TAG} characters.`;
    if (/[\p{Cc}\p{Surrogate}]/u.test(text)) return "A tag cannot have a tab or another control character.";
    if (tags.size >= stored.mostTags) return `There may be ${stored.mostTags} different tags.`;
    return [{ name: text, value: text }, ...matching(known, text)];
  };
  return { label: "Tag name", placeholder: "Type a tag, then Enter", find, choose };
}

/** @param {() => void} closed Puts the focus back. */
export function chooser(closed) {
  const input = h("input", { type: "text", "aria-label": "Name", spellcheck: "false", autocomplete: "off" });
  const list = div("xv-buttons");
  const element = h("div", { class: "xv-chooser xv-column", hidden: true }, input, list);
  /** @type {Question | null} */
  let question = null;
  /** @type {Choice[]} */
  let shown = [];
  /** The choice that Enter takes. None until something is typed. */
  let place = -1;

  /** @param {Choice} [choice] */
  function finish(choice) {
    const { choose } = question ?? {};
    close();
    closed();
    if (choice) choose?.(choice.value);
  }
  function close() {
    question = null;
    element.hidden = true;
  }
  function draw() {
    const found = question?.find(stripped(input.value)) ?? [];
    if (typeof found === "string") {
      shown = [];
      return fill(list, hint(found));
    }
    shown = found.slice(0, MOST_SHOWN);
    const chips = shown.map((choice, i) => {
      const chip = { class: "xv-chip xv-row", "aria-current": String(i === place), onclick: () => finish(choice) };
      return h("button", chip, choice.color !== undefined && swatch(choice.color), clipped(choice.name));
    });
    fill(list, ...chips, found.length > shown.length && hint(andMore(found.length - shown.length)));
  }
  input.addEventListener("input", () => {
    place = stripped(input.value) ? 0 : -1;
    draw();
  });
  element.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (event.isComposing || (key !== "Escape" && (target !== input || (key !== "Enter" && !step)))) return;
    event.preventDefault();
    event.stopPropagation();
    if (step) {
      place = Math.max(0, Math.min(shown.length - 1, place + step));
      draw();
    } else if (key === "Escape") finish();
    else if (shown[place]) finish(shown[place]);
  });

  return {
    element,
    close,
    /** @param {Question} asked */
    ask(asked) {
      [question, place, element.hidden] = [asked, -1, false];
      Object.assign(input, { value: "", ariaLabel: asked.label, placeholder: asked.placeholder });
      draw();
      input.focus({ preventScroll: true });
      element.scrollIntoView({ block: "nearest" });
    },
  };
}
