import { h, svg, watchSize } from "../../../web/static/dom.js";
import { changes, memo } from "../../../web/static/memo.js";
import { packed } from "../data/paint.js";
import { counted, pictureText } from "../format.js";
import { listenToGestures } from "./gestures.js";
import { Marker } from "./marker.js";
import { drawNeighbors } from "./marks.js";
import { axesOf, between, eased, Positions } from "./motion.js";
import { chooseNames, drawNames, FEW_CLASSES } from "./names.js";
import { DIMMED, drawingOrder, FILTERED, PointCanvas, RAISED, USUAL } from "./points.js";
import { chooseTiles, drawTiles, NO_TILES, tileAt } from "./tiles.js";
import { Trail } from "./trail.js";

/**
 * @import { Viewport } from "./gestures.js"
 * @import { Axes, Framing } from "./motion.js"
 * @import { Name } from "./names.js"
 * @import { Look } from "./points.js"
 * @import { Tiling } from "./tiles.js"
 * @typedef {Look & Framing & { context: CanvasRenderingContext2D, positions: Positions,
 *   thumbnails: Context["thumbnails"], theme: Theme }} PaneView All that one frame of a pane is drawn with.
 * @typedef {{ pane: Pane, look: Look, tiles: Tiling, names: Name[] }} Drawing What a pane's canvas holds.
 */

const MORPH_MS = 650;
const FORMING_MS = 300;
const FINER_ZOOM = 1.9;
const HOVER_REACH = 9;

/**
 * @param {number} rows
 * @param {Uint8Array | null} passing
 * @param {Uint8Array | null} highlighted
 * @param {Uint8Array | null} rare
 */
function levelsOf(rows, passing, highlighted, rare) {
  const levels = new Uint8Array(rows);
  let raised = 0;
  for (let row = 0; row < rows; row++) {
    if (passing && !passing[row]) levels[row] = FILTERED;
    else if (highlighted) levels[row] = highlighted[row] ? RAISED : DIMMED;
    else levels[row] = passing || rare?.[row] ? RAISED : USUAL;
    if (levels[row] === RAISED) raised++;
  }
  return { levels, raised };
}

/** One picture: it morphs to each new layout, and knows which row is where. */
export class Pane {
  width = 0;
  height = 0;
  #context;
  #index;
  #viewport;
  #canvas;
  #ring = h("div", { class: "xv-ring", hidden: true });
  #marker = new Marker();
  #trail = new Trail();
  #outline = svg("polygon", {});
  #levels = memo(levelsOf);
  #flatOrder = memo(drawingOrder);
  #looksDifferent = changes();
  /** @type {{ from: Axes, to: Axes, began: number, lasts: number, share: number } | null} */
  #morph = null;
  /** @type {Tiling} */
  #tiles = NO_TILES;
  /** @type {[number, number] | null} */
  #pointer = null;
  #frame = 0;

