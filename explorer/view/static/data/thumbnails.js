/** @import { ResultStore } from "./results.js" */

const DECODED_PIXELS = 16e6;
const CUT_TILES = 3000;

/**
 * Put an entry last, and drop the first once there are too many.
 * @template Value
 * @param {Map<number, Value>} cache
 * @param {number} key
 * @param {Value} value
 * @param {number} most
 */
function remember(cache, key, value, most) {
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > most) cache.delete(/** @type {number} */ (cache.keys().next().value));
}

/** Rows' pictures, from pages that stay compressed until they are looked at. */
export class Thumbnails {
  /** @type {Map<number, Promise<ImageBitmap>>} */
  #pages = new Map();
  /** @type {Map<number, ImageBitmap>} */
  #tiles = new Map();
  #results;
  #cutting = 0;
  #mostPages;

  /**
   * @param {Atlas | null} atlas
   * @param {ResultStore} results
   */
  constructor(atlas, results) {
    this.atlas = atlas;
    this.#results = results;
    this.#mostPages = atlas ? DECODED_PIXELS / (atlas.per_page * atlas.width * atlas.height) : 0;
  }

  /** Decode every page ahead of the pointer, if they all fit in memory. */
  async preload() {
    const { pages = 0, per_page = 0 } = this.atlas ?? {};
    for (let page = 0; page < pages && pages <= this.#mostPages; page++) await this.#page(page * per_page);
  }

  /** A canvas of one thumbnail's size, which CSS enlarges. */
  canvas() {
    const { width = 0, height = 0 } = this.atlas ?? {};
    return Object.assign(document.createElement("canvas"), { width, height });
  }

  /**
   * Draw a row's picture, or nothing if it has not arrived, unless it is no longer `wanted` by then.
   * @param {HTMLCanvasElement} canvas
   * @param {number} row
   * @param {() => boolean} [wanted]
   */
  async paint(canvas, row, wanted = () => true) {
    const page = await this.#page(row);
    // On a GPU canvas, the whole page would be uploaded for the sake of one tile.
    const context = canvas.getContext("2d", { willReadFrequently: true });
    if (!context || !wanted()) return;
    context.clearRect(0, 0, canvas.width, canvas.height);
    if (page) context.drawImage(page, ...this.#box(row), 0, 0, canvas.width, canvas.height);
  }

  /**
   * A row's picture, if `cut` has got to it.
   * @param {number} row
   */
  tile(row) {
    return this.#tiles.get(row);
  }

  /**
   * Cut these rows' tiles a page at a time, until a later call takes over. True if there are new ones.
   * @param {number[]} rows
   */
  async cut(rows) {
    const turn = ++this.#cutting;
    let any = false;
    for (const row of rows.toSorted((a, b) => a - b)) {
      let tile = this.#tiles.get(row);
      const page = tile ? null : await this.#page(row);
      if (page) tile = await createImageBitmap(page, ...this.#box(row));
      if (tile) remember(this.#tiles, row, tile, CUT_TILES);
      any ||= Boolean(page);
      if (turn !== this.#cutting) break;
    }
    return any;
  }

  /** @param {number} row */
  #page(row) {
    if (!this.atlas) return null;
    const { per_page, per_part, format } = this.atlas;
    const number = Math.floor(row / per_page);
    let page = this.#pages.get(number);
    if (!page) {
      const part = this.#results.get({ kind: "thumbnails", number: Math.floor(number / per_part) });
      if (!part) return null;
      page = createImageBitmap(new Blob([part.pages[number % per_part]], { type: `image/${format}` }));
    }
    remember(this.#pages, number, page, this.#mostPages);
    return page;
  }

  /**
   * @param {number} row
   * @returns {[number, number, number, number]}
   */
  #box(row) {
    const { width, height, across, per_page } = /** @type {Atlas} */ (this.atlas);
    const place = row % per_page;
    return [(place % across) * width, Math.floor(place / across) * height, width, height];
  }
}
