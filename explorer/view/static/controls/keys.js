// The keyboard's shortcuts.

import { clearSelection, selectWhere } from "../data/selecting.js";
import { zoomed } from "../plot/gestures.js";
import { HOME } from "../plot/motion.js";

/**
 * @import { Context } from "../types.js"
 * @import { Rig } from "../plot/gestures.js"
 * @import { toolbar } from "./toolbar.js"
 */

/**
 * @param {Context} context
 * @param {ReturnType<typeof toolbar>} steppers
 * @param {Rig} rig
 */
export function listenToKeys(context, { depth, training }, rig) {
  /** @type {(x: number, y: number) => () => void} */
  const pan = (x, y) => () => {
    const { camera } = rig;
    if (rig.tool === "orbit") rig.look({ ...camera, yaw: camera.yaw + x, pitch: camera.pitch + y });
    else rig.look({ ...camera, x: camera.x + x / camera.zoom, y: camera.y + y / camera.zoom });
  };
  /** @type {Record<string, (event: KeyboardEvent) => void>} */
  const actions = {
    ArrowLeft: ({ shiftKey }) => (shiftKey ? training : depth).step(-1),
    ArrowRight: ({ shiftKey }) => (shiftKey ? training : depth).step(1),
    " ": ({ shiftKey }) => (shiftKey ? training : depth).toggle(),
    "+": () => rig.look(zoomed(rig.camera, 1.5)),
    "=": () => rig.look(zoomed(rig.camera, 1.5)),
    "-": () => rig.look(zoomed(rig.camera, 1 / 1.5)),
    0: () => rig.look(HOME),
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
    if (target.matches("input, select, .xv-sheet *")) return;
    if ((key === " " || key === "Enter") && target.matches("button")) return;
    event.preventDefault();
    actions[key](event);
  }

  const { root, host, signal } = context;
  (host.live ? root : document.body).addEventListener("keydown", act, { signal });
}
