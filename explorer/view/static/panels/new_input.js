// Draw, drop or type an input that is not in the data, and see what the model makes of it.

import { context2d, div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { toBase64 } from "../../../web/static/packing.js";
import { textButton } from "../controls/icons.js";
import { pad } from "../controls/pad.js";
import { markedIn, markerAddress } from "../data/marked.js";
import { panelChanges } from "../data/results.js";
import { breakable, hint, waitingHint } from "../elements.js";
import { percent, sentence } from "../format.js";
import { rowGallery } from "./gallery.js";
import { addPanel } from "./tabs.js";

/**
 * @import { Marked } from "../data/marked.js"
 * @typedef {(input: Omit<NewInput, "number"> | null) => void} Send
 * @typedef {(context: Context, send: Send, verdict: HTMLElement) => Part} EntryMaker
 */

/** Jupyter's server drops a connection that sends 10 MB at once, and Export sends the state again. */
const MOST_BYTES = 3_000_000;
const SHRUNK_SIDE = 800;
const MOST_LETTERS = 20_000;
const TYPING_PAUSE = 250;

/**
 * The file in base64, as a smaller PNG if it is too large to send.
 * @param {Blob} file
 * @returns {Promise<string>}
 */
async function encoded(file) {
  if (file.size > MOST_BYTES) {
    const picture = await createImageBitmap(file);
    const scale = Math.min(1, SHRUNK_SIDE / Math.max(picture.width, picture.height));
    const canvas = h("canvas", { width: Math.ceil(picture.width * scale), height: Math.ceil(picture.height * scale) });
    const context = context2d(canvas);
    Object.assign(context, { imageSmoothingQuality: "high" }).drawImage(picture, 0, 0, canvas.width, canvas.height);
    return canvas.toDataURL().split(",")[1];
  }
  return toBase64(new Uint8Array(await file.arrayBuffer()));
}

/** @type {EntryMaker} */
function pictureEntry({ host, root, signal }, send, verdict) {
  const drawing = pad((strokes) => send({ strokes }));
  const [problem, differs] = [h("p", { class: "xv-wrong", role: "alert", hidden: true }), changes()];
  /** @param {File | undefined} file */
  async function take(file) {
    if (!file) return;
    try {
      send({ file: await encoded(file), name: file.name });
    } catch {
      host.set({ panel: "new_input" });
      Object.assign(problem, { hidden: false, textContent: `Cannot read ${file.name}. Give a PNG, JPEG or WebP.` });
    }
  }
  const chooser = h("input", { type: "file", accept: "image/*", "aria-label": "Picture file", hidden: true });
  chooser.onchange = () => take(chooser.files?.[0]).then(() => Object.assign(chooser, { value: "" }));
  /** @param {DragEvent} event */
  function catchFiles(event) {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.type === "drop") take(event.dataTransfer.files[0]);
  }
  root.addEventListener("dragover", catchFiles, { signal });
  root.addEventListener("drop", catchFiles, { signal });
  const invert = textButton("Invert", {
    onclick: () => send({ ...host.state.new_input, inverted: !host.state.new_input?.inverted }),
  });
  const buttons = [
    textButton("Clear", { onclick: () => send(null) }),
    textButton("Choose a picture", { onclick: () => chooser.click() }),
    invert,
  ];
  return {
    element: div(
      "xv-item xv-column",
      div("xv-entry-row", drawing.element, verdict),
      div("xv-entry-row", ...buttons),
      chooser,
      problem,
    ),
    update({ state: { new_input: input }, theme }) {
      if (!differs(input, theme)) return;
      drawing.show(input?.strokes ?? []);
      Object.assign(invert, { hidden: input?.file === undefined, ariaPressed: String(Boolean(input?.inverted)) });
      problem.hidden = true;
    },
  };
}

/** @type {EntryMaker} */
function textEntry(_, send, verdict) {
  const box = h("textarea", { rows: 3, maxlength: MOST_LETTERS, "aria-label": "New text", placeholder: "Type a text" });
  const differs = changes();
  let pause = 0;
  box.oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(() => send(box.value.trim() ? { text: box.value.toWellFormed() } : null), TYPING_PAUSE);
  };
  // The view's shortcuts and JupyterLab's are plain keys.
  box.onkeydown = (event) => event.stopPropagation();
  return {
    element: div("xv-item xv-column", box, verdict),
    update({ state: { new_input: input } }) {
      if (differs(input) && !box.matches(":focus")) box.value = input?.text ?? "";
    },
  };
}

