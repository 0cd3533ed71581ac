// A small square to draw on.

import { context2d, h } from "../../../web/static/dom.js";

/** @typedef {[number, number][][]} Strokes From 0 to 1, across and down. */

const PIXELS = 320;

/** @param {(strokes: Strokes) => void} finished Is called after each stroke. */
export function pad(finished) {
  const element = h("canvas", { class: "xv-pad", width: PIXELS, height: PIXELS, "aria-label": "Drawing pad" });
  const pen = context2d(element);
  /** @type {Strokes} */
  let strokes = [];
  /** @type {number | null} */
  let pointer = null;

  function draw() {
    pen.clearRect(0, 0, PIXELS, PIXELS);
    pen.beginPath();
    for (const stroke of strokes) {
      pen.moveTo(stroke[0][0] * PIXELS, stroke[0][1] * PIXELS);
      for (const [x, y] of stroke) pen.lineTo(x * PIXELS + 0.01, y * PIXELS);
    }
    const { color } = getComputedStyle(element);
    Object.assign(pen, { strokeStyle: color, lineWidth: PIXELS / 16, lineCap: "round", lineJoin: "round" }).stroke();
  }

  /** @param {PointerEvent} event */
  function extend({ clientX, clientY, pointerId }) {
    if (pointerId !== pointer) return;
    const { left, top, width, height } = element.getBoundingClientRect();
    const onPad = (/** @type {number} */ share) => Math.round(Math.min(1, Math.max(0, share)) * 1000) / 1000;
    strokes.at(-1)?.push([onPad((clientX - left) / width), onPad((clientY - top) / height)]);
    draw();
  }

  element.onpointerdown = (event) => {
    if (event.button !== 0 || pointer !== null) return;
    pointer = event.pointerId;
    element.setPointerCapture(pointer);
    strokes = [...strokes, []];
    extend(event);
  };
  element.onpointermove = extend;
  element.onpointerup = element.onpointercancel = ({ pointerId }) => {
    if (pointerId !== pointer) return;
    pointer = null;
    finished(strokes);
  };
  return {
    element,
    /** @param {Strokes} others */
    show(others) {
      if (pointer === null) strokes = others;
      draw();
    },
  };
}
