// The one or two panes, with their shared camera, their captions and their tools.

import { choice } from "../../../web/static/choice.js";
import { div, download, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { mainFirst } from "../controls/fields.js";
import { iconButton } from "../controls/icons.js";
import { keyOf } from "../data/addresses.js";
import { counterpart, layersAt, secondCheckpoint } from "../data/models.js";
import { clipped } from "../elements.js";
import { fileName, pictureText, sentence } from "../format.js";
import { zoomed } from "./gestures.js";
import { HOME } from "./motion.js";
import { Pane } from "./pane.js";
import { pngOf, svgOf } from "./saving.js";

/** @import { Viewport, Tool } from "./gestures.js" */

/** @type {Record<Tool, string>} */
const TOOLS = { lasso: "Lasso", box: "Box", pan: "Pan (or drag with Alt)", orbit: "Orbit" };
const CAMERA_PAUSE = 300;

/**
 * How the picture on screen differs from the one asked for.
 * @param {Host} host
 * @param {PaneScene} pane
 */
function caveat(host, { picture, requested, current, failure }) {
  const { catalog, live } = host;
  if (!picture) return "";
  if (picture.layout.forming && current) return host.connected() ? "forming…" : "unfinished";
  if (keyOf(picture.address) === keyOf(requested)) return "";
  if (!current || failure) return failure ? "the last good picture" : "the previous picture";
  const method = catalog.methods[requested.method ?? ""];
  if (picture.address.method === requested.method) return live ? "with the previous settings" : "all rows";
  if (!host.connected()) return `${method} needs the kernel`;
  return live ? `while ${method} computes` : `this file has no ${method} here`;
}

/** @param {Context} context */
export function plotArea(context) {
  const { host } = context;
  let pause = 0;
  /** @type {Viewport} */
  const viewport = {
    camera: { ...HOME, ...host.state.camera },
    tool: "lasso",
    setCamera(camera) {
      lookThrough(camera);
      pause = setTimeout(() => host.set({ camera }), CAMERA_PAUSE);
    },
  };
  /** @param {Camera} camera */
  function lookThrough(camera) {
    viewport.camera = camera;
    for (const { pane } of frames) pane.redraw();
    clearTimeout(pause);
  }

  /** @param {number} index */
  function frame(index) {
    const pane = new Pane(context, index, viewport);
    const caption = div("xv-caption");
    return { pane, caption, differs: changes(), element: div("xv-pane", pane.surface, caption) };
  }

  const frames = [frame(0)];
  const compared = (/** @type {number} */ place, /** @type {string} */ value) => {
    if (host.state.compare)
      host.set({ compare: /** @type {[string, string]} */ (host.state.compare.with(place, value)) });
  };
  const otherLayer = choice("Compare with", (layer) => compared(0, layer));
  const otherMethod = choice("Compare by", (method) => compared(1, method));
  const otherCheckpoint = choice("Compare at", (name) => {
    const { compare, layer, method, checkpoint, compare_checkpoint: was } = host.state;
    // Two checkpoints are best seen in one layer.
    const alike = compare && name && !was && { compare: [counterpart(host, layer, checkpoint, name), method] };
    host.set({ compare_checkpoint: name || null, .../** @type {Partial<State>} */ (alike) });
  });
  const close = iconButton("close", "Close the second pane", () =>
    host.set({ compare: null, compare_checkpoint: null }),
  );
  const several = host.catalog.checkpoints.length > 1;
  const other = div("xv-other", several && otherCheckpoint.element, otherLayer.element, otherMethod.element, close);

  const buttons = /** @type {[Tool, string][]} */ (Object.entries(TOOLS)).map(([tool, name]) => ({
    tool,
    button: iconButton(tool, name, () => use(tool)),
  }));
  /** @param {Tool} chosen */
  function use(chosen) {
    viewport.tool = chosen;
    element.dataset.tool = chosen;
    for (const { tool, button } of buttons) button.ariaPressed = String(tool === chosen);
  }
  /** @param {"png" | "svg"} format */
  async function save(format) {
    const scene = context.scene();
    const drawings = scene.panes.flatMap((_, i) => frames[i].pane.drawUnmarked() ?? []);
    if (!drawings.length) return;
    const blob = format === "svg" ? svgOf(context, drawings) : await pngOf(context, drawings);
    const { layer, method } = scene.panes[0].picture?.address ?? {};
    if (blob) download(fileName(`${layer}-${method}`, format), blob);
  }
  const asSvg = iconButton("camera", "Save as SVG", () => save("svg"));
  asSvg.classList.add("xv-lettered");
  fill(asSvg, "SVG");
  const takesInput =
    host.live && !host.catalog.pair && (host.catalog.input_kind === "picture" || host.catalog.input_kind === "text");
  const tools = h(
    "div",
    { class: "xv-tools xv-column", role: "toolbar", "aria-label": "Tools", "aria-orientation": "vertical" },
    ...buttons.map(({ button }) => button),
    h("hr"),
    iconButton("plus", "Zoom in", () => viewport.setCamera(zoomed(viewport.camera, 2))),
    iconButton("minus", "Zoom out", () => viewport.setCamera(zoomed(viewport.camera, 1 / 2))),
    iconButton("home", "Reset the zoom", () => viewport.setCamera(HOME)),
    iconButton("camera", "Save as PNG", () => save("png")),
    asSvg,
    ...(takesInput ? [h("hr"), iconButton("pencil", "Try a new input", () => host.set({ panel: "new_input" }))] : []),
  );
  const alert = h("div", { class: "xv-alert", role: "alert", hidden: true });
  const panes = div("xv-panes", frames[0].element, alert);
  const element = div("xv-plot-area", tools, panes);
  const [dimensionsDiffer, rowsDiffer, cameraDiffers, alertDiffers] = [changes(), changes(), changes(), changes()];
  let opened = false;

  return {
    element,
    viewport,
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
        const layers = mainFirst(layersAt(host, secondCheckpoint(scene.state))).map(({ name }) => name);
        const same = host.catalog.pair ? "same model" : "same checkpoint";
        otherCheckpoint.show([["", same], ...host.catalog.checkpoints], scene.state.compare_checkpoint ?? "");
        otherLayer.show(layers, compare[0]);
        otherMethod.show(Object.entries(host.catalog.methods), compare[1]);
      } else frames[1]?.element.remove();

      scene.panes.forEach((own, i) => {
        const { pane, caption, differs, element } = frames[i];
        const [text, note] = [own.picture ? pictureText(host.catalog, own.picture.address) : "", caveat(host, own)];
        if (differs(text, note)) fill(caption, h("b", { class: "xv-clip", title: text }, text), note && clipped(note));
        element.classList.toggle("xv-stale", !own.current);
        pane.update(scene);
      });

      const { picture } = scene.panes[0];
      const in3d = picture?.layout.dimensions === 3;
      if (dimensionsDiffer(in3d)) {
        use(in3d ? "orbit" : "lasso");
        for (const { tool, button } of buttons) button.hidden = tool === "orbit" && !in3d;
      }
      // A zoom into one picture means nothing in a picture of other rows.
      if (picture && rowsDiffer(in3d, picture.address.subset ?? null) && opened) viewport.setCamera(HOME);
      opened ||= picture !== null;
      // A new address brings a camera to an exported page. In a notebook, it could only be the echo of an older one.
      if (!host.live && cameraDiffers(scene.state.camera)) lookThrough({ ...HOME, ...scene.state.camera });

      const failure = scene.panes.find((own) => own.failure)?.failure ?? scene.colorFailure;
      if (alertDiffers(failure)) Object.assign(alert, { hidden: !failure, textContent: sentence(failure ?? "") });
      if (failure && !picture) context.root.dataset.state = "failed";
    },
  };
}