/** @param {Marked} marked */
function verdictOf({ picture, prediction, confidence }) {
  const title = "What the model was given";
  return [
    picture.length > 0 && h("img", { src: `data:image/png;base64,${toBase64(picture)}`, alt: title, title }),
    prediction !== null && h("small", {}, "prediction"),
    prediction !== null && h("b", { "data-testid": "new-prediction" }, ...breakable(prediction)),
    confidence !== null && h("small", {}, `${percent(confidence, 1)} confidence`),
  ];
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Marked} marked
 * @param {Address} address
 */
function findingsOf(context, scene, { anchors, neighbors, far, distance, notes }, { layer, method, subset }) {
  const remarks = notes.map((note) => hint(note));
  if (!anchors) return [hint(`It holds NaN or infinity in ${layer}, so it has no place there.`), ...remarks];
  const select = () => context.host.set({ selection: neighbors, focus: null, panel: "selection" });
  const gap = `${distance.toFixed(1)} times the usual distance from its neighbors in ${layer}`;
  const drawn = method === "pca" ? "" : " It is drawn among them all the same.";
  const heading = h("h4", {}, subset ? "Nearest rows in the picture" : "Nearest rows");
  return [
    div("xv-heading xv-row", heading, textButton("Select these", { onclick: select })),
    far ? h("p", { class: "xv-wrong" }, `Far from all rows: ${gap}.${drawn}`) : hint(`At ${gap}.`),
    ...rowGallery(context, scene, neighbors),
    ...remarks,
  ];
}

/** @param {Host} host */
function whyNot({ live, catalog }) {
  if (!live) return "Placing a new input needs the model, and this file does not hold it. Use the view in a notebook.";
  if (catalog.input_kind === "other") return "The inputs are neither pictures nor text. Use session.locate(inputs).";
  return catalog.input_kind ? "" : "Placing a new input needs the model, and this session has none.";
}

/** @type {PartMaker} */
function newInputPanel(context) {
  const { host } = context;
  if (whyNot(host)) return { element: h("div", {}, hint(whyNot(host))), update() {} };
  /** @type {Send} */
  function send(input) {
    // By the clock, so that no number comes twice after Clear or a reload.
    const number = Math.max(Date.now(), (host.state.new_input?.number ?? 0) + 1);
    host.set({ new_input: input && { ...input, number }, ...(input?.file !== undefined && { panel: "new_input" }) });
  }
  const isText = host.catalog.input_kind === "text";
  const [verdict, findings] = [div("xv-verdict xv-column"), div("xv-item xv-column")];
  const entry = (isText ? textEntry : pictureEntry)(context, send, verdict);
  const element = h("div", {}, entry.element, findings);
  const differs = panelChanges(host);
  return {
    element,
    update(scene) {
      entry.update(scene);
      const { picture } = scene.panes[0];
      const [address, marked] = [markerAddress(host, picture), markedIn(host, picture)];
      const failure = address && host.results.failure(address);
      const [given, connected] = [Boolean(scene.state.new_input), host.connected()];
      if (!differs([], given, marked, failure, scene.table)) return;
      const waiting = given && connected && !marked && !failure;
      for (const part of [verdict, findings]) part.ariaBusy = String(waiting);
      if (waiting && findings.querySelector(".xv-heading")) return;
      fill(verdict, ...(marked ? verdictOf(marked) : []));
      if (marked && address) fill(findings, ...findingsOf(context, scene, marked, address));
      else if (failure) fill(findings, h("p", { class: "xv-wrong", role: "alert" }, sentence(failure)));
      else if (!connected) fill(findings, hint("Placing a new input needs the kernel. Run the cell again."));
      else if (waiting) fill(findings, waitingHint("Running the model…"));
      else {
        const how = isText ? "Type a text" : "Draw on the pad, or drop a picture on the view,";
        fill(findings, hint(`${how} to see where it lands and what the model predicts.`));
      }
    },
  };
}

addPanel({
  tab: "Item",
  name: "new_input",
  title: "New input",
  position: 2,
  applies: ({ catalog }) => !catalog.tokens && !catalog.pair,
  build: newInputPanel,
});
