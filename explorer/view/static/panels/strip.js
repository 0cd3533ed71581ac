// The strip under the plot: a score for each layer, in running order. A click goes to that layer.

import { choice } from "../../../web/static/choice.js";
import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { layersAt, sideOf } from "../data/models.js";
import { count, percent } from "../format.js";

const SHORT_NAME = 13;
const KEPT_END = 4;

/** @type {Record<string, string>} */
const SCORES = {
  activations_moved: "Activations moved",
  weights_moved: "Weights moved",
  knn_accuracy: "Neighbor accuracy",
  probe_accuracy: "Probe accuracy",
  intrinsic_dimension: "Intrinsic dimension",
  dead_units: "Dead units",
};

/**
 * @param {string} score
 * @param {number | null | undefined} value
 */
function scoreText(score, value) {
  if (value == null) return "–";
  if (score.endsWith("moved")) return value ? `${Number((100 * value).toPrecision(2))}%` : "0";
  return score === "intrinsic_dimension" ? value.toFixed(1) : percent(value, 1);
}

/**
 * A name in two parts, so that CSS cuts it before its first number. A long one drops leading words that tell it from
 * no other layer, and shows that it has.
 * @param {string} name
 * @param {Layer[]} layers
 */
function halves(name, layers) {
  const parts = name.split(".");
  const endings = parts.map((_, i) => parts.slice(-1 - i).join("."));
  const telling = (/** @type {string} */ end) =>
    !/\d/.test(name.slice(0, 1 - end.length || undefined)) &&
    !layers.some((other) => other.name !== name && `.${other.name}`.endsWith(`.${end}`));
  const end = (name.length > SHORT_NAME && endings.find(telling)) || name;
  const brief = end === name ? name : `…${end}`;
  const cut = /\d/.test(brief) ? brief.search(/\d/) : -KEPT_END;
  return [brief.slice(0, cut), brief.slice(cut)];
}

/**
 * One scale for every checkpoint at hand, so that the bars show the training. Accuracies crowd near the top.
 * @param {string} score
 * @param {Entry[]} profiles
 */
function rangeOf(score, profiles) {
  const values = profiles.flatMap(({ result }) => result?.scores[score] ?? []);
  if (score === "intrinsic_dimension") return [0, Math.max(1, ...values)];
  const tenths = score === "dead_units" || !values.length ? 0 : Math.floor(Math.min(...values) * 10 - 0.1);
  return [Math.max(0, tenths / 10), 1];
}

/** @type {PartMaker} */
export function strip(context) {
  const { host } = context;
  const { applies } = host.catalog;
  const offered = Object.entries(SCORES).filter(
    ([name]) => (applies.knn_accuracy || !name.endsWith("accuracy")) && (applies.drift || !name.endsWith("moved")),
  );
  let score = offered[0][0];
  const picker = choice("Score by depth", (name) => {
    score = name;
    update(context.scene());
  });
  const bars = h("div", { class: "xv-bars", role: "group", "aria-label": "Profile" });
  const note = h("small");
  const [layersDiffer, valuesDiffer] = [changes(), changes()];

  /** @param {Scene} scene */
  function update({ state, edits }) {
    const [drift, moved] = [host.results.get({ kind: "drift" }), score.endsWith("moved")];
    /** @type {Record<string, Record<string, number | null>>} */
    const drifts = drift?.sides[sideOf(host.catalog, state.checkpoint)] ?? {};
    const layers = layersAt(host).flatMap(({ name, main, cached }) => {
      if (!main && !cached && name !== state.layer) return [];
      const address = { kind: "profile", checkpoint: state.checkpoint, layer: name };
      const result = host.results.get(address);
      return main || result || name === state.layer ? [{ name, result, failure: host.results.failure(address) }] : [];
    });
    picker.show(offered, score);
    const names = layers.map(({ name }) => name);
    if (layersDiffer(...names)) {
      const buttons = names.map((name) => {
        const label = h("small", {}, ...halves(name, layersAt(host)).map((half) => h("bdi", {}, half)));
        const bar = h("span", {}, h("i", {}, h("b")));
        return h("button", { onclick: () => host.set({ layer: name }), "data-name": name }, bar, label);
      });
      fill(bars, ...buttons);
    }
    const inputs = layers.flatMap(({ name, result, failure }) => [name, result, failure]);
    const farthest = Math.max(1e-9, ...Object.values(drifts).map((each) => each[score] ?? 0));
    const [low, high] = moved ? [0, farthest] : rangeOf(score, host.results.all("profile"));
    const lost = host.results.failure({ kind: "drift" });
    const stale = Boolean(edits?.unscored);
    const computing = host.live && host.connected();
    const moves = [drift, lost, drifts === drift?.sides[1]];
    if (!valuesDiffer(computing, stale, score, low, high, state.layer, state.settings.pool, ...moves, ...inputs))
      return;

    layers.forEach(({ name, result, failure }, i) => {
      const button = /** @type {HTMLElement} */ (bars.children[i]);
      const [bar, figure] = /** @type {NodeListOf<HTMLElement>} */ (button.querySelectorAll("i, b"));
      const scores = { ...result?.scores, ...drifts[name] };
      const value = scores[score];
      bar.style.height = `${(100 * ((value ?? low) - low)) / (high - low)}%`;
      figure.textContent = (moved ? drift || lost : result || failure) || !computing ? scoreText(score, value) : "…";
      const lines = offered.flatMap(([each, title]) =>
        each in scores ? `${title}: ${scoreText(each, scores[each])}` : [],
      );
      button.title = [name, ...lines, ...(moved ? [drift?.note, lost] : [result?.note, failure])]
        .filter(Boolean)
        .join("\n");
      button.ariaCurrent = String(name === state.layer);
    });
    const rows = Math.max(0, ...layers.map(({ result }) => result?.scores.rows ?? 0));
    const remarks = [
      stale && "before the edits",
      low > 0 && `bars start at ${percent(low)}`,
      rows && rows < host.catalog.rows && `on ${count(rows)} of the rows`,
      state.settings.pool && `pooled by ${host.catalog.pool}`,
    ];
    const first = moved && drift && (drift.first ? `first to differ: ${drift.first}` : "no layer differs");
    note.title = first ? drift.note : "";
    note.textContent = first || remarks.filter(Boolean).join(", ") || "click a layer to go there";
  }

  return { element: div("xv-strip xv-row", h("div", {}, picker.element, note), bars), update };
}
