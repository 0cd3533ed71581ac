// Loads plotly.js once a page, and keeps users' text from becoming its markup.

import { gunzip } from "./packing.js";

/** Options for every chart: no button that leads to a website. */
export const PLOTLY_CONFIG = { displaylogo: false, showSendToCloud: false, displayModeBar: false };

/**
 * @param {() => Promise<Uint8Array> | Uint8Array} gzipped Called only if this page has no copy yet.
 * @returns {Promise<any>}
 */
export function loadPlotly(gzipped) {
  const page = /** @type {any} */ (globalThis);
  page.explorerPlotly ??= (async () => {
    const code = /** @type {BlobPart} */ (await gunzip(await gzipped()));
    // The bundle sets window.Plotly, which may be another extension's.
    const before = "const exports = {}, module = { exports }, define = undefined, theirs = window.Plotly;\n";
    const after = "\n;window.Plotly = theirs; export default module.exports;";
    const url = URL.createObjectURL(new Blob([before, code, after], { type: "text/javascript" }));
    try {
      return (await import(url)).default;
    } finally {
      URL.revokeObjectURL(url);
    }
  })().catch((error) => {
    page.explorerPlotly = undefined;
    throw error;
  });
  return page.explorerPlotly;
}

/**
 * Text that plotly shows as it is, in a label, a tick or a hover.
 * @param {string} text
 */
export function plotlyText(text) {
  return text
    .replaceAll("&", "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;")
    .replaceAll("$", "&#36;")
    .replaceAll("%{", "%&#123;");
}
