// The view in a notebook: its state is the `View` widget's, and its results come through the `ResultChannel`.

import { fetchBytes, fetchPlotly } from "../../web/static/bytes_widget.js";
import { div, h } from "../../web/static/dom.js";
import { unpack } from "../../web/static/packing.js";
import { mount } from "./app.js";
import { unitOf } from "./data/addresses.js";
import { ResultStore } from "./data/results.js";
import { rowsFromWire, rowsToWire } from "./data/rows.js";
import { kernelStore } from "./edits/kernel_store.js";

/**
 * @import { Model } from "../../web/static/bytes_widget.js"
 * @typedef {Model & { comm_live?: boolean, _state_lock?: object | null, set_state(state: object): void, send(content: object): void }} Widget
 * @typedef {(widget: Widget, event: string, listener: (...args: any[]) => void) => void} Listen
 */

const PUBLIC = ["layer", "method", "color", "checkpoint", "compare", "compare_checkpoint", "filter", "selection"];
const PICKED = /** @type {const} */ (["layer", "method", "color"]);
const PRESSES = ["export", "switching", "new_input"];
const FIELDS = [...PUBLIC, "settings", "subset", "focus", "panel", "whole_run", "camera", ...PRESSES];

const traitOf = (/** @type {string} */ field) => (PUBLIC.includes(field) ? field : `_${field}`);

/**
 * Keep the results as the channel lists them. An old result stays until all new ones are unpacked.
 * @param {Host} host
 * @param {Widget} channel
 */
function resultLoader(host, channel) {
  /** @type {Map<string, Promise<any>>} */
  let opened = new Map();
  let turn = 0;
  return async () => {
    const mine = ++turn;
    /** @type {{ address: Address, widget?: string, failure?: string }[]} */
    const listed = channel.get("results");
    // A forming layout's widget may be closed, for a newer one, before it is fetched.
    const open = (/** @type {string} */ id) => opened.get(id) ?? fetchBytes(channel, id).then(unpack, () => undefined);
    const now = new Map(listed.flatMap(({ widget }) => (widget ? [[widget, open(widget)]] : [])));
    opened = now;
    const entries = await Promise.all(
      listed.map(async (each) => ({ ...each, result: await now.get(each.widget ?? "") })),
    );
    if (mine !== turn) return;
    host.results.replaceAll(entries);
    host.changed();
  };
}

/**
 * @param {Widget} view
 * @param {Widget} channel
 * @param {string} plotly
 * @param {Listen} listen
 * @param {AbortSignal} signal
 */
async function liveHost(view, channel, plotly, listen, signal) {
  const read = (/** @type {string} */ field) => {
    return field === "selection" ? rowsFromWire(view.get(field)) : view.get(traitOf(field));
  };
  let kernelIsGone = false;
  /** @type {Map<number, ((bytes: BlobPart) => void)[]>} */
  const awaitedPages = new Map();
  /** @type {Host} */
  const host = {
    live: true,
    catalog: { ...channel.get("catalog") },
    state: /** @type {any} */ (Object.fromEntries(FIELDS.map((field) => [field, read(field)]))),
    layers: [],
    notes: {},
    status: null,
    results: new ResultStore(),
    edits: kernelStore(
      () => host,
      (step) => channel.send(step),
      signal,
    ),
    set(changes) {
      if (changes.export) view.set("_export_state", { ...host.state, selection: rowsToWire(host.state.selection) });
      for (const [field, value] of Object.entries(changes)) {
        view.set(traitOf(field), field === "selection" ? rowsToWire(/** @type {number[]} */ (value)) : value);
      }
      if (host.connected()) view.save_changes();
    },
    changed() {},
    connected: () => view.comm_live !== false && !kernelIsGone && !signal.aborted,
    plotly: () => fetchPlotly(view, plotly),
    thumbnailPage(page) {
      if (host.connected()) view.send({ page });
      return new Promise((resolve) => awaitedPages.set(page, [...(awaitedPages.get(page) ?? []), resolve]));
    },
  };
  listen(view, "msg:custom", ({ page }, [bytes]) => {
    for (const resolve of awaitedPages.get(page) ?? []) resolve(bytes);
    awaitedPages.delete(page);
  });
  for (const field of FIELDS) {
    listen(view, `change:${traitOf(field)}`, () => {
      host.state = { ...host.state, [field]: read(field) };
      host.changed();
    });
  }
  const loadResults = resultLoader(host, channel);
  listen(channel, "change:results", loadResults);
  for (const name of /** @type {const} */ (["layers", "notes", "status"])) {
    host[name] = channel.get(name);
    listen(channel, `change:${name}`, () => Object.assign(host, { [name]: channel.get(name) }).changed());
  }
  listen(channel, "change:catalog", () => {
    Object.assign(host.catalog, channel.get("catalog"));
    host.changed();
  });
  listen(view, "comm_live_update", () => host.changed());
  // The widget manager notices a restart that the user asked for, but not one after a crash.
  const { statusChanged } = /** @type {Open} */ (view.widget_manager).kernel ?? {};
  const noteStatus = (/** @type {unknown} */ _, /** @type {string} */ status) => {
    kernelIsGone ||= /restarting|dead|terminating/.test(status);
    if (kernelIsGone) host.changed();
  };
  statusChanged?.connect(noteStatus);
  signal.addEventListener("abort", () => statusChanged?.disconnect(noteStatus));
  // Python cannot tell that a view inside another widget is displayed.
  view.set("_shown", true);
  if (host.connected()) view.save_changes();
  await loadResults();
  return host;
}

