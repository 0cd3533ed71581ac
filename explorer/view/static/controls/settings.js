// The popup of projection settings. Each needs new computation, so only a live view has it.

import { choice } from "../../../web/static/choice.js";
import { div, h } from "../../../web/static/dom.js";
import { labelled } from "./fields.js";
import { iconButton } from "./icons.js";
import { menu } from "./menu.js";

const BOTH = ["umap", "tsne"];

/**
 * `methods` are those that take the setting; without them it is the whole view's.
 * @type {{ name: string, label: string, methods?: string[], options?: string[], limits?: Record<string, number | string> }[]}
 */
const SETTINGS = [
  { name: "n_components", label: "Dimensions", options: ["2", "3"] },
  { name: "pool", label: "Pooling" },
  { name: "metric", label: "Metric", methods: BOTH, options: ["euclidean", "cosine"] },
  { name: "seed", label: "Seed", methods: BOTH, limits: { min: 0, step: 1 } },
  { name: "n_neighbors", label: "n_neighbors", methods: ["umap"], limits: { min: 2, step: 1 } },
  { name: "min_dist", label: "min_dist", methods: ["umap"], limits: { min: 0, step: "any" } },
  { name: "engine", label: "Engine", methods: ["umap"], options: ["fast", "umap-learn"] },
  { name: "perplexity", label: "perplexity", methods: ["tsne"], limits: { min: 1, step: "any" } },
];

/** @type {PartMaker} */
export function settings({ host, signal }) {
  const { pool, pools } = host.catalog;

  const fields = SETTINGS.map(({ name, label, methods, options = pools, limits }) => {
    const write = (/** @type {string | number | null} */ value) => {
      const now = host.state.settings;
      const changed = methods?.map((method) => [method, { ...now[method], [name]: value }]) ?? [[name, value]];
      host.set({ settings: { ...now, ...Object.fromEntries(changed) } });
    };
    const read = (/** @type {State} */ state) =>
      String((methods ? state.settings[methods[0]] : state.settings)[name] ?? pool);
    if (limits) {
      const input = h("input", { type: "number", required: true, ...limits });
      input.addEventListener("change", () => input.reportValidity() && write(input.valueAsNumber));
      const show = (/** @type {State} */ state) => {
        if (document.activeElement !== input) input.value = read(state);
      };
      return { group: methods?.length === 1 ? methods[0] : "", element: labelled(label, input), show };
    }
    const select = choice(label, (value) => {
      write(name === "n_components" ? Number(value) : name === "pool" && value === pool ? null : value);
    });
    const show = (/** @type {State} */ state) => {
      const offered = [...new Set([...options, read(state)])];
      select.show(name === "n_components" ? offered.map((value) => [value, `${value}D`]) : offered, read(state));
    };
    return { group: methods?.length === 1 ? methods[0] : "", element: labelled(label, select.element), show };
  });

  const items = fields.flatMap(({ group, element }, i) => [
    group !== (fields[i - 1]?.group ?? "") && h("h4", {}, host.catalog.methods[group]),
    element,
  ]);
  const button = iconButton("settings", "Settings", () => {});
  button.classList.add("xv-button");
  const { element } = menu(button, div("xv-settings", ...items), signal);
  return {
    element,
    update({ state }) {
      for (const field of fields) field.show(state);
    },
  };
}
