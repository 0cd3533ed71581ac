// The Compare button, which opens a second pane on the nearest picture that differs.

import { layoutAddress } from "../data/addresses.js";
import { counterpart, otherModel } from "../data/models.js";
import { axesOf, LEFT_OUT } from "../plot/motion.js";
import { textButton } from "./icons.js";

const PAIRS = 500;
const LEAST_CORRELATION = 0.9999;

/**
 * Whether two layouts are one picture, however it is turned or scaled: the distances between rows are in proportion.
 * @param {GridLayout} first
 * @param {GridLayout} second
 */
function alike(first, second) {
  const both = [axesOf(first), axesOf(second)];
  const rows = both[0].x.length;
  let [ab, aa, bb] = [0, 0, 0];
  let previous = -1;
  for (let row = 0; row < rows; row += Math.ceil(both[0].drawn / PAIRS) || 1) {
    if (both.some(({ x }) => x[row] === LEFT_OUT)) continue;
    const from = previous < 0 ? row : previous;
    const [a, b] = both.map(({ x, y, z }) => Math.hypot(x[row] - x[from], y[row] - y[from], z ? z[row] - z[from] : 0));
    [ab, aa, bb, previous] = [ab + a * b, aa + a * a, bb + b * b, row];
  }
  return aa && bb ? ab >= LEAST_CORRELATION * Math.sqrt(aa * bb) : aa === bb;
}

/**
 * The nearest layer, earlier ones first, that is not known to give the same picture, as a dropout or a flatten does.
 * Without one, the same layer by another method.
 * @param {Host} host
 * @param {string[]} names
 * @returns {[string, string]}
 */
function otherPicture({ state, results, catalog }, names) {
  const methods = Object.keys(catalog.methods);
  const same = (/** @type {string} */ other) =>
    [state, { ...state, subset: null }].some((at) =>
      methods.some((method) => {
        const [own, its] = [state.layer, other].map((layer) => results.get(layoutAddress(at, layer, method)));
        return own && its && !own.forming && !its.forming && alike(own, its);
      }),
    );
  const here = names.indexOf(state.layer);
  const layer = [...names.slice(0, here).reverse(), ...names.slice(here + 1)].find((name) => !same(name));
  return layer ? [layer, state.method] : [state.layer, methods.find((each) => each !== state.method) ?? state.method];
}

/**
 * @param {Context} context
 * @param {() => string[]} names The layers to choose from, in running order.
 * @returns {Part}
 */
export function compareButton({ host }, names) {
  /** The panes as the button left them, until their layouts have arrived or the user picks others. */
  let guess = "";
  const shown = () =>
    JSON.stringify([host.state.layer, host.state.method, host.state.compare, host.state.compare_checkpoint]);
  function open() {
    const compare = otherPicture(host, names());
    if (String(compare) !== String(host.state.compare)) host.set({ compare });
    guess = shown();
  }
  function onclick() {
    const { compare, layer, method, checkpoint } = host.state;
    const other = otherModel(host.catalog, checkpoint);
    if (compare) host.set({ compare: null, compare_checkpoint: null });
    else if (other)
      host.set({ compare: [counterpart(host, layer, checkpoint, other), method], compare_checkpoint: other });
    else open();
  }
  const element = textButton("Compare", { icon: "split", title: "Show a second, linked pane", onclick });
  return {
    element,
    update({ state, panes }) {
      element.ariaPressed = String(Boolean(state.compare));
      if (guess !== shown()) guess = "";
      if (!guess) return;
      const before = guess;
      open();
      if (guess === before && panes.every((pane) => pane.settled)) guess = "";
    },
  };
}

/**
 * Takes one pane from one model of a comparison to the other.
 * @param {Context} context
 */
export function morphButton({ host }) {
  const onclick = () =>
    host.set({ compare: null, compare_checkpoint: null, checkpoint: otherModel(host.catalog, host.state.checkpoint) });
  return textButton("Morph", { icon: "play", title: "In one pane, go to the other model", onclick });
}