  /**
   * @param {Context} context
   * @param {number} index Its place in the scene's panes.
   * @param {Viewport} viewport
   */
  constructor(context, index, viewport) {
    this.#context = context;
    this.#index = index;
    this.#viewport = viewport;
    this.positions = new Positions(context.host.catalog.rows);
    this.canvas = h("canvas");
    this.#canvas = new PointCanvas(this.canvas);
    const overlay = svg("svg", {}, [this.#outline]);
    const marks = { "data-testid": index ? "second-plot" : "plot", role: "application", tabindex: 0 };
    this.surface = h("div", { class: "xv-surface", ...marks }, this.canvas, overlay, this.#ring, this.#marker.element);
    listenToGestures(context, this, viewport);
    const resize = (/** @type {DOMRectReadOnly} */ { width, height }) => Object.assign(this, { width, height }).#draw();
    watchSize(this.surface, resize, context.signal);
  }

  get moving() {
    return this.#morph !== null && this.#morph.share < 1;
  }

  /** @param {Scene} scene */
  update(scene) {
    const { picture, paint, settled, clusters } = scene.panes[this.#index];
    if (!picture) return;
    const to = axesOf(picture.layout);
    this.#trail.update(scene.state.focus, scene.panes[this.#index]);
    const last = this.#morph;
    const instant = !last || !this.width || matchMedia("(prefers-reduced-motion: reduce)").matches;
    const marker = this.#marker.update(this.#context.host, picture, instant ? 0 : MORPH_MS);
    if (last?.to !== to) {
      const from = instant ? to : last.share < 1 ? between(last.from, last.to, last.share) : last.to;
      const lasts = picture.layout.forming ? FORMING_MS : MORPH_MS;
      this.#morph = { from, to, began: performance.now(), lasts, share: instant ? 1 : 0 };
    }
    const marks = [scene.neighbors, scene.other?.neighbors, marker, clusters];
    if (this.#looksDifferent(to, paint, scene.highlighted, scene.passing, scene.theme, settled, ...marks))
      this.redraw();
  }

  redraw() {
    this.surface.dataset.settled = "false";
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  /**
   * The pointer is here, or nowhere.
   * @param {[number, number] | null} spot
   */
  point(spot) {
    if (!spot && !this.#pointer) return;
    this.#pointer = spot;
    const row = spot ? this.rowAt(spot) : -1;
    const { left, top } = this.surface.getBoundingClientRect();
    this.#context.hover(row, left + this.positions.x[row], top + this.positions.y[row], this.#index);
    this.surface.classList.toggle("xv-pointing", row >= 0);
  }

  /** @param {[number, number]} spot */
  rowAt([x, y]) {
    const tile = tileAt(this.#tiles, this.positions, x, y);
    return tile >= 0 ? tile : this.#canvas.rowAt(x, y, HOVER_REACH);
  }

  /** @param {number} row */
  ring(row) {
    const [x, y] = [this.positions.x[row], this.positions.y[row]];
    this.#ring.hidden = !(x >= 0 && y >= 0);
    this.#ring.style.transform = `translate(${x}px, ${y}px)`;
  }

  /** @param {[number, number][]} corners */
  outline(corners) {
    this.#outline.setAttribute("points", corners.join(" "));
  }

  /** Draw the picture without the marks of a clicked row, to be saved. They are back by the next frame. */
  drawUnmarked() {
    const drawing = this.#draw(false);
    this.redraw();
    return drawing;
  }

  /** @returns {Drawing | undefined} */
  #draw(marked = true) {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const scene = this.#context.scene();
    const own = scene.panes[this.#index];
    const { width, height, positions } = this;
    const morph = this.#morph;
    if (!morph || !own?.picture || !width || !height || this.#context.signal.aborted) return;
    const { host, thumbnails, root } = this.#context;
    const { camera } = this.#viewport;
    const { theme } = scene;
    const { colors, rare } = own.paint;

    if (morph.share < 1) morph.share = eased(morph.began, morph.lasts);
    if (morph.share === 1) morph.from = morph.to;
    positions.project(morph.from, morph.to, morph.share, { camera, width, height });

    const { levels, raised } = this.#levels(host.catalog.rows, scene.passing, scene.highlighted, rare);
    const order = positions.nearness ? drawingOrder(levels, positions.nearness) : this.#flatOrder(levels, null);
    const sized = (/** @type {number} */ rows) => 0.26 * Math.sqrt((width * height) / rows) * camera.zoom ** 0.5;
    const radius = Math.min(4.5, Math.max(morph.to.drawn > 200_000 ? 0.5 : 0.9, sized(morph.to.drawn)));
    const top = Math.max(radius, Math.min(Math.max(radius * 1.3, 2.6), sized(raised * 4)));
    const page = packed([1, 3, 5].map((at) => Number.parseInt(theme.page.slice(at, at + 2), 16)));
    const look = { order, levels, colors, radius, raised: top, page, crossed: scene.excluded };
    this.#canvas.resize(width, height);
    this.#canvas.draw(positions, look);

    const view = { ...look, camera, width, height, context: this.#canvas.context, positions, thumbnails, theme };
    const tiling = this.moving ? NO_TILES : chooseTiles(view);
    this.#tiles = drawTiles(view, tiling);
    const cutting = this.#tiles.rows.length < tiling.rows.length;
    if (cutting) thumbnails.cut(tiling.rows).then((any) => any && this.redraw());
    const groups = own.clusters?.levels[Number(camera.zoom >= FINER_ZOOM)] ?? own.column;
    const named = groups && "codes" in groups && !this.moving && !scene.highlighted && !rare;
    // The frames of thumbnails tell a few classes apart, and names would cover them.
    const needed = named && (!tiling.rows.length || own.clusters || groups.names.length > FEW_CLASSES);
    const names = needed ? chooseNames(view, groups) : [];
    drawNames(view, names);
    const { focus } = scene.state;
    let stops = 0;
    if (marked && focus !== null) {
      const now = [positions.x[focus], positions.y[focus]];
      stops = this.#trail.draw(view, focus, now, morph.to);
      const near = scene.other?.picture === own.picture ? scene.other.neighbors : scene.neighbors;
      drawNeighbors(view, now, near ?? [], focus);
    }
    const spot = this.#marker.place(view);
    if (marked && spot) drawNeighbors(view, spot, this.#marker.neighbors);
    const moving = this.moving || this.#marker.moving;

    const { address } = own.picture;
    const marks = { layer: address.layer, method: address.method, tiles: this.#tiles.rows.length, stops };
    Object.assign(this.surface.dataset, marks, { settled: own.settled && !moving && !cutting });
    this.surface.ariaLabel = `Scatter plot: ${pictureText(host.catalog, address)}, ${counted(morph.to.drawn, "point")}`;
    if (root.dataset.state !== "ready") root.dataset.state = "ready";
    if (this.#pointer) this.point(this.#pointer);
    if (moving) this.redraw();
    return { pane: this, look, tiles: this.#tiles, names };
  }
}
