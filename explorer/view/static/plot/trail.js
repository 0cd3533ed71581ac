// The path of the clicked row through the pictures that a pane has shown since the click.

import { changes } from "../../../web/static/memo.js";
import { axesOf, LEFT_OUT, screenSpot } from "./motion.js";

/** @import { Axes } from "./motion.js" */

const MOST_STOPS = 16;

export class Trail {
  /** @type {Axes[]} The last may be the picture on screen. */
  #stops = [];
  #differs = changes();

  /**
   * Only finished pictures by one method are stops, and not what stands in while one is computed.
   * @param {number | null} row
   * @param {PaneScene} pane
   */
  update(row, { picture, requested, settled, current }) {
    if (this.#differs(row, requested.method, requested.subset, requested.options?.n_components)) this.#stops = [];
    if (row === null || !picture || !settled || !current || picture.address.method !== requested.method) return;
    const axes = axesOf(picture.layout);
    if (axes.x[row] === LEFT_OUT || this.#stops.at(-1) === axes) return;
    // Going back to a stop shortens the path.
    const again = this.#stops.indexOf(axes);
    this.#stops = [...this.#stops.slice(0, again < 0 ? undefined : again), axes].slice(-MOST_STOPS);
  }

  /**
   * Returns how many earlier stops it drew.
   * @param {import("./pane.js").PaneView} view
   * @param {number} row
   * @param {number[]} now Where the row is in this frame.
   * @param {Axes} shown
   */
  draw(view, row, now, shown) {
    const { context, theme } = view;
    const earlier = this.#stops.filter((axes) => axes !== shown);
    if (!earlier.length || Number.isNaN(now[0])) return 0;
    const spots = earlier.map((axes) => screenSpot(axes, [row], [1], view));
    context.save();
    context.beginPath();
    for (const [x, y] of [...spots, now]) context.lineTo(x, y);
    Object.assign(context, { strokeStyle: theme.ink, fillStyle: theme.page, lineWidth: 1.5 }).setLineDash([5, 4]);
    context.stroke();
    context.setLineDash([]);
    for (const [x, y] of spots) {
      context.beginPath();
      context.arc(x, y, 3.5, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    }
    context.restore();
    return spots.length;
  }
}
