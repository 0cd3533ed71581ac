// A slider with back, forward and play, for going through layers or checkpoints.

import { div, fill, h } from "../../../web/static/dom.js";
import { icon, iconButton } from "./icons.js";

const DWELL_MS = 1200;

/**
 * @param {Context} context
 * @param {object} track
 * @param {"layer" | "checkpoint"} track.field The part of the state that it moves.
 * @param {{ slider: string, back: string, forward: string, play: string }} track.labels
 * @param {() => string[]} track.stops
 * @param {(stop: string) => string} track.describe
 */
export function stepper({ host, signal, scene }, { field, labels, stops, describe }) {
  const place = () => stops().indexOf(host.state[field] ?? "");
  const go = (/** @type {number} */ to) => to in stops() && host.set({ [field]: stops()[to] });
  let playing = false;
  let timer = 0;

  /** @param {boolean} on */
  function play(on) {
    playing = on;
    clearTimeout(timer);
    timer = 0;
    fill(playButton, icon(on ? "pause" : "play"));
    playButton.ariaPressed = String(on);
  }
  function toggle() {
    play(!playing);
    if (playing) go(place() === stops().length - 1 ? 0 : place() + 1);
  }
  /** @param {number} by */
  function step(by) {
    play(false);
    go(place() + by);
  }
  function advance() {
    timer = 0;
    if (scene().panes.every((pane) => pane.settled)) go(place() + 1);
  }

  const slider = h("input", { type: "range", min: 0, "aria-label": labels.slider, title: labels.slider });
  slider.addEventListener("input", () => step(slider.valueAsNumber - place()));
  const back = iconButton("back", labels.back, () => step(-1));
  const forward = iconButton("forward", labels.forward, () => step(1));
  const playButton = iconButton("play", labels.play, toggle);
  const text = h("span", { class: "xv-where xv-clip" });
  const element = div("xv-stepper xv-row", back, slider, forward, playButton, text);
  signal.addEventListener("abort", () => play(false));

  return {
    element,
    step,
    toggle,
    /** @param {Scene} shown */
    update(shown) {
      const [at, last] = [place(), stops().length - 1];
      const stop = shown.state[field] ?? "";
      element.hidden = last < 1;
      Object.assign(slider, { max: last, value: at, ariaValueText: stop });
      // A disabled button would drop the keyboard's focus at the last stop.
      back.ariaDisabled = String(at <= 0);
      forward.ariaDisabled = String(at >= last);
      text.textContent = text.title = describe(stop);
      if (playing && at >= last) play(false);
      // Each stop gets its time on screen, however long it took to compute.
      if (playing && shown.panes.every((pane) => pane.settled)) timer ||= setTimeout(advance, DWELL_MS);
    },
  };
}
