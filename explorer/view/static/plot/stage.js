// The one or two panes, with their shared camera, their captions and their tools.

import { download, fill, h } from "../../../web/static/dom.js";
import { choice, layerChoices } from "../controls/choice.js";
import { iconButton } from "../controls/icons.js";
import { keyOf } from "../data/addresses.js";
import { changes } from "../memo.js";
import { fileName, pictureText, sentence } from "../words.js";
import { zoomed } from "./gestures.js";
import { HOME } from "./motion.js";
import { Pane } from "./pane.js";
import { snapshot } from "./snapshot.js";

/**
 * @import { Context, Host, PaneScene, Scene } from "../types.js"
 * @import { Rig, Tool } from "./gestures.js"
 */

/** @type {Record<Tool, string>} */
const TOOLS = { lasso: "Lasso", box: "Box", pan: "Pan (or drag with Alt)", orbit: "Orbit" };
const CAMERA_PAUSE = 300;

/**
 * How the picture on screen differs from the one asked for.
 * @param {Host} host
 * @param {PaneScene} pane
 */
function caveat({ catalog, live }, { picture, wanted, current, failure }) {
  if (!picture) return "";
  if (picture.layout.forming && current) return "forming…";
  if (keyOf(picture.address) === keyOf(wanted)) return "";
  if (!current || failure) return failure ? "the last good picture" : "the previous picture";
  const method = catalog.methods[wanted.method ?? ""];
  if (picture.address.method === wanted.method) return live ? "with the previous settings" : "all rows";
  return live ? `while ${method} computes` : `this file has no ${method} here`;
}

/** @param {Context} context */
export function stage(context) {
  const { host } = context;
  let pause = 0;
  /** @type {Rig} */
  const rig = {
    camera: { ...HOME, ...host.state.camera },
    tool: "lasso",
    look(camera) {
      rig.camera = camera;
      for (const { pane } of frames) pane.redraw();
      clearTimeout(pause);
      pause = setTimeout(() => host.set({ camera }), CAMERA_PAUSE);
    },
  };

  /** @param {number} index */
  function frame(index) {
    const pane = new Pane(context, index, rig);
    const caption = h("div", { class: "xv-caption" });
    return { pane, caption, differs: changes(), element: h("div", { class: "xv-pane" }, pane.surface, caption) };
  }

  const frames = [frame(0)];
  const compared = (/** @type {number} */ place, /** @type {string} */ value) => {
    if (host.state.compare)
      host.set({ compare: /** @type {[string, string]} */ (host.state.compare.with(place, value)) });
  };
  const otherLayer = choice("Compare with", (layer) => compared(0, layer));
  const otherMethod = choice("Compare by", (method) => compared(1, method));
  const other = h(
    "div",
    { class: "xv-other" },
    otherLayer.element,
    otherMethod.element,
    iconButton("close", "Close the second pane", () => host.set({ compare: null })),
  );

  const buttons = /** @type {[Tool, string][]} */ (Object.entries(TOOLS)).map(([tool, name]) => ({
    tool,
    button: iconButton(tool, name, () => use(tool)),
  }));
  /** @param {Tool} chosen */
  function use(chosen) {
    rig.tool = chosen;
    element.dataset.tool = chosen;
    for (const { tool, button } of buttons) button.ariaPressed = String(tool === chosen);
  }
  async function save() {
    const scene = context.scene();
    const blob = await snapshot(
      host.catalog,
      scene,
      frames.slice(0, scene.panes.length).map(({ pane }) => pane),
    );
    const { layer, method } = scene.panes[0].picture?.address ?? {};
    if (blob) download(fileName(`${layer}-${method}`, "png"), blob);
  }
  const tools = h(
    "div",
    { class: "xv-tools", role: "toolbar", "aria-label": "Tools", "aria-orientation": "vertical" },
    ...buttons.map(({ button }) => button),
    h("hr"),
    iconButton("plus", "Zoom in", () => rig.look(zoomed(rig.camera, 2))),
    iconButton("minus", "Zoom out", () => rig.look(zoomed(rig.camera, 1 / 2))),
    iconButton("home", "Reset the zoom", () => rig.look(HOME)),
    iconButton("camera", "Save as PNG", save),
  );
  const alert = h("div", { class: "xv-alert", role: "alert", hidden: true });
  const panes = h("div", { class: "xv-panes" }, frames[0].element, alert);
  const element = h("div", { class: "xv-stage" }, tools, panes);
  const [dimensionsDiffer, rowsDiffer, alertDiffers] = [changes(), changes(), changes()];
  let opened = false;

  return {
    element,
    rig,
    /** @param {number} row */
    ring(row) {
      for (const { pane } of frames) pane.ring(row);
    },
    /** @param {Scene} scene */
    update(scene) {
      const { compare } = scene.state;
      if (compare) {
        frames[1] ??= frame(1);
        if (!frames[1].element.parentNode) panes.appendChild(frames[1].element).append(other);
        otherLayer.show(layerChoices(host.layers), compare[0]);
        otherMethod.show(Object.entries(host.catalog.methods), compare[1]);
      } else frames[1]?.element.remove();

      scene.panes.forEach((own, i) => {
        const { pane, caption, differs, element } = frames[i];
        const [text, note] = [own.picture ? pictureText(host.catalog, own.picture.address) : "", caveat(host, own)];
        if (differs(text, note)) fill(caption, h("b", { title: text }, text), note && h("span", {}, note));
        element.classList.toggle("xv-stale", !own.current);
        pane.update(scene);
      });

      const { picture } = scene.panes[0];
      const solid = picture?.layout.dimensions === 3;
      if (dimensionsDiffer(solid)) {
        use(solid ? "orbit" : "lasso");
        for (const { tool, button } of buttons) button.hidden = tool === "orbit" && !solid;
      }
      // A zoom into one picture means nothing in a picture of other rows.
      if (picture && rowsDiffer(solid, picture.address.subset ?? null) && opened) rig.look(HOME);
      opened ||= picture !== null;

      const failure = scene.panes.find((own) => own.failure)?.failure ?? scene.colorFailure;
      if (alertDiffers(failure)) Object.assign(alert, { hidden: !failure, textContent: sentence(failure ?? "") });
      if (failure && !picture) context.root.dataset.state = "failed";
    },
  };
}
