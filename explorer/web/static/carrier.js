// Fetches what carrier.py sent to a live widget.

import { loadPlotly } from "./plotly.js";

/**
 * The part of a Jupyter widget's model that we use.
 * @typedef {object} Model
 * @property {(name: string) => any} get
 * @property {(name: string, value: any) => void} set
 * @property {() => void} save_changes
 * @property {(content: any) => void} send
 * @property {(event: string, listener: (...args: any[]) => void) => void} on
 * @property {(event: string, listener: (...args: any[]) => void) => void} off
 * @property {{ get_model(id: string): Promise<Model> }} widget_manager
 */

/**
 * @param {Model} model Any widget of the same kernel.
 * @param {string} id The carrier's model id.
 */
export async function carried(model, id) {
  /** @type {DataView} */
  const view = (await model.widget_manager.get_model(id)).get("value");
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/**
 * @param {Model} model
 * @param {string} id What `plotly_carrier()` returned.
 */
export function carriedPlotly(model, id) {
  return loadPlotly(() => carried(model, id));
}
