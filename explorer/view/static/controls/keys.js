// The keyboard's shortcuts.

import { clearSelection, selectWhere } from "../data/selecting.js";
import { zoomed } from "../plot/gestures.js";
import { HOME } from "../plot/motion.js";

/**
 * @import { Viewport } from "../plot/gestures.js"
 * @import { toolbar } from "./toolbar.js"
 */

/**
 * @param {Context} context
 * @param {ReturnType<typeof toolbar>} steppers
 * @param {Viewport} viewport
 */
export function listenToKeys(context, { depth, training }, viewport) {
  /** @type {(x: number, y: number) => () => void} */
  const pan = (x, y) => () => {
    const { camera } = viewport;
    if (viewport.tool === "orbit") viewport.setCamera({ ...camera, yaw: camera.yaw + x, pitch: camera.pitch + y });
    else viewport.setCamera({ ...camera, x: camera.x + x / camera.zoom, y: camera.y + y / camera.zoom });
  };
  /** @type {Record<string, (event: KeyboardEvent) => void>} */
  const actions = {
    ArrowLeft: ({ shiftKey }) => (shiftKey ? training : depth).step(-1),
    ArrowRight: ({ shiftKey }) => (shiftKey ? training : depth).step(1),
    " ": ({ shiftKey }) => (shiftKey ? training : depth).toggle(),
    "+": () => viewport.setCamera(zoomed(viewport.camera, 1.5)),
    "=": () => viewport.setCamera(zoomed(viewport.camera, 1.5)),
    "-": () => viewport.setCamera(zoomed(viewport.camera, 1 / 1.5)),
    0: () => viewport.setCamera(HOME),
    w: pan(0, -0.2),
    a: pan(-0.2, 0),
    s: pan(0, 0.2),
    d: pan(0.2, 0),
    Enter: () => selectWhere(context, () => true),
    Escape: () => clearSelection(context),
  };

  /** @param {KeyboardEvent} event */
  function act(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || (key === "Enter" && event.shiftKey)) return;
    // JupyterLab would read plain keys as commands: X cuts the cell, and Enter edits it in place of pressing a button.
    event.stopPropagation();
    if (event.defaultPrevented || !Object.hasOwn(actions, key) || !(target instanceof Element)) return;
    if (target.matches("input, select, .xv-popup *")) return;
    if ((key === " " || key === "Enter") && target.matches("button")) return;
    event.preventDefault();
    actions[key](event);
  }

  const { root, host, signal } = context;
  (host.live ? root : document.body).addEventListener("keydown", act, { signal });
  if (!host.live) return;
  // A click on anything that takes no focus, or that is redrawn, would leave the keys with the notebook's cell.
  root.tabIndex = -1;
  const keepFocus = () => root.matches(":focus-within") || root.focus({ preventScroll: true });
  root.addEventListener("pointerup", () => setTimeout(keepFocus), { capture: true, signal });
}
