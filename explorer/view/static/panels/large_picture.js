// A row's picture at the largest size to be had, and what that is a picture of.

import { h } from "../../../web/static/dom.js";
import { hint } from "../elements.js";
import { sentence } from "../format.js";
import { pictureOf } from "./gallery.js";

/**
 * @typedef {object} LargePicture See kinds/large_pictures.py.
 * @property {Uint8Array<ArrayBuffer>} [bytes]
 * @property {"file" | "data"} [origin]
 * @property {[number, number]} [size] Of the original.
 * @property {string} [note] Why there are no bytes.
 * @property {string | null} [path]
 */

const ORIGINS = { file: "from its file", data: "from the data" };
const CRISP_BELOW = 100;

/** @type {(width: number, height: number) => object} */
const frame = (width, height) => ({ class: "xv-large", style: `--xv-aspect: ${width / height}` });

/**
 * What has arrived for the row, or the message of what went wrong.
 * @param {Host} host
 * @param {number} row
 * @returns {LargePicture | string | null}
 */
export function largePictureOf({ live, results }, row) {
  const address = { kind: "picture", number: row };
  if (live) return results.get(address) ?? results.failure(address);
  const [all] = results.all("pictures");
  return all?.result?.rows[row] ?? all?.failure ?? null;
}

/**
 * The thumbnail, enlarged, for want of better.
 * @param {Context} context
 * @param {number} row
 * @param {ReturnType<typeof largePictureOf>} found
 */
function standIn(context, row, found) {
  const { width, height } = /** @type {Atlas} */ (context.thumbnails.atlas);
  const absent = context.host.live ? "Reading the full picture…" : "Export with picture_size= for larger pictures.";
  const why = typeof found === "string" ? sentence(found) : found ? (found.note ?? "") : absent;
  return [
    h("div", frame(width, height), pictureOf(context, row)),
    hint(`Only the ${width}×${height} thumbnail. ${why}`),
  ];
}

/**
 * Nothing, where the thumbnail is all there is to the picture.
 * @param {Context} context
 * @param {number} row
 * @param {ReturnType<typeof largePictureOf>} found
 */
export function largePicture(context, row, found) {
  if (!found || typeof found === "string" || !found.bytes || !found.size || !found.origin) {
    const failed = typeof found === "string" || found?.note;
    return context.thumbnails.atlas?.reduced || failed ? standIn(context, row, found) : [];
  }
  const { bytes, origin, size } = found;
  const [canvas, enlarged] = [h("canvas", { class: "xv-picture-of", "data-testid": "large-picture" }), h("canvas")];
  const popup = h("div", { class: "xv-enlarged", popover: "auto", onclick: () => popup.hidePopover() }, enlarged);
  const caption = hint(`${size.join("×")}, ${ORIGINS[origin]}`);

  /** @type {(to: HTMLCanvasElement, from: ImageBitmap | HTMLCanvasElement) => void} */
  const copy = (to, from) =>
    Object.assign(to, { width: from.width, height: from.height }).getContext("2d")?.drawImage(from, 0, 0);
  createImageBitmap(new Blob([bytes])).then((image) => {
    copy(canvas, image);
    canvas.classList.toggle("xv-crisp", Math.max(...size) < CRISP_BELOW);
    if (image.width < size[0]) caption.append(`, reduced to ${image.width}×${image.height}`);
    image.close();
  });
  const onclick = () => {
    copy(enlarged, canvas);
    popup.showPopover();
  };
  return [
    h("button", { ...frame(...size), "aria-label": "Enlarge", title: "Enlarge", onclick }, canvas),
    popup,
    caption,
  ];
}
