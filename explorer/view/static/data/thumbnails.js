const DECODED_PIXELS = 16e6;
const CUT_TILES = 3000;
const SMALLEST_CUT = 10;
export const OUTLINE = "#ffd600";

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

/** Rows' pictures, from pages that stay compressed until they are looked at. A token or a patch shows its item's. */
export class Thumbnails {
  /** @type {Map<number, Promise<ImageBitmap>>} */
  #pages = new Map();
  /** @type {Map<number, ImageBitmap>} */
  #tiles = new Map();
  #results;
  #fetch;
  #cutting = 0;
  #mostPages;
  #grid;
  #byItem;

  /** @param {Host} host */
  constructor({ catalog: { atlas, tokens }, results, thumbnailPage }) {
    this.#fetch = atlas?.on_demand ? thumbnailPage : undefined;
    this.atlas = atlas;
    this.#results = results;
    this.#mostPages = atlas ? DECODED_PIXELS / (atlas.per_page * atlas.width * atlas.height) : 0;
    this.#byItem = Boolean(tokens);
    this.#grid = tokens?.grid;
    const [down, across] = this.#grid ?? [1, 1];
    const cut = (/** @type {number} */ side, /** @type {number} */ cells) =>
      Math.min(side, Math.max(SMALLEST_CUT, Math.round(side / cells)));
    /** Of what stands for a point on the plot: the picture, or the patch with a little around it if it is tiny. */
    this.tileSize = atlas && { width: cut(atlas.width, across), height: cut(atlas.height, down) };
  }

  /** Decode every page ahead of the pointer, if they all fit in memory. */
  async preload() {
    const { pages = 0, per_page = 0 } = this.atlas ?? {};
    for (let page = 0; page < pages && pages <= this.#mostPages && !this.#fetch; page++)
      await this.#page(page * per_page);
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
    const context = await this.paintPlain(canvas, row, wanted);
    if (!context || !this.#grid) return;
    const [left, top, width, height] = this.cellOf(row);
    const line = Math.max(1, Math.round(canvas.width / 80));
    Object.assign(context, { strokeStyle: OUTLINE, lineWidth: line });
    context.strokeRect(left - line / 2, top - line / 2, width + line, height + line);
  }

  /**
   * As `paint`, with no outline around a patch. Returns what to draw on with, if the picture was drawn.
   * @param {HTMLCanvasElement} canvas
   * @param {number} row
   * @param {() => boolean} [wanted]
   */
  async paintPlain(canvas, row, wanted = () => true) {
    const tile = this.#tileOf(row);
    const page = await this.#page(tile);
    // On a GPU canvas, the whole page would be uploaded for the sake of one tile.
    const context = canvas.getContext("2d", { willReadFrequently: true });
    if (!context || !wanted()) return null;
    context.clearRect(0, 0, canvas.width, canvas.height);
    if (page) context.drawImage(page, ...this.#box(tile), 0, 0, canvas.width, canvas.height);
    return page && context;
  }

  /**
   * A patch's left, top, width and height in its picture, in whole pixels.
   * @param {number} row
   * @returns {[number, number, number, number]}
   */
  cellOf(row) {
    const [[down, across], { width = 0, height = 0 }] = [this.#grid ?? [1, 1], this.atlas ?? {}];
    const cell = this.#places()?.cells?.[row] ?? 0;
    const [left, right] = [0, 1].map((end) => Math.round((((cell % across) + end) * width) / across));
    const [top, bottom] = [0, 1].map((end) => Math.round(((Math.floor(cell / across) + end) * height) / down));
    return [left, top, right - left, bottom - top];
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
    // All are asked for at once, or each would wait for the one before.
    for (const row of this.#fetch ? rows : []) if (!this.#tiles.has(row)) this.#page(this.#tileOf(row));
    for (const row of rows.toSorted((a, b) => a - b)) {
      let tile = this.#tiles.get(row);
      const page = tile ? null : await this.#page(this.#tileOf(row));
      if (page) tile = await createImageBitmap(page, ...this.#cutBox(row));
      if (tile) remember(this.#tiles, row, tile, CUT_TILES);
      any ||= Boolean(page);
      if (turn !== this.#cutting) break;
    }
    return any;
  }

  /** @returns {Places | undefined} */
  #places() {
    return this.#results.get({ kind: "samples" })?.places;
  }

  /** The place of a row's picture in the atlas, or -1 while that is not known. */
  #tileOf(/** @type {number} */ row) {
    return this.#byItem ? (this.#places()?.owners[row] ?? -1) : row;
  }

  /** @type {(row: number) => [number, number, number, number]} */
  #cutBox(row) {
    const [[x, y, wide, tall], [left, top, across, down]] = [this.#box(this.#tileOf(row)), this.cellOf(row)];
    const { width, height } = this.tileSize ?? { width: wide, height: tall };
    const inside = (/** @type {number} */ at, /** @type {number} */ most) =>
      Math.min(most, Math.max(0, Math.round(at)));
    const [right, lower] = [left + (across - width) / 2, top + (down - height) / 2];
    return [x + inside(right, wide - width), y + inside(lower, tall - height), width, height];
  }

  /** @param {number} tile */
  #page(tile) {
    if (!this.atlas || tile < 0) return null;
    const { per_page, per_part, format } = this.atlas;
    const number = Math.floor(tile / per_page);
    let page = this.#pages.get(number);
    const decode = (/** @type {BlobPart} */ bytes) => createImageBitmap(new Blob([bytes], { type: `image/${format}` }));
    page ??= this.#fetch?.(number).then(decode);
    if (!page) {
      const part = this.#results.get({ kind: "thumbnails", number: Math.floor(number / per_part) });
      if (!part) return null;
      page = decode(part.pages[number % per_part]);
    }
    remember(this.#pages, number, page, this.#mostPages);
    return page;
  }

  /**
   * @param {number} tile
   * @returns {[number, number, number, number]}
   */
  #box(tile) {
    const { width, height, across, per_page } = /** @type {Atlas} */ (this.atlas);
    const place = tile % per_page;
    return [(place % across) * width, Math.floor(place / across) * height, width, height];
  }
}
