// The new input's marker in one pane, which travels with the points.

import { h } from "../../../web/static/dom.js";
import { markedIn, markerAddress } from "../data/marked.js";
import { abridged, percent } from "../format.js";
import { axesOf, eased, screenSpot } from "./motion.js";

/** @import { Marked } from "../data/marked.js" */

const EDGE = 10;

export class Marker {
  #label = h("span");
  element = h("div", { class: "xv-marker", "data-testid": "marker", hidden: true }, h("i"), this.#label);
  /** @type {{ marked: Marked, layout: GridLayout, number: number } | null} */
  #shown = null;
  /** @type {{ spot: number[], number: number } | null} Where it was last drawn. */
  #last = null;
  /** @type {{ from: number[], began: number, lasts: number } | null} */
  #journey = null;

  get moving() {
    return this.#journey !== null;
  }

  get neighbors() {
    return this.#shown?.marked.neighbors ?? [];
  }

  /**
   * Returns what is to be drawn. After a stroke, the earlier marker stays until the new one comes.
   * @param {Host} host
   * @param {Picture} picture
   * @param {number} lasts How long a journey to another layout takes.
   */
  update(host, picture, lasts) {
    const [marked, number, { layout }] = [markedIn(host, picture), host.state.new_input?.number, picture];
    const address = markerAddress(host, picture);
    const gone = !address || host.results.failure(address) || (!marked && this.#shown?.layout !== layout);
    if (number === undefined || gone) this.#shown = this.#journey = null;
    else if (marked && (this.#shown?.layout !== layout || this.#shown.number !== number)) {
      const from = lasts && this.#last?.number === number && this.#last.spot;
      this.#journey = from ? { from, began: performance.now(), lasts } : null;
      this.#shown = { marked, layout, number };
    }
    return this.#shown;
  }

  /**
   * Move to its place in this frame, and return that.
   * @param {import("./motion.js").Framing} framing
   */
  place(framing) {
    const { width, height } = framing;
    const anchors = this.#shown?.marked.anchors;
    this.element.hidden = !anchors;
    if (!this.#shown || !anchors) {
      this.#journey = null;
      return null;
    }
    const { marked, layout, number } = this.#shown;
    let spot = screenSpot(axesOf(layout), anchors, marked.weights, framing);
    if (this.#journey) {
      const { from, began, lasts } = this.#journey;
      const share = eased(began, lasts);
      spot = spot.map((to, axis) => from[axis] + (to - from[axis]) * share);
      if (share === 1) this.#journey = null;
    }
    this.#last = { spot, number };
    const outside = !(spot[0] >= 0 && spot[0] <= width && spot[1] >= 0 && spot[1] <= height);
    const [x, y] = [width, height].map((end, i) => (outside ? Math.min(end - EDGE, Math.max(EDGE, spot[i])) : spot[i]));
    const sure = marked.confidence === null ? "" : ` (${percent(marked.confidence)})`;
    const name = marked.prediction === null ? "New input" : `New: ${abridged(marked.prediction, 24)}${sure}`;
    this.#label.textContent = [name, marked.far && "far from all rows", outside && "off the picture"]
      .filter(Boolean)
      .join(" · ");
    this.element.style.transform = `translate(${x}px, ${y}px)`;
    Object.assign(this.element.dataset, { number, doubtful: marked.far || outside, flipped: x > width / 2 });
    return spot;
  }
}
