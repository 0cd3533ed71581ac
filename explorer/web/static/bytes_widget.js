// Fetches what bytes_widget.py sent to a live widget.

import { loadPlotly } from "./plotly.js";

/**
 * The part of a Jupyter widget's model that we use.
 * @typedef {object} Model
 * @property {(name: string) => any} get
 * @property {(name: string, value: any) => void} set
 * @property {() => void} save_changes
 * @property {(event: string, listener: (...args: any[]) => void) => void} on
 * @property {(event: string, listener: (...args: any[]) => void) => void} off
 * @property {{ get_model(id: string): Promise<Model> }} widget_manager
 */

/**
 * @param {Model} model Any widget of the same kernel.
 * @param {string} id The widget's model id.
 */
export async function fetchBytes(model, id) {
  /** @type {DataView} */
  const view = (await model.widget_manager.get_model(id)).get("value");
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/**
 * @param {Model} model
 * @param {string} id What `plotly_widget_id()` returned.
 */
export function fetchPlotly(model, id) {
  return loadPlotly(() => fetchBytes(model, id));
}
