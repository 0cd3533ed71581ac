// Reads what page.py put in an offline page.

import { fromBase64, gunzip, unpack } from "./packing.js";
import { loadPlotly } from "./plotly.js";

/** @param {string} id */
function block(id) {
  return fromBase64(document.getElementById(id)?.textContent ?? "");
}

/** The `data` that `write_page` was given. */
export async function pageData() {
  return unpack(await gunzip(block("explorer-data")));
}

export function pagePlotly() {
  return loadPlotly(() => block("explorer-plotly"));
}