/**
 * Tie an ipywidgets Dropdown to a field of the state, here in the browser, so that a busy kernel delays no pick.
 * @param {Host} host
 * @param {"layer" | "method" | "color"} field
 * @param {Widget} picker
 * @param {Listen} listen
 * @returns {Pick<Part, "update">}
 */
function linkPicker(host, field, picker, listen) {
  /** @returns {string[]} */
  function values() {
    if (field === "method") return Object.keys(host.catalog.methods);
    const labels = [...picker.get("_options_labels")];
    return field === "color" ? labels.with(labels.lastIndexOf("one unit"), "unit:0") : labels;
  }
  listen(picker, "change:index", (_, index) => {
    // A change under the lock is the kernel catching up, perhaps with an older pick than the latest.
    if (picker._state_lock) host.changed();
    else host.set({ [field]: values()[index] });
  });
  listen(picker, "change:_options_labels", () => host.changed());
  const update = () => {
    const unit = field === "color" && unitOf(host.catalog, host.state.color) !== null;
    const index = values().indexOf(unit ? "unit:0" : host.state[field]);
    if (index >= 0 && index !== picker.get("index")) picker.set_state({ index });
  };
  return { update };
}

/**
 * The `View`'s own element, once that is on the page.
 * @param {HTMLElement} el
 * @returns {Promise<HTMLElement>}
 */
function whenShown(el) {
  const waiting = el.appendChild(div("xv-loading", "Loading the view…"));
  return new Promise((resolve) => {
    const observer = new ResizeObserver(() => {
      const root = el.isConnected && el.closest(".xv");
      if (!(root instanceof HTMLElement)) return;
      observer.disconnect();
      waiting.remove();
      resolve(root);
    });
    observer.observe(waiting);
  });
}

/**
 * @param {Model} model
 * @param {HTMLElement} el
 * @param {AbortSignal} signal
 */
async function start(model, el, signal) {
  const links = model.get("links");
  const widget = async (/** @type {string} */ name) =>
    /** @type {Widget} */ (await model.widget_manager.get_model(links[name]));
  const [root, view, channel, ...dropdowns] = await Promise.all([
    whenShown(el),
    widget("view"),
    widget("channel"),
    ...PICKED.map(widget),
  ]);
  /** @type {Listen} */
  const listen = (source, event, listener) => {
    if (signal.aborted) return;
    source.on(event, listener);
    signal.addEventListener("abort", () => source.off(event, listener));
  };
  const host = await liveHost(view, channel, links.plotly, listen, signal);
  const pickers = PICKED.map((field, i) => linkPicker(host, field, dropdowns[i], listen));
  if (signal.aborted) return;
  mount({ root, into: el, host, signal, pickers });
  const still = `.xv-still-${links.view}`;
  document.head.append(h("style", {}, `${still}, .jp-OutputArea-child:has(${still}):not(:has(.xv)) { display: none }`));
}

export default {
  /** @param {{ model: Model, el: HTMLElement }} props */
  render({ model, el }) {
    const controller = new AbortController();
    // Not awaited: the element reaches the page only after this returns.
    start(model, el, controller.signal).catch((error) => {
      el.replaceChildren(div("xv-loading", `The view could not start (${error}). Run the cell again.`));
    });
    return () => controller.abort();
  },
};
