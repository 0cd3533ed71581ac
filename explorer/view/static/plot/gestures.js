// What the mouse, a pen or a finger does in a pane.

import { clearSelection, clickRow, selectWhere } from "../data/selecting.js";
import { HOME } from "./motion.js";
import { insideTest } from "./outline.js";

/**
 * @import { Pane } from "./pane.js"
 * @typedef {"lasso" | "box" | "pan" | "orbit"} Tool
 * @typedef {{ camera: Camera, tool: Tool, setCamera(camera: Camera): void }} Viewport The camera and tool that panes share.
 */

const CLICK_SLACK = 4;
const SCROLL_PAUSE = 350;

/**
 * The camera zoomed about a point, given in halves of the pane from its middle.
 * @param {Camera} camera
 * @param {number} factor
 * @returns {Camera}
 */
export function zoomed(camera, factor, x = 0, y = 0) {
  const zoom = Math.min(400, Math.max(0.5, camera.zoom * factor));
  const shift = 1 / camera.zoom - 1 / zoom;
  return { ...camera, zoom, x: camera.x + x * shift, y: camera.y + y * shift };
}

/**
 * @param {Context} context
 * @param {Pane} pane
 * @param {Viewport} viewport
 */
export function listenToGestures(context, pane, viewport) {
  const { surface } = pane;
  const { signal } = context;
  /** @type {{ tool: Tool, path: [number, number][], camera: Camera, moved: boolean } | null} */
  let drag = null;
  let scrolled = -Infinity;

  /** @type {(event: MouseEvent) => [number, number]} */
  const spot = (event) => {
    const { left, top } = surface.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  /** @type {(path: [number, number][], tool: Tool) => [number, number][]} */
  const outline = (path, tool) => {
    const [start, end] = [path[0], path[path.length - 1]];
    return tool === "box" ? [start, [end[0], start[1]], end, [start[0], end[1]]] : path;
  };
  const endDrag = () => {
    drag = null;
    pane.outline([]);
  };

  surface.addEventListener("pointerdown", (event) => {
    if (event.button > 1 || !event.isPrimary) return;
    surface.setPointerCapture(event.pointerId);
    const tool = event.button === 1 || event.altKey ? "pan" : viewport.tool;
    drag = { tool, path: [spot(event)], camera: viewport.camera, moved: false };
  });
  surface.addEventListener("mousedown", (event) => {
    // Otherwise a Shift-drag selects text or cells, and the middle button scrolls.
    event.preventDefault();
    event.stopPropagation();
    surface.focus({ preventScroll: true });
  });
  // Where it exists, this comes before the next frame and not with it, which leaves time to decode a thumbnail.
  const hover = (/** @type {Event} */ event) => drag || pane.point(spot(/** @type {PointerEvent} */ (event)));
  surface.addEventListener("pointerrawupdate", hover);
  surface.addEventListener("pointermove", (event) => {
    const here = spot(event);
    if (!drag) return pane.point(here);
    const [right, down] = [here[0] - drag.path[0][0], here[1] - drag.path[0][1]];
    drag.moved ||= Math.hypot(right, down) > CLICK_SLACK;
    if (!drag.moved) return;
    pane.point(null);
    const { camera, tool, path } = drag;
    if (tool === "pan") {
      const [x, y] = [(2 * right) / pane.width / camera.zoom, (2 * down) / pane.height / camera.zoom];
      viewport.setCamera({ ...camera, x: camera.x - x, y: camera.y - y });
    } else if (tool === "orbit") {
      const pitch = Math.min(Math.PI / 2, Math.max(-Math.PI / 2, camera.pitch + down / 150));
      viewport.setCamera({ ...camera, yaw: camera.yaw + right / 150, pitch });
    } else {
      path.push(here);
      pane.outline(outline(path, tool));
    }
  });
  surface.addEventListener("pointerup", (event) => {
    if (!drag) return;
    const { moved, tool, path } = drag;
    endDrag();
    if (!moved && event.button === 0) {
      const row = pane.rowAt(spot(event));
      if (row >= 0) clickRow(context, row, event.shiftKey);
      else if (!event.shiftKey) clearSelection(context);
    } else if (moved && (tool === "lasso" || tool === "box")) {
      const inside = insideTest(outline(path, tool));
      const { x, y } = pane.positions;
      selectWhere(context, (row) => inside(x[row], y[row]), { add: event.shiftKey });
    }
  });
  surface.addEventListener("pointercancel", endDrag);
  surface.addEventListener("pointerleave", () => pane.point(null));
  surface.addEventListener("dblclick", () => viewport.setCamera(HOME));

  // A wheel that is scrolling the notebook goes on scrolling it when the plot slides under the pointer.
  const noteScroll = (/** @type {WheelEvent} */ event) => {
    if (!event.defaultPrevented) scrolled = event.timeStamp;
  };
  window.addEventListener("wheel", noteScroll, { passive: true, signal });
  const zoom = (/** @type {WheelEvent} */ event) => {
    if (event.timeStamp - scrolled < SCROLL_PAUSE && !event.ctrlKey) return;
    event.preventDefault();
    const [x, y] = spot(event);
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey && Math.abs(event.deltaY) < 50 ? 5 : 1);
    viewport.setCamera(
      zoomed(viewport.camera, 2 ** (-pixels / 300), (2 * x) / pane.width - 1, (2 * y) / pane.height - 1),
    );
  };
  surface.addEventListener("wheel", zoom, { passive: false });
}
