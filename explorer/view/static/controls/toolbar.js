// The two rows of controls above the plot, apart from the three pickers.

import { div, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { unitOf } from "../data/addresses.js";
import { layersAt } from "../data/models.js";
import { layerText } from "../format.js";
import { compareButton, morphButton } from "./compare.js";
import { exportButton } from "./exporting.js";
import { labelled } from "./fields.js";
import { finder } from "./finder.js";
import { settings } from "./settings.js";
import { stepper } from "./stepper.js";
import { tokenSwitch } from "./token_switch.js";

const FILTER_HELP = [
  "label:3,5 keeps classes",
  "confidence<0.9 or loss:1..3 keeps a range",
  "other words are searched for in all text",
  "-label:3 leaves out; all terms must hold",
].join("\n");

/**
 * @param {Context} context
 * @param {(message: string) => void} showMessage
 */
export function toolbar(context, showMessage) {
  const { host } = context;
  const { catalog } = host;

  const unit = h("input", { type: "number", min: 0, step: 1 });
  unit.oninput = () =>
    /^\d{1,9}$/.test(unit.value) && host.set({ color: `${host.state.color.split(":")[0]}:${Number(unit.value)}` });
  const unitField = labelled("Unit", unit, "xv-field xv-unit");

  const usual = catalog.colors.includes("confidence") ? "label:3 confidence<0.9" : "words, column:value, column<2";
  const example = catalog.tokens && catalog.metadata.includes("token") ? "token:the position<5" : usual;
  const filter = h("input", { type: "search", placeholder: example, title: FILTER_HELP, spellcheck: "false" });
  filter.addEventListener("input", () => host.set({ filter: filter.value }));
  const filterDiffers = changes();

  const stops = () => layersAt(host).filter((each) => each.main || each.cached || each.name === host.state.layer);
  const depth = stepper(context, {
    field: "layer",
    labels: { slider: "Depth", back: "Step back (←)", forward: "Step forward (→)", play: "Play" },
    stops: () => stops().map(({ name }) => name),
    describe: (name) => stops().flatMap((layer) => (layer.name === name ? [layerText(layer)] : []))[0] ?? "",
  });
  const training = stepper(context, {
    field: "checkpoint",
    labels: {
      slider: "Checkpoint",
      back: "Earlier (Shift ←)",
      forward: "Later (Shift →)",
      play: "Run through training",
    },
    stops: () => catalog.checkpoints,
    describe: (name) => name,
  });
  training.element.prepend(
    h("span", { class: "xv-name", "aria-hidden": "true" }, catalog.pair ? "Model" : "Checkpoint"),
  );

  const compare = compareButton(context, () => stops().map(({ name }) => name));

  const sides = catalog.switch && tokenSwitch(context, catalog.switch, showMessage);
  const parts = [
    ...(host.live ? [settings(context)] : []),
    ...(catalog.exports ? [exportButton(context, showMessage)] : []),
  ];
  const elements = [
    unitField,
    div("xv-actions", labelled("Filter", filter, "xv-field xv-filter"), ...parts.map((part) => part.element)),
    div(
      "xv-steps xv-row",
      sides?.element,
      finder(context),
      depth.element,
      training.element,
      div("xv-row xv-pane-buttons", catalog.pair && morphButton(context), compare.element),
    ),
  ];

  return {
    elements,
    depth,
    training,
    /** @param {Scene} scene */
    update(scene) {
      const number = unitOf(catalog, scene.state.color);
      unitField.hidden = !host.live || number === null;
      unit.max = String((scene.panes[0].picture?.layout.features ?? 1) - 1);
      if (!unitField.hidden && document.activeElement !== unit) unit.value = String(number);
      if (filterDiffers(scene.state.filter) && filter.value !== scene.state.filter) filter.value = scene.state.filter;
      filter.ariaInvalid = String(Boolean(scene.filterProblem));
      for (const part of [depth, training, compare, sides, ...parts]) part?.update(scene);
    },
  };
}
